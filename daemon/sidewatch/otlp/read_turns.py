"""Which gRPC calls may read their message now.

gRPC tells a message's size only once all of it is in memory. Until a call reads, flow control
holds its sender back, so the number of calls that read at once is what bounds that memory.
"""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

MAX_WAITING, MAX_READING = 256, 32
READ_SECONDS = 30
"""To get a turn and to read."""
CONTESTED_SECONDS = 1.0
"""How long the newest reader keeps its turn while others wait. The older ones keep theirs, so a
slow sender gets through and a stalled one locks nobody out."""

Call = TypeVar("Call")


class Turns(Generic[Call]):
    def __init__(self, allowed: Callable[[], int]) -> None:
        self._allowed = allowed
        self.waiting: dict[Call, float] = {}
        """When each came."""
        self.reading: dict[Call, tuple[float, float]] = {}
        """When each came, and when it got its turn."""

    def deal(self, now: float) -> Iterator[Call]:
        """The newest call goes first, as a pile of stalled ones would otherwise all go before."""
        while self.waiting and len(self.reading) < min(self._allowed(), MAX_READING):
            call, came = self.waiting.popitem()
            self.reading[call] = came, now
            yield call

    def expel(self, now: float) -> list[Call]:
        """Take out the calls that have waited or read for too long, or are too many."""
        waiting, reading, oldest = self.waiting, self.reading, now - READ_SECONDS
        out = [call for call, (came, _) in reading.items() if came < oldest]
        if waiting and reading and not out:
            newest, (_, began) = next(reversed(reading.items()))
            out = [newest] if began < now - CONTESTED_SECONDS else []
        for call in out:
            del reading[call]
        while waiting and (waiting[call := next(iter(waiting))] < oldest or self.is_full):
            del waiting[call]
            out.append(call)
        return out

    @property
    def is_full(self) -> bool:
        return len(self.waiting) > MAX_WAITING
