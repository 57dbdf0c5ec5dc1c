"""A run's cycles: its framework's own steps, or else each model call with the tools after it."""

from bisect import bisect_right

from sidewatch.traces.calls import Calls
from sidewatch.traces.nesting import outer_spans
from sidewatch.traces.spans import Role, Shape, Span, Spans, ancestor, end_order, start_order

_DERIVED = {failed: Shape(name="cycle", role=Role.CYCLE, failed=failed) for failed in (False, True)}
_INVERTED = bytes(reversed(range(256)))


class Cycles:
    """The cycles of one run, in order, and the search for the one that holds a span."""

    __slots__ = ("_spans", "all", "derived")

    def __init__(self, calls: Calls, spans: Spans) -> None:
        self._spans = spans
        self.derived = not calls.cycles
        """True if no span stands for a cycle, so that those in `all` are made up."""
        self.all = _derive(calls, spans) if self.derived else sorted(calls.cycles, key=_order)

    def holding(self, span: Span) -> Span | None:
        if not self.derived:
            return ancestor(span, self._spans, Role.CYCLE)
        return _at(self.all, span)

    def number(self, cycle: Span) -> int:
        """The cycle's own index, or its place in time if it has no usable one."""
        if (index := cycle.shape.cycle_index) is not None:
            return index
        return next(at for at in reversed(range(len(self.all))) if self.all[at] is cycle)

    @property
    def decisive(self) -> Span | None:
        """Where a run ended: its last cycle, unless that only gave up after a failed one."""
        cycles = self.all
        if len(cycles) > 1 and cycles[-2].shape.failed:
            last = cycles[-1].shape
            if last.terminated and not last.failed:
                return cycles[-2]
        return cycles[-1] if cycles else None


def _order(span: Span) -> tuple[int, int, int, bytes]:
    return span.start_ns, span.shape.cycle_index or 0, span.end_ns, span.span_id


def _at(cycles: list[Span], span: Span) -> Span | None:
    """Return the cycle in whose time a span starts.

    A clock that counts milliseconds can start a tool and the next model call at one time. The tool
    then belongs to the earlier cycle.
    """
    position = bisect_right(cycles, span.start_ns, key=lambda cycle: cycle.start_ns)
    if position > 1 and span.shape.role is Role.TOOL:
        position -= cycles[position - 1].start_ns == span.start_ns
    return cycles[position - 1] if position else None


def _derive(calls: Calls, spans: Spans) -> list[Span]:
    """Make up a cycle for each model call. A retry gets none, nor does a call inside a tool."""
    turns = [
        span
        for span in calls.models
        if not (span.shape.side_call or outer_spans(span, spans)[0])
        and ancestor(span, spans, Role.TOOL) is None
    ]
    cycles: list[Span] = []
    for call in sorted(turns, key=start_order):
        shape = _DERIVED[call.shape.failed]
        if cycles and cycles[-1].shape.failed:
            cycles[-1].shape, cycles[-1].end_ns = shape, call.end_ns
        else:
            made_up_id = call.span_id.translate(_INVERTED)
            start = call.end_ns if call.shape.bad_time == "start" else call.start_ns
            cycles.append(Span(call.trace_id, made_up_id, b"", start, call.end_ns, shape, None))
    if not cycles:
        return cycles
    for tool in sorted(calls.tools, key=end_order):
        if not tool.shape.bad_time and (cycle := _at(cycles, tool)):
            cycle.end_ns = max(cycle.end_ns, tool.end_ns)
    return cycles
