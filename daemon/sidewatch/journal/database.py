"""Open a journal database: check that it is ours and sound, and bring its format up to date."""

import contextlib
import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sidewatch.errors import SidewatchError

APPLICATION_ID = int.from_bytes(b"SWCH")
OLDEST_SQLITE = (3, 26, 0)


class Format(NamedTuple):
    """One of the journal's databases: its file's name, its tables and its `synchronous` mode."""

    file: str
    migrations: tuple[str, ...]
    """Script N takes version N to N+1. A released script never changes; add another."""
    durability: str
    functions: tuple[Callable[[Any], Any], ...] = ()
    """The SQL functions that the scripts call, each by its own name."""


class NoJournal(SidewatchError):
    """No daemon has made a journal in this folder."""


def claim(state_dir: Path) -> int:
    """Make the state folder and lock it. The lock lasts as long as the returned descriptor."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(state_dir / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        if state_dir.stat().st_uid == os.geteuid():
            state_dir.chmod(0o700)
    except OSError as error:
        raise SidewatchError(f"cannot use {state_dir} (state_dir): {error.strerror}") from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(lock)
        raise SidewatchError(f"another sidewatch is using {state_dir} (state_dir)") from error
    return lock


def first_claimed(state_dir: Path) -> float | None:
    """When a daemon first ran on this folder. The lock is never written."""
    with contextlib.suppress(OSError):
        return (state_dir / "lock").stat().st_mtime
    return None


def open_writer(state_dir: Path, format: Format, migrate: bool = True) -> sqlite3.Connection:
    """Open a database for writing, and create it if it is missing.

    Only the holder of the folder's lock may `migrate`: an older daemon cannot write a newer format.
    """
    path = state_dir / format.file
    with _explained(path):
        if path.exists():
            # Read-only, so that a file that is refused is left exactly as it was.
            with contextlib.closing(_connect(path, "ro")) as probe:
                _version(probe, path, format)
                verify(probe, path)
        else:
            path.touch(0o600)
        db = _connect(path, "rw")
        db.execute("PRAGMA page_size = 8192")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute(f"PRAGMA synchronous = {format.durability}")
        db.execute("PRAGMA journal_size_limit = 33554432")
        if migrate:
            _migrate(db, _version(db, path, format), format)
    return db


def open_reader(
    state_dir: Path, format: Format, leave_no_files: bool = False
) -> sqlite3.Connection:
    path = state_dir / format.file
    with _explained(path):
        # Even a reader makes -wal and -shm files beside a database that was closed.
        is_left_alone = leave_no_files and not path.with_name(f"{path.name}-wal").exists()
        db = _connect(path, "ro&immutable=1" if is_left_alone else "ro") if path.exists() else None
        version = _version(db, path, format) if db else 0
    if db is None or version == 0:
        raise NoJournal(
            f"there is no journal in {state_dir}. Start `sidewatch run`, or name the daemon's"
            " folder with --state-dir or --config, or a fleet's database with --fleet"
        )
    if version < len(format.migrations):
        # An older daemon may still be writing it, so only a temporary copy is upgraded.
        with _explained(path), contextlib.closing(db):
            db.backup(copy := sqlite3.connect("", isolation_level=None, check_same_thread=False))
            _migrate(copy, version, format)
        return copy
    return db


def _migrate(db: sqlite3.Connection, version: int, format: Format) -> None:
    for function in format.functions:
        db.create_function(function.__name__, 1, function)
    for number, script in enumerate(format.migrations[version:], start=version + 1):
        db.executescript(
            f"BEGIN IMMEDIATE; {script}; PRAGMA application_id = {APPLICATION_ID};"
            f" PRAGMA user_version = {number}; COMMIT"
        )


def verify(db: sqlite3.Connection, path: Path) -> None:
    with _explained(path):
        [verdict] = db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(" ".join(verdict.split()))


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


def rewrite_table(db: sqlite3.Connection, table: str) -> None:
    """Clear every page of a table, and write its rows anew, so that no deleted row leaves bytes.

    `secure_delete` zeroes a row where it is now. It misses what the row left in the unused part of
    a page from which SQLite once moved it.
    """
    with transaction(db):
        db.execute(f"CREATE TEMP TABLE remaining AS SELECT * FROM {table}")
        db.execute(f"DELETE FROM {table}")
        db.execute(f"INSERT INTO {table} SELECT * FROM remaining")
        db.execute("DROP TABLE remaining")


def bytes_used(db: sqlite3.Connection) -> int:
    pages, free, size = (
        db.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


class RetentionClock:
    """The time of day, except that a jump forward does not age the journal until a restart.

    That includes the jump that corrects a slow clock, whose records look older than they are.
    """

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def look(self) -> None:
        self._offset = min(self._offset, time.time() - time.monotonic())

    def days_ago(self, days: float) -> float:
        self.look()
        return self._offset + time.monotonic() - days * 86_400


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        needed = ".".join(map(str, OLDEST_SQLITE))
        raise SidewatchError(
            f"this Python has SQLite {sqlite3.sqlite_version}; sidewatch needs {needed} or later"
        )
    # Connections are made at start-up and then handed to the one thread that uses each.
    return sqlite3.connect(
        f"{path.absolute().as_uri()}?mode={mode}",
        uri=True,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,  # `tables.with_rows` makes one for each number of rows.
    )


def _version(db: sqlite3.Connection, path: Path, format: Format) -> int:
    [version] = db.execute("PRAGMA user_version").fetchone()
    [application] = db.execute("PRAGMA application_id").fetchone()
    if application != APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise SidewatchError(f"{path} is not a sidewatch journal; move it or change state_dir")
    if version > len(format.migrations):
        raise SidewatchError(
            f"{path} has format {version}, from a newer sidewatch; this one reads up to"
            f" {len(format.migrations)}. Upgrade sidewatch or change state_dir"
        )
    return int(version)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise SidewatchError(
            f"cannot open {path}: {error}. Run as the daemon's user, and check for free space"
        ) from error
    except sqlite3.DatabaseError as error:
        raise SidewatchError(
            f"{path} is damaged ({error}) and was left as it is. Move it aside, with its -wal and"
            " -shm files, to start a new one"
        ) from error
