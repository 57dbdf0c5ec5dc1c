"""The traces that are still arriving, and when each is due to be closed.

The journal has every span, so this is a cache. A trace that began before a restart, came back
after it closed, or was pushed out for room is `partial`, and is read back when it is due.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator

from sidewatch.config.spans import Runs
from sidewatch.traces import run_rules, runs
from sidewatch.traces.convention import Convention
from sidewatch.traces.run_rules import Outcome
from sidewatch.traces.spans import Role, Span

MAX_SPANS_PER_TRACE = 100_000
MAX_HELD_SPANS = 200_000


class Trace:
    __slots__ = ("first_batch", "heard", "id", "looked", "partial", "settling", "spans", "wrappers")

    def __init__(self, trace_id: bytes, first_batch: int, partial: bool, now: float) -> None:
        self.id, self.first_batch, self.partial, self.heard = trace_id, first_batch, partial, now
        self.looked = -math.inf
        """When its spans were last sorted into runs, if none has come since."""
        self.spans: dict[bytes, Span] = {}
        self.settling: dict[bytes, float] = {}
        """When each root that has not been closed yet may be."""
        self.wrappers: set[tuple[bytes, Role]] = set()
        """Spans whose tool call or tokens were already counted through a child."""


class OpenTraces:
    """Times are monotonic, so that a clock that jumps abandons nothing."""

    def __init__(
        self, settings: Runs, convention: Convention, load: Callable[[bytes], Iterable[Span]]
    ) -> None:
        self.settings, self.convention, self._load = settings, convention, load
        self.by_id: OrderedDict[bytes, Trace] = OrderedDict()  # The longest silent comes first.
        self._holding: OrderedDict[bytes, Trace] = OrderedDict()
        self._held_spans = 0
        self._looks: deque[tuple[float, Trace]] = deque()

    def open(self, trace_id: bytes, first_batch: int, partial: bool, now: float) -> Trace:
        trace = self.by_id[trace_id] = Trace(trace_id, first_batch, partial, now)
        if partial:  # Its root may be in the journal already.
            self._looks.append((now + self.settings.settle_seconds, trace))
        return trace

    def add(self, trace: Trace, spans: dict[bytes, Span], now: float) -> None:
        trace.heard, trace.looked = now, -math.inf
        self.by_id.move_to_end(trace.id)
        held, root = trace.spans, Role.RUN
        self._held_spans += len(spans)
        held.update(spans)
        for span in spans.values():
            if span.shape.role is root:
                due = trace.settling[span.span_id] = now + self.settings.settle_seconds
                self._looks.append((due, trace))
            elif not span.parent_id:
                self._looks.append((now + self.settings.settle_seconds, trace))
        self._holding[trace.id] = trace
        if len(held) > MAX_SPANS_PER_TRACE:
            self._release(trace)
        while self._held_spans > MAX_HELD_SPANS:
            self._release(next(iter(self._holding.values())))

    def due(self, now: float, wall: float) -> Iterator[tuple[Trace, Outcome, bool]]:
        """Close what is due. Yields each trace, its outcome, and whether it is finished."""
        # Under a flood, settling early is cheaper than reading each trace back from the journal.
        while self._looks and (self._looks[0][0] <= now or self._crowded):
            at, trace = self._looks.popleft()
            if self.by_id.get(trace.id) is trace and at > trace.looked:
                trace.looked = max(at, now)
                yield self._close(trace, trace.looked, wall, give_up=False)
        while self.by_id:
            trace = next(iter(self.by_id.values()))
            silent = now - trace.heard >= self.settings.abandon_seconds
            if not silent and len(self.by_id) <= self.settings.max_open:
                break
            yield self._close(trace, now, wall, give_up=True)

    @property
    def _crowded(self) -> bool:
        return self._held_spans > MAX_HELD_SPANS * 0.8 and len(self._looks) > 1000

    def _close(
        self, trace: Trace, now: float, wall: float, give_up: bool
    ) -> tuple[Trace, Outcome, bool]:
        spans, truncated = bounded(self._load(trace.id)) if trace.partial else (trace.spans, False)
        groups, loose = runs.group(spans)
        settling = trace.settling
        ready = [g for g in groups if give_up or (g.root and settling.get(g.run_id, now) <= now)]
        finished = len(ready) == len(groups)
        if finished:
            self._release(trace)
            del self.by_id[trace.id]
        else:
            loose = []
            if not trace.partial:
                ready = [group for group in ready if settling.pop(group.run_id, None) is not None]
        outcome = run_rules.close(ready, loose, spans, self.convention, wall, truncated)
        return trace, outcome, finished

    def _release(self, trace: Trace) -> None:
        self._holding.pop(trace.id, None)
        self._held_spans -= len(trace.spans)
        trace.spans, trace.wrappers, trace.partial = {}, set(), True


def bounded(spans: Iterable[Span]) -> tuple[dict[bytes, Span], bool]:
    """Index spans by id, and say whether any were left out. Roots come last, and are kept."""
    kept: dict[bytes, Span] = {}
    truncated = False
    for span in spans:
        room = MAX_SPANS_PER_TRACE + (1000 if span.shape.role is Role.RUN else 0)
        if len(kept) < room:
            kept.setdefault(span.span_id, span)
        else:
            truncated = True
    return kept, truncated
