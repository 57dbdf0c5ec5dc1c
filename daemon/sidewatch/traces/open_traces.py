"""The traces that are still arriving, and when each is due to be closed.

The journal has every span, so this is a cache. A trace that began before a restart, came back
after it closed, or was pushed out for room is `partial`, and is read back when it is due.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import filterfalse
from operator import attrgetter

import msgspec

from sidewatch.config.spans import Runs
from sidewatch.traces import run_rules
from sidewatch.traces import trace as limits
from sidewatch.traces.convention import Convention
from sidewatch.traces.run_rules import Outcome
from sidewatch.traces.spans import Role, Shape, Span
from sidewatch.traces.trace import Trace

MAX_HELD_SPANS = 200_000
MAX_RESTING = 100
_RUN, _CHAIN = Role.RUN, Role.CHAIN
_parent_id = attrgetter("parent_id")


class ClosedTrace(msgspec.Struct):
    """What closing the runs of one trace came to, until it is saved."""

    trace_id: bytes
    first_batch: int
    outcome: Outcome
    finished: bool
    """True if no run of the trace is left open."""
    whole: bool
    """True if the outcome has all of the trace's runs."""


class OpenTraces:
    """Holds the spans of open traces, and closes each run once it has settled or gone silent.

    Times are monotonic, so that a clock that jumps abandons nothing.
    """

    def __init__(
        self, settings: Runs, convention: Convention, load: Callable[[bytes], Iterable[Span]]
    ) -> None:
        self.settings, self.convention, self._load = settings, convention, load
        self.by_id: OrderedDict[bytes, Trace] = OrderedDict()  # The longest silent comes first.
        self.known: dict[bytes, Trace] = {}
        """The open traces, and the resting ones."""
        self._resting: OrderedDict[bytes, Trace] = OrderedDict()
        """Closed traces that are kept, since they came back with a further run and may again."""
        self._holding: OrderedDict[bytes, Trace] = OrderedDict()
        self._held_spans = 0
        self._looks: deque[tuple[float, Trace]] = deque()

    def open(self, trace_id: bytes, first_batch: int, partial: bool, now: float) -> None:
        trace = self._resting.pop(trace_id, None) or Trace(trace_id, first_batch, partial, now)
        trace.first_batch, trace.heard = first_batch, now
        self.by_id[trace_id] = self.known[trace_id] = trace
        if trace.returned:  # Its root may have come already.
            self._looks.append((now + self.settings.settle_seconds, trace))

    def add(self, trace: Trace, spans: dict[bytes, Span], now: float) -> None:
        trace.heard, trace.looked = now, -math.inf
        (self.by_id if trace.id in self.by_id else self._resting).move_to_end(trace.id)
        self._held_spans += len(spans)
        trace.spans.update(spans)
        self._holding[trace.id] = trace

    def settle(self, groups: Mapping[Shape, list[Span]], now: float) -> None:
        """Start the wait of the roots among spans that were just added, which come by shape."""
        due, looks = now + self.settings.settle_seconds, {}
        for shape, spans in groups.items():
            is_root = shape.role is _RUN or shape.role is _CHAIN
            tops = spans if is_root else filterfalse(_parent_id, spans)
            for span in tops:
                if trace := self.known.get(span.trace_id):
                    looks[trace.id] = due, trace
                    if is_root:
                        trace.settling[span.span_id] = due
                    if not span.parent_id:
                        trace.saw_top()
        self._looks.extend(looks.values())

    def keep_within_limits(self, added_to: Iterable[Trace]) -> None:
        for trace in added_to:
            if (size := len(trace.spans)) > limits.MAX_SPANS_PER_TRACE:
                trace.make_room()
                self._held_spans -= size - len(trace.spans)
        while self._held_spans > MAX_HELD_SPANS:
            self._release(next(iter(self._holding.values())))

    def due(self, now: float, wall: float) -> Iterator[ClosedTrace]:
        """Close what is due."""
        # Under a flood, settling early is cheaper than reading each trace back from the journal.
        while self._looks and (self._looks[0][0] <= now or self._crowded):
            at, trace = self._looks.popleft()
            if self.by_id.get(trace.id) is trace and at > trace.looked:
                trace.looked = max(at, now)
                yield self._close(trace, trace.looked, wall, give_up=False)
        while trace_due := self._oldest(self.by_id, self.settings.max_open, now):
            yield self._close(trace_due, now, wall, give_up=True)
        while trace_due := self._oldest(self._resting, MAX_RESTING, now):
            self._release(trace_due)

    @property
    def next_due(self) -> float:
        silent = next(iter(self.by_id.values())).heard if self.by_id else math.inf
        look = self._looks[0][0] if self._looks else math.inf
        return min(look, silent + self.settings.abandon_seconds)

    @property
    def _crowded(self) -> bool:
        return self._held_spans > MAX_HELD_SPANS * 0.8 and len(self._looks) > 1000

    def _oldest(self, traces: OrderedDict[bytes, Trace], most: int, now: float) -> Trace | None:
        """Return the longest silent trace, if it is overdue or there are over `most`."""
        trace = next(iter(traces.values()), None)
        silent = trace and now - trace.heard >= self.settings.abandon_seconds
        return trace if silent or len(traces) > most else None

    def _close(self, trace: Trace, now: float, wall: float, give_up: bool) -> ClosedTrace:
        unseen = trace.spans
        if read_back := trace.partial:
            self._held_spans -= len(trace.spans)
            trace.hold(*bounded(self._load(trace.id)))
            trace.partial = False
            self._held_spans += len(trace.spans)
            self._holding[trace.id] = trace
        ready = trace.ready(now, give_up, read_back)
        limit = self.settings.loop_calls
        reported = trace.watch.reported if trace.watch else ()
        outcome = run_rules.close(
            ready.groups,
            ready.loose,
            trace.spans,
            self.convention,
            wall,
            limit,
            trace.cut_ns,
            reported,
        )
        if read_back and unseen:  # The others were counted when the trace closed before.
            outcome.without_run = [span for span in outcome.without_run if span.span_id in unseen]
        if ready.finished:
            del self.by_id[trace.id]
            if trace.returned and not give_up and (len(ready.groups) > 1 or not ready.whole):
                self._resting[trace.id] = trace
            else:
                self._release(trace)
        if read_back:
            self.keep_within_limits(())
        return ClosedTrace(trace.id, trace.first_batch, outcome, ready.finished, ready.whole)

    def _release(self, trace: Trace) -> None:
        self._holding.pop(trace.id, None)
        self._held_spans -= len(trace.spans)
        if trace.id in self.by_id:
            trace.hold({})
            trace.partial, trace.repeats = True, None
        else:
            self._resting.pop(trace.id, None)
            del self.known[trace.id]
            trace.spans = {}  # A look that is still queued would keep them.


def bounded(spans: Iterable[Span]) -> tuple[dict[bytes, Span], int]:
    """Index spans by id, and keep the latest. Also returns the time by which the others ended."""
    trace = Trace(b"", 0, partial=False, now=0)
    for span in spans:
        trace.spans.setdefault(span.span_id, span)
        if len(trace.spans) > limits.MAX_SPANS_PER_TRACE:
            trace.make_room()
    return trace.spans, trace.cut_ns
