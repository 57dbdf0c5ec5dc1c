"""Remove content from the journal so that its bytes are in none of the files."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from sidewatch.errors import SidewatchError
from sidewatch.journal import database, formats
from sidewatch.journal.memory import MemoryReader

_FILL_BYTES = 16 * 1024 * 1024


def erase_copies(state_dir: Path, store: str | None) -> int:
    """Safe beside a running daemon. Returns how many went."""
    with _erasing(state_dir, formats.MEMORY) as db:
        if store is None:
            return db.execute("DELETE FROM contents").rowcount
        named = "SELECT id, store FROM mounts WHERE ?1 IN (store, json_extract(body, '$.store_id'))"
        if not (mounts := db.execute(named, (store,)).fetchall()):
            raise SidewatchError(
                f"the journal knows no store {store}; `sidewatch stores` lists them"
            )
        # Equal content is kept once, under whichever store had it first.
        hashes = {e.sha256 for key, _ in mounts for e in MemoryReader(db).files(key).values()}
        names = {(name,) for _, name in mounts}
        cited = (
            "SELECT json_extract(body, '$.before_sha256', '$.after_sha256')"
            " FROM findings WHERE store = ?"
        )
        for name in names:
            for [pair] in db.execute(cited, name):
                hashes.update(map(bytes.fromhex, filter(None, json.loads(pair))))
        count = db.executemany("DELETE FROM contents WHERE store = ?", names).rowcount
        return count + db.executemany("DELETE FROM contents WHERE sha256 = ?", zip(hashes)).rowcount


def erase_copies_that(state_dir: Path, must_go: Callable[[str, str, bytes], bool]) -> int:
    """`must_go` is given each copy's hash, store and bytes. Safe beside a running daemon."""
    with _erasing(state_dir, formats.MEMORY) as db:
        copies = db.execute("SELECT sha256, store, data FROM contents")
        doomed = [sha256 for sha256, store, data in copies if must_go(sha256.hex(), store, data)]
        with database.transaction(db):
            db.executemany("DELETE FROM contents WHERE sha256 = ?", zip(doomed))
    return len(doomed)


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
    database.open_reader(state_dir, format).close()
    with contextlib.closing(database.open_writer(state_dir, format)) as db:
        db.execute("PRAGMA secure_delete = ON")
        yield db
        [busy, _, _] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            raise SidewatchError(
                f"{format.file}-wal is in use and may still hold a copy; try again"
            )
