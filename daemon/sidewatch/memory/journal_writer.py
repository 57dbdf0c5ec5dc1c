"""Pass on what the mounts come up with: to the reporter at once, and then to the journal."""

import sqlite3
import time
from typing import Protocol

import msgspec
import structlog

from sidewatch.config.settings import Settings
from sidewatch.findings.masking import masked
from sidewatch.findings.records import Change, Finding
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.hook_evidence import HookEvidence
from sidewatch.memory.verdicts.outcomes import (
    FileNotice,
    Flood,
    JudgedChange,
    Outcome,
    Overwritten,
    Undone,
    Uploaded,
)
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter
from sidewatch.stores import limits
from sidewatch.stores.files import Entry
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import StoreJournal, Table, Update
from sidewatch.text import from_path

log = structlog.get_logger()

SAVE_SECONDS = 0.25
RETRY_SECONDS = 1.0
TRIM_SECONDS = 60.0
TRIM_AFTER_RECORDS = 2500
MAX_UNSAVED_RECORDS = 20_000
MAX_UNSAVED_BYTES = 16 * 1024 * 1024
SPARE_PATHS = 1000
"""With this many more unsaved paths than a mount has, its whole list is the shorter one."""


class Follower(Protocol):
    """The content checks, which must see all that passes here and may take no time over it."""

    def saw_bytes(self, sha256: bytes, data: bytes) -> None: ...

    def saw_change(self, record: MountRecord, path: str, change: Change) -> None: ...

    def saw_result(
        self, session_id: str, tool: str, call_id: str, at: float, hashes: bytes
    ) -> None: ...

    def saw_mount(self, mount: Mount) -> None: ...

    def saw_only_hook(self, subject: object, record: MountRecord, hook: HookEvidence) -> None: ...


