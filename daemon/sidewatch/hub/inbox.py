"""Commit senders' parcels to the journal, and notice the senders that go silent."""

import contextlib
import functools
import math
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Finding
from sidewatch.hub import ids, parcel
from sidewatch.hub.contents import Contents
from sidewatch.hub.parcel import Receipt, Sample
from sidewatch.hub.samples import Totals
from sidewatch.hub.store_records import StoreRecords, is_about_spans, translated
from sidewatch.journal import database, tables
from sidewatch.journal.memory import MemoryJournal
from sidewatch.journal.senders import KnownSender, SenderTables
from sidewatch.journal.spans import SavedRuns, SpanJournal
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp import finding_spans
from sidewatch.otlp.refusals import JournalUnavailable, Refusal, Undecodable
from sidewatch.pipeline.recorder import Recorder
from sidewatch.runtime.reporter import Reporter
from sidewatch.stores import limits
from sidewatch.traces.runs import Run

log = structlog.get_logger()

GROUP_BYTES, MAX_GROUP = 1024 * 1024, 256
UPKEEP_SECONDS, AGING_SECONDS = 1.0, 30.0
SENDER_DAYS = 1
"""How long a sender that has ended is remembered, so that a resend is known as one."""
SILENT_PER_COMMIT = 50


class Delivery(NamedTuple):
    """A request that waits for its answer."""

    key: bytes
    data: bytes
    answer: Callable[[Receipt | Refusal], None]


class _Commit:
    """What a transaction has saved, and is to be counted once it has succeeded."""

    def __init__(self, memory: MemoryJournal, hub: str) -> None:
        self.now = time.time()
        self.stores = StoreRecords(memory, hub, self.now)
        self.findings: list[Finding] = []
        self.runs = SavedRuns([], [], [])
        self.abandoned = SavedRuns([], [], [])
        """The runs that the hub closed itself, which no sender has counted."""
        self.samples: list[Sample] = []


