"""Put the paths of a store's memories into its mounts' records, so that `usage` can name them."""

import time

from sidewatch.disk.layout import MARKER
from sidewatch.stores import versions
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import from_path, masked

RENEW_SECONDS = 86_400
MAX_REMEMBERED = 100_000


class PathNotes:
    """Notes each path in one mount a day, since the next mounts of a store have much the same."""

    def __init__(self) -> None:
        self._noted: set[int] = set()
        self._since = time.monotonic()

    def note(self, record: MountRecord, path: str, was_read: bool = False) -> None:
        """Add a path to the record, unless it was noted lately or the record has its share."""
        if time.monotonic() - self._since > RENEW_SECONDS or len(self._noted) >= MAX_REMEMBERED:
            self._noted, self._since = set(), time.monotonic()
        most = versions.MAX_VERSIONS + versions.MAX_VERSIONS_READ * was_read
        key = hash((record.identity.key, path))
        if len(record.paths) < most and key not in self._noted and path != MARKER:
            self._noted.add(key)
            record.paths += (masked(from_path(path)),)
