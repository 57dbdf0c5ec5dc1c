"""Remove content from the journal so that its bytes are in none of the files."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from sidewatch.errors import SidewatchError
from sidewatch.journal import database, formats
from sidewatch.journal.memory import MemoryReader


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
