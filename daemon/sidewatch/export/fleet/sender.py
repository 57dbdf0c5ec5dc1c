"""Carry the journal's records to the fleet's database: none lost, none doubled, findings first."""

import math
import secrets
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import psycopg

from sidewatch import __version__
from sidewatch.backoff import Backoff
from sidewatch.config import credentials
from sidewatch.config.export import Fleet
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.export.courier import Courier
from sidewatch.export.fleet import connection
from sidewatch.export.fleet.connection import Address, Connection
from sidewatch.export.outbox import MAX_PARCEL_BYTES, QUEUES, Outbox, Parcel, Positions
from sidewatch.findings.records import Finding
from sidewatch.journal import database, shortfall
from sidewatch.journal.copy_eraser import SENT_CURSOR
from sidewatch.journal.spans import SpanReader
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter
from sidewatch.traces.convention import Convention

CURSOR, JOURNAL_CURSOR = "fleet ", "fleet journal"
MAX_ITEMS = 1000
HEARTBEAT_SECONDS = 10.0
MISSED_HEARTBEATS = 3
MAX_OPEN_TRACES = 20
ALERT_WAIT_SECONDS = 15.0
"""The longest that an alert waits to hear whether another host has raised it."""
SHORT_PAUSE = 0.25
_NEVER_FITS = ("22", "23", "54")
"""The classes of SQLSTATE for a value that the database will never take."""


def address_of(settings: Fleet) -> Address:
    address = connection.parse(settings.url, settings.timeout_seconds)
    if settings.password_file:
        address["password"] = credentials.from_file(settings.password_file)
    return address


def add(db: Connection, fields: dict[str, Any], seconds: float) -> Positions:
    """Add a parcel. Returns the positions that came with that journal's parcel before it."""
    with connection.transaction(db, seconds):
        return _add(db, fields)


def _add(db: Connection, fields: dict[str, Any]) -> Positions:
    text = msgspec.json.encode(fields).decode()
    [(positions,)] = db.execute("SELECT sidewatch.add(%s::jsonb)", [text])
    return dict(positions)


