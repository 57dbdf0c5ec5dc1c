"""One memory root: which of its names may have come or gone, and by whose doing."""

import os
import time
from collections.abc import Callable

from sidewatch.disk.folder import Folder, place
from sidewatch.memory.fs import fanotify, processes
from sidewatch.memory.fs.events import Window
from sidewatch.memory.mounts.watch import Watch
from sidewatch.memory.verdicts.settle import Event
from sidewatch.stores.mounts import Process
from sidewatch.text import from_path

MAX_WIPED = 256
CTIME_TICK_NS = 50_000_000


def changed_ns(status: os.stat_result) -> int:
    return max(status.st_ctime_ns, status.st_mtime_ns)


class Root:
    """A folder in which workers mount stores. It takes that folder's own events."""

    def __init__(self, path: str, is_canary: bool, changed: dict["Root", None]) -> None:
        # A root may be a link. It is never resolved to a name, which /proc/PID/root would defeat.
        self.path, self.is_canary, self._changed = path, is_canary, changed
        self.name = from_path(path)
        self.fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.identity = place(os.fstat(self.fd))
        self.watches: dict[str, Watch] = {}
        self.leaving: dict[str, Watch] = {}
        self.to_check: set[str] = set()
        self.skipped: set[str] = set()
        """Folders that could not be opened."""
        self.unopened: set[str] = set()
        """Folders that were made, and have not been looked at yet."""
        self.missed: list[str] = []
        """Folders that were removed before they could be looked at."""
        self.listed_ns: int | None = None
        self.is_new = True
        self.watched = self.unreadable = self.has_had_read_only = False
        self._makers: dict[str, Process | None] = {}
        self._wiped_workers: dict[str, Process] = {}
        """Workers whose folders were wiped. Their shell, if it makes the next, is no worker."""

    def suspect(self, name: str) -> None:
        self.to_check.add(name)
        self._changed[self] = None

    def list_names(self) -> None:
        """For when events may be missing: suspect each name that is not as it is known."""
        try:
            changed = changed_ns(os.fstat(self.fd))
            with os.scandir(self.fd) as listing:
                found = {i.name: i.inode() for i in listing if i.is_dir(follow_symlinks=False)}
        except OSError as error:
            self.unreadable = not isinstance(error, FileNotFoundError)
            return
        self.unreadable = False
        # Within one tick of the clock, a next change may get the same time.
        self.listed_ns = changed if time.time_ns() - changed > CTIME_TICK_NS else None
        known = {name: watch.folder.place[1] for name, watch in self.watches.items()}
        self.to_check.update(name for name, _ in found.items() ^ known.items())
        self._changed[self] = None

    def on_file(self, path: str, event: Event, cookie: int, window: Window) -> None:
        """A file beside the stores is not in any of them."""

    def on_folder(self, path: str, event: Event, window: Window) -> None:
        name = path[1:]
        if event in (Event.CREATED, Event.MOVED_IN):
            self.unopened.add(name)
        elif event in (Event.DELETED, Event.MOVED_OUT) and name in self.unopened:
            self.unopened.remove(name)
            self.missed.append(name)
        self.suspect(name)

    def on_write(self, path: str, write: fanotify.Write) -> None:
        if not write.mask & fanotify.ON_FOLDER:
            return
        name = path[1:]
        watch = self.leaving.get(name) or self.watches.get(name)
        if write.mask & fanotify.REMOVED and watch and not watch.removers:
            remover = watch.other_than_worker(write.pid) if watch.view.has_marker else None
            watch.removers.append(remover)
            record = watch.mount.record
            if remover and record.worker and not record.stuck:
                self._wiped_workers[name] = record.worker
                if len(self._wiped_workers) > MAX_WIPED:
                    del self._wiped_workers[next(iter(self._wiped_workers))]
        if write.mask & fanotify.CREATE:
            self._makers[name] = processes.identify(write.pid)
        self.suspect(name)

    def on_events_lost(self) -> None:
        self.list_names()

    def take_worker(self, name: str) -> Process | None:
        """Who made the folder of this name."""
        wiped, maker = self._wiped_workers.pop(name, None), self._makers.pop(name, None)
        if wiped and processes.is_alive(wiped):
            return wiped if maker is None or wiped.pid in processes.ancestors(maker.pid) else maker
        return maker

    def note_opened(self, folder: Folder, take_events: Callable[[], object]) -> None:
        """Count a folder as looked at. Call it with the events up to its opening taken in.

        Events give only names. So a folder that was removed just after it was opened is counted
        as missed, and that is taken back here. Its name may be a newer folder's by now.
        """
        name = folder.name
        try:
            is_there = place(os.stat(name, dir_fd=self.fd, follow_symlinks=False)) == folder.place
        except OSError:
            is_there = False
        if not is_there:
            take_events()
        if not is_there and name in self.missed:
            self.missed.remove(name)
        else:
            self.unopened.discard(name)

    def note_checked(self, name: str) -> None:
        if name not in self.to_check:
            self._makers.pop(name, None)
            if name in self.watches or name in self.skipped:
                self.unopened.discard(name)
