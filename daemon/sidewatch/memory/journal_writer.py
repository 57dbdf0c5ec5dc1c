"""Pass on what mounts and checks come up with: to the reporter at once, and then to the journal."""

import sqlite3
import time
from collections.abc import Iterable

import msgspec
import structlog

from sidewatch.config.settings import Settings
from sidewatch.content.patterns import Patterns
from sidewatch.findings.masking import masked
from sidewatch.findings.records import Change, Finding, stable_id
from sidewatch.memory.contents.conclusions import Results
from sidewatch.memory.verdicts import masks, messages
from sidewatch.memory.verdicts.mount import Mount
from sidewatch.memory.verdicts.outcomes import (
    Amendment,
    Copy,
    FilesRead,
    Notice,
    Outcome,
    Report,
    VersionSeen,
)
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter
from sidewatch.stores.checked import Checked, Sighting
from sidewatch.stores.files import WEIGHT
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.path_notes import PathNotes
from sidewatch.stores.saving import StoreJournal, Table, Update

log = structlog.get_logger()

SAVE_SECONDS = 0.25
RETRY_SECONDS = 1.0
TRIM_SECONDS = 60.0
TRIM_AFTER_RECORDS = 2500
MAX_UNSAVED_RECORDS = 20_000
MAX_UNSAVED_BYTES = 16 * 1024 * 1024
SPARE_PATHS = 1000
"""With this many more unsaved paths than a mount has, its whole list is the shorter one."""
MAX_ENDED_WITH_PATTERNS = 1000
"""The patterns of this many ended mounts are kept, since content checks report after the end."""


