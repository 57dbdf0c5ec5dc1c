"""Pass on what the mounts come up with: to the reporter at once, and then to the journal."""

import sqlite3
import time

import msgspec
import structlog

from sidewatch.config.settings import Settings
from sidewatch.findings.records import Finding
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.settling import FileNotice, JudgedChange, Outcome, Overwritten
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter
from sidewatch.stores import limits
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import StoreJournal, Update
from sidewatch.text import from_path

log = structlog.get_logger()

SAVE_SECONDS = 0.25
RETRY_SECONDS = 1.0
TRIM_SECONDS = 60.0
MAX_UNSAVED_RECORDS = 20_000
MAX_UNSAVED_BYTES = 16 * 1024 * 1024


class JournalWriter:
    def __init__(
        self, settings: Settings, journal: StoreJournal, metrics: Catalog, reporter: Reporter
    ) -> None:
        self.settings, self._journal = settings, journal
        self._metrics, self._reporter = metrics, reporter
        self._update = Update()
        self._copied_bytes = 0
        self._saved: dict[str, MountRecord] = {}
        self._next_save = self._next_trim = 0.0
        self._writable = True

    def raise_finding(self, finding: Finding) -> None:
        self._reporter.report(finding)
        if self._has_room(len(self._update.findings)):
            self._update.findings.append(finding)
            self._update.cited.update(filter(None, (finding.before_sha256, finding.after_sha256)))

    def collect(self, mount: Mount) -> None:
        record, update, state = mount.record, self._update, mount.state
        for sha256, data in mount.copies:
            if self._copied_bytes < MAX_UNSAVED_BYTES:
                self._copied_bytes += len(data)
                update.contents[sha256] = record.store, data
        mount.copies.clear()
        if state.unsaved and not record.ended:
            update.files.setdefault(record.id, {}).update(
                (p, state.entries.get(p)) for p in state.unsaved
            )
        state.unsaved.clear()
        outcomes, mount.verdicts.outcomes = mount.verdicts.outcomes, []
        self.take(record, outcomes)

    def take(self, record: MountRecord, outcomes: list[Outcome]) -> None:
        update = self._update
        for outcome in outcomes:
            match outcome:
                case JudgedChange():
                    self._judged(record, outcome)
                case Overwritten():
                    log.info("finding_overwritten", id=outcome.finding_id, store=record.store)
                    key = ("findings", outcome.finding_id)
                    update.amendments[key] = {"overwritten_at": time.time()}  # type: ignore[index]
                case FileNotice():
                    self._noticed(record, outcome)

    def note(self, record: MountRecord) -> None:
        """Have the record saved if it has changed, or if its hourly sample of growth is due."""
        wall, last = time.time(), self._saved.get(record.id)
        if last != record or wall // 3600 != record.updated // 3600:
            record.updated = wall
            self._update.mounts[record.id] = self._saved[record.id] = msgspec.structs.replace(
                record
            )
        if record.ended:
            del self._saved[record.id]

    def note_missed(self, record: MountRecord) -> None:
        self._metrics.recoveries.add(("mount_missed",))
        message = f"{record.store} was mounted and removed before sidewatch could look at all of it"
        self._reporter.notice("mount_missed", message, record.store, store=record.store)

    @property
    def unsaved(self) -> dict[str, int]:
        counts = {"findings": len(self._update.findings), "changes": len(self._update.changes)}
        return {} if self._writable else {kind: n for kind, n in counts.items() if n}

    @property
    def is_due(self) -> bool:
        urgent = self._update.findings or self._copied_bytes > MAX_UNSAVED_BYTES / 4
        return bool(urgent and self._writable) or time.monotonic() >= self._next_save

    def save(self) -> None:
        now = time.monotonic()
        try:
            if self._update != Update():
                self._journal.apply(self._update, self.settings.memory.keep_content_bytes)
                self._update, self._copied_bytes, self._writable = Update(), 0, True
            if now >= self._next_trim:
                self._next_trim = now + TRIM_SECONDS
                self._journal.trim(self.settings.journal, self.settings.memory.keep_content_bytes)
                self._metrics.journal_bytes.set(("memory",), self._journal.bytes_used())
                self._writable = True
        except sqlite3.Error as error:
            self._writable = False
            message = f"memory.db cannot be written; findings are held until it can: {error}"
            self._reporter.notice("journal_failed", message, "memory")
        self._metrics.journal_writable.set(("memory",), self._writable)
        self._next_save = now + (SAVE_SECONDS if self._writable else RETRY_SECONDS)

    def _judged(self, record: MountRecord, judged: JudgedChange) -> None:
        wall = time.time()
        if not record.is_canary and self._has_room(len(self._update.changes)):
            self._update.changes.append(messages.change(record, judged, wall))
        if judged.verdict == "local":
            self._metrics.local_changes.add((record.store, judged.operation))
        else:
            self.raise_finding(messages.write_finding(record, judged, wall))

    def _noticed(self, record: MountRecord, notice: FileNotice) -> None:
        memory = self.settings.memory
        if notice.kind != "near_limit":
            finding = messages.file_finding(record, notice, memory, time.time())
            if notice.kind != "upload_refused" or not self._journal.has_finding(finding.id):
                self.raise_finding(finding)
            return
        path = from_path(notice.path)
        message = (
            f"{path} in {record.store} is over {limits.NEAR:.0%} of the {memory.max_file_bytes:,}"
            " bytes that a memory may have. Split it before it stops syncing."
        )
        self._reporter.notice(
            "limit_near", message, record.store + path, store=record.store, path=path
        )

    def _has_room(self, held: int) -> bool:
        if self._writable or held < MAX_UNSAVED_RECORDS:
            return True
        self._metrics.dropped.add(("memory_journal",))
        return False
