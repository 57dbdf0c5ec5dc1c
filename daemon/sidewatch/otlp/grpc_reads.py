"""Bound the memory of the gRPC messages that are still on their way in.

gRPC tells a message's size only once all of it is in memory. Until a call reads, flow control
holds its sender back. So calls read in turn, and the growth of the process shows how fast a
message comes: while it hardly grows, the readers are slow, and one more call may join them.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from sidewatch.config.tables import MIB
from sidewatch.otlp.gate import LARGE_REQUEST_BYTES, Gate
from sidewatch.runtime import allocator

MAX_CALLS = 256
READ_SECONDS = 30
"""The longest that a call may take to get its turn and read its message."""
CHECK_SECONDS = 0.025
SLOW_BYTES = MIB // 2
SLOW_CHECKS = 10
"""Readers are slow once the process has grown by less than that at this many checks in a row."""
MIN_GROWTH_BYTES = 16 * MIB
"""While a call reads, the process may grow by the room that the gate has left, or by this."""


@dataclass(eq=False)
class _WaitingRead:
    timeout: asyncio.Timeout
    came: float = field(default_factory=time.monotonic)
    turn: asyncio.Event = field(default_factory=asyncio.Event)
    lowest_resident: float = math.inf
    """The smallest size that the process was seen to have during the call's turn."""


class Reads:
    """The calls that wait for their message: when each may read, and when it has to give up."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._waiting: list[_WaitingRead] = []
        self._reading: list[_WaitingRead] = []
        self._under_way: set[asyncio.Future[object]] = set()
        """The reads that gRPC has yet to end. One outlasts a call that was told to give up."""
        self._next_check: asyncio.TimerHandle | None = None
        self._resident = 0
        """The size of the process at the last check."""
        self._quiet_checks = 0

    async def read(self, receive: Callable[[], Awaitable[object]]) -> object:
        """Return what `receive` gives. Raises TimeoutError if it is too slow or must make room."""
        async with asyncio.timeout(None) as timeout:
            self._waiting.append(call := _WaitingRead(timeout))
            if len(self._waiting) + len(self._reading) > MAX_CALLS:
                self._end((self._reading or self._waiting)[0])
            if not self._reading:
                self._give_turn()
            self._check_soon()
            try:
                await call.turn.wait()
                return await self._start(receive())
            finally:
                if call in self._reading and self._waiting:
                    # Not at once: the gate must first learn whether this message is a large one.
                    asyncio.get_running_loop().call_soon(self._give_turn)
                self._forget(call)

    def _start(self, read: Awaitable[object]) -> Awaitable[object]:
        """Start a read that cannot be cancelled: grpcio would never free its message."""
        self._under_way.add(task := asyncio.ensure_future(read))
        self._gate.nobody_reads.clear()
        task.add_done_callback(self._ended)
        return asyncio.shield(task)

    def _ended(self, task: asyncio.Future[object]) -> None:
        if not task.cancelled():
            task.exception()  # It fails if its call was answered first, which is nothing to log.
        self._under_way.remove(task)
        if not self._under_way:
            self._gate.nobody_reads.set()

    def _give_turn(self) -> None:
        if self._waiting and not self._gate.large_in_hand:
            self._reading.append(call := self._waiting.pop(0))
            call.turn.set()

    def _check_soon(self) -> None:
        if (self._waiting or self._reading) and not self._next_check:
            self._next_check = asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check)

    def _check(self) -> None:
        """End the calls that must give up, and give a turn if those that read are slow.

        Growth spares the oldest reader, so that one of several large messages gets through. It
        does not while other requests hold much of the gate's room, and no reader is spared while
        a large request is handled, which takes all the memory that there is.
        """
        self._next_check = None
        too_old = time.monotonic() - READ_SECONDS
        for call in [call for call in self._reading + self._waiting if call.came < too_old]:
            self._end(call)
        before, self._resident = self._resident, allocator.resident_bytes()
        gate = self._gate
        room = max(gate.max_request_bytes - gate.held, MIN_GROWTH_BYTES)
        for position, call in enumerate(self._reading[:]):
            call.lowest_resident = min(call.lowest_resident, self._resident)
            is_spared = position == 0 and gate.held <= LARGE_REQUEST_BYTES
            has_grown = self._resident - call.lowest_resident > room
            if gate.large_in_hand or (has_grown and not is_spared):
                self._end(call)
        is_quiet = self._reading and self._waiting and self._resident - before < SLOW_BYTES
        self._quiet_checks = self._quiet_checks + 1 if is_quiet else 0
        if self._quiet_checks == 1:
            allocator.trim()  # A message that fills freed memory would not show as growth.
        if not self._reading or self._quiet_checks >= SLOW_CHECKS:
            self._give_turn()
        self._check_soon()

    def _end(self, call: _WaitingRead) -> None:
        self._forget(call)
        call.timeout.reschedule(0)

    def _forget(self, call: _WaitingRead) -> None:
        for calls in (self._reading, self._waiting):
            if call in calls:
                calls.remove(call)
