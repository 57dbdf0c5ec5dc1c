"""One Anthropic work item as one run, though a hook, a poller and a worker may each tell of it."""

import math
from collections import Counter
from typing import Any

import msgspec
from msgspec.structs import replace

from sidewatch.findings.records import stable_id
from sidewatch.traces import runs
from sidewatch.traces.assembly import Assembly
from sidewatch.traces.dialects import anthropic
from sidewatch.traces.runs import Run
from sidewatch.traces.spans import Span

MAX_CALL_TRACES = 1000
_OUTCOME = ("status", "failure_class", "disposition", "cause")
_CALLS = ("tools", "tool_calls", "failed_tool_calls", "tool_use", "tool_errors", "loops")


class WorkItem(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What each source has said of a work item. They come in any order. Stored as JSON."""

    session_id: str
    assembly: Assembly | None = None
    """The state of the hook's log, once a hook has reported the work item."""
    from_hook: Run | None = None
    """The run that the hook's spans came to."""
    from_spans: Run | None = None
    """The run of the SDK's span for the work item, which a worker or a poller makes."""
    has_own_span: bool = False
    """True once the SDK's span has come. Until then `from_spans` is only what was below it."""
    from_calls: Run | None = None
    """The calls that were each a trace by itself, as those of `handle_item()` are."""
    saved_as: tuple[str, str] | None = None
    """The trace id and run id of its record, which stay once it has one."""

    @property
    def work_id(self) -> str | None:
        if self.assembly:
            return self.assembly.report.work_id
        return next((run.work_id for run in self._runs() if run.work_id), None)

    @property
    def period(self) -> tuple[float, float]:
        """The first and the last time at which it is known to have gone on."""
        times = [each for run in self._runs() if run.ended for each in (run.started, run.ended)]
        if self.assembly:
            times += [self.assembly.report.began, self.assembly.report.time]
        return min(times, default=0), max(times, default=0)

    @property
    def is_over(self) -> bool:
        if self.assembly:
            return self.assembly.report.stopped
        if not (self.has_own_span and self.from_spans):
            return False
        # A poller that only hands the item on ends its span before the first call.
        first_call = self.from_calls.started if self.from_calls else math.inf
        return bool(self.from_spans.tool_calls) or first_call <= self.from_spans.ended

    def overlaps(self, start: float, end: float, patience: float = 0) -> bool:
        """Whether the work item went on at some time between `start` and `end`.

        `patience` is how long an item that is not known to be over may have been silent.
        """
        first, last = self.period
        return end >= first and start <= last + (0 if self.is_over else patience)

    def add_calls(self, calls: list[Span]) -> None:
        """Add the calls of one trace, unless they were added before."""
        new, known = _run_of_calls(self.session_id, calls), self.from_calls
        if not any(new.trace_id in (run.trace_id, *run.call_traces) for run in self._runs()):
            self.from_calls = _joined(known, new) if known else new

    def as_run(self) -> Run | None:
        """Return its one record, or None while the hook's run has yet to close."""
        exported = self.from_spans or self.from_calls
        if self.from_spans and self.from_calls:
            exported = _joined(self.from_spans, self.from_calls)
        run = None if self.assembly else exported
        if self.from_hook:
            run = _with_detail(self.from_hook, exported) if exported else self.from_hook
        if run and self.saved_as and self.saved_as != (run.trace_id, run.run_id):
            trace_id, run_id = self.saved_as
            others = tuple(each for each in (run.trace_id, *run.call_traces) if each != trace_id)
            return replace(run, trace_id=trace_id, run_id=run_id, call_traces=others)
        return run

    def _runs(self) -> list[Run]:
        return [run for run in (self.from_hook, self.from_spans, self.from_calls) if run]


def _run_of_calls(session_id: str, calls: list[Span]) -> Run:
    service, times = calls[0].service, runs.times(calls)
    return Run(
        trace_id=calls[0].trace_id.hex(),
        run_id=stable_id(session_id, times["started"]),
        dialect=anthropic.NAME,
        status="unknown",
        cycles=0,
        session_id=session_id,
        service=service.name,
        service_version=service.version,
        agent=service.name,
        agent_version=service.version,
        tool_errors=runs.tool_errors(calls),
        **times,
        **runs.tool_fields(runs.tool_use(calls)),
    )


def _joined(run: Run, more: Run) -> Run:
    """Return `run` with the tool calls of `more` added, and lasting as long as both."""
    use, errors = dict(run.tool_use), dict(run.tool_errors)
    for tool, (count, failed, took) in more.tool_use.items():
        known = use.get(tool, (0, 0, 0))
        use[tool] = known[0] + count, known[1] + failed, known[2] + took
    fields = runs.tool_fields(use)
    for tool in more.tool_errors.keys() & fields["tool_use"].keys():
        both = Counter(errors.get(tool)) + Counter(more.tool_errors[tool])
        errors[tool] = dict(both.most_common(runs.MAX_ERRORS_OF_A_TOOL))
    return replace(
        run,
        started=min(run.started or more.started, more.started or run.started),
        ended=max(run.ended, more.ended),
        call_traces=(*run.call_traces, more.trace_id, *more.call_traces)[-MAX_CALL_TRACES:],
        tool_errors=errors,
        **fields,
    )


def _with_detail(run: Run, exported: Run) -> Run:
    """Return the hook's run with what only the worker's own spans know."""
    fields: dict[str, Any] = {
        "service": exported.service or run.service,
        "service_version": exported.service_version,
        "store_ids": exported.store_ids,
        "call_traces": (exported.trace_id, *exported.call_traces),
    }
    taken: tuple[str, ...] = () if run.tool_calls else _CALLS
    # A worker that failed says more than a session that was last seen going well.
    has_failed = exported.status == "failure" and run.status != "failure"
    lost_its_hook = run.status == "abandoned" and exported.work_id and exported.ended > run.ended
    if has_failed or lost_its_hook:
        taken += (*_OUTCOME, "ended")
    return replace(run, **fields, **{name: getattr(exported, name) for name in taken})
