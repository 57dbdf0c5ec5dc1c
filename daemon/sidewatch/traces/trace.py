"""The spans of one trace in memory, and which of its runs are ready to close."""

import math
from collections import defaultdict
from itertools import islice

import msgspec

from sidewatch.traces import grouping, run_rules
from sidewatch.traces.calls import Repeats
from sidewatch.traces.grouping import Group
from sidewatch.traces.loops import TraceWatch
from sidewatch.traces.spans import Role, Span

MAX_SPANS_PER_TRACE = 100_000
SMALL_TRACE = 100
"""Up to this many spans, a trace is sorted into runs whole at each look."""


class ReadyRuns(msgspec.Struct):
    """The runs of a trace that can be closed now, and the spans that belong to no run."""

    groups: list[Group]
    loose: list[Span]
    finished: bool
    """True if no run of the trace is left open."""
    whole: bool
    """True if these are all of the trace's runs."""


class _Index:
    """A long trace's spans by parent, so that closing one run costs only that run's own spans."""

    def __init__(self) -> None:
        self.size = 0
        self.children: defaultdict[bytes, list[Span]] = defaultdict(list)
        self.in_open_runs: set[bytes] = set()

    def catch_up(self, spans: dict[bytes, Span]) -> None:
        for span in islice(reversed(spans.values()), len(spans) - self.size):
            self.children[span.parent_id].append(span)
            if span.shape.opens_run:
                self.in_open_runs.add(span.span_id)
        self.size = len(spans)

    def subtree(self, root: Span) -> dict[bytes, Span]:
        found, pending = {root.span_id: root}, [root]
        for span in pending:
            pending += (new := [s for s in self.children.get(span.span_id, ()) if s is not root])
            found.update((each.span_id, each) for each in new)
        return found

    def close(self, groups: list[Group]) -> None:
        for group in groups:
            self.in_open_runs.difference_update(s.span_id for s in (*group.members, *group.layers))


class Trace:
    """The spans of one open trace, and when each of its runs may be closed.

    A run settles for a while after its root has come, since other spans may be late.
    """

    __slots__ = (
        *("_index", "_sorted_size", "cut_ns", "first_batch", "has_top", "heard", "id", "looked"),
        *("partial", "repeats", "returned", "settling", "spans", "watch"),
    )

    def __init__(self, trace_id: bytes, first_batch: int, partial: bool, now: float) -> None:
        self.id, self.first_batch, self.heard = trace_id, first_batch, now
        self.partial = self.returned = partial
        self.has_top = False
        self.looked = -math.inf
        """When its spans were last sorted into runs, if none has come since."""
        self.settling: dict[bytes, float] = {}
        """When each root that has not been closed yet may be, the soonest first."""
        self.repeats: Repeats | None = None
        self.watch: TraceWatch | None = None
        self.hold({})

    def hold(self, spans: dict[bytes, Span], cut_ns: int = 0) -> None:
        self.spans, self.cut_ns = spans, cut_ns
        """The spans that were dropped for room had ended by `cut_ns`."""
        self._index: _Index | None = None
        self._sorted_size = 0

    def saw_top(self) -> None:
        """Note that the trace's top span has come, so that spans with no parent can get a run."""
        if not self.has_top:
            self.has_top, self._sorted_size = True, 0

    def make_room(self) -> None:
        """Drop the oldest spans. In a long trace they are mostly those of runs that have closed."""
        oldest = islice(self.spans.values(), len(self.spans) - MAX_SPANS_PER_TRACE * 3 // 4)
        dropped = [s for s in oldest if s.parent_id and s.span_id not in self.settling]
        if len(dropped) < MAX_SPANS_PER_TRACE // 8:
            dropped = list(islice(self.spans.values(), len(self.spans) - MAX_SPANS_PER_TRACE // 2))
        for span in dropped:
            del self.spans[span.span_id]
        ends = (span.end_ns for span in dropped if not span.shape.bad_time)
        self.hold(self.spans, max([self.cut_ns, 1, *ends]))
        self.repeats = self.watch = None

    def ready(self, now: float, give_up: bool, read_back: bool) -> ReadyRuns:
        """Return the runs that have settled, or with `give_up` all of them.

        A long trace is sorted whole only each time it has doubled, so its cost stays linear.
        """
        size = len(self.spans)
        if give_up or size <= SMALL_TRACE or size >= 2 * self._sorted_size:
            return self._sort_whole(now, give_up, read_back)
        return self._sort_settled(now)

    def _sort_whole(self, now: float, give_up: bool, read_back: bool) -> ReadyRuns:
        groups, loose = grouping.group(self.spans)
        closing = groups if give_up else [group for group in groups if self._is_settled(group, now)]
        finished = len(closing) == len(groups)
        self._sorted_size, self._index = len(self.spans), None
        if (self.returned or not finished) and len(self.spans) > SMALL_TRACE // 2:
            self._index = _Index()
            self._index.catch_up(self.spans)
            self._index.close(closing)
        if finished and not self.cut_ns:
            self.settling.clear()
            return ReadyRuns(closing, loose, finished=True, whole=True)
        news = [
            group
            for group in closing
            if self._stop_settling(group)
            or read_back
            or group.root is None
            or (finished and not run_rules.is_cut(group, self.cut_ns))
        ]
        return ReadyRuns(news, loose if finished else [], finished, whole=False)

    def _sort_settled(self, now: float) -> ReadyRuns:
        index = self._index = self._index or _Index()
        index.catch_up(self.spans)
        closing: list[Group] = []
        while self.settling and next(iter(self.settling.values())) <= now:
            root_id = next(iter(self.settling))
            if (root := self.spans.get(root_id)) and root.shape.role is Role.RUN:
                groups = grouping.group(index.subtree(root))[0]
                closing += [
                    g for g in groups if self._is_settled(g, now) and self._stop_settling(g)
                ]
            self.settling.pop(root_id, None)
        index.close(closing)
        return ReadyRuns(
            closing, [], finished=not (index.in_open_runs or self.settling), whole=False
        )

    def _is_settled(self, group: Group, now: float) -> bool:
        if group.root is None or group.tentative:
            return False
        return all(self.settling.get(span.span_id, now) <= now for span in group.layers)

    def _stop_settling(self, group: Group) -> bool:
        """Returns whether the run was settling, and so has not been closed as it is now."""
        settling = sum(self.settling.pop(s.span_id, None) is not None for s in group.layers)
        # A chain in a tool call was not known to be a run when it came.
        return settling > 0 or any(s.shape.holds_steps and s.parent_id for s in group.layers)
