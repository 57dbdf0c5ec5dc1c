"""One store folder, from the moment it appears until it is gone."""

import random
import time
from collections.abc import Callable
from typing import NamedTuple

from sidewatch.config.memory import Memory
from sidewatch.memory.fs import fanotify
from sidewatch.memory.fs.events import Events, Window
from sidewatch.memory.fs.folder import MAX_DEPTH, Folder
from sidewatch.memory.fs.scans import Scanner
from sidewatch.memory.mounts.life_cycle import LifeCycle, Phase
from sidewatch.memory.mounts.reading import Reader
from sidewatch.memory.mounts.writers import Writers
from sidewatch.memory.verdicts.floods import Floods
from sidewatch.memory.verdicts.hook_evidence import HookEvidence
from sidewatch.memory.verdicts.outcomes import Outcome
from sidewatch.memory.verdicts.path_activity import Event
from sidewatch.memory.verdicts.read_only import ReadOnly
from sidewatch.memory.verdicts.settling import QUIET_SECONDS, Settling
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.memory.verdicts.writable import Writable
from sidewatch.stores.files import MARKER, Entry, Snapshot, is_temporary, store_id_in
from sidewatch.stores.mounts import MountRecord

PATHS_PER_MAX_FILE = 5
"""A store is tracked up to this many times `memory.max_files`, and to 50,000 paths at least."""
HOOK_GONE_SECONDS = 30.0
"""Where the worker's pid cannot be seen, a hook that stays away this long tells of its death."""
GLIMPSE_SECONDS = 0.25
"""A folder that goes this soon after its first scan may have been half torn down by then."""
LOOK_AGAIN_SECONDS = 0.05


class Rescans(NamedTuple):
    seconds: float
    hash_bytes: int
    """For each read_only mount."""


