"""How often to look for what no event tells of, so that an idle host of any size costs little."""

import contextlib
import time
from collections.abc import Collection, Iterator

from sidewatch.config.memory import Memory
from sidewatch.memory.mounts.watch import Rescans, needs_rescans
from sidewatch.memory.verdicts.mount import Mount

DISCOVERY = 0.25, 5.0
UPKEEP = 1.0, 10.0
"""The shortest and the longest pause, in seconds."""
CPU_SHARE = 0.001
SHORTEST_RESCAN_SECONDS = 60.0
RESCAN_FILES_PER_SECOND = 75
FILES_LIKE_ONE_MOUNT = 75
AHEAD_FILES, AHEAD_SECONDS = 10_000, 55.0
"""Where only a rescan can find a bypass that makes no event, so many files are covered so soon."""
LEAST_FILES_AHEAD = 10
"""A smaller store costs as much to rescan as one with this many files."""


class Pace:
    """Work that repeats as often as its share of a core allows."""

    def __init__(self, shortest: float, longest: float) -> None:
        self.due = self._own_due = 0.0
        self._shortest, self._longest = shortest, longest
        self._cost = 0.0

    def hasten(self) -> None:
        """Undo any postponement of `due` by the caller."""
        self.due = min(self.due, self._own_due)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        began = time.thread_time()
        try:
            yield
        finally:
            # The cheaper of the last two, so that one round with real work does not slow the next.
            last, self._cost = self._cost, time.thread_time() - began
            pause = min(last, self._cost) / CPU_SHARE
            self._own_due = time.monotonic() + min(max(pause, self._shortest), self._longest)
            self.due = self._own_due


def rescan_seconds(files: int, mounts: int) -> float:
    """The time between rescans on a host of this size."""
    work = files + FILES_LIKE_ONE_MOUNT * mounts
    return max(SHORTEST_RESCAN_SECONDS, work / RESCAN_FILES_PER_SECOND)


def rescans(settings: Memory, mounts: Collection[Mount]) -> Rescans:
    seconds = rescan_seconds(sum(mount.record.files for mount in mounts), len(mounts))
    ahead = sum(max(m.record.files, LEAST_FILES_AHEAD) for m in mounts if needs_rescans(m))
    seconds_ahead = min(seconds, AHEAD_SECONDS * max(1, ahead / AHEAD_FILES))
    read_only = sum(mount.is_read_only for mount in mounts)
    hash_bytes = settings.rescan_hash_bytes // max(1, read_only)
    if fixed := settings.rescan_seconds:
        return Rescans(fixed, fixed, hash_bytes)
    return Rescans(seconds, seconds_ahead, int(hash_bytes * seconds_ahead / seconds))
