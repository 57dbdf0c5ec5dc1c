"""What new spans show while their run is still going: calls told of twice, and loops."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping

from sidewatch.traces import calls, nesting, run_rules
from sidewatch.traces.attribution import SPAN_DELAY_SECONDS
from sidewatch.traces.calls import ArrivedCalls, Repeats, Twins
from sidewatch.traces.dialects import anthropic
from sidewatch.traces.loops import SessionWatch, ToolLoop, TraceWatch
from sidewatch.traces.spans import Role, Shape, Span, end_order
from sidewatch.traces.trace import Trace

MAX_HELD_CALLS = 50_000
Fresh = Mapping[bytes, dict[bytes, Span]]
"""The new spans of a commit, by trace id and span id."""
Groups = Mapping[Shape, list[Span]]


def sort_out(
    fresh: Fresh, groups: Groups, traces: Mapping[bytes, Trace], twins: Twins
) -> ArrivedCalls:
    """Find the new spans that repeat a call, and the tool calls whose outcome may yet change."""
    arrived = ArrivedCalls()
    inner = {s.trace_id for shape in groups if nesting.may_be_inner(shape) for s in groups[shape]}
    for trace_id, spans in fresh.items():
        if (trace := traces.get(trace_id)) and (trace.repeats or trace_id in inner):
            trace.repeats = trace.repeats or Repeats()
            trace.repeats.add(spans, trace.spans, arrived)
    apart = [s for shape in groups if calls.may_have_twin(shape) for s in groups[shape]]
    for span in sorted(apart, key=end_order):
        if id(span) not in arrived.repeats and span.has_usage and twins.is_second(span):
            arrived.repeats[id(span)] = calls.COUNTS
    return arrived


class HeldCalls:
    """Tool calls that are not counted yet, as their outer span may fail them in the next request.

    A counter cannot go down. So a call waits for the span above it, but no longer than an exporter
    holds a span back: that span is usually the run's, which may be hours away.
    """

    def __init__(self) -> None:
        self._calls: OrderedDict[int, tuple[float, Span]] = OrderedDict()
        """By `id()`, each call with the time at which it is due, the soonest first."""

    @property
    def next_due(self) -> float:
        return next(iter(self._calls.values()))[0] if self._calls else math.inf

    def exchange(self, arrived: ArrivedCalls, now: float) -> list[Span]:
        """Hold the undecided calls, and return the earlier ones that are to be counted now.

        Those held are added to `arrived.repeats`, which keeps them from being counted as they come.
        A call that fails after its wait is returned a second time, so that the failure shows.
        """
        ready = []
        if self._calls:
            ready = [call for call in arrived.decided if self._calls.pop(id(call), None)]
        for call in arrived.failed_since:
            self._calls.pop(id(call), None)
            ready.append(call)
        for call in arrived.undecided:
            # An Anthropic worker's span is the outermost of its call.
            if id(call) not in arrived.repeats and call.shape.dialect != anthropic.NAME:
                self._calls[id(call)] = now + SPAN_DELAY_SECONDS, call
                arrived.repeats[id(call)] = calls.COUNTS
        return ready

    def due(self, now: float) -> list[Span]:
        """Remove and return the calls that have waited long enough, or that are too many."""
        ready = []
        while self.next_due <= now or len(self._calls) > MAX_HELD_CALLS:
            ready.append(self._calls.popitem(last=False)[1][1])
        return ready


def loops(
    fresh: Fresh, groups: Groups, traces: Mapping[bytes, Trace], sessions: SessionWatch, limit: int
) -> Iterator[ToolLoop]:
    """Yield the loops that these new spans complete, in their traces or their sessions."""
    suspects: defaultdict[bytes, list[Span]] = defaultdict(list)
    alone: list[Span] = []
    for shape, spans in groups.items():
        if shape.role is not Role.TOOL:
            continue
        if shape.failed or shape.has_content:
            for span in spans:
                suspects[span.trace_id].append(span)
        if run_rules.is_session_call(spans[0]):
            alone += [span for span in spans if not span.parent_id]
    for trace_id, some in suspects.items():
        if trace := traces.get(trace_id):
            trace.watch = trace.watch or TraceWatch()
            yield from trace.watch.loops(some, trace.spans, len(fresh[trace_id]), limit)
    if alone:
        yield from sessions.loops(alone, limit)
