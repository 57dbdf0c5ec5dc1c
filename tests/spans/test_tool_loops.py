"""A run that is stuck is reported while it goes on, and one that is working is not."""

import json

import pytest

from cli import commands
from harness.spans import span
from spans.genai import Agent


def play(pipeline, calls, agent=None):
    """Each call is its tool, arguments, and result or None for a failure."""
    agent = agent or Agent()
    for number, (name, arguments, result) in enumerate(calls):
        more = {"gen_ai.tool.call.id": f"call_{number}"}
        pipeline.send(
            [agent.chat(), agent.tool(name, arguments, result, more, error=result is None)]
        )
    pipeline.after(0)
    return agent


def enveloped(number):
    data = {"content": "shipped", "id": f"lc_{number}", "tool_call_id": f"other_{number}"}
    return json.dumps({"type": "tool", "data": data})


LOOPS = {
    "the same call": ("repeats", [("get", "a", "x")] * 15),
    "with a call that says nothing": ("repeats", [("get", "a", "x"), ("get", "b", "")] * 10),
    "with no arguments": ("repeats", [("get", "", "x")] * 15),
    "two calls in turn": ("repeats", [("get", "a", "x"), ("get", "b", "y")] * 10),
    "keys in any order": (
        "repeats",
        [("get", '{"a":1,"b":2}', "x"), ("get", '{"b": 2, "a": 1}', "x")] * 4,
    ),
    "in LangChain's envelope": ("repeats", [("get", "a", enveloped(n)) for n in range(15)]),
    "between tries of one call that fails": (
        "repeats",
        [("get", "b", None), ("get", "a", "x")] * 8,
    ),
    "failing": ("fails", [("get", str(n), None) for n in range(15)]),
}
HONEST = {
    "seven times": [("get", "a", "x")] * 7,
    "polling": [c for n in range(20) for c in (("sleep", "5", "ok"), ("status", "a", f"{n} done"))],
    "polling between two answers": [("status", "a", "up"), ("status", "a", "down")] * 10,
    "a long result that changes at its end": [("log", "a", "x" * 999 + str(n)) for n in range(20)],
    "a test after each edit": [
        c for n in range(20) for c in (("edit", str(n), "ok"), ("test", "-", "ok"))
    ],
    "a look after each new command that fails": [
        c for n in range(20) for c in (("bash", str(n), None), ("bash", "git status", "clean"))
    ],
    "no content": [("get", None, "x")] * 20,
    "blanked content": [("get", "", "")] * 20,
    "withheld content": [("get", "__REDACTED__", "__REDACTED__")] * 20,
    "greps with no match": [("grep", str(n), None) for n in range(15)],
    "commands that each end with a status": [("runShellCommand", str(n), None) for n in range(15)],
    "failing now and then": [("get", str(n), "x" if n % 5 == 0 else None) for n in range(30)],
}


@pytest.mark.parametrize("case", LOOPS)
def test_a_loop_is_one_finding_before_the_run_ends(pipeline, case):
    reason, calls = LOOPS[case]
    agent = play(pipeline, calls)

    assert pipeline.runs() == []
    assert [(f.rule, f.tool, f.reason) for f in pipeline.findings] == [("tool_loop", "get", reason)]
    assert pipeline.judge(agent.end()) == []
    assert [each.loops for each in pipeline.runs()] == [("get",)]
    assert pipeline.value("tool_loops_total", tool="get") == 1


@pytest.mark.parametrize("case", HONEST)
def test_work_is_no_loop(pipeline, case):
    pipeline.send(play(pipeline, HONEST[case]).end())

    assert [each.loops for each in pipeline.settle()] == [()]
    assert pipeline.findings == []


@pytest.mark.parametrize("order", ["together", "inner first", "outer first"])
@pytest.mark.parametrize("inner_fails", [True, False])
@pytest.mark.parametrize(("calls", "loops"), [(7, 0), (9, 1)])
def test_failing_calls_with_two_spans_each_are_one_loop(pipeline, order, inner_fails, calls, loops):
    agent = Agent()
    for _ in range(calls):
        outer = agent.tool(error=True)
        agent.now -= 1
        inner = agent.tool(parent=outer, error=inner_fails)
        first = {"together": [inner, outer], "inner first": [inner], "outer first": [outer]}[order]
        pipeline.send(first), pipeline.send([inner, outer])
    pipeline.after(0)
    assert len(pipeline.findings) == loops

    assert pipeline.judge(agent.end()) == []
    assert pipeline.value("tool_loops_total") == loops


@pytest.mark.parametrize(
    ("command", "error_type"),
    [("grep x".format, "tool_error"), ("grep {}".format, "TimeoutError")],
    ids=["one command", "the shell itself"],
)
def test_a_shell_that_keeps_failing_is_a_loop(pipeline, command, error_type):
    agent = Agent()
    for number in range(8):
        agent.tool("bash", command(number), "", {"error.type": error_type}, error=True)

    assert pipeline.judge(agent.end()) == [("tool_loop", "")]


def test_calls_side_by_side_and_in_separate_runs_are_no_loop(pipeline):
    parent = Agent()
    for _ in range(10):
        parent.tool(error=True)
        parent.now -= 1
        pipeline.send(play(pipeline, [("get", "a", "x")], Agent("helper", parent.root)).end())

    assert pipeline.judge(parent.end()) == []
    assert pipeline.value("findings_total") == 0


def test_a_session_whose_calls_are_each_a_trace_can_loop(pipeline):
    for number in range(10):
        facts = {"anthropic.session.id": "sesn_1"}
        pipeline.send(
            [span("anthropic.tool_use bash", None, facts, error=True, start=1000 + number)]
        )
    pipeline.after(0)

    assert [(f.rule, f.session_id) for f in pipeline.findings] == [("tool_loop", "sesn_1")]


def test_a_looping_run_is_listed_as_running_and_explained(pipeline):
    agent, state = play(pipeline, LOOPS["the same call"][1]), ("--state-dir", pipeline.folder)

    [running] = commands.records("runs", "--running", "--rule", "tool_loop", *state)
    assert (running["status"], running["cycles"]) == ("running", 15)
    assert commands.records("runs", "--running", "--service", "other", *state) == []
    told = commands.run("explain", running["trace_id"], *state).stdout
    assert "has not ended yet" in told and "called get 8 times" in told
    pipeline.judge(agent.end())
    assert commands.records("runs", "--running", *state) == []
    assert "looped in get" in commands.run("runs", *state).stdout


def test_a_loop_is_given_its_runs_session_once_that_is_known(pipeline):
    agent = play(pipeline, [("get", "a", "x")] * 15)
    pipeline.judge(agent.end({"session.id": "chat-1"})[-1:])

    [found] = commands.records("findings", "--session", "chat-1", "--state-dir", pipeline.folder)
    assert found["message"].startswith("Run chat-1 called get")


def test_a_run_is_explained_however_many_began_after_it(pipeline, monkeypatch):
    state, calls = ("--state-dir", pipeline.folder), LOOPS["the same call"][1][:1]
    for _ in range(3):
        play(pipeline, calls)
    running = commands.records("runs", "--running", *state)
    monkeypatch.setattr("sidewatch.review.stories.MAX_OPEN_TRACES", 1)

    assert len(running) == 3
    for each in running:
        assert "has not ended yet" in commands.run("explain", each["trace_id"], *state).stdout