class JournalWriter:
    """Gathers records into one update of memory.db, and answers as if that were saved already.

    A record whose id is known is not added again, so a repeat after a restart is harmless.
    """

    def __init__(
        self, settings: Settings, journal: StoreJournal, metrics: Catalog, reporter: Reporter
    ) -> None:
        self.settings, self.journal = settings, journal
        self._metrics, self._reporter = metrics, reporter
        self.writable = True
        self.update = Update()
        self._erasing, self._path_notes = False, PathNotes()
        self._copied_bytes = self._untrimmed = 0
        self._live: dict[str, MountRecord] = {}
        """Each mount that has not ended, as it was last noted."""
        self._patterns: dict[str, Patterns] = {}
        """The patterns of each mount's write rules, by the mount's id."""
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

    def mask_with(self, record: MountRecord, patterns: Patterns) -> None:
        """From now on, keep what these patterns match out of all that is saved of a mount."""
        if patterns:
            self._patterns[record.id] = patterns
        if len(self._patterns) > len(self._live) + 2 * MAX_ENDED_WITH_PATTERNS:
            ended = [key for key in self._patterns if key not in self._live]
            for key in ended[:-MAX_ENDED_WITH_PATTERNS]:
                del self._patterns[key]

    def take(self, record: MountRecord, outcomes: Iterable[Outcome]) -> None:
        patterns = self._patterns.get(record.id, Patterns())
        for outcome in outcomes:
            match each := masks.masked(outcome, patterns):
                case Report():
                    self._take_report(record, each)
                case Amendment():
                    self._take_amendment(record, each)
                case Copy():
                    self._keep(record, each)
                case VersionSeen():
                    self._path_notes.note(record, each.path)
                case FilesRead():
                    for path, _ in each.files:
                        self._path_notes.note(record, path, was_read=True)
                case Notice():
                    self._cite(each.keep_sha256)
                    place = {"store": record.store} | ({"path": each.path} if each.path else {})
                    self._reporter.notice(
                        each.event, each.message, "".join(place.values()), **place
                    )

    def take_results(self, results: Results) -> None:
        for record, outcome in results.outcomes:
            self.take(record, [outcome])
        for mount_id, holdings in results.holdings.items():
            if (known := self.mount(mount_id)) and known.holdings != holdings:
                self._put(msgspec.structs.replace(known, holdings=holdings))
        update = self.update
        # What is left out of these is worked out again, so nothing is lost.
        if self.writable or len(update.checked) + len(update.sightings) < MAX_UNSAVED_RECORDS:
            update.checked |= results.checked
            update.sightings |= results.sightings
            update.replacements |= results.replacements

    def raise_finding(self, finding: Finding) -> None:
        """Report and save a finding. If it is known, only a group's count is brought up to date."""
        finding = masked(finding)
        if self.has_finding(finding.id):
            if finding.paths:
                self._amend("findings", finding.id, message=finding.message, files=finding.files)
            return
        self._reporter.report(finding)
        if self._has_room(len(self.update.findings)):
            self.update.findings[finding.id] = finding
            self._cite(finding.before_sha256, finding.after_sha256)

    def note_state(self, mount: Mount) -> None:
        """Have a mount saved as it stands. Call it only when none of its changes is held back.

        A file whose name a write rule matches is left out. After a restart it is judged again.
        """
        record, update, ledger = mount.record, self.update, mount.trail.ledger

        def savable(paths: Iterable[str]) -> Iterable[str]:
            if not mount.patterns:
                return paths
            return (path for path in paths if mount.patterns.mask_text(path) == path)

        if record.ended:
            update.files.pop(record.id, None)
            update.histories.pop(record.id, None)
            update.relisted.discard(record.id)
        elif ledger.unsaved:
            histories = update.histories.setdefault(record.id, {})
            histories.update((path, ledger.copy(path)) for path in savable(ledger.unsaved))
            ledger.unsaved.clear()
        if mount.folder and (view := mount.folder.view).unsaved:
            files = update.files.setdefault(record.id, {})
            files.update((path, view.entries.get(path)) for path in savable(view.unsaved))
            view.unsaved.clear()
            if len(files) > len(view.entries) + SPARE_PATHS:
                update.files[record.id] = {
                    path: view.entries[path] for path in savable(view.entries)
                }
                update.relisted.add(record.id)
        last, wall = self._live.get(record.id), time.time()
        record.holdings = last.holdings if last else record.holdings
        record.max_files = self.settings.memory.max_files
        if last != record or wall // 3600 != record.updated // 3600:  # Growth is sampled hourly.
            record.updated = wall
            self._put(msgspec.structs.replace(record))

    def note_roots(self, changed: dict[str, int]) -> None:
        if changed and self._has_room(len(self.update.roots)):
            self.update.roots |= changed
        changed.clear()

    def save(self) -> None:
        now, update = time.monotonic(), self.update
        budget = self.settings.memory.keep_content_bytes
        try:
            if update != Update():
                self.journal.apply(update, budget)
                self._untrimmed += len(update.changes) + len(update.findings)
                self.update, self._copied_bytes = Update(), 0
            if now >= self._next_trim or self._untrimmed >= TRIM_AFTER_RECORDS:
                more = self.journal.trim(self.settings.journal, budget)
                self._next_trim, self._untrimmed = now + TRIM_SECONDS, TRIM_AFTER_RECORDS * more
                self._metrics.journal_bytes.set(("memory",), self.journal.bytes_used())
            self._erasing = self.journal.erase_notes(self.settings.journal)
            self.writable = True
        except sqlite3.Error as error:
            self.writable = False
            message = (
                f"memory.db cannot be written; findings are held until it can: {error}."
                " Free space in state_dir, and do not restart first"
            )
            self._reporter.notice("journal_failed", message, "memory")
        self._metrics.journal_writable.set(("memory",), self.writable)
        self._next_save = now + (SAVE_SECONDS if self.writable else RETRY_SECONDS)

    def mount(self, key: str) -> MountRecord | None:
        return self._live.get(key) or self.update.mounts.get(key) or self.journal.mount(key)

    def has_finding(self, key: str) -> bool:
        return key in self.update.findings or self.journal.has_finding(key)

    def copy(self, sha256: bytes) -> bytes | None:
        unsaved = self.update.contents.get(sha256)
        return unsaved[1] if unsaved else self.journal.content(sha256.hex())

    def checked(self, file_id: str, sha256: bytes) -> Checked | None:
        unsaved = self.update.checked.get((file_id, sha256))
        return unsaved or self.journal.checks.checked(file_id, sha256)

    def knows_file(self, file_id: str) -> bool:
        return self.journal.checks.knows_file(file_id)

    def sighting(self, key: str) -> Sighting | None:
        return self.update.sightings.get(key) or self.journal.checks.sighting(key)

    def _take_report(self, record: MountRecord, report: Report) -> None:
        change, finding, group_id = report
        if change and (known := self._change(change.id)):
            if finding is None or WEIGHT[change.verdict] <= WEIGHT[known.verdict]:
                return
            # Better evidence has come. The change stays one, and gets the finding that is now due.
            finding = msgspec.structs.replace(finding, id=stable_id(change.id, change.verdict))
            self._amend(
                "changes", change.id, verdict=change.verdict, finding_id=group_id or finding.id
            )
        elif change:
            self._add_change(record, change, group_id)
        if finding and group_id:
            self._metrics.count_file(finding)
            self._cite(finding.before_sha256, finding.after_sha256)
        elif finding:
            self.raise_finding(finding)

    def _add_change(self, record: MountRecord, change: Change, group_id: str | None) -> None:
        if self._has_room(len(self.update.changes)):
            saved = msgspec.structs.replace(change, finding_id=group_id or change.finding_id)
            self.update.changes[change.id] = masked(saved)
        if change.expected:
            self._metrics.expected_changes.add((record.store, change.operation))
        elif change.verdict == "local":
            self._metrics.local_changes.add((record.store, change.operation))
            is_unreported = record.attached_as == "read_write" and not record.mismatch_reported
            if is_unreported and self.journal.was_only_read_only(record.store_id, self.update):
                record.mismatch_reported = True
                self.raise_finding(messages.first_write_finding(record, change.time))

    def _take_amendment(self, record: MountRecord, amendment: Amendment) -> None:
        key, of_change, of_finding = amendment
        if of_change:
            self._amend("changes", key, **of_change)
        if not (of_finding and (change := self._change(key)) and change.finding_id):
            return
        # Of what is learnt about one file among many, only its undo is said of their finding.
        if "undone" in of_finding:
            log.info("finding_undone", id=change.finding_id, store=record.store, **of_finding)
        elif change.finding_id not in (key, stable_id(key, change.verdict)):
            return
        if "overwritten_at" in of_finding:
            log.info("finding_overwritten", id=change.finding_id, store=record.store)
        self._amend("findings", change.finding_id, **of_finding)
        self._cite(str(of_finding.get("after_sha256", "")))

    def _change(self, key: str) -> Change | None:
        return self.update.changes.get(key) or self.journal.change(key)

    def _amend(self, table: Table, key: str, **fields: object) -> None:
        amendments = self.update.amendments
        if (table, key) in amendments or self._has_room(len(amendments)):
            amendments.setdefault((table, key), {}).update(fields)

    def _put(self, record: MountRecord) -> None:
        if record.ended:
            self._live.pop(record.id, None)
        else:
            self._live[record.id] = record
        if not record.ended or self._has_room(len(self.update.mounts)):
            self.update.mounts[record.id] = record

    def _keep(self, record: MountRecord, copy: Copy) -> None:
        is_new = copy.sha256 not in self.update.contents
        has_room = (
            self.settings.memory.keep_content_bytes and self._copied_bytes < MAX_UNSAVED_BYTES
        )
        if is_new and has_room:
            self._copied_bytes += len(copy.data) + len(copy.sha256)
            self.update.contents[copy.sha256] = record.store, copy.data

    def _cite(self, *hashes: str | None) -> None:
        """Keep these copies for as long as findings are kept."""
        if self.writable or len(self.update.cited) < 2 * MAX_UNSAVED_RECORDS:
            self.update.cited.update(filter(None, hashes))

    def _has_room(self, held: int) -> bool:
        if self.writable or held < MAX_UNSAVED_RECORDS:
            return True
        self._metrics.dropped.add(("memory_journal",))
        return False
