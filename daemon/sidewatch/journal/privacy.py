"""Whether an agent's shell can read the journal, and with it the notes of earlier sessions."""

import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path


def shell_can_read(state_dir: Path, worker_uids: Iterable[int]) -> bool:
    """True if the shell of a worker with one of these uids may be able to read the journal.

    The folder has mode 0700, so that is root and the journal's owner. A container's wall or a
    confined shell does not count: neither says anything of a custom tool, or of the next session.
    """
    try:
        readers = {0, os.stat(state_dir).st_uid, os.stat(state_dir / "memory.db").st_uid}
    except OSError:
        return True
    return not readers.isdisjoint(worker_uids)


def empty_log(db: sqlite3.Connection) -> bool:
    """Empty the write-ahead log, which keeps the earlier bytes of what was erased.

    Returns False if a reader is in the way. It never waits, so call it again later.
    """
    [patience] = db.execute("PRAGMA busy_timeout").fetchone()
    db.execute("PRAGMA busy_timeout = 0")
    try:
        [busy, _, _] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        db.execute(f"PRAGMA busy_timeout = {patience}")
    return not busy
