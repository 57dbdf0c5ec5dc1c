"""Traces that stay open for hours, values that never repeat, and times that cannot be true."""

import time

import pytest

from cli import commands
from harness.spans import run, span
from sidewatch.findings.records import Finding, LinkedCall, Writer
from sidewatch.otlp import finding_spans
from sidewatch.traces import grouping, shapes, trace
from spans.genai import Agent


@pytest.fixture
def work(monkeypatch):
    """Counts the spans that are sorted into runs, and the shapes that are worked out."""
    done = {"sorted": 0, "shapes": 0}

    def count(module, name, kind, size):
        real = getattr(module, name)

        def counted(*args):
            done[kind] += size(args[0])
            return real(*args)

        monkeypatch.setattr(module, name, counted)

    count(grouping, "group", "sorted", len)
    count(shapes, "shape_of", "shapes", lambda _: 1)
    return done


def inner_run(number, parent):
    spans = run(f"inner-{number}", start=1000 + 10 * number)
    for each in spans:
        each.trace_id = parent.trace_id
    spans[-1].parent_span_id = parent.span_id
    return spans


@pytest.mark.parametrize("above", ["a run", "a foreign span", "a span that has ended"])
def test_a_trace_that_keeps_closing_inner_runs_costs_the_same_for_each(pipeline, work, above):
    outer, steps = Agent(start=1000), []
    if above == "a span that has ended":
        pipeline.send([span("POST /", trace_id=outer.root.trace_id, span_id=outer.root.span_id)])
    for number in range(200):
        if number == 100:
            pipeline.restart()
        parent = outer.tool() if above == "a run" else outer.root
        pipeline.send([*inner_run(number, parent), *outer.spans[-1:]])
        steps.append(0)
        pipeline.journal.db.set_progress_handler(lambda: steps.append(steps.pop() + 1), 10)
        pipeline.recorder.close_due(time.monotonic() + 10)
        pipeline.journal.db.set_progress_handler(None, 0)
        assert pipeline.journal.db.execute("SELECT count(*) FROM runs").fetchone() == (number + 1,)

    assert work["sorted"] < 6 * 200 * 11
    assert sorted(steps[150:])[25] < 1.5 * sorted(steps[20:70])[25]
    pipeline.judge(outer.end()[-1:] if above == "a run" else [])
    assert [each.cycles for each in pipeline.abandon()[:200]] == [3] * 200
    assert pipeline.findings == []


def test_inner_runs_stay_whole_in_a_trace_past_the_span_limit(pipeline, monkeypatch):
    monkeypatch.setattr(trace, "MAX_SPANS_PER_TRACE", 200)
    outer = Agent(start=1000)
    for number in range(60):
        pipeline.judge([*inner_run(number, tool := outer.tool(seconds=10)), tool])

    assert pipeline.judge(outer.end()[-1:]) == [("run_too_large", "")]
    assert [each.cycles for each in pipeline.runs()] == [3] * 60 + [0]
    assert pipeline.value("runs_total") == 61


@pytest.mark.parametrize("key", ["temperature", "task.id", "gen_ai.usage.input_tokens", "score"])
@pytest.mark.parametrize(
    "make", [lambda n: n + 0.5, lambda n: (str(n),), float], ids=["float", "list", "whole"]
)
def test_a_value_that_differs_on_every_span_makes_no_new_shape(build, tmp_path, work, key, make):
    (tmp_path / "own.toml").write_text(
        '[spans."agent.plan".attributes]\nscore = { type = ["number", "strings"], minimum = 0 }'
    )
    pipeline = build(conventions={"files": [str(tmp_path / "own.toml")]})
    spans = [span("agent.plan", None, {key: make(n)}, error=True) for n in range(1, 50)]
    for number, each in enumerate(spans):
        each.status.message = f"failed after {number} ms"
    pipeline.send(spans)

    assert work["shapes"] == 1


def test_a_run_dated_in_the_future_is_flagged_and_is_not_the_latest_failure(pipeline):
    spans = run("ahead", failure="timeout", start=time.time() + 86_400)
    state = "--state-dir", pipeline.folder

    assert pipeline.judge(spans + run("real", failure="timeout")) == [("time_implausible", "")]
    assert pipeline.value("runs_total", status="failure") == 2
    assert pipeline.value("run_duration_seconds_count") == 1
    assert commands.records("explain", *state)[0]["task_id"] == "real"
    assert [each["task_id"] for each in commands.records("runs", "--since", "1h", *state)] == [
        "real"
    ]
    assert commands.records("explain", "ahead", *state)[0]["bad_time"] is True


@pytest.mark.parametrize("position", [1, 2, -1], ids=["tool", "cycle", "run"])
@pytest.mark.parametrize("start", [0, 1_700_000_000], ids=["zero", "in seconds"])
def test_a_span_with_no_start_is_flagged_and_kept_out_of_durations(pipeline, position, start):
    spans = run()
    spans[position].start_time_unix_nano = start

    assert pipeline.judge(spans) == [("time_implausible", "")]
    assert all(pipeline.value(f"{n}_duration_seconds_sum") < 4 for n in ("tool", "cycle", "run"))
    [only] = pipeline.runs()
    assert only.ended - only.started < 4 and only.tool_use["search"][2] <= 1500
    assert only.tool_calls == pipeline.value("tool_calls_total") == 3


def test_runs_and_findings_name_their_host(build):
    pipeline = build(host="pod-1")
    pipeline.judge(run(root={"task.kind": None, "run.cycle_count": 9}))

    assert [each.host for each in pipeline.runs() + pipeline.findings] == ["pod-1"] * 3


def test_a_finding_that_another_daemon_forwarded_is_kept_and_not_raised_again(pipeline):
    call = LinkedCall(tool="bash", trace_id="ab" * 16, span_id="cd" * 8)
    fields = {"rule": "bypass_write", "severity": "critical", "message": "m", "host": "pod-2"}
    sent = Finding(id="ef" * 8, time=1000, writer=Writer(7), candidates=(call,), **fields)
    pipeline.send(finding_spans.encode([sent]))

    [kept] = commands.records("findings", "--state-dir", pipeline.folder)
    assert (kept["host"], kept["writer"], kept["candidates"][0]["tool"]) == (
        "pod-2",
        {"pid": 7},
        "bash",
    )
    assert pipeline.findings == []
