"""The tables of spans.db in which a hub remembers its senders, and whose each trace is."""

import sqlite3

import msgspec

from sidewatch.journal import tables

MAX_ROWS = 1_000_000


class KnownSender(msgspec.Struct, omit_defaults=True):
    """One run of `wrap --hub`, as the hub knows it."""

    id: str
    host: str
    heard: float = 0
    number: int = 0
    """The number of the last parcel that was taken."""
    sessions: dict[str, str] = {}
    """The session's id of each work item that is open, by its trace id."""
    mounts: set[str] = set()
    """The ids of its mounts that have not ended."""


class SenderTables:
    """Reads and writes a hub's senders, and the owner of each trace that they sent."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, sender_id: str) -> KnownSender | None:
        query = "SELECT body FROM senders WHERE id = ?"
        return next(tables.records(self._db, KnownSender, query, sender_id), None)

    def save(self, sender: KnownSender) -> None:
        is_busy = bool(sender.sessions or sender.mounts)
        row = sender.id, sender.host, sender.heard, is_busy, tables.body(sender)
        self._db.execute("INSERT OR REPLACE INTO senders VALUES (NULL,?,?,?,?,?)", row)

    def is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM senders LIMIT 1").fetchall()

    def count_busy(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM senders WHERE busy").fetchone()[0])

    def silent(self, since: float, most: int) -> list[KnownSender]:
        """Return senders that are in mid-session, and were last heard before `since`."""
        query = "SELECT body FROM senders WHERE busy AND heard < ? LIMIT ?"
        return list(tables.records(self._db, KnownSender, query, since, most))

    def owner(self, trace_id: bytes) -> str | None:
        """Return the id of a trace's sender, "" if it came as plain OTLP, or None if it is new."""
        query = (
            "SELECT sender FROM trace_owners WHERE trace_id = ?1"
            " UNION ALL SELECT '' FROM trace_batches WHERE trace_id = ?1 LIMIT 1"
        )
        return next((owner for [owner] in self._db.execute(query, (trace_id,)).fetchall()), None)

    def owned(self, trace_ids: set[bytes]) -> list[bytes]:
        """Return those of the traces that belong to a sender."""
        query = "SELECT trace_id FROM trace_owners WHERE trace_id IN ({})"
        return [each for [each] in tables.with_rows(self._db, query, list(zip(trace_ids)))]

    def claim(self, trace_id: bytes, sender_id: str, now: float) -> None:
        row = trace_id, sender_id, now
        self._db.execute("INSERT OR IGNORE INTO trace_owners VALUES (NULL,?,?,?)", row)

    def trim(self, senders_before: float, traces_before: float) -> None:
        tables.trim(self._db, "trace_owners", "time", traces_before, MAX_ROWS)
        # A sender's row moves to the end with each parcel, so only age can tell which are spare.
        self._db.execute(
            "DELETE FROM senders WHERE NOT busy AND heard < ?"
            " AND seq IN (SELECT seq FROM senders ORDER BY seq LIMIT ?)",
            (senders_before, tables.TRIM_ROWS),
        )
