"""spans.db: batches, runs, links, and the findings about spans."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from sidewatch.config.settings import Journal
from sidewatch.findings.records import Finding, Link
from sidewatch.journal import database, formats, tables
from sidewatch.traces.runs import Run

REPEAT_WINDOW_BATCHES = 1000
"""How far back in one trace a repeated span is looked for."""
BYTES_PER_ROW = 4096
"""The bytes of `max_bytes` that allow one run and one finding. Most room is left to spans."""


_MAX_BOUND_BYTES = 2**20
"""The largest batch that is bound as a value, which SQLite copies. Others are written in place."""
_BATCH_CURSORS = ("forward ", "fleet spans")
"""How the names of the cursors that hold a batch's id begin."""
_UNSETTLED = ("abandoned", "unknown")
"""The statuses of a run that is counted once more when its real outcome becomes known."""


class SavedRuns(NamedTuple):
    """What saving some runs has changed, which is what the metrics have to count."""

    written: list[Run]
    """The runs that are new or have changed."""
    news: list[Run]
    """The runs whose outcome was not known before."""
    replaced: list[Run]
    """The earlier records that these have replaced."""


class Unsent(NamedTuple):
    """Batches to forward together, with their count of spans, last id and oldest time."""

    payloads: list[bytes]
    spans: int
    last_id: int
    oldest: float


def _split(joined: bytes, size: int) -> list[bytes]:
    return [joined[at : at + size] for at in range(0, len(joined), size)]


class SpanReader:
    """The queries of spans.db, on one connection."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    @classmethod
    def open(cls, state_dir: Path) -> "SpanReader":
        return cls(database.open_reader(state_dir, formats.SPANS))

    def payloads(self, trace_id: bytes) -> Iterator[bytes]:
        query = (
            "SELECT payload FROM trace_batches JOIN batches ON id = batch_id"
            " WHERE trace_id = ? ORDER BY batch_id"
        )
        return (payload for [payload] in self.db.execute(query, (trace_id,)))

    def batches_of(self, trace_id: bytes) -> list[int]:
        query = "SELECT batch_id FROM trace_batches WHERE trace_id = ? ORDER BY batch_id"
        return [batch_id for [batch_id] in self.db.execute(query, (trace_id,))]

    def payload(self, batch_id: int) -> bytes | None:
        """Return a batch's OTLP request, or None if retention has dropped it."""
        row = self.db.execute("SELECT payload FROM batches WHERE id = ?", (batch_id,)).fetchone()
        return row[0] if row else None

    def batch(self, batch_id: int) -> tuple[float, bytes] | None:
        """Return when a batch came and its request, or None if it is gone or has no trace."""
        query = "SELECT received, payload FROM batches WHERE id = ? AND length(trace_ids)"
        return next(iter(self.db.execute(query, (batch_id,)).fetchall()), None)

    def links_of(self, trace_id: bytes) -> list[tuple[str, Link]]:
        """Each change that is tied to a call in this trace: its id, and its link."""
        query = "SELECT change_id, body FROM links WHERE trace_id = ?"
        rows = self.db.execute(query, (trace_id.hex(),))
        return [(change_id, msgspec.json.decode(body, type=Link)) for change_id, body in rows]

    def unsent(self, after: int, max_bytes: int) -> Unsent:
        """The next batches to forward: as many as fit, and at least one."""
        payloads: list[bytes] = []
        spans, size, oldest = 0, 0, 0.0
        query = "SELECT id, received, spans, held, length(payload) FROM batches WHERE id > ?"
        with contextlib.closing(self.db.execute(f"{query} ORDER BY id", (after,))) as rows:
            for batch_id, received, count, held, length in rows:
                if not held:
                    size += length
                    if payloads and size > max_bytes:
                        break
                    if (payload := self.payload(batch_id)) is None:
                        break
                    payloads.append(payload)
                    spans, oldest = spans + count, oldest or received
                after = batch_id
        return Unsent(payloads, spans, after, oldest)

    def open_traces(self) -> list[tuple[int, bytes]]:
        return self.db.execute("SELECT first_batch, trace_id FROM open_traces").fetchall()

    def last_revision(self) -> int:
        return int(self.db.execute("SELECT number FROM last_revision").fetchone()[0])

    def link(self, change_id: str | None) -> Link | None:
        query = "SELECT body FROM links WHERE change_id = ? LIMIT 1"
        return next(tables.records(self.db, Link, query, change_id), None) if change_id else None

    def cursors(self) -> dict[str, float]:
        return dict(self.db.execute("SELECT name, position FROM cursors"))


