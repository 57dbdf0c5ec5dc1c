"""Keeps a command well under the organization's rate limit, which its live sessions share.

The limit is 1,200 reads and 300 creations a minute. Which writes count as creations is not stated,
so all do here. In no minute does a command use more than half of either.
"""

import time
from collections.abc import Callable
from typing import NamedTuple


class Rate(NamedTuple):
    """How many requests go out without a wait, and how many a minute after those."""

    at_once: int
    per_minute: float


READS = Rate(at_once=150, per_minute=350)
WRITES = Rate(at_once=50, per_minute=100)


class TokenBucket:
    """A token bucket for one kind of request."""

    def __init__(self, rate: Rate, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._interval = 60 / rate.per_minute
        self._credit = (rate.at_once - 1) * self._interval
        self._full_at = clock()

    def next_wait(self) -> float:
        """Count one request, and return the seconds to wait before it is sent."""
        now = self._clock()
        due = max(self._full_at, now)
        self._full_at = due + self._interval
        return max(0, due - self._credit - now)
