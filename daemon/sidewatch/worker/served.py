"""What the server has given the worker of one store, with copies of the content."""

import contextlib
import hashlib
import os
import tempfile
import time
from collections.abc import Container
from typing import NamedTuple

from sidewatch.disk.layout import parent_of
from sidewatch.disk.manifest import Manifest
from sidewatch.worker.connection import log

COPIES_IN_MEMORY_BYTES = 4 * 1024 * 1024
MAX_COPIES_BYTES = 2 * 1024**3
"""The most that is kept for a guard: twice the largest store that the API allows."""
MAX_UNSENT = 16
"""The most versions of one path that are remembered as unsent."""


def sha256_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")


class Version(NamedTuple):
    """A memory as the server has it."""

    sha256: bytes
    size: int
    time: float
    """When the worker learnt of it, on the monotonic clock."""


class ServedStore:
    """The manifest of one mount, the server's last version of each memory, and their contents.

    For a guard, contents past a few MiB move to a temporary file that has no name. Without one
    they only serve diffs, and no more are kept than fit in memory.
    """

    def __init__(self, for_guard: bool) -> None:
        self.manifest = Manifest()
        self.on_server: dict[str, Version] = {}
        """The last version of each memory that the worker was given or has uploaded."""
        self.ever: set[tuple[str, bytes]] = set()
        """The path and hash of each version that the server had, or that write rules let pass."""
        self._unsent: dict[str, list[bytes]] = {}
        """The versions that write rules let pass and the server has yet to get, oldest first."""
        self.pulled_at: dict[str, float] = {}
        """When each version was announced that the worker is expected to write or remove."""
        self.folders: set[str] = {""}
        """Every folder that ever held a memory. Workers leave empty ones behind."""
        self._places: dict[bytes, tuple[int, int]] = {}
        self._file = tempfile.SpooledTemporaryFile(COPIES_IN_MEMORY_BYTES)  # noqa: SIM115
        self._room = MAX_COPIES_BYTES if for_guard else COPIES_IN_MEMORY_BYTES

    def note(self, path: str, sha256: bytes, content: bytes) -> None:
        """Note that the server has this version, which the worker has got or sent."""
        self.on_server[path] = Version(sha256, len(content), time.monotonic())
        self.keep(content)
        self.ever.add((path, sha256))
        unsent = self._unsent.pop(path, [])
        if sha256 in unsent[:-1]:
            self._unsent[path] = unsent[unsent.index(sha256) + 1 :]

    def note_unsent(self, path: str, content: bytes) -> None:
        """Note that the write rules have let a file pass, which the worker may upload later."""
        self.keep(content)
        if (sha256 := sha256_of(content)) in self._places:
            self.ever.add((path, sha256))
            self._unsent[path] = [*self._unsent.get(path, [])[1 - MAX_UNSENT :], sha256]

    def forget(self, path: str) -> bool:
        """Note that the server no longer has a memory. Returns whether it was known to."""
        self._unsent.pop(path, None)
        return self.on_server.pop(path, None) is not None

    def is_unsent(self, path: str, sha256: bytes) -> bool:
        return sha256 in self._unsent.get(path, ())

    def latest(self, path: str) -> bytes | None:
        """The hash of the last version of a memory: one that is unsent, or else the server's."""
        if unsent := self._unsent.get(path):
            return unsent[-1]
        return self.on_server[path].sha256 if path in self.on_server else None

    def having(self, hashes: Container[bytes]) -> list[tuple[str, bytes]]:
        """The path and hash of each memory whose last version is among these."""
        unsent = self._unsent
        found = [(p, v.sha256) for p, v in self.on_server.items() if v.sha256 in hashes]
        found = [(path, sha256) for path, sha256 in found if path not in unsent]
        return found + [(path, each[-1]) for path, each in unsent.items() if each[-1] in hashes]

    def announce(self, path: str, sha256: bytes, is_certain: bool) -> None:
        """Allow a version on disk.

        Undo writes it in the worker's place only if it `is_certain` to be meant for this mount.
        """
        self.manifest.announce(path, sha256)
        if is_certain:
            self.pulled_at[path] = time.monotonic()
        else:
            self.pulled_at.pop(path, None)
        while sha256 and (path := parent_of(path)) not in self.folders:
            self.folders.add(path)

    def keep(self, content: bytes) -> None:
        """Keep a copy of this content, if there is room."""
        if len(content) > self._room or (sha256 := sha256_of(content)) in self._places:
            return
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(content)
        except OSError as error:
            log.warning(
                "sidewatch can keep no more copies of memories for its guards: %s. Undo may"
                " fail; free space in TMPDIR",
                error,
            )
            self._room = 0
        else:
            self._places[sha256], self._room = (offset, len(content)), self._room - len(content)

    def content(self, sha256: bytes) -> bytes | None:
        """The copy of a version, if one could be kept."""
        with contextlib.suppress(OSError, KeyError):
            offset, size = self._places[sha256]
            self._file.seek(offset)
            if sha256_of(content := self._file.read(size)) == sha256:
                return content
        return None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
