"""What of a store has been reviewed, as its metadata records it (no I/O).

A mark is a span of the server's own times, for the whole store or one folder, so no clock of ours
matters. It is written `FOLDER:START:END:TIES`, with the numbers in hexadecimal. The folder is a
hash, since a folder can be named after a customer who is later erased.
"""

import contextlib
import textwrap
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sidewatch.api.records import Store, Version, sha256_of
from sidewatch.api.stores import MAX_METADATA
from sidewatch.errors import SidewatchError

KEYS = ("sidewatch-reviewed", *(f"sidewatch-reviewed-{number}" for number in range(2, 9)))
"""The metadata keys that hold the marks. Each is used only when those before it are full."""
MAX_VALUE = 512
EPOCH = datetime.fromtimestamp(0, UTC)
_WHOLE_STORE = "all"
_TICK = timedelta(microseconds=1)


class Mark(NamedTuple):
    """Says that the versions written in a folder from `start` to `end` have been reviewed."""

    folder: str
    """The folder, as `folder_key` spells it."""
    start: datetime
    end: datetime
    ties: int
    """How many of the store's versions had the time `end`. If more have it later, one is new."""

    def __str__(self) -> str:
        start, end = ((time - EPOCH) // _TICK for time in (self.start, self.end))
        return f"{self.folder}:{start:x}:{end:x}:{self.ties:x}"

    def includes(self, other: "Mark") -> bool:
        in_time = self.start <= other.start and (other.end, other.ties) <= (self.end, self.ties)
        return in_time and self.folder in (_WHOLE_STORE, other.folder)


def folder_key(store: Store, folder: str) -> str:
    """What a mark calls a folder, whose path begins and ends with a slash."""
    return _WHOLE_STORE if folder == "/" else sha256_of(store.id + folder)[:10]


class Marks:
    """The marks of one store. One that cannot be read is dropped, so its versions show again."""

    def __init__(self, store: Store) -> None:
        self._store, self._metadata = store, store.metadata or {}
        self._marks: list[Mark] = []
        for word in " ".join(self._metadata.get(key, "") for key in KEYS).split():
            folder, *numbers = word.split(":")
            with contextlib.suppress(ValueError, OverflowError):
                start, end, ties = (int(number, 16) for number in numbers)
                self._marks.append(Mark(folder, EPOCH + start * _TICK, EPOCH + end * _TICK, ties))

    def reviewed_until(self, folder: str) -> datetime | None:
        """The time before which all that was written in the folder has been reviewed."""
        return max((mark.end for mark in self._over(folder) if mark.start == EPOCH), default=None)

    def cover(self, version: Version, path: str, times: Counter[datetime]) -> bool:
        """Whether a version has been reviewed. `times` counts the store's versions by time."""
        time = version.created_at
        return any(
            mark.start <= time and (time, times[time]) <= (mark.end, mark.ties)
            for mark in self._over(path)
        )

    def changes_to_add(self, new: Mark) -> dict[str, str | None]:
        """The change to the metadata that adds a mark, and drops those that it makes needless."""
        if any(mark.includes(new) for mark in self._marks):
            return {}
        for mark in self._marks:
            if mark.folder == new.folder and mark.start <= new.end and new.start <= mark.end:
                end, ties = max((mark.end, mark.ties), (new.end, new.ties))
                new = Mark(new.folder, min(mark.start, new.start), end, ties)
        marks = [new, *(mark for mark in self._marks if not new.includes(mark))]
        values = textwrap.wrap(" ".join(map(str, marks)), MAX_VALUE)
        if len(values) > min(len(KEYS), MAX_METADATA - len(self._metadata.keys() - KEYS)):
            raise SidewatchError(
                f"its metadata, which holds {MAX_METADATA} keys, has no room for the review's mark."
                " Remove a key, or review the whole store, which takes a single mark"
            )
        unused = {key: None for key in KEYS if key in self._metadata}
        return unused | dict(zip(KEYS, values, strict=False))

    def _over(self, path: str) -> Iterable[Mark]:
        """The marks of the folders that hold the path."""
        folders = (path[: index + 1] for index, letter in enumerate(path) if letter == "/")
        keys = {folder_key(self._store, folder) for folder in folders}
        return (mark for mark in self._marks if mark.folder in keys)
