"""The versions that wait to be checked, and the bytes that were lately read from disk."""

from collections import OrderedDict, deque
from typing import NamedTuple

from sidewatch.findings.records import Change
from sidewatch.memory.contents.watch import Watch
from sidewatch.memory.verdicts.hook_evidence import Held

MAX_JOBS = 50_000
"""Of changes, and of the rest."""
MAX_FRESH_BYTES = 4 * 1024 * 1024
FRESH_SECONDS = 30.0
_OVERHEAD_BYTES = 200


class Job(NamedTuple):
    watch: Watch
    path: str
    sha256: bytes
    change: Change | None = None
    """None for what the server sent, or what was there before sidewatch."""
    uploaded: bool = False
    held: Held | None = None
    """There is nothing to check, but the hook's word waits its turn behind the changes."""

    @property
    def is_urgent(self) -> bool:
        return bool(self.change or self.uploaded or self.held)


class Backlog:
    """Changes go first, so that a large download cannot hold up a secret that was just written."""

    def __init__(self) -> None:
        self._changes: deque[Job] = deque()
        self._others: deque[Job] = deque()

    def __len__(self) -> int:
        return len(self._changes) + len(self._others)

    @property
    def is_crowded(self) -> bool:
        """The rest of the room is for mounts that have ended, whose files cannot wait on disk."""
        return len(self._others) >= MAX_JOBS // 2

    def add(self, job: Job) -> bool:
        queue = self._changes if job.is_urgent else self._others
        if has_room := len(queue) < MAX_JOBS:
            queue.append(job)
        return has_room

    def take(self) -> Job:
        return (self._changes or self._others).popleft()


class FreshBytes:
    """Spares most jobs a second read. What falls out is fetched from the journal or the folder."""

    def __init__(self) -> None:
        self._data: OrderedDict[bytes, tuple[float, bytes]] = OrderedDict()
        self._size = 0

    def add(self, sha256: bytes, data: bytes, now: float) -> None:
        self._remove(sha256)
        self._data[sha256] = now, data
        self._size += len(data) + _OVERHEAD_BYTES
        self.trim(now)

    def get(self, sha256: bytes) -> bytes | None:
        return self._data.get(sha256, (0, None))[1]

    def trim(self, now: float) -> None:
        while self._data:
            oldest, (added, _) = next(iter(self._data.items()))
            if self._size <= MAX_FRESH_BYTES and now - added < FRESH_SECONDS:
                return
            self._remove(oldest)

    def _remove(self, sha256: bytes) -> None:
        if gone := self._data.pop(sha256, None):
            self._size -= len(gone[1]) + _OVERHEAD_BYTES
