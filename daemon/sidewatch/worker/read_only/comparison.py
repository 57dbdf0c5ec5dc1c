"""Compare a read_only store with what the server gave, while the worker may be pulling into it.

A difference becomes a page, and with undo a repair. So all that a pull can leave on disk at any
moment is accepted: the old version, the new one, the start of a new file, and a temporary file.
"""

import contextlib
import os
import re
import stat
import time
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sidewatch.worker.folder import MAX_READ_BYTES, Entry, Folder
from sidewatch.worker.read_only.watches import Watches
from sidewatch.worker.served import MARKER, Served, Version, sha256_of

CTIME_SLACK = 0.05
"""A change this soon after the last one may leave the file's times as they are."""
LARGE_STORE = 1000
"""With more files and folders than this, inotify tells whether they need a look."""
MAX_STRAYS = 20_000
"""Entries that the server did not give, in one comparison. Later ones wait for the next."""
SWEPT_FILES = 16
"""Hashed each time whatever their times say, which a write through mmap need not move."""
MAX_MEMORY_BYTES = 102_400

TEMPORARY = re.compile(r"/(\.secure-fs-tmp-[0-9a-f]{16}|\.fs-[0-9a-f]{16}\.tmp)\Z")


@dataclass
class Difference:
    path: str
    operation: Literal["create", "modify", "delete"]
    inode: int | None = None
    sha256: str | None = None
    """For a delete, these two are what the file had."""
    ctime: float | None = None
    content: bytes | None = None
    mode: int | None = None
    """Set if nothing but the permissions differs."""
    is_folder: bool = False


class _Seen(NamedTuple):
    inode: int
    ctime: int
    """Zero if it was too fresh to vouch for the content."""


