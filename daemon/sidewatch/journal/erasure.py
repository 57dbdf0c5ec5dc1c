"""Remove content from the journal so that its bytes are in none of the files."""

import json
import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sidewatch.errors import SidewatchError
from sidewatch.journal import acks, database, formats, privacy
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.spans import SpanReader

Body = dict[str, Any]
"""A record as it is stored, with any field that this version does not know."""
RewriteBody = Callable[[str, Body], Body | None]
"""Given a table's name and a record, returns what to keep of it, or None to delete it."""
RewritePayload = Callable[[bytes], tuple[bytes, int] | None]
"""Given an OTLP request, returns its replacement and how many spans that has lost, or None."""

PATIENCE_SECONDS = 30
"""How long to wait for the daemon's write, or for another command's read."""
_RECORDS = {
    formats.SPANS: {"runs": "seq", "work_items": "seq", "findings": "seq"},
    formats.MEMORY: {"findings": "seq", "changes": "seq", "mounts": "id"},
}
"""The tables that hold records, each with its key. Mounts go last: a second run finds by them."""


class StoredCopy(NamedTuple):
    sha256: str
    store: str
    """The folder of the first store that had this content. Equal content is kept once."""
    data: bytes


class MountedFile(NamedTuple):
    mount_id: str
    path: str
    sha256: str | None


class Storage(ABC):
    """The rows of a journal or of a fleet's database, for a purge to go through and change."""

    place: str
    """For messages: "the journal", or "the fleet's database"."""

    @abstractmethod
    def bodies(self) -> Iterator[tuple[str, Body]]:
        """Yield every record with the name of its table, also withdrawn and replaced ones."""

    @abstractmethod
    def copies(self) -> Iterator[StoredCopy]: ...

    @abstractmethod
    def payloads(self) -> Iterator[bytes]:
        """Yield every stored OTLP request."""

    def mounted_files(self) -> Iterator[MountedFile]:
        """Yield the files of the mounts that have not ended, where they are known."""
        return iter(())

    @abstractmethod
    def rewrite_bodies(self, rewrite: RewriteBody) -> None: ...

    @abstractmethod
    def rewrite_payloads(self, rewrite: RewritePayload) -> None: ...

    @abstractmethod
    def erase_copies(self, hashes: Collection[str]) -> int:
        """Delete these copies, and return how many there were."""

    @abstractmethod
    def hand_over_copies(self, stores: Mapping[str, str]) -> None:
        """File each of these copies, by its hash, under another store."""

    @abstractmethod
    def erase_history(self, keys: Collection[str]) -> None:
        """Delete what is kept about stores beside their records, by their ids and folders."""

    @abstractmethod
    def erase_spans(self) -> int:
        """Delete all spans, and return how many there were."""

    @abstractmethod
    def compact(self) -> None:
        """Write anew what was changed, so that no deleted row leaves bytes behind."""

    @abstractmethod
    def close(self) -> None: ...


