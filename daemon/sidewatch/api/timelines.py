"""The order of a memory's versions, which the API lists in no stated order (no I/O)."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from sidewatch.api.records import Version


class Timeline:
    """The versions of one memory, oldest first."""

    def __init__(self, versions: Iterable[Version], heads: Collection[str] = ()) -> None:
        """`heads` has the id of the live version, if there is one. It settles a tie in time."""
        self._heads = heads
        self.versions = sorted(
            {version.id: version for version in versions}.values(), key=self.rank
        )

    def rank(self, version: Version) -> tuple[datetime, int]:
        """Return a version's sort key. Versions with equal keys could have come in either order."""
        is_last = version.operation == "deleted" or version.id in self._heads
        return version.created_at, 0 if version.operation == "created" else 1 + is_last

    def before(self, version: Version) -> Version | None:
        earlier = [each for each in self.versions if self.rank(each) < self.rank(version)]
        return earlier[-1] if earlier else None

    def is_certain(self, version: Version) -> bool:
        """Whether no version with other content could stand in this one's place."""
        rank = self.rank(version)
        return all(each.state == version.state for each in self.versions if self.rank(each) == rank)

    def paths(self) -> list[str | None]:
        """The path of each version. A redacted one has lost its own, and takes its neighbour's."""
        path = next((version.path for version in self.versions if version.path), None)
        return [path := version.path or path for version in self.versions]


def by_memory(versions: Iterable[Version], heads: Collection[str] = ()) -> dict[str, Timeline]:
    grouped = defaultdict(list)
    for version in versions:
        grouped[version.memory_id].append(version)
    return {memory_id: Timeline(group, heads) for memory_id, group in grouped.items()}


def at_path(timelines: Iterable[Timeline], path: str) -> Sequence[Timeline]:
    """The memories that have ever had the path, the one that had it last at the end."""

    def last_there(timeline: Timeline) -> tuple[datetime, bool]:
        pairs = zip(timeline.versions, timeline.paths(), strict=True)
        last = [version for version, where in pairs if where == path][-1]
        return last.created_at, last.operation != "deleted"

    return sorted((each for each in timelines if path in each.paths()), key=last_there)


def memory_path(given: str) -> str:
    return unicodedata.normalize("NFC", "/" + given.lstrip("/"))
