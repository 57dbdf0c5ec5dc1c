"""What the server has told a worker that each path of a store should hold."""

from sidewatch.disk.folder import GONE

MAX_VERSIONS = 16
"""The most versions that one path may hold at a time. Past it, the second oldest is dropped."""


class Manifest:
    """The versions that each path may hold, each a SHA-256 or `GONE`.

    A hook sees an answer of the server before the worker acts on it, and cannot see when it has.
    So a path has a list of versions, oldest first. The first is known to have reached the disk,
    and each may be there until a later one is seen.
    """

    def __init__(self) -> None:
        self.versions: dict[str, list[bytes]] = {}
        self.awaited: set[str] = set()
        """The paths with an announced version that has not been seen on disk."""
        self._written_over: set[str] = set()

    def announce(self, path: str, version: bytes) -> None:
        versions = self.versions.setdefault(path, [GONE])
        if len(versions) == 1 or versions[-1] != version:
            versions.append(version)
            del versions[1 : 1 - MAX_VERSIONS]
        self.awaited.add(path)
        self._written_over.discard(path)

    def clear(self) -> None:
        self.versions.clear()
        self.awaited.clear()

    def allows(self, path: str, version: bytes) -> bool:
        return version in self.versions.get(path, (GONE,))

    def is_pull(self, path: str, version: bytes) -> bool:
        """Whether finding this version on disk shows that an announced one has arrived."""
        first, *later = self.versions.get(path, (GONE,))
        # With A on disk and then B and A announced, seeing A does not show that B came and went.
        return version in (later[:1] if version == first else later)

    def note_on_disk(self, path: str, version: bytes) -> None:
        """Note what a look found. Once a version has arrived, older ones are allowed no more."""
        if self.is_pull(path, version):
            self.settle(path, self.versions[path].index(version, 1))

    def settle(self, path: str, position: int = -1) -> None:
        """Drop the versions before one that is on disk, which by default is the newest."""
        versions = self.versions.get(path, [GONE])
        del versions[:position]
        if len(versions) == 1:
            self.awaited.discard(path)
        if versions == [GONE]:
            self.versions.pop(path, None)

    def take_missed_pull(self, path: str) -> bytes | None:
        """The version that was pulled to a path and written over before any look, if there is one.

        The first write replaced that version, and not what the last look found. It is given once.
        """
        if path not in self.awaited or path in self._written_over:
            return None
        self._written_over.add(path)
        return self.newest(path)

    def oldest(self, path: str) -> bytes:
        """The version that has reached the disk, or else the first that is to."""
        return next(filter(None, self.versions.get(path, ())), GONE)

    def newest(self, path: str) -> bytes:
        return self.versions.get(path, (GONE,))[-1]

    def history(self) -> list[tuple[str, bytes]]:
        """The announcements that make an empty manifest allow what this one does, in order."""
        return [
            (path, version)
            for path, versions in self.versions.items()
            for version in (versions if versions[0] else versions[1:])
        ]
