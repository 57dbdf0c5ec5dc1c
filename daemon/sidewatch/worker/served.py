"""What the server has given the worker of one store, and so what each path may hold."""

import contextlib
import hashlib
import os
import tempfile
import time
from typing import NamedTuple

from sidewatch.worker.connection import log

MARKER = "/.anthropic-memory-store"
MAX_VERSIONS = 16
MAX_DELETED = 20_000
COPIES_IN_MEMORY_BYTES = 4 * 1024 * 1024
MAX_COPIES_BYTES = 2 * 1024**3
"""Twice the largest store that the API allows."""


def sha256_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")


class Version(NamedTuple):
    sha256: str
    size: int | None
    time: float
    """When it was served, on the monotonic clock."""
    offset: int | None = None
    """Where its copy is, if one was kept."""


class Copies:
    """Contents for the guards. Past a few MiB they move to a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(COPIES_IN_MEMORY_BYTES)  # noqa: SIM115
        self._is_full = False

    def keep(self, content: bytes) -> int | None:
        if self._is_full:
            return None
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(content)
        except OSError as error:
            log.warning("sidewatch can keep no more copies of memories for its guards: %s", error)
            self._is_full = True
            return None
        self._is_full = offset + len(content) > MAX_COPIES_BYTES
        return offset

    def get(self, version: Version) -> bytes | None:
        if version.offset is None or version.size is None:
            return None
        try:
            self._file.seek(version.offset)
            content = self._file.read(version.size)
        except OSError:
            return None
        return content if sha256_of(content) == version.sha256 else None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()


class Served:
    """The hook sees an answer before the worker acts on it, and cannot see when it has.

    So a path has a list of versions, oldest first, and any of them may be on disk until a later
    one is seen there. None stands for no file.
    """

    def __init__(self, keeps_copies: bool) -> None:
        self.versions: dict[str, list[Version | None]] = {}
        self.arriving: dict[str, float] = {}
        """Paths that the worker has not been seen to write or remove yet, and since when."""
        self.folders: set[str] = {""}
        """All that ever held a memory. Workers leave empty ones behind."""
        self._deleted: dict[str, None] = {}
        self._copies = Copies() if keeps_copies else None

    def newest(self, path: str) -> Version | None:
        return self.versions.get(path, [None])[-1]

    def content(self, version: Version | None) -> bytes | None:
        return self._copies.get(version) if self._copies and version else None

    def version(self, sha256: str, content: bytes | None, like: Version | None = None) -> Version:
        """`like` spares a second copy of the same content."""
        now = time.monotonic()
        if like and like.sha256 == sha256 and like.size is not None:
            return like._replace(time=now)
        if content is None and sha256 != sha256_of(b""):
            return Version(sha256, None, now)
        content = content or b""  # Workers take a null content for an empty one.
        offset = self._copies.keep(content) if self._copies else None
        return Version(sha256, len(content), now, offset)

    def add(self, path: str, version: Version | None, since: float) -> None:
        versions = self.versions.setdefault(path, [None])
        if version and versions[-1] and versions[-1].sha256 == version.sha256:
            versions.pop()
        versions.append(version)
        del versions[1 : 1 - MAX_VERSIONS]  # The oldest stays, since it is known to be on disk.
        self.arriving[path] = since
        if version is None:
            self._deleted[path] = None
            if len(self._deleted) > MAX_DELETED:
                del self._deleted[next(iter(self._deleted))]
        while version and (path := path.rpartition("/")[0]) not in self.folders:
            self.folders.add(path)

    def settle(self, path: str, index: int = -1) -> None:
        """That version is on disk, so older ones are allowed no more."""
        if versions := self.versions.get(path):
            del versions[:index]
            if versions == [None]:
                del self.versions[path]
                self.arriving.pop(path, None)

    def history(self) -> list[tuple[str, str | None]]:
        """What a daemon that was away must hear, in order, to accept all that the worker did."""
        files: list[tuple[str, str | None]] = [
            (path, None) for path in self._deleted if not self.versions.get(path, [None])[0]
        ]
        for path, versions in self.versions.items():
            if path != MARKER:
                later = versions if versions[0] else versions[1:]
                files += [(path, version.sha256 if version else None) for version in later]
        return files

    def close(self) -> None:
        if self._copies:
            self._copies.close()
