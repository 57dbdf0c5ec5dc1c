"""When a run closes, what it comes to, and how it is counted, in all three dialects."""

import pytest

from cli import commands
from harness.spans import run, span
from sidewatch.traces import open_traces, trace


def test_a_run_waits_for_spans_that_come_after_its_root(pipeline):
    *children, root = run()
    pipeline.send([root])
    assert pipeline.after(0) == []

    assert pipeline.judge(children) == []
    [only] = pipeline.runs()
    assert (only.status, only.cycles, only.input_tokens) == ("success", 3, 300)
    assert pipeline.value("open_traces") == 0


def test_the_same_request_twice_is_one_run(pipeline):
    spans = run()
    answers = [pipeline.send(spans), pipeline.send(spans)]
    pipeline.settle()
    answers.append(pipeline.send(spans))

    assert len(pipeline.settle()) == 1
    assert not any(answer.HasField("partial_success") for answer in answers)
    assert pipeline.findings == []
    assert pipeline.value("runs_total") == 1
    assert pipeline.value("tool_calls_total") == 3
    assert pipeline.value("spans_duplicate_total") == 2 * len(spans)
    assert pipeline.spans_downstream() == spans


def test_five_cycles_and_then_silence_are_one_abandoned_run(pipeline):
    pipeline.send(run(cycles=5)[:-1])
    assert pipeline.settle() == []

    [only] = pipeline.abandon()
    assert (only.status, only.last_cycle) == ("abandoned", 4)
    assert [(f.rule, f.cycle_index) for f in pipeline.findings] == [("run_abandoned", 4)]


@pytest.mark.parametrize("first", [1, 7], ids=["a plan alone", "two cycles"])
def test_an_abandoned_run_whose_root_comes_counts_once_more(pipeline, first):
    spans = run()
    pipeline.send(spans[:first])
    pipeline.abandon()
    pipeline.send(spans[first:])

    assert [(each.status, each.cycles) for each in pipeline.settle()] == [("success", 3)]
    assert pipeline.value("runs_total", status="abandoned") == 1
    assert pipeline.value("runs_total", status="success") == 1


@pytest.mark.parametrize("late", ["the root", "all but a plan", "a cycle"])
def test_a_late_span_withdraws_the_findings_that_it_disproves(pipeline, late):
    def listed():
        return {f["rule"] for f in commands.records("findings", "--state-dir", pipeline.folder)}

    spans = run()
    cycle = next(each for each in spans if each.name == "agent.cycle")
    missing = {"the root": spans[-1:], "all but a plan": spans[1:], "a cycle": [cycle]}[late]
    pipeline.send([each for each in spans if each not in missing])
    pipeline.abandon()
    raised = {"cycle_gap", "cycle_count_mismatch"} if late == "a cycle" else {"run_abandoned"}
    assert listed() == raised

    pipeline.restart()
    pipeline.judge(missing)
    assert listed() == set()


def test_a_late_span_that_ends_no_run_withdraws_nothing(pipeline):
    spans = run()
    pipeline.send(spans[:6])
    pipeline.abandon()
    pipeline.send(spans[6:-1])
    pipeline.abandon()

    [found] = commands.records("findings", "--state-dir", pipeline.folder)
    assert found["rule"] == "run_abandoned"


def test_a_span_that_comes_after_the_close_updates_the_run_and_counts_no_other(pipeline):
    plan, *rest = run()
    pipeline.judge(rest)
    pipeline.judge([plan])

    assert [each.input_tokens for each in pipeline.runs()] == [300]
    assert pipeline.value("runs_total") == 1


