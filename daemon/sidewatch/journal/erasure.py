"""Remove content from the journal so that its bytes are in none of the files."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Finding
from sidewatch.findings.rules import losses
from sidewatch.journal import database, formats, tables
from sidewatch.journal.memory import MemoryReader

_FILL_BYTES = 16 * 1024 * 1024


class ErasedCopies(NamedTuple):
    erased: int
    kept: list[Finding]
    """The findings of the lost files whose copies were chosen too, and were left."""


def erase_copies(state_dir: Path, store: str | None, lost_files: bool) -> ErasedCopies:
    """Erase the copies of one store's files, or of every store's. Safe beside a running daemon.

    The copy of a file that never reached the server goes only with `lost_files`.
    """
    with _erasing(state_dir, formats.MEMORY) as db:
        names, hashes = (set(), set()) if store is None else _names_and_hashes(db, store)
        copies = db.execute("SELECT sha256, store FROM contents")
        chosen = {h for h, name in copies if store is None or name in names or h in hashes}
        return _erase(db, chosen, lost_files)


def erase_copies_that(
    state_dir: Path, must_go: Callable[[str, str, bytes], bool], lost_files: bool
) -> ErasedCopies:
    """As `erase_copies`, for those that `must_go` chooses by their hash, store and bytes."""
    with _erasing(state_dir, formats.MEMORY) as db:
        copies = db.execute("SELECT sha256, store, data FROM contents")
        chosen = {sha256 for sha256, store, data in copies if must_go(sha256.hex(), store, data)}
        return _erase(db, chosen, lost_files)


def _names_and_hashes(db: sqlite3.Connection, store: str) -> tuple[set[str], set[bytes]]:
    """The folders that a store was mounted in, and the hashes of its files.

    Both are needed, since equal content is kept once, under whichever store had it first.
    """
    named = "SELECT id, store FROM mounts WHERE ?1 IN (store, json_extract(body, '$.store_id'))"
    if not (mounts := db.execute(named, (store,)).fetchall()):
        raise SidewatchError(f"the journal knows no store {store}; `sidewatch stores` lists them")
    hashes = {e.sha256 for key, _ in mounts for e in MemoryReader(db).files(key).values()}
    names = {name for _, name in mounts}
    cited = (
        "SELECT json_extract(body, '$.before_sha256', '$.after_sha256')"
        " FROM findings WHERE store = ?"
    )
    for name in names:
        for [pair] in db.execute(cited, (name,)):
            hashes.update(map(bytes.fromhex, filter(None, json.loads(pair))))
    return names, hashes


def _erase(db: sqlite3.Connection, chosen: set[bytes], lost_files: bool) -> ErasedCopies:
    with database.transaction(db):
        lost = {} if lost_files else _lost_files(db)
        doomed = zip(chosen - lost.keys())
        erased = db.executemany("DELETE FROM contents WHERE sha256 = ?", doomed).rowcount
    database.rewrite_table(db, "contents")
    return ErasedCopies(erased, [finding for sha256, finding in lost.items() if sha256 in chosen])


def _lost_files(db: sqlite3.Connection) -> dict[bytes, Finding]:
    """By hash, the finding of each file that was lost, or that its mount's teardown will lose."""
    reader = MemoryReader(db)
    mounted = {e.sha256 for key in reader.live_mounts() for e in reader.files(key).values()}
    query = "SELECT body FROM findings WHERE rule IN (?, ?, ?) ORDER BY seq"
    rules = losses.FILE_LOST.name, losses.FILE_UNSYNCABLE.name, losses.UPLOAD_REFUSED.name
    lost = {}
    for finding in tables.records(db, Finding, query, *rules):
        sha256 = bytes.fromhex(finding.after_sha256 or "")
        if finding.rule == losses.FILE_LOST.name or sha256 in mounted:
            lost[sha256] = finding
    return lost


def rewrite_batches(
    state_dir: Path, batch_ids: Iterable[int], rewritten: Callable[[bytes], bytes | None]
) -> None:
    """A transaction for each, so that a running daemon never waits long to write."""
    with _erasing(state_dir, formats.SPANS) as db:
        for batch_id in batch_ids:
            rows = db.execute("SELECT payload FROM batches WHERE id = ?", (batch_id,)).fetchall()
            if rows and (payload := rewritten(rows[0][0])) is not None:
                db.execute("UPDATE batches SET payload = ? WHERE id = ?", (payload, batch_id))
        _overwrite_free_pages(db)


def _overwrite_free_pages(db: sqlite3.Connection) -> None:
    """Spans that retention dropped are still in them. A VACUUM would rewrite the whole file."""
    with database.transaction(db):
        db.execute("CREATE TABLE filler (zeroes BLOB)")
        [page] = db.execute("PRAGMA page_size").fetchone()
        while free := db.execute("PRAGMA freelist_count").fetchone()[0]:
            db.execute("INSERT INTO filler VALUES (zeroblob(?))", (min(free * page, _FILL_BYTES),))
        db.execute("DROP TABLE filler")


def erase_spans(state_dir: Path) -> int:
    """Refused while a daemon has the journal."""
    with _erasing(state_dir, formats.SPANS) as db:
        lock = database.claim(state_dir)
        try:
            [count] = db.execute("SELECT total(spans) FROM batches").fetchone()
            # Spans that retention dropped are still in the free pages, hence the VACUUM.
            db.executescript(
                "BEGIN; DELETE FROM batches; DELETE FROM trace_batches; DELETE FROM open_traces;"
                " COMMIT; VACUUM"
            )
        finally:
            os.close(lock)
    return int(count)


@contextlib.contextmanager
def _erasing(state_dir: Path, format: database.Format) -> Iterator[sqlite3.Connection]:
    """Open a database so that what is deleted is overwritten.

    It keeps its format, as an older daemon may be running. Use only tables that every format has.
    """
    database.open_reader(state_dir, format).close()
    with contextlib.closing(database.open_writer(state_dir, format, migrate=False)) as db:
        db.execute("PRAGMA secure_delete = ON")
        yield db
        [busy, _, _] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            raise SidewatchError(
                f"{format.file}-wal is in use and may still hold a copy; try again"
            )