class JournalWriter:
    follower: Follower

    def __init__(
        self, settings: Settings, journal: StoreJournal, metrics: Catalog, reporter: Reporter
    ) -> None:
        self.settings, self.journal = settings, journal
        self._metrics, self._reporter = metrics, reporter
        self.writable = True
        self._erasing = False
        self.update = Update()
        self._unsaved_findings: set[str] = set()
        self._copied_bytes = self._untrimmed = 0
        self._saved: dict[str, MountRecord] = {}
        self._next_save = self._next_trim = 0.0

    @property
    def unsaved(self) -> dict[str, int]:
        counts = {"findings": len(self.update.findings), "changes": len(self.update.changes)}
        return {} if self.writable else {kind: n for kind, n in counts.items() if n}

    def due_at(self, wanted: bool) -> float:
        """When to save next. `wanted` if someone waits for that, even with nothing to write."""
        urgent = self.update.findings or self._copied_bytes > MAX_UNSAVED_BYTES / 4
        if self.writable and (urgent or self._untrimmed >= TRIM_AFTER_RECORDS):
            return 0
        waits = wanted or self._erasing or not self.writable or self.update != Update()
        return self._next_save if waits else max(self._next_save, self._next_trim)

    def raise_finding(self, finding: Finding) -> None:
        self._reporter.report(finding := masked(finding))
        if self._has_room(len(self.update.findings)):
            self.update.findings.append(finding)
            self._unsaved_findings.add(finding.id)
            self._cite(finding.before_sha256, finding.after_sha256)

    def raise_once(self, finding: Finding) -> None:
        """For what a hook or a restart may repeat."""
        if not self.has_finding(finding.id):
            self.raise_finding(finding)

    def amend(self, table: Table, key: str, **fields: object) -> None:
        amendments = self.update.amendments
        if (table, key) in amendments or self._has_room(len(amendments)):
            amendments.setdefault((table, key), {}).update(fields)

    def keep_copies(self, record: MountRecord, copies: list[tuple[Entry, bytes]]) -> None:
        keeps = self.settings.memory.keep_content_bytes > 0
        for entry, data in copies:
            self.follower.saw_bytes(entry.sha256, data)
            if (
                keeps
                and self._copied_bytes < MAX_UNSAVED_BYTES
                and entry.sha256 not in self.update.contents
            ):
                self._copied_bytes += len(data) + len(entry.sha256)
                self.update.contents[entry.sha256] = record.store, data
            if entry.verdict in ("bypass", "unverified"):  # The hook's word may have come first.
                self._cite(entry.sha256.hex())
        copies.clear()

    def collect(self, mount: Mount, everything: bool = False) -> bool:
        """Returns False while findings are held, and with them the state that they leave."""
        record, update, state = mount.record, self.update, mount.state
        self.keep_copies(record, mount.copies)
        self.take(record, mount.take_outcomes(time.monotonic(), everything))
        self.follower.saw_mount(mount)
        if mount.floods.holds:
            return False
        if record.ended:
            update.files.pop(record.id, None)
        elif state.unsaved:
            files = update.files.setdefault(record.id, {})
            files.update((path, state.entries.get(path)) for path in state.unsaved)
            if len(files) > len(state.entries) + SPARE_PATHS:
                update.files[record.id] = dict(state.entries)
                update.relisted.add(record.id)
        state.unsaved.clear()
        self.note(record)
        return True

    def take(self, record: MountRecord, outcomes: list[Outcome]) -> None:
        wall, undone = time.time(), {}
        for each in outcomes:
            if isinstance(each, Undone) and (each.failure or each.finding_id not in undone):
                undone[each.finding_id] = each
        for outcome in outcomes:
            match outcome:
                case JudgedChange(verdict="local"):
                    self._changed(record, outcome, None, wall)
                case JudgedChange():
                    self._changed(record, outcome, outcome.id, wall)
                    result = undone.pop(outcome.id, None)
                    self.raise_finding(messages.write_finding(record, outcome, wall, result))
                case FileNotice():
                    self._noticed(record, outcome, wall)
                case Flood():
                    self._flooded(record, outcome, undone, wall)
                case Overwritten() if record.guards.undo:
                    pass  # That is the repair, which the hook reports itself.
                case Overwritten() if self.has_finding(outcome.finding_id):
                    log.info("finding_overwritten", id=outcome.finding_id, store=record.store)
                    self.amend("findings", outcome.finding_id, overwritten_at=wall)
                case Uploaded():
                    self.amend("changes", outcome.change_id, uploaded=True)
        for key, result in undone.items():
            if self.has_finding(key):
                fields = messages.undo_fields(result)
                log.info("finding_undone", id=key, store=record.store, **fields)
                self.amend("findings", key, **fields)

    def note(self, record: MountRecord) -> None:
        """Have the record saved if it has changed, or if its hourly sample of growth is due."""
        wall, mounts = time.time(), self.update.mounts
        if self._saved.get(record.id) != record or wall // 3600 != record.updated // 3600:
            record.updated = wall
            mounts[record.id] = self._saved[record.id] = msgspec.structs.replace(record)
        if record.ended:
            self._saved.pop(record.id, None)
            self.update.relisted.discard(record.id)
            if not self._has_room(len(mounts)):
                mounts.pop(record.id, None)

    def note_roots(self, changed: dict[str, int]) -> None:
        if changed and self._has_room(len(self.update.roots)):
            self.update.roots |= changed
        changed.clear()

    def note_missed(self, record: MountRecord) -> None:
        self._metrics.recoveries.add(("mount_missed",))
        message = f"{record.store} was mounted and removed before sidewatch could look at all of it"
        self._reporter.notice("mount_missed", message, record.store, store=record.store)

    def save(self) -> None:
        now, update, budget = (
            time.monotonic(),
            self.update,
            self.settings.memory.keep_content_bytes,
        )
        try:
            if update != Update():
                self.journal.apply(update, budget)
                self._untrimmed += len(update.changes) + len(update.findings)
                self.update, self._unsaved_findings, self._copied_bytes = Update(), set(), 0
            if now >= self._next_trim or self._untrimmed >= TRIM_AFTER_RECORDS:
                more = self.journal.trim(self.settings.journal, budget)
                self._next_trim, self._untrimmed = now + TRIM_SECONDS, TRIM_AFTER_RECORDS * more
                self._metrics.journal_bytes.set(("memory",), self.journal.bytes_used())
            self._erasing = self.journal.erase_notes(self.settings.journal)
            self.writable = True
        except sqlite3.Error as error:
            self.writable = False
            message = f"memory.db cannot be written; findings are held until it can: {error}"
            self._reporter.notice("journal_failed", message, "memory")
        self._metrics.journal_writable.set(("memory",), self.writable)
        self._next_save = now + (SAVE_SECONDS if self.writable else RETRY_SECONDS)

    def _changed(
        self, record: MountRecord, judged: JudgedChange, finding_id: str | None, wall: float
    ) -> None:
        if not record.is_canary:
            change = masked(messages.change(record, judged, finding_id, wall))
            self.follower.saw_change(record, judged.path, change)
            if self._has_room(len(self.update.changes)):
                self.update.changes.append(change)
        if judged.verdict == "local":
            metrics = self._metrics
            counter = metrics.expected_changes if judged.expected else metrics.local_changes
            counter.add((record.store, judged.operation))
            if not judged.expected:
                self._check_first_write(record, wall)

    def _check_first_write(self, record: MountRecord, wall: float) -> None:
        """Report a write to a store that had only ever been attached read_only."""
        if record.attached_as != "read_write" or record.mismatch_reported:
            return
        if self.journal.was_only_read_only(record, self.update.mounts.values()):
            record.mismatch_reported = True
            self.raise_once(messages.first_write_finding(record, wall))

    def _flooded(
        self, record: MountRecord, flood: Flood, undone: dict[str, Undone], wall: float
    ) -> None:
        first, memory = flood.first, self.settings.memory
        if flood.is_new and isinstance(first, JudgedChange):
            whole = messages.write_finding(record, first, wall, undone.pop(first.id, None), flood)
        elif flood.is_new:
            whole = messages.many_files_finding(record, flood, memory, wall)
        if flood.is_new:
            if self.has_finding(whole.id):
                return
            flood.finding_id.append(whole.id)
            self.raise_finding(whole)
        for key in flood.finding_id:
            self.amend("findings", key, files=flood.files)
            for member in flood.members:
                if isinstance(member, JudgedChange):
                    self._changed(record, member, key, wall)
                    part = messages.write_finding(record, member, wall)
                else:
                    part = messages.file_finding(record, member, memory, wall)
                self._metrics.count_file(part)
                self._cite(part.before_sha256, part.after_sha256)

    def _noticed(self, record: MountRecord, notice: FileNotice, wall: float) -> None:
        memory, path = self.settings.memory, from_path(notice.path)
        if notice.kind == "near_limit":
            event = "limit_near"
            message = (
                f"{path} in {record.store} is over {limits.NEAR:.0%} of the"
                f" {memory.max_file_bytes:,} bytes that a memory may have. Split it before it stops"
                " syncing."
            )
        elif notice.kind == "unconfirmed":
            event = "upload_unconfirmed"
            self._cite(messages.sha256_of(notice.entry))
            message = (
                f"The last upload of {path} to {record.store} got no answer. If the server lacks"
                f" it, `sidewatch recover {notice.change_id}` writes out the journal's copy."
            )
        else:
            self.raise_once(messages.file_finding(record, notice, memory, wall))
            return
        self._reporter.notice(event, message, record.store + path, store=record.store, path=path)

    def has_finding(self, key: str) -> bool:
        return key in self._unsaved_findings or self.journal.has_finding(key)

    def _cite(self, *hashes: str | None) -> None:
        if self.writable or len(self.update.cited) < 2 * MAX_UNSAVED_RECORDS:
            self.update.cited.update(filter(None, hashes))

    def _has_room(self, held: int) -> bool:
        if self.writable or held < MAX_UNSAVED_RECORDS:
            return True
        self._metrics.dropped.add(("memory_journal",))
        return False
