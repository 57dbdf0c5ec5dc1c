"""Number the model requests of a work item, also those whose own events the hook did not see.

Only the stream tells of requests, and a worker connects after the first one has begun. The history
has the tool calls, so a call with no open request shows that there was one. A worker reads the
history before the stream, so the start or end of a request may come after its calls.
"""

import math
from collections import deque
from dataclasses import dataclass

RECENT_CYCLES = 32
"""How many cycles back a late start or end is matched."""


@dataclass
class _Cycle:
    index: int
    first: float
    """The service's time of its first event."""
    closed: float = math.inf
    """The service's time by which its request had ended."""
    request_id: str | None = None
    has_end: bool = False
    has_result: bool = False


class CycleNumbers:
    """Gives each event the index of its cycle. Every `at` is a time on the service's clock."""

    def __init__(self) -> None:
        self._recent: deque[_Cycle] = deque(maxlen=RECENT_CYCLES)
        self._awaits_answer = True
        """True if a turn that ends with an answer now must have had one more model request."""

    def request_started(self, request_id: str, at: float) -> int:
        unseen = (c for c in self._recent if not (c.request_id or c.has_end) and at <= c.first)
        cycle = next(unseen, None) or self._begin(at)
        cycle.request_id = request_id
        return cycle.index

    def request_ended(self, request_id: str | None, at: float) -> int:
        unended = [cycle for cycle in self._recent if not cycle.has_end]
        named = [cycle for cycle in unended if request_id and cycle.request_id == request_id]
        fitting = named or [cycle for cycle in unended if at <= cycle.closed]
        cycle = fitting[0] if fitting else self._begin(at)
        cycle.has_end, cycle.closed = True, min(cycle.closed, at)
        return cycle.index

    def called(self, at: float, by_sub_agent: bool, is_live: bool) -> int:
        """Return a call's cycle. A sub-agent's calls go in the cycle that its parent is in."""
        if is_live and not by_sub_agent:
            # The history leaves out calls of MCP tools, so the stream may bring one late.
            for past in self._recent:
                if not past.has_end and at < past.closed < math.inf:
                    return past.index
        cycle = self._recent[-1] if self._recent else None
        if cycle is None or not (by_sub_agent or _is_asking(cycle)):
            cycle = self._begin(at)
        self._awaits_answer = True
        return cycle.index

    def answered(self) -> None:
        """Note a result on the stream. It may come before the other calls of the same request."""
        if self._recent:
            self._recent[-1].has_result = True

    def paused(self, at: float) -> None:
        """Note that no request was under way at this time."""
        if self._recent:
            self._recent[-1].closed = min(self._recent[-1].closed, at)

    def turn_ended(self, at: float, with_answer: bool) -> int | None:
        """Return the cycle in which a turn ended, if the work item has had any."""
        if with_answer and self._awaits_answer:
            self._begin(at)
        self.paused(at)
        self._awaits_answer = True
        return self._recent[-1].index if self._recent else None

    def _begin(self, at: float) -> _Cycle:
        self.paused(at)
        self._recent.append(_Cycle(self._recent[-1].index + 1 if self._recent else 0, at))
        self._awaits_answer = False
        return self._recent[-1]


def _is_asking(cycle: _Cycle) -> bool:
    """True if the next tool call is still from this cycle's request."""
    return cycle.closed == math.inf and bool(cycle.request_id or not cycle.has_result)
