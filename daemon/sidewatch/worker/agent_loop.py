"""Trace a hand-written agent loop, with context managers that also work with `async with`.

Their spans always meet sidewatch's convention.
"""

import json
from asyncio import CancelledError
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from opentelemetry import context, trace
from opentelemetry.trace import StatusCode

from sidewatch.findings.failure_classes import CYCLE_BUDGET_EXCEEDED, PAUSED
from sidewatch.worker import own_runs
from sidewatch.worker.failures import Classes, CycleBudgetExceeded, classify

_LEFT_BY_CALLER = (GeneratorExit, CancelledError)
"""What a generator gets when its caller stops reading: the second if the event loop ends first."""


def agent_run(
    task_id: str | int,
    *,
    kind: str,
    policy: str,
    version: str | int | None = None,
    tools: Sequence[str] = (),
    session_id: str | None = None,
    max_cycles: int | None = None,
    failure_classes: Classes | None = None,
    tracer_provider: trace.TracerProvider | None = None,
) -> "Run":
    """Return the context manager that traces one run of an agent.

    `failure_classes` maps your own exceptions to class names.
    """
    attributes = {
        "task.id": task_id if type(task_id) is int else str(task_id),
        "task.kind": kind,
        "agent.policy": policy,
        "agent.tools_available": tuple(tools),
    } | ({"session.id": session_id} if session_id else {})
    if version is not None:
        attributes["gen_ai.agent.version"] = str(version)
    tracer = trace.get_tracer("sidewatch.worker", tracer_provider=tracer_provider)
    return Run(tracer, attributes, max_cycles, failure_classes or {})


class Step:
    """A span that is current inside its block. An exception is recorded, and passes through."""

    span: trace.Span

    def __init__(
        self,
        tracer: trace.Tracer,
        name: str,
        parent: "Step | None",
        attributes: Mapping[str, Any],
        classes: Classes,
    ) -> None:
        self._tracer, self._name, self._parent = tracer, name, parent
        self._attributes, self._classes = attributes, classes
        self._failure_class: str | None = None

    def fail(self, failure_class: str, message: str = "") -> None:
        """Mark this step as failed without raising."""
        self._failure_class = failure_class
        self.span.set_attribute("error.type", failure_class)
        self.span.set_status(StatusCode.ERROR, message or None)

    def __enter__(self) -> Self:
        # The parent is named, as the current context does not follow a step into another thread.
        above = trace.set_span_in_context(self._parent.span) if self._parent else None
        self.span = self._tracer.start_span(self._name, above, attributes=self._attributes)
        self._outer_context = context.get_current()
        self._token = context.attach(trace.set_span_in_context(self.span))
        return self

    def __exit__(
        self, _: type[BaseException] | None, error: BaseException | None, __: TracebackType | None
    ) -> None:
        if isinstance(error, _LEFT_BY_CALLER):
            context.attach(self._outer_context)  # It may be closed where the token is not valid.
        else:
            context.detach(self._token)
        if error is not None and not self._is_clean_exit(error):
            failure_class = self._failure_class or classify(error, self._classes)
            if failure_class == PAUSED:
                self.span.set_attribute("result.stop_reason", PAUSED)
            else:
                self.span.record_exception(error)
                self.fail(failure_class, f"{type(error).__name__}: {error}")
        self._finish()
        self.span.end()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        at: TracebackType | None,
    ) -> None:
        self.__exit__(kind, error, at)

    def _is_clean_exit(self, error: BaseException) -> bool:
        if isinstance(error, _LEFT_BY_CALLER):
            return self._answered
        return isinstance(error, SystemExit) and not error.code

    @property
    def _answered(self) -> bool:
        """Whether the agent has given its answer, after which its caller may leave."""
        return False

    def _record(self, values: Mapping[str, object]) -> None:
        for key, value in values.items():
            if value is not None and self.span.is_recording():
                text = value if isinstance(value, str) else _as_json(value)
                self.span.set_attribute(key, text.encode(errors="replace").decode())

    def _finish(self) -> None:
        """Set what is known only at the end."""


