"""Keep a state true to its folder: by events for speed, and by scans because events get lost."""

import contextlib
import errno
import time
from collections.abc import Iterator
from itertools import islice

from sidewatch.memory.fs.events import Events, Watcher
from sidewatch.memory.fs.folder import Folder
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.stores.files import PAGE_BYTES

RETRY_SECONDS = 2.0
"""The time between scans while events are known to be missing."""
MAX_NEW_FOLDERS = 10_000


class Scanner:
    def __init__(self, watcher: Watcher, folder: Folder, state: StoreState, events: Events) -> None:
        self._watcher, self._folder, self._state, self._events = watcher, folder, state, events
        self.own_queue = self.by_writer = False
        self.baseline = False
        """What the scan finds was there before sidewatch, and is not a change."""
        self.names_writers = False
        self.faults: set[str] = set()
        """Why the folder is not seen in full."""
        self.requested = True
        self.completed_from = self.completed_at = 0.0
        """When the last whole scan began, and the time of day at which it ended."""
        self.missed_folder_at = 0.0
        """When a new folder last turned out to be gone before it could be listed."""
        self.arrivals: dict[str, float] = {}
        """When each folder that was lately moved in came. Its files keep their older ctime."""
        self._new_faults: set[str] = set()
        self._new_folders: dict[str, bool] = {}
        self._folder_scan: Iterator[None] | None = None
        self._whole_scan: Iterator[None] | None = None
        self._folders: set[str] = set()
        self._unreadable: list[str] = []
        self._hashed = 0

    @property
    def busy(self) -> bool:
        return bool(self.requested or self._whole_scan or self.has_new_folders)

    @property
    def has_new_folders(self) -> bool:
        return bool(self._folder_scan or self._new_folders)

    def due_at(self, interval: float) -> float:
        return self.completed_from + (min(interval, RETRY_SECONDS) if self.faults else interval)

    def add_folder(self, path: str, moved: bool) -> None:
        if len(self._new_folders) < MAX_NEW_FOLDERS:
            self._new_folders[path] = moved
        else:
            self.requested = True

    def lose_events(self) -> None:
        self._state.lose_events()
        self.fault("events_lost", lasting=False)
        self.requested = True

    def restart(self) -> None:
        self._folder_scan = self._whole_scan = None
        self.lose_events()

    def fault(self, reason: str, lasting: bool = True) -> None:
        self.faults.add(reason)
        if lasting:
            self._new_faults.add(reason)

    def advance(self, deadline: float) -> bool:
        """Scan until the deadline, and at least a little. True if a whole scan has just ended."""
        while self.busy:
            if self.has_new_folders:
                self._folder_scan = self._folder_scan or self._scan_new_folders()
                if next(self._folder_scan, True):
                    self._folder_scan = None
            else:
                self._whole_scan = self._whole_scan or self._scan_whole()
                if next(self._whole_scan, True):
                    self._whole_scan = None
                    return True
            if time.monotonic() > deadline:
                break
        return False

    def next_to_hash(self, budget: int) -> list[str]:
        """The next share of files to read although `stat` is unchanged, as after an mmap."""
        entries, share = self._state.entries, []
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

    def close(self) -> None:
        self._folder_scan = self._whole_scan = None
        self._events.keep_only(self._watcher, set())

    def _scan_new_folders(self) -> Iterator[None]:
        while self._new_folders:
            path = next(iter(self._new_folders))
            if self._new_folders.pop(path):
                with contextlib.suppress(OSError):  # The scan reports what cannot be read.
                    self.arrivals[path] = self._folder.read(path).changed
            self._folders.discard(path)
            yield from self._scan(path, set())
            if path not in self._folders:
                self.missed_folder_at = time.monotonic()

    def _scan_whole(self) -> Iterator[None]:
        state, began, arrivals = self._state, time.monotonic(), list(self.arrivals)
        self.requested, state.overflowed = False, False
        self._folders, self._unreadable, self._new_faults = set(), [], set()
        unseen = set(state.entries)
        yield from self._scan("", unseen)
        hidden = tuple(folder + "/" for folder in self._unreadable)
        for path in unseen:
            unnoticed = path not in state.pending and path not in state.missing
            if unnoticed and state.present(path) and not path.startswith(hidden):
                state.suspect(path, time.monotonic())
        self._events.keep_only(self._watcher, self._folders)
        if not state.pending:
            for path in arrivals:
                del self.arrivals[path]
        if self.requested and "events_lost" in self.faults:
            self._new_faults.add("events_lost")
        else:
            state.events_trusted = True
        self.faults = self._new_faults
        self.baseline &= "unreadable" in self.faults
        self.completed_from, self.completed_at = began, time.time()

    def _scan(self, top: str, unseen: set[str]) -> Iterator[None]:
        state = self._state
        entry_of = state.entries.get
        for listing in self._folder.walk(top, self._watch, self._failed):
            unseen.difference_update(listing)
            changed = [
                p for p, stamp in listing.items() if not (e := entry_of(p)) or e.stamp != stamp
            ]
            for path in (*changed, *state.missing.keys() & listing.keys()):
                if path not in state.pending:
                    activity = state.suspect(path, time.monotonic())
                    activity.baseline = self.baseline and path not in state.entries
            yield

    def _watch(self, folder: str, fd: int) -> None:
        self._folders.add(folder)
        try:
            named = self._events.watch(self._watcher, folder, fd, self.own_queue, self.by_writer)
            self.names_writers = named if not folder else self.names_writers
        except OSError as error:
            self.fault("unreadable" if error.errno == errno.EACCES else "watch_limit")

    def _failed(self, folder: str, _: OSError) -> None:
        self._folders.add(folder)
        self._unreadable.append(folder)
        self.baseline |= not (folder or self._state.entries)  # Its download was never seen.
        self.fault("unreadable")
