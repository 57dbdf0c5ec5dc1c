"""The thread that owns spans.db. Requests that wait together share one commit."""

import contextlib
import queue
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sidewatch.config.settings import Settings
from sidewatch.journal import database
from sidewatch.journal.known_patterns import KnownPatterns
from sidewatch.journal.spans import SpanJournal
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp import decoding
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.gate import Answer, Deliver
from sidewatch.otlp.masking import Masker
from sidewatch.otlp.refusals import JournalUnavailable, Overloaded, Refusal
from sidewatch.pipeline import linking, note_eraser
from sidewatch.pipeline.recorder import Recorder
from sidewatch.runtime.reporter import Reporter
from sidewatch.runtime.threads import Loop
from sidewatch.stores.sessions import SessionReport
from sidewatch.traces.attribution import SPAN_DELAY_SECONDS
from sidewatch.traces.convention import Convention, matcher

if TYPE_CHECKING:  # It would bring gRPC into a sandbox.
    from sidewatch.export.forwarder import Forwarder

TICK_SECONDS = 0.25
IDLE_SECONDS = 2.0
"""The time between ticks while nothing arrives and nothing is due."""
UPKEEP_SECONDS = 1.0
AGING_SECONDS = 30.0
GROUP_BYTES, MAX_GROUP = 512 * 1024, 256
LINGER_SECONDS = 0.01
"""How long a request waits for others to share its commit, which costs as much as 100 spans."""
MAX_WAITING = 4096
FLEET_SPANS_CURSOR = "fleet spans"


class _Request(NamedTuple):
    body: Body
    deliver: Deliver


class ParcelInbox(Protocol):
    """A hub's queue of parcels, which is worked off on the intake thread."""

    def work(self, now: float) -> bool:
        """Do a bounded amount of work, and return whether more is waiting."""

    def apart_from_senders(self, payload: bytes) -> bytes:
        """Return a request with its spans moved out of any trace that is a sandbox's."""


