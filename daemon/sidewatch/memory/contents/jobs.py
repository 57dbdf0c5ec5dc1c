"""The versions that wait to be checked, and what the checks know of the mount of each."""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple

from sidewatch.memory.contents.holdings import Inventory
from sidewatch.memory.verdicts.outcomes import VersionSeen
from sidewatch.stores.mounts import MountRecord

MAX_JOBS = 500_000
"""The most versions that wait: of changes, and again of the rest. A job holds no content."""
MAX_OFFERED = 100_000
MAX_FRESH_BYTES = 4 * 1024 * 1024
FRESH_SECONDS = 30.0
_OVERHEAD_BYTES = 200


class CheckedMount:
    """What the checks know of one mount. It is kept until the mount has ended and has no job."""

    def __init__(self, record: MountRecord) -> None:
        self.record, self.inventory = record, Inventory(record.holdings)
        self.finding_ids = {key for ids in record.holdings.flagged.values() for key in ids}
        """The findings about all that this mount has held."""
        self.hears_all_reads = False
        self.jobs = self.downloads = 0
        """How many of its jobs have yet to be done: all of them, and those that are not urgent."""
        self.after_downloads: list[Callable[[], None]] = []
        """Conclusions that must wait until the rest of the store has been checked."""
        self.offered: set[int] = set()

    def is_new(self, seen: VersionSeen) -> bool:
        """True once for each version."""
        if (key := hash((seen.path, seen.sha256))) in self.offered:
            return False
        if len(self.offered) >= MAX_OFFERED:
            self.offered.clear()
        self.offered.add(key)
        return True


class Job(NamedTuple):
    """One version to check."""

    mount: CheckedMount
    seen: VersionSeen

    @property
    def is_urgent(self) -> bool:
        return bool(self.seen.change or self.seen.is_upload)


class Backlog:
    """A queue in which changes go first, so that a download cannot hold up a new secret."""

    def __init__(self) -> None:
        self._changes: deque[Job] = deque()
        self._others: deque[Job] = deque()

    def __len__(self) -> int:
        return len(self._changes) + len(self._others)

    def add(self, job: Job) -> bool:
        """Returns whether there was room."""
        queue = self._changes if job.is_urgent else self._others
        if has_room := len(queue) < MAX_JOBS:
            queue.append(job)
        return has_room

    def take(self) -> Job:
        return (self._changes or self._others).popleft()


class FreshBytes:
    """The contents that were lately read, by their hash. It spares most jobs a second read."""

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