def test_a_nested_run_is_a_run_of_its_own_and_closes_first(pipeline):
    outer, inner = run("outer"), run("inner", cycles=2, failure="timeout")
    for each in inner:
        each.trace_id = outer[0].trace_id
    inner[-1].parent_span_id = outer[1].span_id

    assert pipeline.judge(inner + outer[:3]) == []
    assert [each.task_id for each in pipeline.runs()] == ["inner"]
    assert pipeline.judge(outer[3:]) == []
    outcomes = [(each.task_id, each.status, each.cycles) for each in pipeline.runs()]
    assert outcomes == [("inner", "failure", 2), ("outer", "success", 3)]
    assert pipeline.value("runs_total") == 2


def test_a_tool_error_that_the_run_recovered_from_is_not_blamed(pipeline):
    spans = run(failure="invalid_response")
    spans[1].status.code, spans[-3].status.code = 2, 0
    pipeline.judge(spans)

    assert [(each.failed_cycle, each.failed_tool) for each in pipeline.runs()] == [(2, None)]


def test_a_restart_goes_on_with_open_runs_and_raises_no_counter(pipeline):
    spans, whole = run(root={"task.kind": None}), run()
    pipeline.send(spans[:5] + whole)
    pipeline.restart()
    pipeline.send(spans[:5])
    assert pipeline.value("tool_calls_total") == pipeline.value("spans_received_total") == 0

    assert pipeline.judge(spans[5:]) == [("attribute_missing", "task.kind")]
    assert [each.cycles for each in pipeline.runs()] == [3, 3]
    pipeline.restart()
    pipeline.abandon()
    assert pipeline.value("runs_total") == pipeline.value("findings_total") == 0


def test_past_max_open_the_longest_silent_run_is_abandoned(build):
    pipeline, halves = build(runs={"max_open": 2}), [run()[:3] for _ in range(3)]
    for half in halves:
        pipeline.send(half)

    [oldest] = pipeline.after(0)
    assert (oldest.status, oldest.trace_id) == ("abandoned", halves[0][0].trace_id.hex())


def test_runs_pushed_out_of_memory_are_read_back_whole(pipeline, monkeypatch):
    monkeypatch.setattr(open_traces, "MAX_HELD_SPANS", 12)
    runs = [run() for _ in range(5)]
    for together in zip(*runs, strict=True):
        pipeline.send(together)

    assert [(each.status, each.cycles) for each in pipeline.settle()] == [("success", 3)] * 5
    assert pipeline.findings == []


def test_a_run_past_the_span_limit_keeps_its_outcome(pipeline, monkeypatch):
    monkeypatch.setattr(trace, "MAX_SPANS_PER_TRACE", 10)

    assert pipeline.judge(run(cycles=8, failure="timeout")) == [("run_too_large", "")]
    assert pipeline.value("runs_total", failure_class="timeout") == 1


def test_an_open_run_keeps_no_long_value_in_memory(pipeline):
    root = span("invoke_agent")
    call = span("execute_tool x", root, {"tool.call_id": "x" * 10**6, "session.id": ("y" * 10**6,)})
    pipeline.send([call])

    [held] = pipeline.recorder.traces.by_id[root.trace_id].spans.values()
    assert held.own == {"call_id": "x" * 256, "session_id": None}


def test_foreign_spans_and_lone_model_calls_open_no_run(pipeline):
    top = span("GET /", error=True)
    chat = span("chat m", top, {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 4})
    pipeline.send([chat])
    pipeline.send([span("SELECT", span("never sent"))])

    assert pipeline.abandon() == pipeline.findings == []
    assert pipeline.value("tokens_total", kind="input") == 4


def test_cached_tokens_are_already_in_the_input(pipeline):
    root = span("invoke_agent helper")
    usage = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "model-a",
        "gen_ai.usage.input_tokens": 130_213,
        "gen_ai.usage.cache_read.input_tokens": 128_955,
    }
    pipeline.judge([span("chat model-a", root, usage), root])

    assert pipeline.value("tokens_total", model="model-a", kind="input") == 130_213
    assert pipeline.value("tokens_total", kind="cache_read") == 128_955
    assert [each.input_tokens for each in pipeline.runs()] == [130_213]


