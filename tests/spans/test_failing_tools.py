"""A tool that starts to fail is named with its version. One that fails as usual is not."""

import random
import time

import pytest

from cli import commands
from report.journals import summary as made_run
from sidewatch.traces.failing_tools import ToolHistories
from spans.genai import Agent
from spans.pipeline import Pipeline


def deploy(pipeline, version, runs, fails, hours_ago=1, hours=0.5, name="billing", tool="search"):
    """Each run succeeds, and calls `tool` once."""
    spans = []
    for number in range(runs):
        agent = Agent(name, start=time.time() - (hours_ago - hours * number / runs) * 3600)
        agent.chat("gpt-4o")
        agent.tool(tool, more={"error.type": "KeyError" if fails else None}, error=fails)
        agent.tool("read")
        spans += agent.end({"gen_ai.agent.version": version})
    pipeline.judge(spans)


def failing(pipeline):
    families = {family.name: family for family in pipeline.metrics.collect()}
    return [sample.labels for sample in families["sidewatch_tool_failing_ratio"].samples]


def summary(pipeline, *args):
    return commands.run("summary", *args, "--state-dir", pipeline.folder).stdout


def test_72_of_72_calls_over_two_days_lead_the_summary_and_outlast_a_restart(pipeline):
    deploy(pipeline, "41", 30, False, hours_ago=70, hours=20)
    deploy(pipeline, "42", 72, True, hours_ago=47.5, hours=47)
    first = summary(pipeline).splitlines()[0]

    assert first.startswith("The tool search is failing in version 42 of billing: 72 of 72 calls")
    assert first.endswith("most often with KeyError.")
    labels = {"agent": "billing", "agent_version": "42", "tool": "search", "error": "KeyError"}
    assert failing(pipeline) == [labels]
    pipeline.restart()
    assert failing(pipeline) == [labels]
    deploy(pipeline, "42", 5, False, hours_ago=0.2, hours=0.1)
    assert failing(pipeline) == []


def test_a_version_that_was_rolled_back_ends_the_alert_and_stays_in_the_summary(pipeline):
    deploy(pipeline, "42", 10, True, hours_ago=3)
    assert failing(pipeline)
    deploy(pipeline, "41", 1, False)

    assert not failing(pipeline)
    assert "failing in version 42" in summary(pipeline).splitlines()[0]


def test_a_flood_of_versions_keeps_the_series_bounded_and_the_latest_in_sight(tmp_path):
    with Pipeline(tmp_path, metrics={"max_series": 10}) as pipeline:
        for version in range(15):
            deploy(pipeline, str(version), 1, False)
        deploy(pipeline, "new", 6, True)

        assert [labels["agent_version"] for labels in failing(pipeline)] == ["new"]
        assert len(pipeline.metrics.tool_failure_ratio.collect().samples) == 10


def test_versions_stand_side_by_side(pipeline):
    deploy(pipeline, "41", 4, False, hours_ago=3)
    deploy(pipeline, "42", 6, True)
    deploy(pipeline, "42", 1, False, name="other")
    rows = [" ".join(line.split()) for line in summary(pipeline, "--by", "version").splitlines()]
    table = rows[rows.index("By version, of billing") + 1 :]

    assert table[:4] == [
        "VERSION 41 42",
        "runs 4 6",
        "failures 0 (0%) 0 (0%)",
        "cycles a run 1.0 1.0",
    ]
    assert table[4].startswith("cost $")
    assert table[6] == "failed calls of search 0 of 4 (0%) 6 of 6 (100%)"

    def runs_by(by, *filters):
        [found] = commands.records("summary", "--by", by, *filters, "--state-dir", pipeline.folder)
        return [(group["name"], group["totals"]["runs"]) for group in found["groups"]]

    assert runs_by("version") == [("41", 4), ("42", 6), ("42", 1)]
    assert dict(runs_by("agent")) == {"billing": 10, "other": 1}
    assert runs_by("model") == [("gpt-4o", 11)]
    assert runs_by("host") == [(pipeline.settings.host, 11)]
    assert runs_by("version", "--version", "42", "--agent", "BILL*") == [("42", 6)]


def verdicts(runs):
    """Whether the tool is failing after each run, given as its version, calls and failures."""
    histories = ToolHistories(max_runs=200)
    for number, (version, calls, failed) in enumerate(runs):
        use = {"bash": (calls, failed, 0)}
        histories.add(made_run("success", 1e5 - number, agent_version=version, tool_use=use))
        yield bool(histories.failing())


def traffic(version, runs, rate, seed=1):
    dice = random.Random(seed)
    sizes = [dice.choice((1, 1, 2, 3, 8, 20)) for _ in range(runs)]
    return [(version, size, sum(dice.random() < rate for _ in range(size))) for size in sizes]


GOOD = [("41", 2, 0)] * 3


@pytest.mark.parametrize(
    "runs",
    [
        pytest.param([("42", 1, 1)], id="one grep"),
        pytest.param([*GOOD, ("42", 1, 1), ("42", 1, 1)], id="two greps after a deploy"),
        pytest.param([*GOOD, ("42", 30, 30), ("42", 1, 0)], id="one run that keeps trying"),
        *(
            pytest.param(traffic("41", 300, rate) + traffic("42", 300, rate, 2), id=f"{rate:.0%}")
            for rate in (0.05, 0.15, 0.3, 0.5)
        ),
    ],
)
def test_usual_failures_raise_nothing(runs):
    assert not any(verdicts(runs))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(GOOD, [("42", 2, 2)] * 3, id="three runs of a new version"),
        pytest.param(GOOD, [("42", 1, 1)] * 5, id="five single calls"),
        pytest.param([], [("42", 1, 1)] * 7, id="no past"),
        pytest.param(traffic("41", 300, 0.15), [("41", 1, 1)] * 10, id="busy, with no deploy"),
        pytest.param(traffic("41", 300, 0.02), traffic("41", 30, 0.6), id="most calls"),
        pytest.param([], [*GOOD, ("42", 1, 1)] * 5, id="a canary"),
        pytest.param([("42", 1, 1)] * 50, [("43", 1, 1)] * 15, id="a fix that did not help"),
    ],
)
def test_a_tool_that_starts_to_fail_is_soon_found(before, after):
    histories = ToolHistories(max_runs=200)
    for number, (version, calls, failed) in enumerate(before + after):
        use = {"bash": (calls, failed, 0)}
        histories.add(made_run("success", 1e5 - number, agent_version=version, tool_use=use))

    assert after[-1][0] in [tool.agent_version for tool in histories.failing()]


def test_a_run_that_is_amended_counts_once():
    histories, run = ToolHistories(), made_run("success", tool_use={"bash": (3, 3, 0)})
    for _ in range(20):
        histories.add(run)

    assert not histories.failing()
