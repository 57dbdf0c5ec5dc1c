"""Keep a view true to its folder by scans, because events get lost and some writes make none."""

import contextlib
import errno
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice

from sidewatch.disk.folder import Folder
from sidewatch.disk.layout import PAGE_BYTES
from sidewatch.memory.fs.events import Events, Watcher
from sidewatch.memory.verdicts.view import View

RETRY_SECONDS = 2.0
"""The time between scans while events are known to be missing."""
MAX_NEW_FOLDERS = 10_000


class Scanner:
    """Lists a folder in small steps, watches its subfolders, and points at what has changed."""

    def __init__(self, folder: Folder, view: View, events: Events) -> None:
        self._folder, self._view, self._events = folder, view, events
        self.own_queue = self.by_writer = self.names_writers = False
        self.baseline = False
        """What the scan finds was there before sidewatch, and is not a change."""
        self.faults: set[str] = set()
        """Why the folder is not seen in full."""
        self.requested = True
        self.completed_at = 0.0
        """The time of day at which the last whole scan ended."""
        self.missed_folder_at = 0.0
        """When a new folder last turned out to be gone before it could be listed."""
        self._new_faults: set[str] = set()
        self._new_folders: dict[str, bool] = {}
        self._folder_scan: Iterator[None] | None = None
        self._whole_scan: Iterator[None] | None = None
        self._folders: set[str] = set()
        self._unreadable: list[str] = []
        self._hashed = 0

    @property
    def busy(self) -> bool:
        return bool(self.requested or self._whole_scan or self._view.has_new_folders)

    def due_at(self, interval: float) -> float:
        return self._view.verified_at + (min(interval, RETRY_SECONDS) if self.faults else interval)

    def add_folder(self, path: str, moved: bool) -> None:
        if len(self._new_folders) < MAX_NEW_FOLDERS:
            self._new_folders[path], self._view.has_new_folders = moved, True
        else:
            self.requested = True

    def lose_events(self) -> None:
        self._view.lose_events()
        self.faults.add("events_lost")
        self.requested = True

    def restart(self) -> None:
        self._folder_scan = self._whole_scan = None
        self.lose_events()

    def advance(self, watcher: Watcher, deadline: float) -> bool:
        """Scan until the deadline, and at least a little. True if a whole scan has just ended."""
        while self.busy:
            if self._view.has_new_folders:
                self._folder_scan = self._folder_scan or self._scan_new_folders(watcher)
                if next(self._folder_scan, True):
                    self._folder_scan, self._view.has_new_folders = None, False
            else:
                self._whole_scan = self._whole_scan or self._scan_whole(watcher)
                if next(self._whole_scan, True):
                    self._whole_scan = None
                    return True
            if time.monotonic() > deadline:
                break
        return False

    def next_to_hash(self, budget: int) -> list[str]:
        """The next share of files to read although `stat` is unchanged, as after an mmap."""
        entries, share = self._view.entries, []
        if self._hashed >= len(entries):
            self._hashed = 0
        for path, entry in islice(entries.items(), self._hashed, None):
            if budget <= 0:
                break
            budget -= max(entry.size, PAGE_BYTES)
            self._hashed += 1
            if entry.kind == "file":
                share.append(path)
        return share

    def close(self, watcher: Watcher) -> None:
        self._folder_scan = self._whole_scan = None
        self._events.keep_only(watcher, set())

    def _scan_new_folders(self, watcher: Watcher) -> Iterator[None]:
        while self._new_folders:
            path = next(iter(self._new_folders))
            if self._new_folders.pop(path):
                with contextlib.suppress(OSError):  # The scan reports what cannot be read.
                    self._view.arrivals[path] = self._folder.read(path).changed
            self._folders.discard(path)
            yield from self._scan(watcher, path, set())
            if path not in self._folders:
                self.missed_folder_at = time.monotonic()

    def _scan_whole(self, watcher: Watcher) -> Iterator[None]:
        view, began, arrivals = self._view, time.monotonic(), list(self._view.arrivals)
        self.requested, view.overflowed = False, False
        self._folders, self._unreadable, self._new_faults = set(), [], set()
        unseen = set(view.entries)
        yield from self._scan(watcher, "", unseen)
        hidden = tuple(folder + "/" for folder in self._unreadable)
        for path in unseen:
            unnoticed = path not in view.pending and path not in view.missing
            if unnoticed and path in view.entries and not path.startswith(hidden):
                view.suspect(path, time.monotonic())
        self._events.keep_only(watcher, self._folders)
        if not view.pending:
            for path in arrivals:
                del view.arrivals[path]
        if self.requested and "events_lost" in self.faults:
            self._new_faults.add("events_lost")
        else:
            view.events_trusted = True
        self.faults, view.is_readable = self._new_faults, not self._unreadable
        self.baseline &= "unreadable" in self.faults
        view.verified_at, self.completed_at = began, time.time()

    def _scan(self, watcher: Watcher, top: str, unseen: set[str]) -> Iterator[None]:
        view = self._view
        entry_of = view.entries.get
        for listing in self._folder.walk(top, partial(self._watch, watcher), self._failed):
            unseen.difference_update(listing)
            changed = [
                p for p, stamp in listing.items() if not (e := entry_of(p)) or e.stamp != stamp
            ]
            for path in (*changed, *view.missing.keys() & listing.keys()):
                if path not in view.pending:
                    view.suspect(path, time.monotonic()).in_download |= self.baseline
            yield

    def _watch(self, watcher: Watcher, folder: str, fd: int) -> None:
        self._folders.add(folder)
        try:
            named = self._events.watch(watcher, folder, fd, self.own_queue, self.by_writer)
            self.names_writers = named if not folder else self.names_writers
        except OSError as error:
            self._fault("unreadable" if error.errno == errno.EACCES else "watch_limit")

    def _failed(self, folder: str, _: OSError) -> None:
        self._folders.add(folder)
        self._unreadable.append(folder)
        self.baseline |= not (folder or self._view.entries)  # Its download was never seen.
        self._fault("unreadable")

    def _fault(self, reason: str) -> None:
        self.faults.add(reason)
        self._new_faults.add(reason)