class FleetSender(Courier):
    """The thread that sends the journal's records to the fleet's database.

    It holds a connection only while it has something to send, so hosts can outnumber connections.
    """

    def __init__(
        self, settings: Settings, rules: Convention, metrics: Catalog, reporter: Reporter
    ) -> None:
        super().__init__("fleet", metrics)
        assert settings.fleet
        self._fleet, self._host = settings.fleet, settings.host
        self._state_dir, self._reporter = Path(settings.state_dir), reporter
        self.patience += self._fleet.interval_seconds + 6 * self._fleet.timeout_seconds
        address_of(self._fleet)  # A bad URL or password file stops the start.
        self._outbox, self._spans = Outbox(settings, rules), SpanReader.open(self._state_dir)
        self._for_the_stop = Outbox(settings, rules)
        self._journal = int(self._spans.cursors().get(JOURNAL_CURSOR) or secrets.randbits(52))
        self._positions = self._outbox.saved_positions(CURSOR)
        self._db: Connection | None = None
        self._news = threading.Event()
        self._most, self._backoff = MAX_ITEMS, Backoff()
        self._next_heartbeat, self._behind_since = 0.0, 0.0
        self._hurried = self._said_goodbye = False
        reporter.listeners.append(self._note)
        self._alerts = metrics.content_alerts
        self._alerts.wait_for_answers(ALERT_WAIT_SECONDS)

    @property
    def cursors(self) -> dict[str, Callable[[], float]]:
        """The function that gives each of its positions, by name, for the intake thread to save."""
        queues = {CURSOR + name: partial(self._position, name) for name in QUEUES}
        return {**queues, JOURNAL_CURSOR: lambda: self._journal, SENT_CURSOR: self._copies_sent}

    def _copies_sent(self) -> float:
        return self._position("changes") if self._outbox.sends_content else math.inf

    @property
    def settled(self) -> bool:
        return self._said_goodbye and not self._for_the_stop.backlog(self._positions, most=1)

    @property
    def cargo(self) -> str:
        return "records for the fleet's database"

    def unsent(self) -> int:
        return self._for_the_stop.backlog(self._positions)

    def hurry(self) -> None:
        self._hurried = True
        self._alerts.wait_for_answers(0)  # The next scrape may be the last.
        self.wake()

    def reload(self, settings: Settings, rules: Convention) -> None:
        self._outbox.configure(settings, rules)

    def wake(self) -> None:
        self._news.set()

    def recover(self) -> None:
        self.finish()

    def finish(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def step(self) -> None:
        self._news.clear()
        parcel, is_last = self._outbox.pack(self._positions, self._most), self._hurried
        backlog = self._outbox.backlog(parcel.positions) if parcel.items else 0
        self._publish(backlog + parcel.items)
        owes_goodbye = is_last and not self._said_goodbye
        if parcel.items or owes_goodbye or time.monotonic() >= self._next_heartbeat:
            try:
                backlog += self._send(parcel, backlog, is_last)
            except psycopg.Error as error:
                self._failed(parcel, error)
                return
            except SidewatchError as error:  # The password's file, which is read each time.
                self._pause_for(str(error))
                return
            self._publish(backlog)
            if self._positions == parcel.positions:  # The database has taken it.
                self._ask_about_alerts(parcel)
        if not backlog:
            self.finish()
            if self._news.wait(SHORT_PAUSE if is_last else self._fleet.interval_seconds):
                self.stopping.wait(0.1)  # A finding is told of a moment before it is saved.

    def _position(self, queue: str) -> float:
        return self._positions[queue]

    def _note(self, finding: Finding) -> None:
        if finding.store and not self._backoff.failing:
            self.wake()

    def _send(self, parcel: Parcel, backlog: int, is_last: bool) -> int:
        """Send the parcel, unless the database lacks what came before it, as after a restore.

        Returns by how many records the backlog has then grown.
        """
        heartbeat = max(HEARTBEAT_SECONDS, self._fleet.interval_seconds)
        newest = sorted(self._spans.open_traces())[-MAX_OPEN_TRACES:]
        state = {
            "version": __version__,
            "positions": parcel.positions,
            "since": database.first_claimed(self._state_dir),
            "stopped": is_last,
            "unsent": backlog,
            "silent_after": MISSED_HEARTBEATS * heartbeat + self._fleet.interval_seconds,
            "shortfall": shortfall.read(self._state_dir) or {},
            "open_traces": [trace_id.hex() for _, trace_id in newest],
        }
        origin = {"host": self._host, "journal": self._journal}
        # The password is read each time, so that it can be changed without a restart.
        self._db = self._db or connection.connect(address_of(self._fleet))
        # One batch of spans cannot be halved, so a large one gets more time.
        times = min(max(parcel.size // MAX_PARCEL_BYTES, 1), 4)
        with connection.transaction(self._db, times * self._fleet.timeout_seconds):
            # Ask first. A parcel overwrites the positions, so its answer would be the only sign
            # of a gap, and an answer can be lost.
            theirs = dict.fromkeys(QUEUES, 0) | _add(self._db, origin)
            lacking = {
                name: theirs[name] for name in QUEUES if theirs[name] < self._positions[name]
            }
            if not lacking:
                _add(self._db, parcel.fields() | origin | {"state": state})
        if lacking:
            self._positions = self._positions | lacking
            return self._outbox.backlog(self._positions) - backlog
        self._positions = parcel.positions
        self._metrics.fleet_sent.add((), parcel.items)
        self._most = min(self._most * 2, MAX_ITEMS)
        self._backoff.reset()
        self._next_heartbeat, self._said_goodbye = time.monotonic() + heartbeat, is_last
        return 0

    def _ask_about_alerts(self, parcel: Parcel) -> None:
        """Withdraw the alerts that were acknowledged in the fleet, or raised by another host."""
        if not (self._db and (ids := self._alerts.ids())):
            return
        query = "SELECT sidewatch.needing_no_alert(%s, %s)"
        try:
            with connection.transaction(self._db, self._fleet.timeout_seconds):
                needless = [each for [each] in self._db.execute(query, [self._host, ids])]
        except psycopg.Error as error:
            self.finish()
            message = (
                "this host may alert for a secret that the fleet has dealt with, as its database"
                f" did not say: {connection.why(error)}"
            )
            self._reporter.notice("fleet_failed", message, about="alerts")
            needless = []
        sent = [finding["id"] for finding in parcel.parts.get("findings", {}).values()]
        self._alerts.take_answer(sent, needless)

    def _failed(self, parcel: Parcel, error: psycopg.Error) -> None:
        never_fits = parcel.items and (error.sqlstate or "").startswith(_NEVER_FITS)
        if self._db:  # It was reached, so the parcel may be what is wrong, or too large.
            self._most = max(1, parcel.items // 2)
        self.finish()
        if never_fits and parcel.items == 1:
            self._skip(parcel, error)
        elif not never_fits:
            self._pause_for(connection.why(error))

    def _pause_for(self, why: str) -> None:
        self._metrics.fleet_retries.add()
        message = f"the fleet's database did not take records, which wait in the journal: {why}"
        self._reporter.notice("fleet_failed", message)
        pause = self._backoff.fail()
        self._news.wait(SHORT_PAUSE if self._hurried else pause)

    def _skip(self, parcel: Parcel, error: psycopg.Error) -> None:
        """The positions alone are sent, or the database would ask for the record again."""
        self._metrics.dropped.add(("fleet_record",))
        message = (
            "the fleet's database refused a record, which stays in this host's journal:"
            f" {connection.why(error)}"
        )
        self._reporter.notice("fleet_record_refused", message)
        try:
            self._send(Parcel(parcel.positions), self._outbox.backlog(parcel.positions), False)
        except psycopg.Error:
            self.finish()
            self._news.wait(SHORT_PAUSE)

    def _publish(self, backlog: int) -> None:
        self._behind_since = (self._behind_since or time.time()) if backlog else 0
        self._metrics.fleet_backlog.set((), backlog)
        self._metrics.fleet_behind_since.set((), self._behind_since)
