"""An Anthropic work item as one run, from its spans and from what the hook saw of its session."""

from typing import Any

import msgspec
from msgspec.structs import replace

from sidewatch.findings.failure_classes import CYCLE_BUDGET_EXCEEDED, UNCLASSIFIED
from sidewatch.findings.records import stable_id
from sidewatch.stores import sessions
from sidewatch.stores.sessions import SessionReport
from sidewatch.text import cut
from sidewatch.traces import endings, runs, usage
from sidewatch.traces.convention import Convention
from sidewatch.traces.dialects import anthropic
from sidewatch.traces.runs import Run
from sidewatch.traces.shapes import UNKNOWN
from sidewatch.traces.spans import MAX_TEXT, Span

MAX_CALL_TRACES = 1000

_EVALUATIONS = {
    "max_iterations_reached": CYCLE_BUDGET_EXCEEDED,
    "failed": "outcome_failed",
    "interrupted": "cancelled",
}


class WorkItem(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Either source may come first, or alone. Stored as JSON."""

    session_id: str
    report: SessionReport | None = None
    from_spans: Run | None = None
    has_own_span: bool = False
    saved_as: tuple[str, str] | None = None
    """The trace id and run id of its record, which stay once it has one."""

    @property
    def work_id(self) -> str | None:
        reported = self.report.work_id if self.report else None
        return reported or (self.from_spans.work_id if self.from_spans else None)

    @property
    def period(self) -> tuple[float, float]:
        times = [self.report.began, self.report.time] if self.report else []
        if self.from_spans and self.from_spans.ended:
            times += [self.from_spans.started, self.from_spans.ended]
        return min(times, default=0), max(times, default=0)

    @property
    def is_over(self) -> bool:
        return self.has_own_span or bool(self.report and self.report.stopped)

    def may_be(self, work_id: str | None, start: float, end: float, patience: float) -> bool:
        """`patience` is how long an item that is not known to be over may have been silent."""
        if work_id and self.work_id:
            return work_id == self.work_id
        first, last = self.period
        return end >= first and start <= last + (0 if self.is_over else patience)

    def add_calls(self, calls: list[Span]) -> None:
        """Of one trace, from a worker that makes no span for the work item."""
        first, run = calls[0], self.from_spans
        trace_id, times = first.trace_id.hex(), runs.times(calls)
        use = runs.tool_use(calls)
        if run is None:
            service, version = first.service
            run = replace(self._bare(), trace_id=trace_id, service=service, service_version=version)
        elif trace_id == run.trace_id or trace_id in run.call_traces:
            return
        else:
            for tool, (count, failed, took) in run.tool_use.items():
                more = use.get(tool, (0, 0, 0))
                use[tool] = count + more[0], failed + more[1], took + more[2]
            times = {
                "started": min(run.started, times["started"] or run.started),
                "ended": max(run.ended, times["ended"]),
            }
            run = replace(run, call_traces=(*run.call_traces, trace_id)[-MAX_CALL_TRACES:])
        self.from_spans = replace(run, **times, **runs.tool_fields(use))

    def as_run(self, earlier: sessions.Usage | None, convention: Convention) -> Run:
        """`earlier` is the session's usage at the end of the last work item that was seen."""
        run, report = self.from_spans or self._bare(), self.report
        if self.saved_as and self.saved_as != (run.trace_id, run.run_id):
            trace_id, run_id = self.saved_as
            more = () if trace_id == run.trace_id else (run.trace_id,)
            run = replace(run, trace_id=trace_id, run_id=run_id, call_traces=more + run.call_traces)
        if not report:
            return run
        fields = _usage(report, earlier or report.usage_before, convention)
        # A worker that failed or died says more than a session that was last seen going well.
        outcome = _outcome(report, convention)
        if run.status == "unknown" or outcome["status"] == "failure":
            fields |= outcome
        if not self.has_own_span:
            fields["started"], fields["ended"] = self.period
        return replace(run, work_id=self.work_id, **fields)

    def _bare(self) -> Run:
        started, ended = self.period
        run_id = stable_id(self.session_id, started)
        return Run(
            trace_id=run_id + stable_id(run_id),
            run_id=run_id,
            dialect=anthropic.NAME,
            status="unknown",
            started=started,
            ended=ended,
            cycles=0,
            session_id=self.session_id,
        )


def _outcome(report: SessionReport, convention: Convention) -> dict[str, Any]:
    reason = report.stop_reason
    failure_class, cause = endings.failure_class(reason or ""), report.refusal_category or reason
    gave_up = report.retry_status in ("exhausted", "terminal") and reason is None
    if gave_up or reason == "retries_exhausted" or report.retry_status == "terminal":
        failure_class = report.error_type or failure_class or UNCLASSIFIED
        cause = report.error_type or reason
    elif reason == "end_turn" and report.evaluation in _EVALUATIONS:
        failure_class, cause = _EVALUATIONS[report.evaluation], report.evaluation
    if report.mount_failure:
        failure_class, cause = "mount_failed", str(report.mount_failure)
    if not failure_class:
        return {"status": "success" if reason == "end_turn" else "unknown", "stop_reason": reason}
    return {
        "status": "failure",
        "stop_reason": reason,
        "failure_class": cut(failure_class, MAX_TEXT),
        "disposition": convention.disposition(failure_class),
        "cause": cause,
    }


def _usage(
    report: SessionReport, before: sessions.Usage | None, convention: Convention
) -> dict[str, Any]:
    """The API's counts are the session's so far, and only what is new belongs to this item."""
    fields: dict[str, Any] = {"models": (report.model,)} if report.model else {}
    if (now := report.usage) is None:
        return fields
    then = before or sessions.Usage()

    def new(name: str) -> int:
        return max(0, (getattr(now, name) or 0) - (getattr(then, name) or 0))

    read, written, model = new("cache_read_tokens"), new("cache_write_tokens"), report.model
    counts = {
        "input": new("input_tokens") + read + written,
        "output": new("output_tokens"),
        "cache_read": read,
        "cache_write": written,
    }
    if not any(counts.values()) and now.cost_cents is None:
        return fields
    by_model = usage.by_model([(model or UNKNOWN, counts)], convention.price_list, per_call=False)
    # A total of the service's is usable only if the one before is known too, or nothing was spent.
    if now.cost_cents is not None and (then.cost_cents is not None or then == sessions.Usage()):
        by_model[model or UNKNOWN].cost_usd = new("cost_cents") / 100
    return fields | usage.fields(by_model) | {"usage_from_totals": True}
