"""One store folder, from the moment it appears until it is gone."""

import time
from collections.abc import Iterator

from sidewatch.config.memory import Memory
from sidewatch.findings.records import Writer
from sidewatch.memory.fs import fanotify, processes
from sidewatch.memory.fs.events import Events, Window
from sidewatch.memory.fs.folder import MAX_DEPTH, Folder
from sidewatch.memory.fs.scans import Scanner
from sidewatch.memory.verdicts.path_activity import Event
from sidewatch.memory.verdicts.read_only import ReadOnly
from sidewatch.memory.verdicts.settling import HookEvidence, Settling
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.memory.verdicts.writable import Writable
from sidewatch.stores import names
from sidewatch.stores.files import MARKER, Entry, Snapshot, store_id_in
from sidewatch.stores.mounts import Access, MountRecord

BATCH_PATHS = 64
BATCH_BYTES = 4 * 1024 * 1024
PATHS_PER_MAX_FILE = 5
"""A store is tracked up to this many times `memory.max_files`, and to 50,000 paths at least."""
STUCK_SECONDS = 5.0


class Mount:
    def __init__(
        self,
        record: MountRecord,
        folder: Folder,
        known: dict[str, Entry],
        settings: Memory,
        events: Events,
    ) -> None:
        now = time.monotonic()
        self.record, self.folder, self.settings = record, folder, settings
        max_paths = max(50_000, settings.max_files * PATHS_PER_MAX_FILE)
        self.state = state = StoreState(settings.settle_seconds, max_paths, now)
        for path, entry in known.items():
            state.put(path, entry)
        state.unsaved.clear()
        state.has_marker = record.has_marker
        self.scanner = Scanner(self, folder, state, events)
        self.verdicts: Settling = self._new_judge(Writable)
        self.verdicts.marker = bytes.fromhex(record.marker_sha256 or "") or None
        self.copies: list[tuple[bytes, bytes]] = []
        """Hashes and contents for the journal."""
        self.to_hash: list[str] = []
        self.remover: Writer | None = None
        self.moved = self.is_removed = False
        self._unreadable: set[str] = set()
        self._move: tuple[int, str] = (0, "")
        self._writers: dict[int, Writer | None] = {}
        self._orphaned_since: float | None = None
        self._read_marker()
        self.configure(settings)
        self.scanner.own_queue = self.is_read_only

    @property
    def hook(self) -> HookEvidence:
        return self.verdicts.hook

    @property
    def is_read_only(self) -> bool:
        return isinstance(self.verdicts, ReadOnly)

    @property
    def named_read_only(self) -> bool:
        record = self.record
        known = record.store, record.store_id, record.display_name
        return record.is_canary or names.is_named(self.settings.read_only, *known)

    def configure(self, settings: Memory) -> None:
        """Apply the settings and whatever is known by now of the store's access."""
        self.settings, record, old = settings, self.record, self.verdicts
        mode: Access = record.attached_as
        if mode == "unknown" and self.named_read_only:
            mode = "read_only"
        record.access = mode
        if (mode == "read_only") != self.is_read_only:
            self.verdicts = self._new_judge(ReadOnly if mode == "read_only" else Writable)
            self.verdicts.hook, self.verdicts.marker = old.hook, old.marker
            self.verdicts.outcomes, self.verdicts.gone = old.outcomes, old.gone
            self.scanner.by_writer, self.scanner.requested = self.is_read_only, True
            if self.scanner.completed_at:  # Read again, for the copies that diffs need.
                self.to_hash = list(self.state.entries)
        self.verdicts.max_files, self.verdicts.max_file_bytes = (
            settings.max_files,
            settings.max_file_bytes,
        )
        self.state.settle_seconds = settings.settle_seconds

    def on_file(self, path: str, event: Event, cookie: int, window: Window) -> None:
        self.state.note(path, event, time.monotonic(), window)
        if event is Event.MOVED_OUT:
            self._move = cookie, path
        elif (
            event is Event.MOVED_IN
            and cookie == self._move[0]
            and self._move[1] in self.state.pending
        ):
            self.state.pending[self._move[1]].renamed_to = path

    def on_folder(self, path: str, event: Event) -> None:
        if path.count("/") >= MAX_DEPTH:
            self.state.suspect(path, time.monotonic())
        elif event in (Event.CREATED, Event.MOVED_IN):
            self.scanner.add_folder(path, moved=event is Event.MOVED_IN)
        elif event is Event.DELETED:
            self.state.last_removal = time.monotonic()
        else:  # Moved away with no event for its files, or its permissions changed.
            self.scanner.requested = True

    def on_write(self, path: str, write: fanotify.Write) -> None:
        if not (self.record.worker and self.state.has_marker):
            return
        writer, now = self.other_writer(write.pid), time.monotonic()
        if write.mask & fanotify.ON_FOLDER:
            if writer and write.mask & ~fanotify.DELETE & (fanotify.WROTE | fanotify.REMOVED):
                self.state.note_folder_writer(path, writer, now)
        elif writer is None:
            if activity := self.state.pending.get(path):
                activity.by_worker = True
        else:
            activity = self.state.suspect(path, now)
            activity.other_writer = writer if write.mask & fanotify.WROTE else activity.other_writer
            activity.remover = writer if write.mask & fanotify.REMOVED else activity.remover
            activity.closer = writer

    def on_events_lost(self) -> None:
        self.scanner.lose_events()

    def other_writer(self, pid: int) -> Writer | None:
        """The writer, if it is not the worker. With the worker dead, it is someone cleaning up."""
        worker = self.record.worker
        if worker is None or pid == worker.pid:
            return None
        if pid not in self._writers:
            writer = processes.describe(pid, worker.pid)
            self._writers[pid] = writer if processes.is_alive(worker) else None
        return self._writers[pid]

    def read_due(self, now: float) -> list[tuple[str, Snapshot]]:
        state = self.state
        if self.to_hash and not state.busy:
            for path in self.to_hash[-BATCH_PATHS:]:
                if state.present(path) and path not in state.missing:
                    state.suspect(path, now)
            del self.to_hash[-BATCH_PATHS:]
        snapshots = list(self._read(state.take_due(now, BATCH_PATHS), now))
        # After the files: a worker writes the marker first, so this cannot miss it.
        if snapshots and not (self.record.store_id and state.has_marker):
            self._read_marker()
        return snapshots

    def observe(self, snapshots: list[tuple[str, Snapshot]]) -> None:
        now, wall, keeps = time.monotonic(), time.time(), self.settings.keep_content_bytes > 0
        for path, snapshot in snapshots:
            entry, data = snapshot.entry, snapshot.data
            if keeps and entry and data is not None and self.verdicts.wants_copy(path, entry):
                self.copies.append((entry.sha256, data))
            self.verdicts.observe(path, snapshot, now, wall)

    def tick(self, now: float) -> None:
        self._writers.clear()
        self.verdicts.verified_at = self.scanner.completed_from
        if self.verdicts.tick(now, events_complete=not self.scanner.faults) and not self.scanner.busy:
            self.scanner.requested = True
        if not self.scanner.busy and now >= self.scanner.due_at(self.settings.rescan_seconds):
            self.scanner.requested = True

    def newly_stuck(self, now: float) -> bool:
        """Whether this folder has just turned out to be one that no worker will remove."""
        record, marker, reason = self.record, self.state.entries.get(MARKER), None
        process = record.hook_process or record.worker
        if marker and marker.verdict and self.state.files:
            reason = "marker"
        elif self.hook.ended:
            reason = "left_behind"
        elif self.state.has_marker and process and not processes.is_alive(process):
            reason = "worker_gone"
        if reason is None or record.is_canary:
            record.stuck = self._orphaned_since = None
            return False
        self._orphaned_since = self._orphaned_since or now
        if (
            record.stuck
            or now - max(self._orphaned_since, self.state.last_removal) < STUCK_SECONDS
        ):
            return False
        record.stuck = reason
        return True

    def blind_spots(self) -> set[str]:
        reasons, hook = set(self.scanner.faults), self.hook
        if self._unreadable:
            reasons.add("unreadable")
        if self.state.overflowed:
            reasons.add("too_many_files")
        if self.record.token_sha256 and not (hook.complete or hook.ended or self.record.stuck):
            reasons.add("hook_lost")
        if self.settings.require == "proof" and self.record.evidence == "shape":
            reasons.add("weak_evidence")
        return set() if self.record.is_canary else reasons

    def update_record(self) -> None:
        record, state = self.record, self.state
        record.files, record.bytes, record.largest = state.files, state.bytes, state.largest
        record.has_marker = state.has_marker
        record.marker_sha256 = self.verdicts.marker.hex() if self.verdicts.marker else None
        record.scanned |= bool(self.scanner.completed_at) and not state.busy
        names_writers = bool(record.worker and state.has_marker and self.scanner.names_writers)
        self.verdicts.names_writers = names_writers
        record.evidence = (
            "manifest" if self.hook.complete else "writer" if names_writers else "shape"
        )

    def close(self) -> None:
        self.scanner.close()
        self.folder.close()

    def _new_judge(self, kind: type[Settling]) -> Settling:
        seed = f"{self.record.id} {time.time()}"
        return kind(self.state, seed, self.settings.max_files, self.settings.max_file_bytes)

    def _read(self, paths: list[str], now: float) -> Iterator[tuple[str, Snapshot]]:
        size, arrivals = 0, self.scanner.arrivals
        for path in paths:
            if size > BATCH_BYTES:
                self.state.suspect(path, now)
                continue
            try:
                snapshot = self.folder.read(path)
                self._unreadable.discard(path)
            except OSError:
                self._unreadable.add(path)
                if not (self.is_read_only and self.state.pending[path].edited):
                    self.state.wait(path, now + 1)
                    continue
                snapshot = Snapshot(Entry("special", sha256=b"unreadable"), time.time())
                self.scanner.requested = True  # Which finds the path again, to be read when it can.
            size += snapshot.entry.size if snapshot.entry else 0
            if arrivals and snapshot.entry:
                came = [at for top, at in arrivals.items() if path.startswith(top + "/")]
                snapshot = snapshot._replace(changed=max([snapshot.changed, *came]))
            yield path, snapshot

    def _read_marker(self) -> None:
        try:
            marker = self.folder.read(MARKER)
        except OSError:
            return  # The scan reports a folder that cannot be read.
        self.state.has_marker |= marker.entry is not None
        if not self.record.store_id and (store_id := store_id_in(marker.data or b"")):
            self.record.store_id = store_id
            self.configure(self.settings)
