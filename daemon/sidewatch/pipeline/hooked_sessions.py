"""Tell which exported spans repeat what a hook reports, and which traces a lease keeps open."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from sidewatch.stores.sessions import SessionReport
from sidewatch.traces import nesting, run_rules
from sidewatch.traces.dialects import anthropic
from sidewatch.traces.spans import OWN, Role, Shape, Span
from sidewatch.traces.trace import Trace

MAX_SESSIONS = MAX_CALLS = MAX_WORK_ITEMS = 10_000

Groups = dict[Shape, list[Span]]


class _Period(NamedTuple):
    began: float
    ended: float
    last_began: float
    """When the session's latest work item began."""


class HookedSessions:
    """The sessions that hooks report, each with the time during which they have."""

    def __init__(self, traces: Mapping[bytes, Trace]) -> None:
        self._traces = traces
        self._periods: OrderedDict[str, _Period] = OrderedDict()
        self._counted: OrderedDict[str, None] = OrderedDict()
        """The ids of calls whose exported span came before their hook had reached the daemon."""

    def __contains__(self, session_id: object) -> bool:
        return session_id in self._periods

    def add(self, report: SessionReport) -> None:
        new = _Period(report.began, report.time if report.stopped else math.inf, report.began)
        known = self._periods.pop(report.session_id, new)
        latest = known if known.last_began > new.last_began else new  # An old report may repeat.
        self._periods[report.session_id] = latest._replace(began=min(known.began, new.began))
        if len(self._periods) > MAX_SESSIONS:
            self._periods.popitem(last=False)

    def without_repeats(self, groups: Groups) -> Groups:
        """Return spans that have just come, without the calls that the other source counts."""
        kept = dict(groups)
        for shape, spans in groups.items():
            if shape.role is Role.MODEL and self._periods and not shape.from_hook:
                kept[shape] = [span for span in spans if span.text("session_id") not in self]
            elif shape.role is Role.TOOL and shape.from_hook:
                kept[shape] = [s for s in spans if s.text("call_id") not in self._counted]
            elif shape.role is Role.TOOL and shape.dialect != OWN:
                kept[shape] = self.unreported(spans)
                if run_rules.is_session_call(spans[0]):
                    ids = (span.text("call_id") for span in kept[shape])
                    self._counted.update(dict.fromkeys(filter(None, ids)))
        while len(self._counted) > MAX_CALLS:
            self._counted.popitem(last=False)
        return {shape: spans for shape, spans in kept.items() if spans}

    def unreported(self, calls: list[Span]) -> list[Span]:
        """Return those of some exported tool calls that no hook reports."""
        return [call for call in calls if not self._is_reported(call)] if self._periods else calls

    def _is_reported(self, call: Span) -> bool:
        """Whether a hook reports this call, judged by its span or by the worker's around it.

        An instrumented tool has a span of its own inside the worker's, with no session id.
        """
        trace = self._traces.get(call.trace_id)
        for span in (call, *(nesting.outer_spans(call, trace.spans)[0] if trace else ())):
            period = self._periods.get(span.text("session_id") or "")
            if period and run_rules.is_session_call(span):
                return period.began <= span.end_ns / 1e9 and span.start_ns / 1e9 <= period.ended
        return False


class Leases:
    """The trace in which each work item was claimed. While the lease is held, it stays open.

    A poller's trace is silent for as long as the process that it started works.
    """

    def __init__(self) -> None:
        self.traces: OrderedDict[str | None, bytes] = OrderedDict()
        """The trace id of each work item, by its work id."""

    def renewed_by(self, groups: Groups) -> list[bytes]:
        """Take in new spans, and return the ids of the traces whose lease they show to be held."""
        renewed = []
        for span in (s for shape in groups if shape.role is Role.LEASE for s in groups[shape]):
            work_id = span.text("work_id")
            if work_id and span.shape.name == anthropic.ACK:
                self.traces[work_id] = span.trace_id
            elif work_id in self.traces and not span.shape.failed:
                renewed.append(self.traces[work_id])
        while len(self.traces) > MAX_WORK_ITEMS:
            self.traces.popitem(last=False)
        return renewed
