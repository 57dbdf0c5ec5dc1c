"""What the server has told the worker that each path should hold."""

from enum import Enum, auto

MAX_PENDING_VERSIONS = 16
MAX_PATHS = 100_000


class Match(Enum):
    NONE = auto()
    CURRENT = auto()
    """The version that had already reached the disk."""
    ARRIVED = auto()
    """A version that was announced, and has reached the disk just now."""


class Manifest:
    """A version is a SHA-256, or None for a memory that the server no longer has."""

    def __init__(self) -> None:
        self._current: dict[str, bytes] = {}
        self._pending: dict[str, list[bytes | None]] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._current or path in self._pending

    def __len__(self) -> int:
        return len(self._current) + len(self._pending)

    def announce(self, path: str, version: bytes | None) -> None:
        versions = self._pending.setdefault(path, [])
        if version not in versions[-1:]:
            versions.append(version)
            del versions[:-MAX_PENDING_VERSIONS]

    def has(self, path: str, version: bytes) -> bool:
        return self._current.get(path) == version or version in self._pending.get(path, ())

    def versions(self) -> list[tuple[str, bytes]]:
        announced = ((path, each) for path, many in self._pending.items() for each in many if each)
        return [*self._current.items(), *announced]

    def awaits(self, path: str) -> bool:
        return any(self._pending.get(path, ()))

    def must_exist(self, path: str) -> bool:
        return path in self and all(self._pending.get(path, ()))

    def awaits_content(self, sha256: bytes) -> bool:
        return any(sha256 in versions for versions in self._pending.values())

    def current(self, path: str) -> bytes | None:
        """The version that has reached the disk, or else the first that is to."""
        return self._current.get(path) or next(iter(self._pending.get(path, ())), None)

    def match(self, path: str, version: bytes | None) -> Match:
        pending = self._pending.get(path, [])
        is_current = version is not None and self._current.get(path) == version
        # With A on disk and then B, A announced, seeing A does not show that B has come and gone.
        if version in (pending[:1] if is_current else pending):
            return Match.ARRIVED
        return Match.CURRENT if is_current else Match.NONE

    def note_on_disk(self, path: str, version: bytes | None) -> None:
        """Once a version has arrived, older ones are allowed no more."""
        if self.match(path, version) is not Match.ARRIVED:
            return
        pending = self._pending[path]
        del pending[: pending.index(version) + 1]
        if not pending:
            del self._pending[path]
        if version is None:
            self._current.pop(path, None)
        else:
            self._current[path] = version
