"""Find what has changed in a store since the last look, while the worker may be pulling into it.

A difference in a read_only store becomes a page, and with undo a repair. So all that a pull can
leave on disk at any moment is accepted: the old version, the new one, the start of a new file,
and a temporary file.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from sidewatch.disk.folder import GONE, File, Folder
from sidewatch.disk.layout import MARKER, PAGE_BYTES, is_temporary, parent_of
from sidewatch.worker.served import ServedStore, sha256_of
from sidewatch.worker.watches import Watches

CTIME_SLACK = 0.05
"""Seconds after a change in which a further change may leave the file's times as they are."""
LARGE_STORE = 1000
"""The most files of a store that get an inotify watch each, unless undo is on."""
MAX_STRAYS = 20_000
"""The most new paths that one comparison takes. Later ones wait for the next."""
SWEPT_FILES = 4
"""How many files each comparison hashes in turn, since a write by mmap may change no time."""

_UNREADABLE = sha256_of(b"unreadable")


class Difference(NamedTuple):
    """One path that is not as it was. The store's own folder is the empty path."""

    path: str
    kind: Literal["content", "served", "mode", "folder"]
    """Its content has changed; it is back to what the server gave; only its permissions differ;
    or it is a folder that the server did not give."""
    file: File
    before: bytes = GONE


class _Seen(NamedTuple):
    """What a path held at the last look."""

    sha256: bytes
    stamp: int
    """The file's stamp, or zero if it was too fresh for its times to vouch for its content."""