class Run(Step):
    """The root span of one agent's work on one task. It counts cycles and records the result."""

    def __init__(
        self,
        tracer: trace.Tracer,
        attributes: Mapping[str, Any],
        max_cycles: int | None,
        classes: Classes,
    ) -> None:
        super().__init__(tracer, "agent.run", None, attributes, classes)
        self.cycles, self._max_cycles = 0, max_cycles
        self._latest: Cycle | None = None

    def __enter__(self) -> Self:
        super().__enter__()
        if self.span.is_recording() and (session_id := self._attributes.get("session.id")):
            own_runs.note(session_id)
        return self

    def cycle(self, action_type: str | None = None) -> "Cycle":
        """Return the next cycle. Entering it raises CycleBudgetExceeded past `max_cycles`."""
        return Cycle(self, action_type)

    @property
    def _answered(self) -> bool:
        return self._latest is not None and self._latest._terminated

    def _next_index(self) -> int:
        if self._max_cycles is not None and self.cycles >= self._max_cycles:
            message = f"the run used all of its {self._max_cycles} cycles"
            self.fail(CYCLE_BUDGET_EXCEEDED, message)  # It stands even if the caller catches it.
            raise CycleBudgetExceeded(message)
        self.cycles += 1
        return self.cycles - 1

    def _finish(self) -> None:
        self.span.set_attribute("run.cycle_count", self.cycles)
        self.span.set_attribute("result.status", "failure" if self._failure_class else "success")
        if self._failure_class:
            self.span.set_attribute("result.failure_class", self._failure_class)


class Cycle(Step):
    """One round of a run: a model call, the tool calls that it asked for, and their results."""

    index: int

    def __init__(self, run: Run, action_type: str | None) -> None:
        super().__init__(run._tracer, "agent.cycle", run, {}, run._classes)
        self.action_type = action_type
        """Left unset, it is `tool_call` if a tool was called, and otherwise `reason`."""
        self._run, self._terminated = run, False

    def __enter__(self) -> Self:
        self.index = self._run._next_index()
        self._run._latest = self
        self._attributes = {"cycle.index": self.index}
        return super().__enter__()

    def plan(self, model: str | None = None) -> "Plan":
        attributes = {"gen_ai.request.model": model} if model else {}
        return Plan(self._tracer, "agent.plan", self, attributes, self._classes)

    def tool_call(self, name: str, call_id: str | None = None) -> "ToolCall":
        self.action_type = self.action_type or "tool_call"
        attributes = {"tool.name": name} | ({"gen_ai.tool.call.id": call_id} if call_id else {})
        if session_id := self._run._attributes.get("session.id"):
            attributes["session.id"] = session_id
        return ToolCall(self._tracer, "agent.tool_call", self, attributes, self._classes)

    def observe(self) -> Step:
        return Step(self._tracer, "agent.observe", self, {}, self._classes)

    @property
    def _answered(self) -> bool:
        return self._terminated

    def terminate(self) -> None:
        """Say that the agent gave its answer in this cycle."""
        self._terminated = True

    def _finish(self) -> None:
        if self._terminated:
            self.span.set_attribute("cycle.terminated", True)
        if self.action_type or not self._terminated:
            self.span.set_attribute("cycle.action_type", self.action_type or "reason")


class Plan(Step):
    """The span of a cycle's model call."""

    def record(self, *, context: object = None, response: object = None) -> None:
        """Keep what was sent and what came back, for `sidewatch explain`. Neither is by default."""
        self._record({"plan.context": context, "plan.response": response})

    def usage(self, *, input: int, output: int, cache_read: int = 0, cache_write: int = 0) -> None:
        """Record the call's token counts. `input` includes the cached tokens."""
        counts = {"input_tokens": input, "output_tokens": output}
        cached = {"cache_read.input_tokens": cache_read, "cache_write.input_tokens": cache_write}
        counts |= {key: count for key, count in cached.items() if count}
        self.span.set_attributes({f"gen_ai.usage.{key}": count for key, count in counts.items()})


class ToolCall(Step):
    """The span of one tool call."""

    def record(self, *, arguments: object = None, result: object = None) -> None:
        """Keep the call's arguments and result, for `sidewatch explain`.

        Both are needed to recognise a repeated call as a loop.
        """
        self._record({"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result})


def _as_json(value: object) -> str:
    def plain(item: Any) -> Any:
        return item.model_dump(mode="json") if hasattr(item, "model_dump") else repr(item)

    try:
        return json.dumps(value, ensure_ascii=False, default=plain)
    except (TypeError, ValueError):  # Keys that are not text, or a loop.
        return repr(value)