class Mount:
    def __init__(
        self,
        record: MountRecord,
        folder: Folder,
        known: dict[str, Entry],
        settings: Memory,
        events: Events,
        wake: Callable[["Mount"], None],
    ) -> None:
        now = time.monotonic()
        self.record, self.folder, self._wake = record, folder, wake
        record.worker_uid = folder.owner
        max_paths = max(50_000, settings.max_files * PATHS_PER_MAX_FILE)
        self.state = state = StoreState(settings.settle_seconds, max_paths, now)
        for path, entry in known.items():
            state.put(path, entry)
        state.unsaved.clear()
        state.has_marker = record.has_marker
        self.life = LifeCycle(stuck=bool(record.stuck))
        self.scanner = Scanner(self, folder, state, events)
        self.reader = Reader(folder, state, self.scanner)
        self.writers = Writers(record, state)
        self.floods = Floods()
        self.verdicts = self._new_verdicts(Writable, settings)
        self.verdicts.marker = bytes.fromhex(record.marker_sha256 or "") or None
        self.copies: list[tuple[Entry, bytes]] = []
        """Contents for the journal and the content checks."""
        self.worker_alive = True
        self.heard = now
        """When its hook was last connected, or a file last changed."""
        self.marked_at = 0.0
        """The time of day at which its marker was written."""
        self._first_scan_ended = 0.0
        self._found_at_first = self._saw_creates = False
        self._move: tuple[int, str] = (0, "")
        self._share_of_interval = random.uniform(0.8, 1)  # Spreads out mounts that came together.
        self._read_marker()
        self.configure(settings)
        self.scanner.own_queue = self.is_read_only

    @property
    def hook(self) -> HookEvidence:
        return self.verdicts.hook

    @property
    def settings(self) -> Memory:
        return self.verdicts.settings

    @property
    def is_read_only(self) -> bool:
        return isinstance(self.verdicts, ReadOnly)

    @property
    def named_read_only(self) -> bool:
        return self.record.is_canary or self.record.identity.is_named(self.settings.read_only)

    def wake(self) -> None:
        self._wake(self)

    def configure(self, settings: Memory) -> None:
        """Apply the settings and whatever is known by now of the store's access."""
        record, old = self.record, self.verdicts
        old.settings, self.state.settle_seconds = settings, settings.settle_seconds
        by_name = record.attached_as == "unknown" and self.named_read_only
        record.access = "read_only" if by_name else record.attached_as
        if (record.access == "read_only") != self.is_read_only:
            new = self._new_verdicts(Writable if self.is_read_only else ReadOnly, settings)
            new.hook, new.marker, new.outcomes = old.hook, old.marker, old.outcomes
            self.verdicts = new
            self.scanner.by_writer, self.scanner.requested = self.is_read_only, True
        self.wake()

    def forget_verdicts(self) -> None:
        """They rest on the word of a hook that meant another folder."""
        old, state = self.verdicts, self.state
        self.verdicts = self._new_verdicts(type(old), old.settings)
        self.verdicts.marker = old.marker
        for path in [path for path, entry in state.entries.items() if entry.verdict]:
            state.put(path, None)
            state.suspect(path, time.monotonic())

    def on_file(self, path: str, event: Event, cookie: int, window: Window) -> None:
        self.heard = now = time.monotonic()
        self.state.note(path, event, now, window)
        self._saw_creates |= event is Event.CREATED
        if event is Event.MOVED_OUT:
            self._move = cookie, path
        elif event is Event.MOVED_IN and cookie == self._move[0]:
            source, pending = self._move[1], self.state.pending
            if source in pending and path in pending:
                pending[source].renamed_to, pending[path].renamed_from = path, source
        self.wake()

    def on_folder(self, path: str, event: Event) -> None:
        if path.count("/") >= MAX_DEPTH:
            self.state.suspect(path, time.monotonic())
        elif event in (Event.CREATED, Event.MOVED_IN):
            self.scanner.add_folder(path, moved=event is Event.MOVED_IN)
        elif event is Event.DELETED:
            self.state.last_removal = time.monotonic()
        else:  # Moved away with no event for its files, or its permissions changed.
            self.scanner.requested = True
        self.wake()

    def on_write(self, path: str, write: fanotify.Write) -> None:
        self.writers.note(path, write)
        self.wake()

    def on_events_lost(self) -> None:
        self.scanner.lose_events()
        self.wake()

    def tick(self, now: float, rescans: Rescans) -> None:
        """Call with the folder in place, and all events up to `now` in."""
        scanner = self.scanner
        self.writers.forget_pids()
        self.verdicts.verified_at = scanner.completed_from
        must_verify = self.verdicts.tick(now, events_complete=not scanner.faults)
        if not scanner.busy and (must_verify or now >= self._rescan_at(rescans)):
            scanner.requested = True
        reason = self._why_abandoned(now)
        self.life.note_abandoned(reason is not None, self.state.last_removal, now)
        self.record.stuck = (
            (self.record.stuck or reason) if self.life.phase is Phase.STUCK else None
        )

    def read_due(self, now: float) -> list[tuple[str, Snapshot]]:
        snapshots = self.reader.read_due(now, self.is_read_only)
        # After the files: a worker writes the marker first, so this cannot miss it.
        if snapshots and not (self.record.store_id and self.state.has_marker):
            self._read_marker()
        return snapshots

    def observe(self, snapshots: list[tuple[str, Snapshot]]) -> None:
        now, wall = time.monotonic(), time.time()
        self._note_evidence()
        for path, snapshot in snapshots:
            entry, data, known = snapshot.entry, snapshot.data, self.state.present(path)
            is_copied = entry and known and entry.stamp == known.stamp and entry.same_content(known)
            if entry and data is not None and not is_copied:
                self.copies.append((entry, data))
            self.verdicts.observe(path, snapshot, now, wall)

    def scan(self, deadline: float, rescans: Rescans) -> None:
        if not self.scanner.advance(deadline):
            return
        if not self._first_scan_ended:
            self._first_scan_ended = time.monotonic()
            found = (p for p, each in self.state.pending.items() if not each.replaced)
            self._found_at_first = any(p != MARKER and not is_temporary(p) for p in found)
        if self.is_read_only and self.record.scanned and not self.reader.to_hash:
            self.reader.to_hash = self.scanner.next_to_hash(rescans.hash_bytes)

    def take_outcomes(self, now: float, everything: bool = False) -> list[Outcome]:
        found, self.verdicts.outcomes = self.verdicts.outcomes, []
        undo = self.record.guards.undo and self.hook.complete and not self.hook.ended
        outcomes = self.floods.add(found, now, undo)
        busy = self._is_unsettled
        download = 0 if self.hook.complete else max(self.settings.settle_seconds, 1)
        if (due := self.floods.due_at(busy)) and (everything or now >= due):
            outcomes += self.floods.release(now, busy, download)
        elif not busy:
            self.floods.note_all_judged(now, download)
        return outcomes

    def due_at(self, now: float, rescans: Rescans) -> float | None:
        """When it next has work, if no event or message comes first."""
        times = [self.floods.due_at(self._is_unsettled)]
        if self.life.in_place:
            if self.state.busy or self.scanner.busy or self.reader.to_hash:
                return now
            later = self.verdicts.removals_due_at, self.life.stuck_at, self._rescan_at(rescans)
            times += [each and max(each, now + LOOK_AGAIN_SECONDS) for each in later]
            times.append(self.state.next_due)
            if self._has_lost_hook and now < self.heard + HOOK_GONE_SECONDS:
                times.append(self.heard + HOOK_GONE_SECONDS)
        return min(filter(None, times), default=None)

    def blind_spots(self) -> set[str]:
        reasons = set(self.scanner.faults)
        if self.reader.unreadable:
            reasons.add("unreadable")
        if self.state.overflowed:
            reasons.add("too_many_files")
        if self._has_lost_hook and not self.record.stuck:
            reasons.add("hook_lost")
        if self.settings.require == "proof" and self.record.evidence == "shape":
            reasons.add("weak_evidence")
        return set() if self.record.is_canary else reasons

    def update_record(self) -> None:
        record, state, marker = self.record, self.state, self.verdicts.marker
        record.files, record.bytes, record.largest = state.files, state.bytes, state.largest
        record.has_marker, record.marker_sha256 = state.has_marker, marker.hex() if marker else None
        record.scanned |= bool(self.scanner.completed_at) and not state.busy
        self._note_evidence()

    def end(self) -> str | None:
        """Judge it for the last time. Returns why a change in it may have gone unseen."""
        now, life = time.monotonic(), self.life
        self.update_record()
        gap = self._why_not_seen_whole(now)
        remover = life.removers[0] if life.removers else None
        self.verdicts.folder_gone(now, time.time(), remover, life.moved)
        life.end()
        self.close()
        self.record.ended = time.time()
        self.wake()
        return gap

    def close(self) -> None:
        self.scanner.close()
        self.folder.close()

    @property
    def _has_lost_hook(self) -> bool:
        return bool(self.record.token_sha256) and not (self.hook.complete or self.hook.ended)

    @property
    def _is_unsettled(self) -> bool:
        return self.life.in_place and (self.state.unsettled or self.scanner.has_new_folders)

    def _rescan_at(self, rescans: Rescans) -> float:
        return self.scanner.due_at(rescans.seconds * self._share_of_interval)

    def _note_evidence(self) -> None:
        record = self.record
        names_writers = bool(record.worker and self.state.has_marker and self.scanner.names_writers)
        self.verdicts.names_writers = names_writers
        record.evidence = (
            "manifest" if self.hook.complete else "writer" if names_writers else "shape"
        )

    def _why_abandoned(self, now: float) -> str | None:
        record, marker = self.record, self.state.entries.get(MARKER)
        if record.is_canary:
            return None
        if marker and marker.verdict and self.state.files:
            return "marker"
        if self.hook.ended:
            return "left_behind"
        if record.hook_process or record.worker:
            return "worker_gone" if self.state.has_marker and not self.worker_alive else None
        silent = self._has_lost_hook and now >= self.heard + HOOK_GONE_SECONDS
        return "worker_gone" if silent else None

    def _why_not_seen_whole(self, now: float) -> str | None:
        scanner = self.scanner
        if self.record.stuck:  # No session was using it.
            return None
        if faults := self.blind_spots() - {"weak_evidence"}:
            return min(faults)
        came_late = self._found_at_first or not self._saw_creates
        glimpsed = came_late and now - self._first_scan_ended < GLIMPSE_SECONDS
        missed_folder = scanner.has_new_folders or now - scanner.missed_folder_at < QUIET_SECONDS
        unread = glimpsed or missed_folder or self.verdicts.has_unread_files
        return "behind" if unread or not self._first_scan_ended else None

    def _new_verdicts(self, kind: type[Settling], settings: Memory) -> Settling:
        return kind(self.state, f"{self.record.id} {time.time_ns()}", settings)

    def _read_marker(self) -> None:
        try:
            marker = self.folder.read(MARKER)
        except OSError:
            return  # The scan reports a folder that cannot be read.
        if marker.entry:
            self.state.has_marker, self.marked_at = True, marker.changed
        if not self.record.store_id and (store_id := store_id_in(marker.data or b"")):
            self.record.store_id = store_id
            self.configure(self.settings)