class Inbox:
    """The parcels that wait for the intake thread, which calls `work` between its other steps.

    Records about stores go in first, and can come twice. The parcel's number is saved in one
    transaction with its spans and runs, so a resend or a restart counts nothing twice.
    """

    def __init__(
        self,
        settings: Settings,
        spans: SpanJournal,
        recorder: Recorder,
        read_spans: Callable[[bytes], bytes],
        metrics: Catalog,
        reporter: Reporter,
    ) -> None:
        self.settings = settings
        self._spans, self._senders = spans, SenderTables(spans.db)
        self._recorder, self._read_spans = recorder, read_spans
        self._metrics, self._reporter, self._totals = metrics, reporter, Totals(metrics)
        self._waiting: deque[Delivery] = deque()
        self._is_hub = not self._senders.is_empty()
        self._clock = database.RetentionClock()
        self._listening_since = time.monotonic()
        """Silence proves nothing for as long as the hub itself could not hear."""
        self._next_upkeep, self._next_aging, self._last_work = 0.0, 0.0, time.monotonic()

    def add(self, delivery: Delivery) -> None:
        """Queue a request. Any thread may call this."""
        self._waiting.append(delivery)

    def apart_from_senders(self, payload: bytes) -> bytes:
        return ids.apart_from_senders(payload, self._senders) if self._is_hub else payload

    def work(self, now: float) -> bool:
        """Do a bounded amount of work, and return whether more is waiting."""
        if now - self._last_work > parcel.HEARTBEAT_SECONDS:
            self._listening_since = now
        self._last_work = now
        if self._waiting:
            self._answer(self._next_group())
        if self._is_hub and now >= self._next_upkeep:
            self._next_upkeep = now + UPKEEP_SECONDS
            self._keep_up(now)
        return bool(self._waiting)

    def _next_group(self) -> list[Delivery]:
        group: list[Delivery] = []
        size = 0
        while self._waiting and size < GROUP_BYTES and len(group) < MAX_GROUP:
            group.append(self._waiting.popleft())
            size += len(group[-1].data)
        return group

    def _answer(self, group: list[Delivery]) -> None:
        answers: list[Receipt | Refusal]
        try:
            answers = self._commit(group)
        except (sqlite3.Error, SidewatchError) as error:
            self._listening_since = time.monotonic()
            message = f"the hub's journal cannot be written, so sandboxes have to wait: {error}"
            self._reporter.notice("journal_failed", message, "hub")
            answers = [JournalUnavailable(message)] * len(group)
        except Exception:
            if len(group) > 1:  # One sender's parcel must not keep the others' out.
                for delivery in group:
                    self._answer([delivery])
                return
            self._metrics.loop_errors.add(("intake",))
            log.exception("parcel_failed")
            answers = [Undecodable("the hub failed on this parcel, and logged why")]
        for delivery, answer in zip(group, answers, strict=True):
            delivery.answer(answer)

    def _commit(self, group: list[Delivery]) -> list[Receipt | Refusal]:
        answers: list[Receipt | Refusal] = []
        with self._committing() as commit:
            for delivery in group:
                try:
                    contents = Contents(delivery.data, self._read_spans)
                except Refusal as refusal:
                    answers.append(refusal)
                else:
                    self._take(contents, delivery.key, commit)
                    answers.append(contents.receipt)
        return answers

    @functools.cached_property
    def _memory(self) -> MemoryJournal:
        """The hub's own connection to memory.db. A daemon that is no hub never opens it."""
        return MemoryJournal(Path(self.settings.state_dir))

    @contextlib.contextmanager
    def _committing(self) -> Iterator[_Commit]:
        commit = _Commit(self._memory, self.settings.host)
        with self._spans.transaction():
            yield commit
            self._save_store_records(commit.stores)
            for change_id, link in commit.stores.links.items():
                self._spans.save_link(change_id, link, commit.now)
            if commit.findings and self.settings.forward:
                payload = finding_spans.encode(commit.findings)
                self._spans.add_batch(payload, len(commit.findings), {}, commit.now)
        for finding in commit.findings:
            self._reporter.report(finding)
        self._totals.add(commit.samples)
        self._recorder.note_runs(commit.runs, commit.abandoned)

    def _save_store_records(self, stores: StoreRecords) -> None:
        update = stores.update
        if (
            update.findings
            or update.changes
            or update.mounts
            or update.amendments
            or update.sightings
        ):
            self._memory.apply(update, self.settings.memory.keep_content_bytes)
        for finding in update.findings.values():
            self._reporter.report(finding)
        for finding, files in stores.grown:
            self._metrics.count_file(finding, files)
        for mount in update.mounts.values():
            if mount.ended and mount.files:
                self._note_growth(mount.store, mount.identity.key, mount.files)

    def _note_growth(self, store: str, key: str, files: int) -> None:
        """Say when a store will be full, which a sandbox cannot, as it sees only minutes."""
        history = self._memory.growth(key, limits.GROWTH_WINDOW_HOURS)
        rate = limits.files_per_day([(hour, count) for hour, count, _ in history])
        if (days := limits.days_left(files, self.settings.memory.max_files, rate)) is not None:
            self._totals.note(self._metrics.time_until_full, (store,), days * 86_400)

    def _take(self, contents: Contents, key: bytes, commit: _Commit) -> None:
        sent, own = contents.parcel, ids.Ids(key, self._senders, commit.now)
        sender = self._senders.get(own.sender) or KnownSender(own.sender, contents.host)
        sender.heard, self._is_hub = commit.now, True
        if sent.number > sender.number:
            sender.number = sent.number
            sender.sessions = {own.trace(each.trace_id): each.id for each in sent.sessions}
            commit.stores.add(contents, sender, own)
            self._take_spans(contents, own, commit)
            commit.samples += sent.samples
            if sent.is_last:
                sender.sessions = {}
                commit.stores.end_mounts(sender)
            if left_out := contents.receipt.left_out:
                self._metrics.dropped.add(("sandbox_record",), left_out)
                message = f"a record from {sender.host} was left out: {contents.receipt.why}"
                self._reporter.notice("sandbox_record_refused", message)
        self._senders.save(sender)

    def _take_spans(self, contents: Contents, own: ids.Ids, commit: _Commit) -> None:
        if contents.spans and (span_ids := own.spans(contents.spans)):
            count = sum(map(len, span_ids.values()))
            self._spans.add_batch(contents.spans.SerializeToString(), count, span_ids, commit.now)
        runs = [
            replace(
                run,
                trace_id=own.trace(run.trace_id),
                call_traces=tuple(map(own.trace, run.call_traces)),
            )
            for run in contents.runs
        ]
        self._save_runs(runs, commit.runs, commit.now)
        for finding in filter(is_about_spans, contents.findings):
            self._save_finding(translated(finding, own), commit)

    def _save_runs(self, runs: list[Run], into: SavedRuns, now: float) -> None:
        for so_far, more in zip(into, self._spans.save_runs(runs, False, now), strict=True):
            so_far += more

    def _save_finding(self, finding: Finding, commit: _Commit) -> None:
        finding = replace(finding, time=commit.now)
        if tables.add_finding(self._spans.db, finding):
            if not finding.withdrawn:
                commit.findings.append(finding)
        elif finding.withdrawn:
            self._spans.withdraw_findings([finding.id])
        elif finding.run_id:
            self._spans.name_run_of(finding)

    def _keep_up(self, now: float) -> None:
        self._totals.publish(now)
        self._metrics.sandboxes.set((), self._senders.count_busy())
        could_hear = now - self._listening_since >= parcel.SILENT_SECONDS
        since = time.time() - parcel.SILENT_SECONDS if could_hear else -math.inf
        if silent := self._senders.silent(since, SILENT_PER_COMMIT):
            self._next_upkeep = now
            with self._committing() as commit:
                for sender in silent:
                    self._give_up(sender, commit)
        if now >= self._next_aging:
            self._next_aging = now + AGING_SECONDS
            ages = SENDER_DAYS, self.settings.journal.max_age_days
            with self._spans.transaction():
                self._senders.trim(*map(self._clock.days_ago, ages))

    def _give_up(self, sender: KnownSender, commit: _Commit) -> None:
        """Report a silent sender's gap, end its mounts, and close its runs as abandoned."""
        commit.stores.add_gaps(sender, commit.stores.end_mounts(sender))
        for trace_id in sender.sessions:
            closed = self._recorder.abandoned(bytes.fromhex(trace_id))
            runs = [replace(run, host=sender.host) for run in closed]
            self._save_runs(runs, commit.abandoned, commit.now)
        sender.sessions = {}
        self._senders.save(sender)
