"""Which gRPC calls may read their message now.

gRPC tells a message's size only once all of it is in memory. Until a call reads, flow control
holds its sender back, so the number of calls that read at once is what bounds that memory.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

MAX_WAITING, MAX_READING = 256, 32
READ_SECONDS = 30
"""To get a turn and to read."""
CONTESTED_SECONDS = 1.0
"""How long the newest reader keeps its turn while others wait. The older ones keep theirs, so a
slow sender gets through and a stalled one locks nobody out."""


class Turns:
    """Lives on the event loop's thread."""

    def __init__(self, allowed: Callable[[], int]) -> None:
        self._allowed = allowed
        self._waiting: dict[asyncio.Timeout, asyncio.Event] = {}
        self._reading: dict[asyncio.Timeout, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """Raises TimeoutError if the turn does not come, or is taken away."""
        timeout, turn = asyncio.timeout(READ_SECONDS), asyncio.Event()
        try:
            async with timeout:
                if len(self._waiting) >= MAX_WAITING:
                    del self._waiting[oldest := next(iter(self._waiting))]
                    _end(oldest)
                self._waiting[timeout] = turn
                self.deal()
                await turn.wait()
                yield
        finally:
            self._waiting.pop(timeout, None)
            self._reading.pop(timeout, None)
            if self._waiting:  # Later, when what this call has read counts against `allowed`.
                asyncio.get_running_loop().call_soon(self.deal)

    def readers(self) -> int:
        return len(self._reading)

    def deal(self) -> None:
        """The newest call goes first, as a pile of stalled ones would otherwise all go before."""
        loop = asyncio.get_running_loop()
        while self._waiting and len(self._reading) < min(self._allowed(), MAX_READING):
            timeout, turn = self._waiting.popitem()
            self._reading[timeout] = loop.time()
            turn.set()
        if self._waiting and self._reading and not self._timer:
            newest, began = next(reversed(self._reading.items()))
            self._timer = loop.call_at(began + CONTESTED_SECONDS, self._contest, newest)

    def _contest(self, reader: asyncio.Timeout) -> None:
        self._timer = None
        if self._waiting and reader is next(reversed(self._reading), None):
            _end(reader)
        else:
            self.deal()


def _end(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(0)