class Comparison:
    """`strict` is for undo: permissions and stray folders count, and files get watches too."""

    def __init__(self, folder: Folder, served: Served, strict: bool) -> None:
        self.modes: dict[str, int] = {}
        """The permissions that each file and folder was first seen with. Folders end in a slash."""
        self.may_recover = False
        """The worker may be writing its marker again, which no request announces."""
        self.was_whole = False
        """Whether the last comparison could vouch for every path."""
        self._folder, self._served, self._strict = folder, served, strict
        self._right: dict[str, _Seen] = {}
        self._wrong: dict[str, tuple[_Seen | None, str | None]] = {}
        """Differences that were returned already, with the hash of what was there."""
        self._unswept: list[str] = []
        self._watches: Watches | None = None
        self._root_inode: int | None = None
        self._content_left = 0

    @property
    def missing(self) -> list[str]:
        return [path for path, (seen, _) in self._wrong.items() if seen is None]

    @property
    def has_memories(self) -> bool:
        return any(path != MARKER for path in self._right) or any(
            seen and path in self._served.versions for path, (seen, _) in self._wrong.items()
        )

    def differences(self, content_bytes: int, thorough: bool = False) -> list[Difference]:
        """Those that are new since the last call. They carry so much content in all."""
        self._content_left = content_bytes
        paths, found = self._next_sweep(), list[Difference]()
        if self._is_untouched() and not thorough:
            self.was_whole &= self._strict
        else:
            self.was_whole = True
            try:
                paths = paths.union(*self._suspects(found))
            except OSError:
                self._look_again()
        return found + self._examine_all(sorted(paths))

    def writes(self, content_bytes: int) -> list[Difference]:
        """As `differences`, but none if a file is gone, since that may be the teardown."""
        self._content_left, found = content_bytes, list[Difference]()
        if self._is_untouched():
            return []
        with contextlib.suppress(OSError):
            suspects, absent = self._suspects(found)
            if absent:
                self._look_again()
            if absent.isdisjoint(self._right):
                return found + self._examine_all(sorted(suspects), deletes=False)
        self._look_again()
        return []

    def differences_at(self, path: str, content_bytes: int) -> list[Difference]:
        self._content_left = content_bytes
        return self._examine_all([path])

    def follow_pulls(self) -> None:
        """Once a pull is seen to have arrived, a return to the state before it is a difference."""
        for path in list(self._served.arriving):
            with contextlib.suppress(OSError):
                self._examine(path, self._read(path))

    def restored(self, path: str) -> None:
        """The hook has put the newest version there, or removed what did not belong."""
        self._wrong.pop(path, None)
        self._right.pop(path, None)
        self._served.settle(path)
        with contextlib.suppress(OSError):
            if (entry := self._read(path)) and self._served.newest(path):
                self._right[path] = _Seen(entry.status.st_ino, 0)

    def close(self) -> None:
        if self._watches:
            self._watches.close()

    def _look_again(self) -> None:
        self.was_whole, self._root_inode = False, None

    def _is_untouched(self) -> bool:
        served, before = self._served, self._root_inode
        try:
            self._root_inode = os.lstat(self._folder.path).st_ino
        except OSError:
            self._root_inode = None
        if self._watches:
            return self._watches.were_quiet() and before is not None and before == self._root_inode
        if len(served.versions) + len(served.folders) > LARGE_STORE:
            self._watches = Watches(len(served.folders) + self._strict * len(served.versions))
            if self._strict:  # A file gets its watch when it is read.
                self._right = {path: seen._replace(ctime=0) for path, seen in self._right.items()}
        return False

    def _next_sweep(self) -> set[str]:
        self._unswept = self._unswept or list(self._right)
        swept, self._unswept[-SWEPT_FILES:] = self._unswept[-SWEPT_FILES:], []
        return set(swept)

    def _suspects(self, found: list[Difference]) -> tuple[set[str], set[str]]:
        """The paths that may have changed, and those not met. Faults of folders are `found`."""
        served, strays = self._served, 0
        watch = self._watches.add if self._watches else None
        unseen, suspects = {*served.versions, *self._wrong}, set()
        for path, status, is_open in self._folder.walk(watch):
            if stat.S_ISDIR(status.st_mode) and (is_open or path in served.folders):
                found += self._examine_folder(path, status)
                if not is_open:
                    self._look_again()
                continue
            unseen.discard(path)
            seen = self._right.get(path) or self._wrong.get(path, (None,))[0]
            if path and seen != (status.st_ino, status.st_ctime_ns):
                suspects.add(path)
                strays += path not in served.versions
                if strays >= MAX_STRAYS:
                    self._look_again()
                    break
        return suspects, unseen

    def _examine_folder(self, path: str, status: os.stat_result) -> list[Difference]:
        if not self._strict:
            return []
        mode, ctime = stat.S_IMODE(status.st_mode), status.st_ctime
        if path not in self._served.folders:
            return [Difference(path, "create", ctime=ctime, is_folder=True)]
        if mode != self.modes.setdefault(f"{path}/", mode | stat.S_IRWXU):
            return [Difference(path, "modify", ctime=ctime, mode=mode, is_folder=True)]
        return []

    def _read(self, path: str) -> Entry | None:
        # Only a watch on the file itself sees a write through a hard link outside the store.
        return self._folder.read(
            path, self._watches.add if self._watches and self._strict else None
        )

    def _examine_all(self, paths: list[str], deletes: bool = True) -> list[Difference]:
        found = []
        for path in paths:
            try:
                entry = self._read(path)
            except OSError:  # What cannot be read is not known to differ.
                self._look_again()
                continue
            # The server may put a memory where workers have left an empty folder.
            is_known = path in self._served.versions or path in self._served.folders
            if entry and stat.S_ISDIR(entry.status.st_mode) and is_known:
                entry = None
            if entry is None and not deletes:
                continue
            if (difference := self._examine(path, entry)) is None:
                self._wrong.pop(path, None)
            elif self._is_new(difference, entry):
                found.append(difference)
        return found

    def _is_new(self, difference: Difference, entry: Entry | None) -> bool:
        path, last = difference.path, self._wrong.get(difference.path)
        self._right.pop(path, None)
        sha256 = difference.sha256 if entry else None
        self._wrong[path] = entry and _seen(entry.status), sha256
        if entry and entry.content is not None:
            size = len(entry.content)
            if size <= min(self._content_left, 2 * MAX_MEMORY_BYTES):
                difference.content, self._content_left = entry.content, self._content_left - size
        return not last or (last[0] is None, last[1]) != (entry is None, sha256)

    def _examine(self, path: str, entry: Entry | None) -> Difference | None:
        versions = self._served.versions.get(path, [None])
        if entry is None:
            last = self._right.get(path)
            if None not in versions:
                oldest = versions[0]
                return Difference(path, "delete", last and last.inode, oldest and oldest.sha256)
            self._right.pop(path, None)
            self.modes.pop(path, None)
            self._served.settle(path, versions.index(None))
            return None
        status, content = entry
        if path == MARKER and not any(versions):
            return None  # The worker had not written it when the download began.
        sha256 = None if content is None else sha256_of(content)
        difference = Difference(
            path, "modify" if any(versions) else "create", status.st_ino, sha256, status.st_ctime
        )
        mode = stat.S_IMODE(status.st_mode)
        if content is None and stat.S_ISREG(status.st_mode) and any(versions):
            if status.st_size > MAX_READ_BYTES:
                return difference
            difference.mode, self.was_whole = mode, self.was_whole and self._strict  # Unreadable.
            return difference if self._strict else None
        if content is None or not self._accept(path, status, sha256, versions):
            return None if content is not None and self._is_pull(path, content) else difference
        if mode != self.modes.setdefault(path, mode | stat.S_IRUSR) and self._strict:
            self._right[path] = _Seen(status.st_ino, 0)
            difference.mode = mode
            return difference
        return None

    def _accept(
        self, path: str, status: os.stat_result, sha256: str | None, versions: list[Version | None]
    ) -> bool:
        matches = [index for index, v in enumerate(versions) if v and v.sha256 == sha256]
        if not matches:
            return False
        last = self._right.get(path)
        is_new_file = last is None or last.inode != status.st_ino
        if is_new_file and matches[-1] == len(versions) - 1:
            self._served.settle(path)
            self._served.arriving.pop(path, None)
        elif is_new_file and last and matches == [0]:
            return False  # The pull came, and the old bytes were put back over it.
        else:
            self._served.settle(path, matches[0])
        self._right[path] = _seen(status)
        return True

    def _is_pull(self, path: str, content: bytes) -> bool:
        """Whether this can be the worker's write of a version that it has just been given."""
        served = self._served
        if not TEMPORARY.search(path):
            # Only a file that was not there is written in place.
            was_absent = path not in self._right or None in served.versions.get(path, ())
            targets = [path] if path in served.arriving and was_absent else []
        else:
            parent = path.rpartition("/")[0]
            targets = [each for each in served.arriving if each.rpartition("/")[0] == parent]
            targets += [MARKER] if self.may_recover and not parent else []
        return any(
            self._begins(version, content)
            for target in targets
            for version in served.versions.get(target, ())
            if version
        )

    def _begins(self, version: Version, content: bytes) -> bool:
        if version.size is not None and len(content) >= version.size:
            return sha256_of(content) == version.sha256
        whole = self._served.content(version)
        return whole is None or whole.startswith(content)


def _seen(status: os.stat_result) -> _Seen:
    is_settled = time.time() - status.st_ctime > CTIME_SLACK
    return _Seen(status.st_ino, status.st_ctime_ns if is_settled else 0)