class Comparison:
    """What the hook last saw at each path of one store, and the search for what differs now.

    `strict` is for undo: permissions and stray folders count.
    """

    def __init__(self, served: ServedStore, is_read_only: bool, strict: bool) -> None:
        self.modes: dict[str, int] = {}
        """The permissions that each file and folder was first seen with. Folders end in a slash."""
        self.was_whole = False
        """Whether the last comparison could vouch for every path."""
        self.before_change: Callable[[str, File], str | None] = lambda *_: None
        """May rewrite a changed file before it is reported, and then returns the file's path."""
        self._served, self._is_read_only, self._strict = served, is_read_only, strict
        self._seen: dict[str, _Seen] = {}
        self._changed: set[str] = set()
        self._unswept: list[str] = []
        self._watches, self._watches_all_files = Watches(), True

    @property
    def has_memories(self) -> bool:
        """Whether any file that the server gave was there at the last look."""
        versions = self._served.manifest.versions
        return any(seen.sha256 and p in versions and p != MARKER for p, seen in self._seen.items())

    def watch(self, folder: Folder) -> None:
        """Begin to watch a new folder. The events of its download show that events do come."""
        self._watches.close()
        self._watches = Watches()
        self._watches.add(folder.fd)

    def differences(
        self, folder: Folder, thorough: bool = False, deletes: bool = True
    ) -> list[Difference]:
        """Return what is new since the last call. `thorough` does not trust inotify's silence.

        Without `deletes` it finds nothing if a file is gone, since that may be the teardown.
        """
        found: list[Difference] = []
        paths = self._next_sweep() if deletes and self._is_read_only else set()
        absent: set[str] = set()
        if self._watches.were_quiet() and self.was_whole and not thorough:
            self.was_whole = self._watches_all_files
        else:
            self.was_whole = True
            suspects, absent = self._suspects(folder, found)
            if absent and not deletes:
                self.was_whole = False
                return []
            paths |= suspects | absent | self._served.manifest.awaited
        # What is gone comes last, so that a guard meets a rename at its new path.
        return found + self.examine(folder, sorted(paths - absent) + sorted(absent))

    def examine(self, folder: Folder, paths: Iterable[str]) -> list[Difference]:
        """Return the differences at these paths, without a walk of the store."""
        found = []
        for path in paths:
            file = self._read(folder, path)
            if file and self._is_change(path, file) and (new := self.before_change(path, file)):
                found += self.examine(folder, {new} - {path})
                file = self._read(folder, path)
            if file and (difference := self._take(path, file)):
                found.append(difference)
        return found

    def follow_pulls(self, folder: Folder) -> None:
        """Note the pulls that have arrived. From then on, an older version is a difference."""
        for path in list(self._served.manifest.awaited):
            file = self._read(folder, path)
            if (
                file
                and path not in self._changed
                and self._served.manifest.is_pull(path, file.sha256)
            ):
                self._take(path, file)

    def all_gone(self) -> list[Difference]:
        """Note that the store's folder has gone, and return a delete for each of its files."""
        gone = [Difference(p, "content", File("nothing"), s.sha256) for p, s in self._seen.items()]
        self._seen = dict.fromkeys(self._seen, _Seen(GONE, 0)) if self._is_read_only else {}
        self._changed, self.was_whole = set(self._seen), self._is_read_only
        self.close()
        return [each for each in gone if each.before]

    def restored(self, path: str) -> None:
        """Note that undo has put the newest version at a path, or removed a stray file."""
        self._served.manifest.settle(path)
        self._changed.discard(path)
        self._seen.pop(path, None)
        if sha256 := self._served.manifest.newest(path):
            self._seen[path] = _Seen(sha256, 0)

    def close(self) -> None:
        self._watches.close()

    def _next_sweep(self) -> set[str]:
        self._unswept = self._unswept or [path for path, seen in self._seen.items() if seen.sha256]
        swept, self._unswept[-SWEPT_FILES:] = self._unswept[-SWEPT_FILES:], []
        return set(swept)

    def _suspects(self, folder: Folder, found: list[Difference]) -> tuple[set[str], set[str]]:
        """Walk the store, and return the paths that may have changed and those that are absent.

        Differences of folders are added to `found`.
        """

        def on_folder(path: str, fd: int) -> None:
            self._watches.add(fd)
            found.extend(self._examine_folder(path, os.fstat(fd).st_mode))

        def on_error(path: str, _: OSError) -> None:
            self.was_whole, file = False, self._read(folder, path) if path else None
            found.extend(
                self._examine_folder(path, file.mode if file else os.fstat(folder.fd).st_mode)
            )

        seen, suspects, strays = self._seen, set(), 0
        absent = {path for path, each in seen.items() if each.sha256}
        for listing in folder.walk("", on_folder, on_error):
            absent.difference_update(listing)
            new = [p for p, stamp in listing.items() if p not in seen or seen[p].stamp != stamp]
            suspects.update(new)
            if (strays := strays + sum(p not in self._served.on_server for p in new)) >= MAX_STRAYS:
                self.was_whole = False
                return suspects, set()
        return suspects, absent

    def _examine_folder(self, path: str, st_mode: int) -> list[Difference]:
        file = File("folder", mode=stat.S_IMODE(st_mode))
        if self._strict and path not in self._served.folders:
            return [Difference(path, "folder", file)]
        if self._strict and file.mode != self.modes.setdefault(
            f"{path}/", file.mode | stat.S_IRWXU
        ):
            return [Difference(path, "mode", file)]
        return []

    def _read(self, folder: Folder, path: str) -> File | None:
        """Return what a path holds, or None if it cannot be read and so is not known to differ."""
        modes = []

        def on_open(fd: int) -> None:
            modes.append(stat.S_IMODE(os.fstat(fd).st_mode))
            self._watches_all_files &= self._strict or len(self._served.on_server) <= LARGE_STORE
            if self._watches_all_files:  # Only a file's own watch sees a write by a hard link.
                self._watches.add(fd)

        try:
            return folder.read(path, on_open)
        except OSError as error:
            is_locked = isinstance(error, PermissionError) and modes and self._is_read_only
            if is_locked and (self._strict or path not in self._served.manifest.versions):
                return File("file", sha256=_UNREADABLE, mode=modes[0])
            self.was_whole = False
            return None

    def _is_change(self, path: str, file: File) -> bool:
        """Whether a path holds something new that did not come from the server."""
        manifest, last = self._served.manifest, self._seen.get(path)
        if file.sha256 == (last.sha256 if last else GONE) or manifest.is_pull(path, file.sha256):
            return False
        is_allowed = (self._is_read_only or last is None) and manifest.allows(path, file.sha256)
        return not (is_allowed or self._is_passing(path, file))

    def _take(self, path: str, file: File) -> Difference | None:
        """Note what a path holds now. Returns the difference, if it is one."""
        manifest, last = self._served.manifest, self._seen.get(path)
        before = last.sha256 if last else GONE
        is_change = self._is_change(path, file)
        is_served = manifest.is_pull(path, file.sha256) or manifest.allows(path, file.sha256)
        if not (is_change or is_served or file.sha256 == before):
            return None  # The worker is part of the way through a pull.
        manifest.note_on_disk(path, file.sha256)
        is_settled = time.time() - file.changed > CTIME_SLACK
        self._seen[path] = _Seen(file.sha256, file.stamp if is_settled else 0)
        if is_change:
            self._changed.add(path)
            if not self._is_read_only and (pulled := manifest.take_missed_pull(path)) is not None:
                before = pulled
            is_locked = file.sha256 == _UNREADABLE and path in manifest.versions
            return Difference(path, "mode" if is_locked else "content", file, before)
        if file.sha256 != before and path in self._changed:
            self._changed.remove(path)
            return Difference(path, "served", file, before)
        if not file.sha256:
            self.modes.pop(path, None)
            if path not in self._changed:
                del self._seen[path]
        elif (
            self._strict
            and is_served
            and file.mode != self.modes.setdefault(path, file.mode | stat.S_IRUSR)
        ):
            return Difference(path, "mode", file, before)
        return None

    def _is_passing(self, path: str, file: File) -> bool:
        """Whether this can be the worker's write of a version that it has just been given."""
        manifest, last = self._served.manifest, self._seen.get(path)
        if path == MARKER and MARKER not in manifest.versions:
            return True  # The worker had not written it when the download began.
        if file.data is None:
            return False
        if is_temporary(path):
            if not self._is_read_only:
                return True  # It may also be a `write` of another thread.
            # After a wipe the worker writes its marker again, which no request announces.
            targets = manifest.awaited | (self._changed & {MARKER})
            targets = {each for each in targets if parent_of(each) == parent_of(path)}
        else:  # Only a file that was not there is written in place.
            was_absent = not (last and last.sha256) or manifest.allows(path, GONE)
            targets = manifest.awaited & {path} if was_absent else set()
        versions = [each for target in targets for each in manifest.versions[target] if each]
        copies = map(self._served.content, versions)
        may_be_any = file.sha256 in versions or file.size % PAGE_BYTES == 0  # If no copy was kept.
        return any(may_be_any if whole is None else whole.startswith(file.data) for whole in copies)
