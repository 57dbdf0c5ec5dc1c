"""explain, runs and findings, on the journal of a daemon that has stopped."""

import time

import pytest

from cli import commands
from harness import spans
from harness.daemon import Daemon

pytestmark = pytest.mark.xdist_group("journal-commands")

HOSTILE = "a\x1b]0;title\x07\x9b2J\u202e[bold]\r\nb"
HOUR = 3600


def history():
    now = time.time()
    yield from spans.run("old", 4, start=now - 50 * HOUR, root={"task.kind": "audit"})
    yield from spans.run("twice", 1, "tool_error", start=now - 3 * HOUR)
    yield from spans.run("twice", 2, start=now - 2 * HOUR)
    yield from spans.run("long", 200, "tool_error", start=now - HOUR)
    yield from spans.run("miscounted", 2, root={"run.cycle_count": 9}, start=now - 600)
    budget = spans.run(
        "spent",
        3,
        root={"result.status": "failure", "failure_class": "cycle_budget_exceeded"},
        start=now - 500,
    )
    yield from budget
    yield from spans.run("silent", 5, start=now - 400)[:-1]
    hostile = spans.run(
        HOSTILE,
        1,
        HOSTILE,
        tool=HOSTILE,
        start=now - 300,
        root={"task.kind": HOSTILE, "run.cycle_count": 2},
    )
    hostile[1].status.message = HOSTILE
    yield from hostile
    agent = spans.span(
        "invoke_agent helper",
        None,
        {"gen_ai.conversation.id": "conv", "error.type": "rate_limit_error"},
        error=True,
        start=now - 200,
        seconds=5,
    )
    yield spans.span(
        "chat m", agent, {"gen_ai.operation.name": "chat"}, error=True, start=now - 199
    )
    yield agent
    night = spans.run("night-7", 5, "timeout", tool="fetch_invoice", start=now - 100)
    event = night[-3].events.add(name="exception")
    event.attributes.extend(
        spans.span(
            "", None, {"exception.type": "TimeoutError", "exception.message": "no answer"}
        ).attributes
    )
    yield from night


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("history"), runs={"abandon_seconds": 1}) as daemon:
        daemon.export(spans.request(history()))
        daemon.wait_value("runs_total", 10)
        daemon.stop()
    return daemon.config


@pytest.fixture
def cli(config):
    return lambda name, *args, **more: commands.run(name, "--config", config, *args, **more).output


@pytest.fixture
def records(config):
    return lambda name, *args: commands.records(name, "--config", config, *args)


def test_explain_defaults_to_the_latest_failure_and_shows_its_cause(cli):
    shown = cli("explain")

    assert shown.startswith(
        "Run night-7 failed in cycle 4, in tool fetch_invoice: timeout (retry)\n"
    )
    assert "500 in, 50 out" in shown and "TimeoutError: no answer" in shown
    assert "context 4" in shown and "response 4" in shown and "context 3" not in shown


@pytest.mark.parametrize(
    ("name", "first_line"),
    [
        ("old", "Run old succeeded in 4 cycles"),
        ("twice", "Run twice succeeded in 2 cycles"),
        (
            "spent",
            "Run spent failed after cycle 2, having used all its cycles:"
            " cycle_budget_exceeded (user)",
        ),
        ("conv", "Run conv failed in cycle 0, in the model call: rate_limit_error (retry)"),
    ],
)
def test_explain_leads_with_the_answer(cli, name, first_line):
    assert cli("explain", name).splitlines()[0] == first_line


def test_explain_takes_the_start_of_a_trace_id_and_tells_of_an_abandoned_run(cli, records):
    [silent] = records("runs", "--status", "abandoned")

    shown = cli("explain", silent["trace_id"][:12].upper())

    assert "was abandoned after cycle 4" in shown.splitlines()[0] and "run_abandoned" in shown


def test_explain_shows_one_cycle_or_shortens_a_long_run(cli, records):
    one = cli("explain", "long", "--cycle", 70)
    assert "context 70" in one and "cycle 69" not in one
    assert "170 more" in cli("explain", "long")
    assert len(records("explain", "long")[0]["tree"]["steps"]) == 200
    assert "its last is cycle 199" in cli("explain", "long", "--cycle", 200, status=2)
    assert "1 other run also matched" in cli("explain", "twice")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--until", "1d"], ["old"]),
        (["--since", "150m", "--until", "20m"], ["twice", "long"]),
        (["--status", "SUCCESS"], ["old", "twice", "miscounted"]),
        (["--class", "tool_error"], ["twice", "long"]),
        (["--kind", "audit"], ["old"]),
        (["--tool", "fetch_invoice"], ["night-7"]),
        (["--rule", "cycle_count_mismatch", "--status", "success"], ["miscounted"]),
        (["--limit", "1"], ["night-7"]),
        (["--cycle", "3", "--status", "failure"], ["long", "night-7"]),
        (["--store", "policy"], []),
    ],
)
def test_runs_are_filtered(records, arguments, expected):
    assert [run["task_id"] for run in records("runs", *arguments)] == expected


def test_one_cycle_is_shown_across_runs(cli):
    last = cli("runs", "--cycle", 4).splitlines()[-1]

    assert "night-7" in last and "fetch_invoice (failed)" in last and "100 in, 10 out" in last


def test_findings_are_filtered_by_their_rule_or_their_run(cli, records):
    assert [f["rule"] for f in records("findings", "--status", "abandoned")] == ["run_abandoned"]
    [finding] = records("findings", "--rule", "cycle_count_mismatch", "--kind", "invoice")
    assert "run.cycle_count=9" in cli("findings", finding["id"][:10])


def test_nothing_found_and_bad_arguments_get_helpful_words(cli, tmp_path):
    assert "Try fewer filters" in cli("runs", "--kind", "none")
    assert "Try fewer filters" in cli("findings", "--store", "none")
    assert "no run called nobody" in cli("explain", "nobody", status=2)
    assert "no finding ffff" in cli("findings", "ffff0000ffff", status=2)
    assert "90m, 12h or 7d" in cli("runs", "--since", "lately", status=2)
    assert "No finding matches" in cli("findings", "--store", "\udcff")
    assert "night-7" in cli("runs", "--since", "Yesterday", "--until", "now")
    assert "there is no journal" in cli("runs", "--state-dir", tmp_path, status=2)


@pytest.mark.parametrize("as_json", [[], ["--json"]])
@pytest.mark.parametrize(
    "command", [["runs"], ["runs", "--cycle", 0], ["findings"], ["explain", HOSTILE]]
)
def test_text_from_spans_cannot_act_on_a_terminal(cli, command, as_json):
    shown = cli(*command, *as_json)

    assert "title" in shown and "[bold]" in shown
    assert shown.replace("\n", "").isprintable()


def test_a_run_can_be_explained_before_it_has_settled(start):
    daemon = start(runs={"settle_seconds": 600})
    daemon.export(spans.request(spans.run("fresh", 2, "timeout")))

    assert daemon.cli("explain").startswith("Run fresh failed in cycle 1, in tool search")
    [run] = daemon.records("explain")
    assert "6 characters" in daemon.cli("explain", run["trace_id"][:1], status=2)
    assert "1 trace still open" in daemon.cli("runs")