class JournalStorage(Storage):
    """One host's journal, opened for a purge. This is safe beside a running daemon.

    The format is not upgraded, since that daemon may be an older one.
    """

    place = "the journal"

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._databases: dict[database.Format, sqlite3.Connection] = {}
        for format in _RECORDS:
            database.open_reader(state_dir, format).close()  # A writer would create it.
            db = self._databases[format] = database.open_writer(state_dir, format, migrate=False)
            db.execute(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000}")
        self._spans, self._memory = self._databases[formats.SPANS], self._databases[formats.MEMORY]
        self._reader = SpanReader(self._spans)
        self._to_compact: set[database.Format] = set()

    def bodies(self) -> Iterator[tuple[str, Body]]:
        for format, keys in _RECORDS.items():
            for table in keys:
                for [text] in _rows(self._databases[format], table, "body"):
                    yield table, json.loads(text)
        for change_id, text in _rows(self._spans, "links", "change_id, body"):
            yield "links", json.loads(text) | {"id": change_id}

    def copies(self) -> Iterator[StoredCopy]:
        for sha256, store, data in _rows(self._memory, "contents", "sha256, store, data"):
            yield StoredCopy(sha256.hex(), store, data)

    def payloads(self) -> Iterator[bytes]:
        return filter(None, map(self._reader.payload, self._batch_ids()))

    def mounted_files(self) -> Iterator[MountedFile]:
        reader = MemoryReader(self._memory)
        for mount_id in reader.live_mounts():
            for path, entry in reader.files(mount_id).items():
                yield MountedFile(mount_id, path, entry.sha256.hex())
        for mount_id, path in _rows(self._memory, "histories", "mount_id, path"):
            yield MountedFile(mount_id, path, None)

    def rewrite_bodies(self, rewrite: RewriteBody) -> None:
        self._to_compact.update(_RECORDS)  # Also with nothing to do, as after an interrupted run.
        acks.rewrite(self._state_dir, lambda ack: rewrite("acks", ack))
        for format, keys in _RECORDS.items():
            for table, key in keys.items():
                _rewrite_table(self._databases[format], table, key, rewrite)
        with database.transaction(self._spans):  # A run's task has a column too.
            task = "json_extract(body, '$.task_id')"
            self._spans.execute(f"UPDATE runs SET task_id = {task} WHERE task_id IS NOT {task}")

    def rewrite_payloads(self, rewrite: RewritePayload) -> None:
        self._to_compact.add(formats.SPANS)
        update = "UPDATE batches SET payload = ?, spans = spans - ? WHERE id = ? AND payload = ?"
        for batch_id in self._batch_ids():
            # The daemon takes ended sessions' notes out of batches, and they must not come back.
            while (old := self._reader.payload(batch_id)) and (new := rewrite(old)):
                if self._spans.execute(update, (*new, batch_id, old)).rowcount:
                    break

    def erase_copies(self, hashes: Collection[str]) -> int:
        self._to_compact.add(formats.MEMORY)
        db, doomed = self._memory, zip(map(bytes.fromhex, hashes))
        with database.transaction(db):
            return max(0, db.executemany("DELETE FROM contents WHERE sha256 = ?", doomed).rowcount)

    def hand_over_copies(self, stores: Mapping[str, str]) -> None:
        rows = [(store, bytes.fromhex(sha256)) for sha256, store in stores.items()]
        with database.transaction(self._memory):
            self._memory.executemany("UPDATE contents SET store = ? WHERE sha256 = ?", rows)

    def erase_history(self, keys: Collection[str]) -> None:
        db = self._memory
        with database.transaction(db):
            db.executemany("DELETE FROM growth WHERE store = ?", zip(keys))
            if _has_table(db, "accesses"):
                db.executemany("DELETE FROM accesses WHERE store_id = ?", zip(keys))
            if _has_table(db, "roots"):  # A root may be named after its one customer.
                named = "instr(path || '/', '/' || ? || '/')"
                db.executemany(f"DELETE FROM roots WHERE {named}", zip(keys))

    def erase_spans(self) -> int:
        """Delete all spans, and return how many there were. A running daemon forbids it."""
        self._to_compact.add(formats.SPANS)
        lock = database.claim(self._state_dir)
        try:
            [count] = self._spans.execute("SELECT total(spans) FROM batches").fetchone()
            with database.transaction(self._spans):
                for table in ("batches", "trace_batches", "open_traces"):
                    self._spans.execute(f"DELETE FROM {table}")
        finally:
            os.close(lock)
        return int(count)

    def compact(self) -> None:
        """Write each changed database anew, and empty its log.

        `secure_delete` would not do: it misses free pages, and places that a row has left.
        """
        for format in self._to_compact:
            db, deadline = self._databases[format], time.monotonic() + PATIENCE_SECONDS
            again = f"so {format.file} may still hold erased bytes. Run this again"
            try:
                db.execute("VACUUM")
            except sqlite3.OperationalError as error:
                raise SidewatchError(
                    f"the journal could not be written anew ({error}), {again}, with as much free"
                    " space as that file takes, in state_dir and in $SQLITE_TMPDIR or /var/tmp"
                ) from error
            while not privacy.empty_log(db):
                if time.monotonic() > deadline:
                    raise SidewatchError(f"another command is reading the journal, {again}")
                time.sleep(0.05)

    def close(self) -> None:
        for db in self._databases.values():
            db.close()

    def _batch_ids(self) -> list[int]:
        """Return the ids of all batches, to read singly: a long read keeps the log full."""
        return [batch_id for [batch_id] in self._spans.execute("SELECT id FROM batches")]


def _has_table(db: sqlite3.Connection, table: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchall())


def _rows(db: sqlite3.Connection, table: str, columns: str) -> Iterator[Any]:
    """Yield all rows of a table, or none if the journal's format has no such table."""
    if _has_table(db, table):
        yield from db.execute(f"SELECT {columns} FROM {table}")


def _rewrite_table(db: sqlite3.Connection, table: str, key: str, rewrite: RewriteBody) -> None:
    changed = [
        value
        for value, text in _rows(db, table, f"{key}, body")
        if rewrite(table, body := json.loads(text)) != body
    ]
    with database.transaction(db):  # Each is read again, since the daemon may have amended it.
        for value in changed:
            row = f"WHERE {key} = ?"
            for [text] in db.execute(f"SELECT body FROM {table} {row}", (value,)).fetchall():
                if (body := rewrite(table, json.loads(text))) is None:
                    db.execute(f"DELETE FROM {table} {row}", (value,))
                else:
                    new = msgspec.json.encode(body).decode()
                    db.execute(f"UPDATE {table} SET body = ? {row}", (new, value))
