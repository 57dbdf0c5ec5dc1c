"""Bound the memory of the gRPC messages that are still on their way in.

gRPC tells a message's size only once all of it is in memory. A limit on the number of readers
would have to assume the largest size for each, and so would shut out slow senders of small ones.
Instead all calls read at once, and the growth of the process stands for what they have read.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from sidewatch.otlp.gate import Gate
from sidewatch.runtime import allocator

MAX_READS = 256
READ_SECONDS = 30
MIN_GROWTH_BYTES = 16 * 1024 * 1024
"""While a call reads, the process may grow by the size of the largest request, or by this."""
CHECK_SECONDS = 0.01
"""Between looks at the process's size. Loopback delivers about 10 MiB in that time."""


@dataclass(eq=False)
class _Read:
    timeout: asyncio.Timeout
    began: float = field(default_factory=time.monotonic)
    is_waiting: bool = True
    """True until the call is allowed to read. Flow control holds its sender back."""
    lowest_resident: float = math.inf
    """The smallest size that the process was seen to have since the read began."""


class Reads:
    """The calls that wait for their message, and the rules by which one has to give up."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._max_growth = max(gate.max_request_bytes, MIN_GROWTH_BYTES)
        self._reads: list[_Read] = []
        self._next_check: asyncio.TimerHandle | None = None

    async def read(self, receive: Callable[[], Awaitable[object]]) -> object:
        """Return what `receive` gives. Raises TimeoutError if it is too slow or must make room."""
        async with asyncio.timeout(None) as timeout:
            self._reads.append(read := _Read(timeout))
            if len(self._reads) > MAX_READS:
                self._end(self._reads[0])
            self._check_soon()
            try:
                while self._gate.large_in_hand:
                    await asyncio.sleep(CHECK_SECONDS)
                read.is_waiting = False
                return await receive()
            finally:
                if read in self._reads:
                    self._reads.remove(read)

    def _check_soon(self) -> None:
        if self._reads and not self._next_check:
            self._next_check = asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check)

    def _check(self) -> None:
        """End the reads that are too old, and those during which the process grew too much.

        The oldest goes on, so that one of several large messages gets through. None goes on
        while a large request is handled, which takes all the memory that there is to spare.
        """
        self._next_check = None
        too_old = time.monotonic() - READ_SECONDS
        for read in [read for read in self._reads if read.began < too_old]:
            self._end(read)
        resident = allocator.resident_bytes()
        for position, read in enumerate([read for read in self._reads if not read.is_waiting]):
            read.lowest_resident = min(read.lowest_resident, resident)
            has_grown = resident - read.lowest_resident > self._max_growth
            if self._gate.large_in_hand or (has_grown and position > 0):
                self._end(read)
        self._check_soon()

    def _end(self, read: _Read) -> None:
        self._reads.remove(read)
        read.timeout.reschedule(0)