class SpanJournal(SpanReader):
    """The writer of spans.db. Its methods that write are called inside `transaction`."""

    def __init__(self, state_dir: Path) -> None:
        super().__init__(database.open_writer(state_dir, formats.SPANS))
        self.db.execute("PRAGMA wal_autocheckpoint = 2000")
        self.db.execute("PRAGMA cache_size = -8192")  # Room for a large batch beside the indexes.
        self.db.execute("PRAGMA secure_delete = FAST")
        self._clock = database.RetentionClock()
        [newest] = self.db.execute("SELECT max(id) FROM batches").fetchone()
        # A purge leaves no batch to count on from. A lower id than a cursor's would never be sent.
        positions = [p for name, p in self.cursors().items() if name.startswith(_BATCH_CURSORS)]
        self.last_batch = int(max([newest or 0, *positions]))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self._clock.look()
        last_batch = self.last_batch
        try:
            with database.transaction(self.db):
                yield
        except BaseException:
            self.last_batch = last_batch
            raise

    def span_ids(self, trace_ids: list[bytes]) -> dict[bytes, set[bytes]]:
        """Return the stored span ids of each of these traces. A new trace is left out."""
        query = "SELECT DISTINCT trace_id FROM trace_batches WHERE trace_id IN ({})"
        known = tables.with_rows(self.db, query, [(trace_id,) for trace_id in trace_ids])
        return {trace_id: self._span_ids(trace_id) for [trace_id] in known}

    def _span_ids(self, trace_id: bytes) -> set[bytes]:
        query = (
            "SELECT span_ids FROM trace_batches WHERE trace_id = ? ORDER BY batch_id DESC LIMIT ?"
        )
        rows = self.db.execute(query, (trace_id, REPEAT_WINDOW_BATCHES)).fetchall()
        return set(_split(b"".join([ids for [ids] in rows]), 8))

    def add_batch(
        self,
        payload: bytes,
        spans: int,
        span_ids: Mapping[bytes, Iterable[bytes]],
        now: float,
        held: bool = False,
    ) -> int:
        batch_id = self.last_batch = self.last_batch + 1
        row = batch_id, now, spans, held, b"".join(span_ids)
        if len(payload) <= _MAX_BOUND_BYTES:
            self.db.execute("INSERT INTO batches VALUES (?,?,?,?,?,?)", (*row, payload))
        else:
            insert = "INSERT INTO batches VALUES (?,?,?,?,?,zeroblob(?))"
            self.db.execute(insert, (*row, len(payload)))
            with self.db.blobopen("batches", "payload", batch_id) as blob:
                blob.write(payload)
        rows = [(trace_id, batch_id, b"".join(ids)) for trace_id, ids in span_ids.items()]
        tables.insert(self.db, "INSERT INTO trace_batches", rows)
        return batch_id

    def overwrite(self, batch_id: int, payload: bytes) -> None:
        """Replace a batch's payload. One of the same size is written over the old bytes.

        Any other size makes SQLite move rows between pages, which can leave old bytes behind.
        """
        with self.db.blobopen("batches", "payload", batch_id) as blob:
            if len(blob) == len(payload):
                blob.write(payload)
                return
            blob.write(bytes(len(blob)))
        self.db.execute("UPDATE batches SET payload = ? WHERE id = ?", (payload, batch_id))

    def mark_open(self, traces: list[tuple[int, bytes]]) -> None:
        tables.insert(self.db, "INSERT OR IGNORE INTO open_traces", traces)

    def mark_closed(self, traces: list[tuple[int, bytes]]) -> None:
        closed = "(first_batch, trace_id) IN (SELECT * FROM (VALUES {}))"
        tables.with_rows(self.db, f"DELETE FROM open_traces WHERE {closed}", traces)

    def save_runs(self, runs: list[Run], whole_traces: bool, now: float) -> SavedRuns:
        """Save runs, each in place of its earlier record.

        With `whole_traces`, these are all the runs that their traces have.
        """
        saved, rows = SavedRuns([], [], []), []
        if not runs:
            return saved
        given = {(run.trace_id, run.run_id): run for run in runs}
        query = "SELECT trace_id, run_id, seq, body FROM runs WHERE "
        if whole_traces:
            traces = list({key[:1] for key in given})
            found = tables.with_rows(self.db, query + "trace_id IN ({})", traces)
        else:
            among = "(trace_id, run_id) IN (SELECT * FROM (VALUES {}))"
            found = tables.with_rows(self.db, query + among, list(given))
        known = {row[:2]: row[2:] for row in found}
        revision = self.last_revision()
        for key, run in given.items():
            seq, old_body = known.pop(key, (None, None))
            old = msgspec.json.decode(old_body, type=Run) if old_body else None
            if run == old:
                continue
            revision += 1
            keys = run.ended, run.status, run.task_id, run.session_id
            rows.append((seq, *key, now, *keys, tables.body(run), revision))
            saved.written.append(run)
            if old:
                saved.replaced.append(old)
            if old is None or (old.status in _UNSETTLED and run.status != old.status):
                saved.news.append(run)
        tables.insert(self.db, "INSERT OR REPLACE INTO runs", rows)
        self.db.execute("UPDATE last_revision SET number = ?", (revision,))
        for seq, body in known.values():
            # What looked like a run of its own has found its root since.
            if (old := msgspec.json.decode(body, type=Run)).status == "abandoned":
                self.db.execute("DELETE FROM runs WHERE seq = ?", (seq,))
                saved.replaced.append(old)
        return saved

    def name_run_of(self, finding: Finding) -> None:
        """Add the run's names to a finding that was saved before the run's own span came."""
        fields = {name: getattr(finding, name) for name in ("run_id", "session_id", "message")}
        self.db.execute(
            "UPDATE findings SET body = json_patch(body, ?)"
            " WHERE id = ? AND json_extract(body, '$.run_id') IS NULL",
            (msgspec.json.encode(fields).decode(), finding.id),
        )

    def withdraw_findings(self, ids: Iterable[str]) -> None:
        """Mark those of these findings that exist as disproved. The fleet learns of the mark."""
        self.db.executemany(
            "UPDATE findings SET body = json_set(body, '$.withdrawn', json('true'))"
            " WHERE id = ? AND json_extract(body, '$.withdrawn') IS NULL",
            [(finding_id,) for finding_id in ids],
        )

    def save_link(self, change_id: str, link: Link, now: float) -> None:
        self.db.execute("DELETE FROM links WHERE change_id = ?", (change_id,))
        rows = {(change_id, call.trace_id, now, tables.body(link)) for call in link.calls}
        self.db.executemany("INSERT INTO links VALUES (?,?,?,?,NULL)", rows)

    def save_cursors(self, positions: Mapping[str, float]) -> None:
        self.db.execute("DELETE FROM cursors")
        self.db.executemany("INSERT INTO cursors VALUES (?,?)", positions.items())

    def trim_by_age(self, settings: Journal, forwarded: int) -> None:
        """Drop what is too old, except the batches past `forwarded`, which are still owed."""
        before = self._clock.days_ago(settings.max_age_days)
        query = "SELECT id, trace_ids, received FROM batches WHERE id <= ? ORDER BY id LIMIT 5000"
        old = []
        for batch_id, trace_ids, received in self.db.execute(query, (forwarded,)):
            if received >= before:
                break
            old.append((batch_id, trace_ids))
        self._drop(old)
        self._trim_rows(settings, before)

    def trim_by_size(self, settings: Journal, in_flight: list[range]) -> list[tuple[int, int]]:
        """Drop the oldest batches until the journal fits in `max_bytes`.

        Returns the id and the span count of each dropped batch that was to be forwarded.

        Batches that are being sent stay, or a restart would lose them uncounted.
        """
        excess = database.bytes_used(self.db) - settings.max_bytes
        if excess <= 0:
            return []
        self._trim_rows(settings, self._clock.days_ago(settings.max_age_days))
        excess += settings.max_bytes // 100
        dropped, owed = [], []
        query = "SELECT id, trace_ids, spans, held, length(payload) FROM batches ORDER BY id"
        for batch_id, trace_ids, spans, held, size in self.db.execute(query):
            if excess <= 0 or batch_id == self.last_batch:
                break
            excess -= size
            if any(batch_id in batches for batches in in_flight):
                continue
            dropped.append((batch_id, trace_ids))
            if not held:
                owed.append((batch_id, spans))
        self._drop(dropped)
        return owed

    def _trim_rows(self, settings: Journal, before: float) -> None:
        rows = settings.max_bytes // BYTES_PER_ROW
        tables.trim(self.db, "runs", "closed", before, rows)
        tables.trim(self.db, "work_items", "updated", before, rows)
        tables.trim(self.db, "findings", "time", before, rows)
        self.db.execute("DELETE FROM links WHERE time < ?", (before,))

    def _drop(self, batches: list[tuple[int, bytes]]) -> None:
        rows = [(trace, batch) for batch, joined in batches for trace in _split(joined, 16)]
        self.db.executemany("DELETE FROM trace_batches WHERE trace_id = ? AND batch_id = ?", rows)
        self.db.executemany("DELETE FROM batches WHERE id = ?", [(batch,) for batch, _ in batches])