class Intake(Loop):
    """The thread that writes spans.db.

    It commits the requests that receivers `submit`, and answers each once it is on disk. Between
    requests it closes runs, saves cursors and trims the journal.
    """

    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        journal: SpanJournal,
        eraser: note_eraser.NoteEraser,
        forwarders: list["Forwarder"],
        cursors: dict[str, Callable[[], float]],
        patterns: KnownPatterns,
        metrics: Catalog,
        reporter: Reporter,
    ) -> None:
        super().__init__("intake", metrics)
        self.writable = True
        self.inbox: ParcelInbox | None = None
        self._for_good = False
        self._cursors = cursors | {linking.CURSOR: lambda: recorder.linking.findings_sent}
        """The function that gives each cursor's position, by the cursor's name."""
        self._cursors[note_eraser.CURSOR] = eraser.position
        self._eraser, self._patterns = eraser, patterns
        self._recorder, self._journal, self._reporter = recorder, journal, reporter
        self._forwarders = forwarders
        self._queue: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._company, self._gathered = 0, threading.Event()
        """How many more requests are likely to come with the next one, and whether they have."""
        self._reloaded: tuple[Settings, Convention] | None = None
        self._last_tick = self._next_tick = self._next_upkeep = self._next_aging = 0.0
        self._saved_cursors = journal.cursors()
        self._announced = self._published = 0
        self._last_call = threading.Event()
        self.wound_down = threading.Event()
        self._configure(settings)
        self._place_forwarders()
        try:
            # Cursors are saved before any span is, so that no crash moves a new back end past it.
            self._save_cursors()
        except sqlite3.Error as error:
            self._failed(error)

    def submit(self, body: Body, deliver: Deliver) -> None:
        """Queue a request, whose answer goes to `deliver`. Any thread may call this."""
        waiting = self._queue.qsize()
        if self.stopping.is_set() or waiting >= MAX_WAITING:
            deliver(Overloaded("sidewatch is stopping or behind on earlier requests; try again"))
            return
        self._queue.put(_Request(body, deliver))
        if waiting + 1 >= self._company > 0:
            self._gathered.set()

    def reload(self, settings: Settings, convention: Convention) -> None:
        self._reloaded = settings, convention
        self.wake()

    def note_session(self, report: SessionReport, worker_uid: int | None = None) -> None:
        """Queue a hook's report of a work item. Any thread may call this."""
        if self._recorder.hook_reports.add(report, worker_uid):
            self.wake()

    def checked_spans(self, payload: bytes) -> bytes:
        """Return an OTLP request as it would be stored: valid, redacted and masked."""
        limit = self._settings.otlp.max_request_bytes
        return decoding.decode(Body(payload), limit, self._redacted, self._current_masker()).payload

    def wind_down(self, for_good: bool = False) -> None:
        """Stop waiting for spans, since no more will come. `for_good` closes every run."""
        self._for_good = for_good
        self._last_call.set()
        self.wake()

    def wake(self) -> None:
        if self._queue.empty():  # One is enough, and more would count as waiting requests.
            self._queue.put(None)

    def step(self) -> None:
        with contextlib.suppress(queue.Empty):
            if request := self._queue.get(timeout=max(0, self._next_tick - time.monotonic())):
                self._answer(self._with_company(request))
            self._next_tick = min(self._next_tick, self._last_tick + TICK_SECONDS)
        try:
            if self.inbox and self.inbox.work(time.monotonic()):
                self.wake()
            if (now := time.monotonic()) >= self._next_tick:
                self._last_tick, self._next_tick = now, now + TICK_SECONDS
                self._tick(now)
            if self._last_call.is_set() and not self.wound_down.is_set():
                self._wind_down(now)
        except sqlite3.Error as error:
            self._failed(error)
        if self._announced != self._journal.last_batch:
            self._announced = self._journal.last_batch
            for forwarder in self._forwarders:
                forwarder.wake()

    def finish(self) -> None:
        try:
            self._erase_notes()
            self._save_cursors()
        except sqlite3.Error as error:
            self._failed(error)
        self._journal.db.close()

    def _configure(self, settings: Settings) -> None:
        self._settings = settings
        globs = settings.conventions.redact
        self._redacted = matcher(globs) if globs else None
        self._masker = Masker(settings.content, self._patterns.current)
        self._metrics.journal_limit.set((), settings.journal.max_bytes)

    def _current_masker(self) -> Masker | None:
        """Return the masker with the patterns that are known by now, or None if masking is off."""
        if self._masker.patterns is not self._patterns.current:
            self._masker = Masker(self._settings.content, self._patterns.current)
        return self._masker if self._settings.content.redact_spans else None

    def _place_forwarders(self) -> None:
        """Give each forwarder its position in the journal.

        A new back end starts at the end, unless it takes the place of one that was behind.
        """
        names = {forwarder.name for forwarder in self._forwarders}
        saved = {n: int(p) for n, p in self._saved_cursors.items() if n.startswith("forward ")}
        start = min(
            (p for n, p in saved.items() if n not in names), default=self._journal.last_batch
        )
        for forwarder in self._forwarders:
            forwarder.position = forwarder.taken = saved.get(forwarder.name, start)

    def _with_company(self, first: _Request) -> list[_Request]:
        """The requests that share one commit. A sender that is alone never waits."""
        requests, size = [first], _weight(first.body)
        self._gathered.clear()
        if self._queue.qsize() < self._company and size * self._company < GROUP_BYTES:
            self._gathered.wait(LINGER_SECONDS)
        while size < GROUP_BYTES and not self._queue.empty():
            if request := self._queue.get():
                requests.append(request)
                size += _weight(request.body)
        return requests

    def _answer(self, requests: list[_Request]) -> None:
        failure: Refusal = Overloaded("sidewatch failed on this request and logged why; try again")
        answers: list[Answer] = []
        try:
            answers = self._record([request.body for request in requests])
        except sqlite3.Error as error:
            self._failed(error)
            failure = JournalUnavailable(f"the journal cannot be written: {error}")
        finally:
            self._company = len(requests) - 1 + self._queue.qsize()
            for request, answer in zip(requests, answers or repeat(failure), strict=False):
                request.deliver(answer)

    def _record(self, bodies: list[Body]) -> list[Answer]:
        admission, limit = self._recorder.admission(), self._settings.otlp.max_request_bytes
        answers: dict[int, Answer] = {}
        payloads, repaired = {}, 0
        for position, body in enumerate(bodies):
            try:
                payloads[position], mended = decoding.decode(
                    body, limit, self._redacted, self._current_masker()
                )
                repaired += mended
                if self.inbox:
                    payloads[position] = self.inbox.apart_from_senders(payloads[position])
            except Refusal as refusal:
                refusal.detach()
                answers[position] = refusal
        answers.update(zip(payloads, admission.admit_all([*payloads.values()]), strict=True))
        self._recorder.commit(admission)
        self.writable |= bool(admission.fresh)
        if repaired:
            self._metrics.strings_repaired.add((), repaired)
        return [answers[position] for position in range(len(bodies))]

    def _tick(self, now: float) -> None:
        if reloaded := self._reloaded:
            self._reloaded = None
            self._configure(reloaded[0])
            self._recorder.configure(*reloaded)
            self._eraser.configure(reloaded[1])
        if now >= self._next_upkeep:
            self._next_upkeep = now + UPKEEP_SECONDS
            self._publish()
            self._upkeep(now)
        elif self.writable:
            self._save_cursors()  # Often, or a crash loop would send the same backlog each time.
        closing = self._recorder.close_due(now)
        if self._erase_notes() or closing:
            self._next_tick = now
        elif self._is_idle():
            self._next_tick = max(self._next_tick, min(self._recorder.next_due, now + IDLE_SECONDS))

    def _erase_notes(self) -> bool:
        """Erase only what every back end and the fleet have. True if more is due at once."""
        positions = [self._journal.last_batch, *(each.position for each in self._forwarders)]
        if fleet_position := self._cursors.get(FLEET_SPANS_CURSOR):
            positions.append(int(fleet_position()))
        return self._eraser.advance(min(positions), self._settings.journal.keep_notes)

    def _is_idle(self) -> bool:
        """Whether the gauges and the forwarders' cursors are up to date, and will stay so."""
        last = self._journal.last_batch
        behind = any(self._saved_cursors.get(each.name) != last for each in self._forwarders)
        return self.writable and not behind and self._published == last

    def _wind_down(self, now: float) -> None:
        self._recorder.linking.patience = 0
        # There may be no next start at which the runs that have ended could settle.
        early = self._settings.runs.settle_seconds + SPAN_DELAY_SECONDS + TICK_SECONDS
        if self._for_good:
            early += self._settings.runs.abandon_seconds
        if not self._recorder.close_due(now + early):
            self._publish()
            self.wound_down.set()

    def _upkeep(self, now: float) -> None:
        journal, limits = self._journal, self._settings.journal
        if not self.writable:
            # Makes room in the log, and the write below shows whether the disk is back.
            journal.db.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._saved_cursors = {}
        self._save_cursors()
        self.writable = True
        if database.bytes_used(journal.db) > limits.max_bytes:
            in_flight = [range(f.position + 1, f.taken + 1) for f in self._forwarders]
            with journal.transaction():
                dropped = journal.trim_by_size(limits, in_flight)
            for forwarder in self._forwarders:
                if lost := sum(spans for batch, spans in dropped if batch > forwarder.taken):
                    forwarder.dropped(
                        lost,
                        "retention",
                        "the journal reached journal.max_bytes before they were sent; raise that"
                        " setting",
                    )
        if now >= self._next_aging:
            self._next_aging = now + AGING_SECONDS
            forwarded = min((f.position for f in self._forwarders), default=journal.last_batch)
            with journal.transaction():
                journal.trim_by_age(limits, forwarded)
            # Empty SQLite's cache, which slowly fills with spans that nobody will read again.
            journal.db.execute("PRAGMA shrink_memory")

    def _save_cursors(self) -> None:
        positions = {name: read() for name, read in self._cursors.items()}
        positions |= {forwarder.name: forwarder.position for forwarder in self._forwarders}
        if positions != self._saved_cursors:
            with self._journal.transaction():
                self._journal.save_cursors(positions)
            self._saved_cursors = positions

    def _publish(self) -> None:
        metrics, journal = self._metrics, self._journal
        self._published = journal.last_batch
        metrics.journal_writable.set(("spans",), self.writable)
        metrics.journal_bytes.set(("spans",), database.bytes_used(journal.db))
        for forwarder in self._forwarders:
            metrics.forward_backlog.set((forwarder.label,), journal.last_batch - forwarder.position)
        with contextlib.suppress(OSError):
            metrics.journal_free.set((), shutil.disk_usage(self._settings.state_dir).free)

    def _failed(self, error: sqlite3.Error) -> None:
        self.writable = False
        self._metrics.journal_writable.set(("spans",), 0)
        message = (
            f"spans.db cannot be written, so spans are refused until it can: {error}. Free"
            " space in state_dir"
        )
        self._reporter.notice("journal_failed", message, "spans")


def _weight(body: Body) -> int:
    """Return the bytes that a request counts for in a commit. A compressed one may fill it."""
    return GROUP_BYTES if body.is_gzip else max(len(body.data), GROUP_BYTES // MAX_GROUP)
