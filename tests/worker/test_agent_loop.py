"""Whatever a loop does, the context managers give spans that meet the convention."""

import asyncio
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sidewatch.config.settings import Settings
from sidewatch.review.saved_spans import Inspection
from sidewatch.worker import CycleBudgetExceeded, agent_run


class Recorder:
    def __init__(self):
        self.exporter, self._provider = (
            InMemorySpanExporter(),
            TracerProvider(shutdown_on_exit=False),
        )
        self._provider.add_span_processor(SimpleSpanProcessor(self.exporter))

    def run(self, task="t", **options):
        return agent_run(task, kind="k", policy="p", tracer_provider=self._provider, **options)

    def runs(self, findings=()):
        inspection = Inspection(Settings())
        inspection.add(
            "spans", encode_spans(self.exporter.get_finished_spans()).SerializeToString()
        )
        inspection.judge()
        assert [finding.rule for finding in inspection.findings] == [*findings]
        return inspection.runs


@given(
    st.lists(st.sampled_from(["tool", "think", "recover", "answer", "raise", "give up", "break"]))
)
def test_any_loop_conforms(script):
    recorder, failure = Recorder(), None
    with contextlib.suppress(TimeoutError, CycleBudgetExceeded), recorder.run(max_cycles=4) as run:
        for number, action in enumerate(script):
            failure = "cycle_budget_exceeded" if number == 4 else failure
            with run.cycle() as cycle:
                if action in ("tool", "recover", "raise"):
                    with contextlib.suppress(KeyError), cycle.tool_call("search"):
                        if action != "tool":
                            failure = "timeout" if action == "raise" else None
                            raise TimeoutError if action == "raise" else KeyError
                elif action == "answer":
                    cycle.terminate()
                elif action == "give up":
                    run.fail(failure := "refusal")
                if action in ("answer", "give up", "break"):
                    break

    [closed] = recorder.runs()
    assert (closed.status, closed.failure_class) == ("failure" if failure else "success", failure)
    assert closed.cycles == run.cycles <= 4


class QuotaError(TimeoutError):
    pass


def caused_by(cause):
    error = RuntimeError()
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (TimeoutError(), "timeout"),
        (ConnectionResetError(), "network"),
        (QuotaError(), "quota"),
        (type("RateLimitError", (Exception,), {})(), "rate_limit"),
        (caused_by(PermissionError()), "permission_denied"),
        (ExceptionGroup("", [ValueError(), TimeoutError()]), "timeout"),
        (asyncio.CancelledError(), "cancelled"),
        (ValueError(), "unclassified"),
    ],
)
def test_an_exception_is_classified_and_passes_through(error, expected):
    recorder = Recorder()
    with (
        pytest.raises(type(error)),
        recorder.run(failure_classes={QuotaError: "quota"}) as run,
        run.cycle() as cycle,
        cycle.tool_call("fetch"),
    ):
        raise error

    [closed] = recorder.runs()
    assert (closed.failure_class, closed.failed_cycle, closed.failed_tool) == (expected, 0, "fetch")


def test_async_runs_side_by_side_keep_their_own_cycles_and_tokens():
    recorder = Recorder()

    async def call(cycle, name):
        async with cycle.tool_call(name):
            await asyncio.sleep(0)

    async def agent(cycles):
        async with recorder.run(cycles) as run:
            for _ in range(cycles):
                async with run.cycle() as cycle:
                    async with cycle.plan("m") as plan:
                        plan.usage(input=100, output=1, cache_read=90)
                    await asyncio.gather(call(cycle, "a"), call(cycle, "b"))

    async def both():
        await asyncio.gather(agent(2), agent(3))

    asyncio.run(both())

    found = sorted((r.task_id, r.cycles, r.input_tokens, r.tools) for r in recorder.runs())
    assert found == [("2", 2, 200, ("a", "b")), ("3", 3, 300, ("a", "b"))]


def test_context_and_response_are_kept_only_on_request():
    recorder = Recorder()
    with recorder.run() as run, run.cycle() as cycle:
        with cycle.plan():
            pass
        with cycle.plan() as plan:
            plan.record(context=[{"role": "user", "content": "é"}], response="raw")

    silent, recorded = (dict(s.attributes) for s in recorder.exporter.get_finished_spans()[:2])
    assert silent == {}
    assert recorded == {
        "plan.context": '[{"role": "user", "content": "é"}]',
        "plan.response": "raw",
    }


def test_the_session_id_is_on_the_run_and_on_its_tool_calls():
    recorder = Recorder()
    with recorder.run(session_id="sesn_1") as run, run.cycle() as cycle, cycle.tool_call("bash"):
        pass

    spans = recorder.exporter.get_finished_spans()
    named = {span.name for span in spans if span.attributes.get("session.id") == "sesn_1"}
    assert named == {"agent.run", "agent.tool_call"}
    assert [closed.session_id for closed in recorder.runs()] == ["sesn_1"]


@pytest.mark.parametrize(("answered", "failure_class"), [(True, None), (False, "cancelled")])
def test_a_caller_may_leave_an_async_generator_once_it_has_the_answer(
    answered, failure_class, caplog
):
    recorder = Recorder()

    async def stream():
        async with recorder.run() as run, run.cycle() as cycle:
            if answered:
                cycle.terminate()
            yield "text"

    async def caller():
        async for _ in stream():
            break

    asyncio.run(caller())

    assert [closed.failure_class for closed in recorder.runs()] == [failure_class]
    assert caplog.text == ""


def test_an_exception_that_pauses_for_a_person_fails_nothing():
    recorder, pause = Recorder(), type("GraphInterrupt", (Exception,), {})
    with pytest.raises(pause), recorder.run() as run, run.cycle() as cycle, cycle.tool_call("ask"):
        raise pause

    [closed] = recorder.runs()
    assert (closed.status, closed.stop_reason, closed.failed_tool_calls) == ("success", "paused", 0)


def test_a_recorded_call_can_be_known_as_a_loop():
    recorder = Recorder()
    with recorder.run() as run:
        for _ in range(8):
            with run.cycle() as cycle, cycle.tool_call("get") as call:
                call.record(arguments={"id": 1}, result="same")

    assert [closed.loops for closed in recorder.runs(["tool_loop"])] == [("get",)]