def test_an_instrumented_sdk_inside_a_level_is_not_counted_twice(pipeline):
    plan, tool, *rest = run(cycles=1)
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 100}
    pipeline.judge(
        [span("chat", plan, usage), plan, span("execute_tool search", tool), tool, *rest]
    )

    assert pipeline.value("tokens_total", kind="input") == 100
    assert pipeline.value("tool_calls_total", tool="search") == 1


def test_a_tool_that_calls_a_model_is_still_counted(pipeline):
    spans = run(cycles=1)
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7}
    pipeline.judge([span("chat", spans[1], usage), *spans])

    assert pipeline.value("tool_calls_total", tool="search") == 1
    assert pipeline.value("tokens_total", kind="input") == 107


def test_a_genai_run_takes_its_class_from_the_error_type(pipeline):
    facts = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "triage"}
    root = span("invoke_agent triage", None, facts | {"error.type": "timeout"}, error=True)
    call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}

    assert pipeline.judge([span("execute_tool lookup", root, call, error=True), root]) == []
    [only] = pipeline.runs()
    assert (only.dialect, only.task_kind, only.failed_tool) == ("genai", "triage", "lookup")
    assert (only.status, only.failure_class, only.disposition) == ("failure", "timeout", "retry")


@pytest.mark.parametrize(
    ("name", "error", "status"),
    [
        ("anthropic.environment.work", None, "unknown"),
        ("anthropic.environment.work", "rate_limit_error", "failure"),
        ("anthropic.session.turn", None, "success"),
    ],
)
def test_a_work_item_never_shows_a_success(pipeline, name, error, status):
    facts = {"anthropic.session.id": "sesn_1", "error.type": error}
    root = span(name, None, facts, error=bool(error))
    kinds = ("tool_use bash", "custom_tool_use save", "mcp_tool_use find")

    assert pipeline.judge([*(span(f"anthropic.{kind}", root) for kind in kinds), root]) == []
    [only] = pipeline.runs()
    assert (only.dialect, only.status, only.failure_class) == ("anthropic", status, error)
    assert (only.session_id, only.tools) == ("sesn_1", ("bash", "find", "save"))


def test_1000_tool_names_with_a_cap_of_50_sum_to_1000(build):
    pipeline, root = build(metrics={"max_series": 50}), span("invoke_agent")
    pipeline.send([span(f"execute_tool tool-{number}", root) for number in range(1000)])

    assert len(pipeline.metrics.tool_calls.collect().samples) == 51
    assert pipeline.value("tool_calls_total") == 1000
    assert pipeline.value("tool_calls_total", tool="_overflow") == 950
    assert pipeline.value("tool_duration_seconds_count") == 1000


def test_failures_past_the_cap_on_classes_still_count_as_failures(pipeline):
    pipeline.judge([each for n in range(250) for each in run(cycles=0, failure=f"class-{n}")])
    pipeline.judge(run())

    assert pipeline.value("runs_total", status="failure") == 250
    assert pipeline.value("runs_total", failure_class="_overflow") > 0
    assert pipeline.value("last_run_timestamp_seconds", status="success") > 0


def test_the_first_failure_can_be_seen_by_an_alert(pipeline):
    before = [sample.labels for sample in pipeline.metrics.runs.collect().samples]
    assert {"status": "failure", "failure_class": "timeout", "disposition": "retry"} in before

    pipeline.judge(run(failure="never heard of"))
    assert pipeline.value("last_run_timestamp_seconds", failure_class="never heard of") > 0


def test_violations_past_the_limit_of_one_commit_are_still_counted(pipeline):
    pipeline.send([span("agent.run") for _ in range(2100)])

    assert len(pipeline.findings) == 10_000
    assert (
        pipeline.value("convention_violations_total") == pipeline.value("findings_total") == 10_500
    )
    assert pipeline.value("dropped_total", reason="span_finding") == 500
