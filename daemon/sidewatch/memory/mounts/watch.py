"""The daemon's hold on one mount's folder: it takes the events, reads the files, and scans."""

import contextlib
import hashlib
import random
import time
from collections.abc import Callable
from typing import NamedTuple

from sidewatch.disk.folder import MAX_DEPTH, File, Folder
from sidewatch.disk.layout import MARKER, is_temporary, store_id_in
from sidewatch.findings.records import Writer
from sidewatch.memory.fs import fanotify, processes
from sidewatch.memory.fs.events import Events, Window
from sidewatch.memory.fs.scans import Scanner
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.judge import Hook
from sidewatch.memory.verdicts.mount import Mount
from sidewatch.memory.verdicts.outcomes import Moment
from sidewatch.memory.verdicts.settle import NEVER, QUIET_SECONDS, Event
from sidewatch.memory.verdicts.view import View
from sidewatch.stores.files import Entry

PATHS_PER_MAX_FILE = 5
"""A store is tracked up to this many times `memory.max_files`, and to 50,000 paths at least."""
BATCH_PATHS, BATCH_BYTES = 64, 4 * 1024 * 1024
GLIMPSE_SECONDS = 0.25
"""A folder that goes this soon after its first scan may have been half torn down by then."""
STUCK_SECONDS = 5.0
"""How long a folder that no worker will remove must stay, untouched, to count as stuck."""

_UNREADABLE = hashlib.sha256(b"unreadable").digest()


class Rescans(NamedTuple):
    """How often a folder is scanned, and how many bytes of a read_only one are hashed each time."""

    seconds: float
    seconds_ahead: float
    """For a folder that `needs_rescans`."""
    hash_bytes: int


def needs_rescans(mount: Mount) -> bool:
    """Whether nothing but a rescan would find a bypass that makes no file event."""
    return mount.is_read_only and not mount.has_comparing_hook


