"""Which mounts have work, now or at a later time. One that has none costs nothing."""

import heapq
import itertools
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_TIMERS_AT_ONCE = 32
"""So that many rescans that fall due together do not hold up a write's verdict."""


class Schedule(Generic[T]):
    """A set of items that are awake, and a timer for each of the others."""

    def __init__(self) -> None:
        self._awake: dict[T, None] = {}
        self._due: dict[T, float] = {}
        self._timers: list[tuple[float, int, T]] = []
        self._order = itertools.count()

    def wake(self, item: T) -> None:
        self._awake[item] = None

    def wake_at(self, item: T, due: float) -> None:
        """Set an item's timer. An earlier one stands, since waking early does no harm."""
        if due < self._due.get(item, float("inf")):
            self._due[item] = due
            heapq.heappush(self._timers, (due, next(self._order), item))
            if len(self._timers) > 2 * len(self._due) + 64:
                self._timers = sorted(t for t in self._timers if self._due.get(t[2]) == t[0])

    def remove(self, item: T) -> None:
        """Let go of an item at once. A timer could keep a large mount in memory for minutes."""
        self._awake.pop(item, None)
        self._due.pop(item, None)
        self._timers = [timer for timer in self._timers if timer[2] is not item]
        heapq.heapify(self._timers)

    @property
    def next_due(self) -> float:
        return 0 if self._awake else self._timers[0][0] if self._timers else float("inf")

    def take(self, now: float) -> list[T]:
        timers = self._timers
        for _ in range(MAX_TIMERS_AT_ONCE):
            if not timers or timers[0][0] > now:
                break
            due, _, item = heapq.heappop(timers)
            if self._due.get(item) == due:
                del self._due[item]
                self.wake(item)
        awake, self._awake = self._awake, {}
        return list(awake)
