"""Put the paths of a store's memories into its mounts' records, so that `usage` can name them."""

import bisect
import time
from array import array

from sidewatch.disk.layout import MARKER
from sidewatch.stores import versions
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import from_path, masked

RENEW_SECONDS = 86_400
MAX_REMEMBERED = 100_000


class PathNotes:
    """Notes each path in one mount a day, since the next mounts of a store have much the same."""

    def __init__(self) -> None:
        self._noted = array("q")
        """The paths that a mount's record has already listed, as sorted hashes of store and path.

        An array takes less memory than a set.
        """
        self._since = time.monotonic()

    def note(self, record: MountRecord, path: str, was_read: bool = False) -> None:
        """Add a path to the record, unless it was noted lately or the record has its share."""
        if time.monotonic() - self._since > RENEW_SECONDS or len(self._noted) >= MAX_REMEMBERED:
            self._noted, self._since = array("q"), time.monotonic()
        most = versions.MAX_VERSIONS + versions.MAX_VERSIONS_READ * was_read
        key = hash((record.identity.key, path))
        position = bisect.bisect_left(self._noted, key)
        is_noted = key in self._noted[position : position + 1]
        if len(record.paths) < most and not is_noted and path != MARKER:
            self._noted.insert(position, key)
            record.paths += (masked(from_path(path)),)
