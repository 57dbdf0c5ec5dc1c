"""The morning's answer leads with what changed."""

import time

import pytest

from cli import commands
from harness.spans import request
from sidewatch.otlp.messages import key_value
from spans.genai import Agent


def day(pipeline, hours_ago, runs, failures, seconds, version="1"):
    spans = []
    for number in range(runs):
        agent, fails = Agent(start=time.time() - hours_ago * 3600 + number), number < failures
        (
            agent.chat("gpt-4o"),
            agent.tool("search", seconds=seconds),
            agent.tool("fetch", error=fails),
        )
        spans += agent.end({"error.type": "TimeoutError" if fails else None}, error=fails)
    made = request(spans)
    made.resource_spans[0].resource.attributes.append(key_value("service.version", version))
    pipeline.judge(made.SerializeToString())


def summary(pipeline, *args, **options):
    return commands.run("summary", *args, "--state-dir", pipeline.folder, **options).output


def test_more_failures_and_a_slower_tool_are_its_first_lines(pipeline):
    day(pipeline, 30, 100, 9, 1)
    day(pipeline, 6, 100, 37, 9, version="2")

    assert summary(pipeline).splitlines()[:2] == [
        "Failures rose from 9 to 37 (9% to 37% of runs). Those with timeout rose most, by 28."
        " Failures in the tool fetch rose by 28.",
        "The tool search slowed from 1.0 s to 9.0 s a call.",
    ]
    [found] = commands.records("summary", "--state-dir", pipeline.folder)
    assert found["now"]["failures_by_cause"] == {"TimeoutError": 37}
    assert found["before"]["failures_by_tool"] == {"fetch": 9}
    assert found["now"]["cost_usd"] == pytest.approx(pipeline.value("cost_usd_total") / 2)
    assert summary(pipeline, "--version", "2").startswith("37 of 100 runs failed")
    assert summary(pipeline, "--model", "other").startswith("No run ended")


def test_chance_is_no_news(pipeline):
    day(pipeline, 30, 30, 3, 1)
    day(pipeline, 6, 33, 5, 1.2)

    assert summary(pipeline).startswith("Nothing changed much.")


def test_a_period_that_ends_before_it_begins_is_refused(pipeline):
    assert "must be earlier" in summary(pipeline, "--since", "1h", "--until", "2h", status=2)


@pytest.mark.parametrize(
    ("before", "now", "lead"),
    [
        (
            (80, 20),
            (10, 10),
            "The share of runs that failed rose from 25% to 100% (20 of 80",
        ),
        ((12, 4), (12, 12), "Failures rose from 4 to 12 (33% to 100% of runs). Those with timeout"),
        ((60, 30), (60, 45), "Failures rose from 30 to 45 (50% to 75% of runs)"),
        ((40, 30), (40, 5), "Failures fell from 30 to 5 (75% to 12% of runs)."),
        ((80, 40), (10, 5), "Runs fell from 80 to 10.\n\n"),
    ],
)
def test_failures_are_judged_by_their_share_too(pipeline, before, now, lead):
    day(pipeline, 30, *before, 1)
    day(pipeline, 6, *now, 1)

    lines = summary(pipeline).splitlines(keepends=True)
    if now[0] == now[1]:  # Then every call of one tool failed, which comes first.
        assert lines.pop(0).startswith("The tool fetch is failing")
    assert "".join(lines).startswith(lead)


def test_a_model_with_no_price_is_no_saving_and_a_stopped_daemon_no_calm(pipeline):
    for hours, models in (30, ["gpt-4o"] * 9), (6, ["gpt-4o", *["unheard-of"] * 8]):
        for model in models:
            agent = Agent(start=time.time() - hours * 3600)
            agent.chat(model, {"gen_ai.usage.input_tokens": 100_000})
            pipeline.judge(agent.end())

    said = summary(pipeline)
    assert said.startswith("Runs with a model that has no price rose from 0 to 8.\n\n")
    assert "sidewatch is not running there" in said