class Watch:
    """Does the I/O for one mount's folder observer. `wake` asks for a turn for that mount."""

    def __init__(
        self,
        mount: Mount,
        folder: Folder,
        known: dict[str, Entry],
        events: Events,
        wake: Callable[[Mount], None],
    ) -> None:
        settings = mount.trail.settings
        max_paths = max(50_000, settings.max_files * PATHS_PER_MAX_FILE)
        self.view = View(known, settings.settle_seconds, max_paths, time.monotonic())
        self.view.has_marker = mount.record.has_marker
        self.mount, self.folder, self._wake = mount, folder, wake
        self.scanner = Scanner(folder, self.view, events)
        self.has_left = self.was_moved = False
        """Whether it is gone from its root, and whether it took its files along, as in a move."""
        self.removers: list[Writer | None] = []
        """Who removed a folder of this name. Only the first removal is this folder's."""
        self.marked_at = 0.0
        """The time of day at which its marker was written."""
        self._to_hash: list[str] = []
        self._unreadable: set[str] = set()
        self._writers: dict[int, Writer | None] = {}
        self._first_scan_ended, self._stuck_at = 0.0, NEVER
        self._found_at_first = self._saw_creates = False
        self._share_of_interval = random.uniform(0.8, 1)  # Spreads out mounts that came together.
        mount.see_folder(self.view)
        self._read_marker()
        self.scanner.own_queue = self.scanner.by_writer = mount.is_read_only

    def on_file(self, path: str, event: Event, cookie: int, window: Window) -> None:
        self.view.note(path, event, time.monotonic(), window, cookie)
        self._saw_creates |= event is Event.CREATED
        self._wake(self.mount)

    def on_folder(self, path: str, event: Event, window: Window) -> None:
        now = time.monotonic()
        if path.count("/") >= MAX_DEPTH:
            self.view.suspect(path, now)
        elif event in (Event.CREATED, Event.MOVED_IN):
            self.scanner.add_folder(path, moved=event is Event.MOVED_IN)
        elif event is Event.DELETED:
            self.view.last_removal = now
        else:  # It was moved away, or its permissions changed.
            self.scanner.requested = True
            if event is Event.MOVED_OUT:
                self.view.note_folder_moved_out(path, now, window)
        self._wake(self.mount)

    def on_write(self, path: str, write: fanotify.Write) -> None:
        view, worker = self.view, self.mount.record.worker
        if not (worker and view.has_marker):
            return
        writer, now = self.other_than_worker(write.pid), time.monotonic()
        self._wake(self.mount)
        if write.mask & fanotify.ON_FOLDER:
            made_or_moved = write.mask & ~fanotify.DELETE & (fanotify.WROTE | fanotify.REMOVED)
            if made_or_moved and (writer or write.mask & fanotify.CREATE):
                view.note_folder_writer(path, writer, now)
            return
        activity = view.suspect(path, now)
        if writer is None:
            activity.by_worker |= write.pid == worker.pid
            return
        if write.mask & fanotify.WROTE:
            activity.other_writer = writer
        if write.mask & fanotify.REMOVED:
            activity.remover = writer
        activity.closer = writer

    def on_events_lost(self) -> None:
        self.scanner.lose_events()
        self._wake(self.mount)

    def other_than_worker(self, pid: int) -> Writer | None:
        """The process with this pid, unless it is the worker or acts for it.

        The hook repairs on the worker's behalf. With the worker dead, someone is cleaning up.
        """
        worker, hook = self.mount.record.worker, self.mount.record.hook_process
        if worker is None or pid == worker.pid or (hook and pid == hook.pid):
            return None
        if pid not in self._writers:
            writer = processes.describe(pid, worker.pid)
            self._writers[pid] = writer if processes.is_alive(worker) else None
        return self._writers[pid]

    def tick(self, at: Moment, rescans: Rescans) -> None:
        """Do what is due. Call it with the folder in place, and all events up to now taken in."""
        mount, scanner = self.mount, self.scanner
        self._writers.clear()  # A pid names a process only for a while.
        if mount.is_read_only != scanner.by_writer:
            scanner.by_writer, scanner.requested = mount.is_read_only, True
        must_verify = mount.tick(at, events_complete=not scanner.faults)
        if not scanner.busy and (must_verify or at.now >= self._rescan_at(rescans)):
            scanner.requested = True
        self._note_if_stuck(at)

    def read_due(self, now: float) -> list[tuple[str, File]]:
        """Read the next few paths that are due for a look."""
        view, files, size = self.view, [], 0
        if self._to_hash and not view.busy:
            for path in self._to_hash[-BATCH_PATHS:]:
                if path in view.entries and path not in view.missing:
                    view.suspect(path, now)
            del self._to_hash[-BATCH_PATHS:]
        for path in view.take_due(now, BATCH_PATHS):
            if size > BATCH_BYTES:
                view.suspect(path, now)
            elif file := self._read(path):
                size += file.size
                files.append((path, file))
            else:
                view.wait(path, now + QUIET_SECONDS)
        # After the files: a worker writes the marker first, so this cannot miss it.
        if files and not (self.mount.record.store_id and view.has_marker):
            self._read_marker()
        return files

    def read_version(self, path: str, sha256: bytes) -> bytes | None:
        with contextlib.suppress(OSError):
            if (file := self.folder.read(path)).sha256 == sha256:
                return file.data
        return None

    def scan(self, deadline: float, rescans: Rescans) -> None:
        view, mount = self.view, self.mount
        if self.scanner.advance(self, deadline):
            if not self._first_scan_ended:
                self._first_scan_ended = time.monotonic()
                found = (path for path, each in view.pending.items() if not each.replaced)
                self._found_at_first = any(p != MARKER and not is_temporary(p) for p in found)
            if mount.is_read_only and mount.record.scanned and not self._to_hash:
                self._to_hash = self.scanner.next_to_hash(rescans.hash_bytes)
        mount.record.scanned |= self.is_scanned and view.is_readable
        mount.names_writers = bool(
            mount.record.worker and view.has_marker and self.scanner.names_writers
        )

    def due_at(self, rescans: Rescans) -> float:
        """When it next has work, if no event comes first."""
        if self.view.busy or self.scanner.busy or self._to_hash:
            return 0
        return min(self.view.next_due, self._stuck_at, self._rescan_at(rescans))

    @property
    def is_scanned(self) -> bool:
        """Whether it has been listed once, and all that was found has had its first look."""
        return bool(self._first_scan_ended) and not self.view.busy

    def faults(self) -> set[str]:
        """Why the folder is not seen in full."""
        reasons = set(self.scanner.faults)
        if self._unreadable:
            reasons.add("unreadable")
        if self.view.overflowed:
            reasons.add("too_many_files")
        return reasons

    def finish(self, at: Moment) -> None:
        """The folder has left, and its last events are in. Hand the mount what is left of it."""
        mount = self.mount
        mount.unseen = self._why_not_seen_whole(at.now)
        if not (mount.record.token_sha256 or mount.unseen or mount.found_late):
            mount.give_up_hook(at)  # No gap would stand for what has waited for a first word.
        mount.lose_folder(at, self.removers[0] if self.removers else None, self.was_moved)
        self.close()

    def close(self) -> None:
        self.scanner.close(self)
        self.folder.close()

    def _read(self, path: str) -> File | None:
        try:
            file = self.folder.read(path)
        except OSError:
            self._unreadable.add(path)
            # A hook that reads the files has the worker's rights, and reports the edit itself.
            mount = self.mount
            if mount.has_comparing_hook or not (
                mount.is_read_only and self.view.pending[path].edited
            ):
                return None
            self.scanner.requested = True  # Which finds the path again, to be read when it can.
            return File("special", time.time(), _UNREADABLE)
        self._unreadable.discard(path)
        return file

    def _read_marker(self) -> None:
        try:
            marker = self.folder.read(MARKER)
        except OSError:
            return  # The scan reports a folder that cannot be read.
        if marker.sha256:
            self.view.has_marker, self.marked_at = True, marker.changed
        if not self.mount.record.store_id and (store_id := store_id_in(marker.data or b"")):
            self.mount.record.store_id = store_id
            self.mount.configure(self.mount.trail.settings)

    def _rescan_at(self, rescans: Rescans) -> float:
        seconds = rescans.seconds_ahead if needs_rescans(self.mount) else rescans.seconds
        return self.scanner.due_at(seconds * self._share_of_interval)

    def _note_if_stuck(self, at: Moment) -> None:
        """Report an abandoned folder, once nothing has been removed from it for a while."""
        record = self.mount.record
        if (reason := self._why_abandoned()) is None:
            record.stuck, self._stuck_at = None, NEVER
        elif not record.stuck:
            due = at.now + STUCK_SECONDS if self._stuck_at == NEVER else self._stuck_at
            self._stuck_at = max(due, self.view.last_removal + STUCK_SECONDS)
            if at.now >= self._stuck_at:
                record.stuck, self._stuck_at = reason, NEVER
                if record.needs_clearing:
                    self.mount.report(messages.stuck_finding(record, at.wall))

    def _why_abandoned(self) -> str | None:
        mount, record = self.mount, self.mount.record
        if record.is_canary:
            return None
        if mount.folder and mount.folder.has_broken_marker and self.view.files:
            return "marker"
        if record.hook_ended:
            return "left_behind"
        if record.hook_process or record.worker:
            return "worker_gone" if self.view.has_marker and not mount.worker_alive else None
        # Where the worker's pid cannot be seen, a hook that stays away tells of its death.
        is_silent = mount.hook.state is Hook.NONE and not mount.hook.lost_track
        return "worker_gone" if mount.has_lost_hook and is_silent else None

    def _why_not_seen_whole(self, now: float) -> str | None:
        mount = self.mount
        if faults := self.faults() | ({"hook_lost"} if mount.has_lost_hook else set()):
            return min(faults)
        came_late = self._found_at_first or not self._saw_creates
        glimpsed = came_late and now - self._first_scan_ended < GLIMPSE_SECONDS
        missed_folder = now - self.scanner.missed_folder_at < QUIET_SECONDS
        unread = mount.folder and mount.folder.has_unread_files(mount.hook.last_result)
        is_behind = glimpsed or missed_folder or self.view.has_new_folders or unread
        return "behind" if is_behind or not self._first_scan_ended else None
