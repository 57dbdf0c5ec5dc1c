"""An Anthropic work item is one run, with the outcome and cost that the hook saw."""

import itertools
import time

import pytest
from msgspec.structs import replace

from cli import commands
from harness.spans import span
from sidewatch.stores.sessions import SessionReport, Usage

SESSION = {"anthropic.session.id": "sesn_1"}
BEGAN = time.time() - 1000


def report(number=0, **fields):
    began = BEGAN + 100 * number
    fixed = {
        "session_id": "sesn_1",
        "work_id": f"work_{number}",
        "began": began,
        "time": began + 50,
    }
    return SessionReport(**fixed | {"stopped": True, "model": "model-a"} | fields)


def work_item(number=0):
    facts = SESSION | {"anthropic.environment.work.id": f"work_{number}"}
    root = span("anthropic.environment.work", None, facts, start=BEGAN + 100 * number, seconds=51)
    return [span("anthropic.tool_use bash", root, SESSION, start=BEGAN + 100 * number + 1), root]


def lone_call(second, **options):
    return span("anthropic.tool_use bash", None, SESSION, start=BEGAN + second, **options)


def tell(pipeline, *reports):
    for each in reports:
        pipeline.recorder.work_items.note(each)
    return pipeline.after(0)


@pytest.mark.parametrize(
    ("seen", "outcome"),
    [
        ({"stop_reason": "end_turn"}, ("success", None, None)),
        (
            {
                "stop_reason": "end_turn",
                "error_type": "model_overloaded_error",
                "retry_status": "retrying",
            },
            ("success", None, None),
        ),
        ({"stop_reason": "budget_reached"}, ("failure", "budget_reached", "user")),
        ({"stop_reason": "refusal"}, ("failure", "refusal", "user")),
        (
            {"stop_reason": "retries_exhausted", "error_type": "model_overloaded_error"},
            ("failure", "model_overloaded_error", "retry"),
        ),
        (
            {"error_type": "billing_error", "retry_status": "terminal"},
            ("failure", "billing_error", "user"),
        ),
        (
            {"stop_reason": "end_turn", "evaluation": "failed"},
            ("failure", "outcome_failed", "user"),
        ),
        ({"stop_reason": "requires_action"}, ("unknown", None, None)),
        ({"status": "terminated"}, ("unknown", None, None)),
    ],
)
def test_the_outcome_is_what_the_hook_saw(pipeline, seen, outcome):
    tell(pipeline, report(**seen))
    pipeline.judge(work_item())

    [only] = pipeline.abandon()
    assert (only.status, only.failure_class, only.disposition) == outcome
    assert (only.tool_calls, only.cost_usd, pipeline.value("runs_total")) == (1, None, 1)


@pytest.mark.parametrize("order", list(itertools.permutations(["spans", "report", "wait"])))
def test_in_any_order_it_is_one_run_whose_cost_counts_once(pipeline, order):
    ended = report(stop_reason="budget_reached", usage=Usage(10, 5, 90, cost_cents=130))
    steps = {"spans": lambda: pipeline.judge(work_item()), "report": lambda: tell(pipeline, ended)}
    for step in order:
        steps.get(step, pipeline.abandon)()
    tell(pipeline, ended, replace(ended, time=BEGAN, stop_reason=None))

    [only] = pipeline.abandon()
    assert (only.failure_class, only.cost_usd, only.input_tokens) == ("budget_reached", 1.3, 100)
    assert pipeline.value("runs_total", status="failure") == 1
    assert pipeline.value("cost_usd_total") == 1.3
    assert pipeline.value("tokens_total", kind="input") == 100
    assert "tool bash" in commands.run("explain", "sesn_1", "--state-dir", pipeline.folder).stdout


def test_only_new_usage_counts_across_work_items_and_restarts(pipeline):
    before = Usage(output_tokens=5, cost_cents=30)  # Another host had the work item before.
    tell(pipeline, report(0, usage=Usage(output_tokens=7, cost_cents=130), usage_before=before))
    pipeline.restart()
    before = Usage(output_tokens=8, cost_cents=150)
    tell(pipeline, report(1, usage=Usage(output_tokens=17, cost_cents=200), usage_before=before))

    assert sorted((r.output_tokens, r.cost_usd) for r in pipeline.after(60)) == [(2, 1), (10, 0.7)]
    assert pipeline.value("cost_usd_total") == pytest.approx(1.7)


def test_the_services_own_spans_do_not_repeat_what_the_hook_told(pipeline):
    tell(pipeline, report(usage=Usage(output_tokens=7, cost_cents=130)))
    turn = span("anthropic.session.turn", None, SESSION)
    call = span("anthropic.model_request", turn, SESSION | {"gen_ai.usage.output_tokens": 7})
    pipeline.send([call, turn])

    assert sum(each.output_tokens for each in pipeline.after(60)) == 7
    assert pipeline.value("tokens_total", kind="output") == 7


@pytest.mark.parametrize("hooked", [True, False])
def test_a_worker_that_makes_no_span_for_its_work_item(pipeline, hooked):
    state = "--state-dir", pipeline.folder
    hooked and tell(pipeline, report(stopped=False, time=BEGAN))
    send = span("anthropic.sessions.events.send", None, SESSION | {"gen_ai.provider.name": "a"})
    pipeline.judge([lone_call(1), send])
    pipeline.judge([lone_call(2, error=True), lone_call(3)])
    if hooked:
        assert pipeline.runs() == []
        assert [each["tool_calls"] for each in commands.records("runs", "--running", *state)] == [3]
        tell(pipeline, report(stop_reason="end_turn"))

    [only] = pipeline.after(60)
    assert (only.status, only.failed_tool_calls) == ("success" if hooked else "unknown", 1)
    assert pipeline.value("runs_total") == 1 and pipeline.value("spans_without_run_total") == 0
    assert commands.run("explain", "sesn_1", *state).stdout.count("tool bash") == 3


def test_a_killed_worker_is_one_abandoned_run_with_its_cost_so_far(pipeline):
    tell(pipeline, report(stopped=False, usage=Usage(cost_cents=40)))
    pipeline.send(work_item()[:1])

    assert [(each.status, each.cost_usd) for each in pipeline.abandon()] == [("abandoned", 0.4)]
