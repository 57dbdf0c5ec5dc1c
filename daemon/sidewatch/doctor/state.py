"""state_dir, and the journal in it."""

import contextlib
import os
import shlex
import shutil
import sqlite3
import stat
from collections.abc import Iterator
from pathlib import Path

from sidewatch.config.settings import Settings
from sidewatch.config.tables import MIB
from sidewatch.doctor.results import Result, fail, ok, user, warn
from sidewatch.doctor.running import DaemonState
from sidewatch.errors import SidewatchError
from sidewatch.journal import database, formats

MIN_FREE_BYTES = 64 * MIB
"""Room for both write-ahead logs."""


def folder_and_journal(settings: Settings, daemon: DaemonState) -> Iterator[Result]:
    path = Path(settings.state_dir)
    try:
        files = {item.name: item.lstat() for item in _journal_files(path)}
    except FileNotFoundError:
        yield _can_be_made(path)
        return
    except OSError as error:
        fix = "Run doctor as root or as the daemon's user, and check that state_dir is a folder."
        yield fail("state_dir", f"{user()} cannot read {path}: {error.strerror}.", fix)
        return
    yield _permissions(path, files, daemon)
    used = sum(status.st_size for status in files.values())
    yield room(shutil.disk_usage(path).free, used, settings)
    for format in (formats.SPANS, formats.MEMORY):
        if format.file in files:
            yield _database(path / format.file, format, daemon)
    if not daemon.report:
        return
    for labels in daemon.report.labels("journal_writable", 0):
        message = f"The daemon cannot write to {labels['database']}.db."
        yield fail("journal", message, f"Free space in {path}; its log has the cause.")


def room(free: int, used: int, settings: Settings) -> Result:
    message = f"{free // MIB:,} MiB are free"
    fix = "Free some space, or lower journal.max_bytes and memory.keep_content_bytes."
    growth = settings.journal.max_bytes + settings.memory.keep_content_bytes - used
    if free < MIN_FREE_BYTES:
        return fail("journal", f"Only {message}.", fix)
    if free < growth:
        return warn("journal", f"{message}, and it may grow by {growth // MIB:,} MiB.", fix)
    return ok("journal", f"{message}; it takes {used / MIB:,.1f} MiB.")


def can_make_files_in(path: Path) -> tuple[bool, Path]:
    """The answer, and the nearest folder that exists, on which it rests."""
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    writable = os.access(nearest, os.W_OK | os.X_OK, effective_ids=True)
    return writable and os.path.isdir(nearest), nearest


def _journal_files(path: Path) -> list[Path]:
    ours = (formats.SPANS.file, formats.MEMORY.file, "lock")
    return [item for item in path.iterdir() if item.name.startswith(ours)]


def _can_be_made(path: Path) -> Result:
    possible, nearest = can_make_files_in(path)
    if possible:
        return ok("state_dir", f"{path} will be made at the first start.")
    fix = f"Run `install -d -m 700 -o {os.geteuid()} {shlex.quote(str(path))}` as root."
    return fail("state_dir", f"{user()} cannot make {path} in {nearest}.", fix)


def _permissions(path: Path, files: dict[str, os.stat_result], daemon: DaemonState) -> Result:
    folder, quoted = path.stat(), shlex.quote(str(path))
    # A volume may belong to root while the daemon does not. The lock is the daemon's first file.
    owner = folder.st_uid or files.get("lock", folder).st_uid
    foreign = sorted(name for name, status in files.items() if status.st_uid != owner)
    if owner and foreign:
        message = f"The journal is {user(owner)}'s, but not its {', '.join(foreign)}."
        return fail("state_dir", message, f"Run `chown -R {owner} {quoted}`.")
    if not (daemon.running or can_make_files_in(path)[0]):
        fix = "Mount it writable and give it to the daemon's user, or change state_dir."
        return fail("state_dir", f"{user()} cannot write in {path}.", fix)
    if folder.st_mode & 0o077:
        message = f"{path} holds prompts and memory, and has mode {stat.S_IMODE(folder.st_mode):o}."
        return warn("state_dir", message, f"Run `chmod 700 {quoted}`.")
    return ok("state_dir", f"{path} is private to {user(folder.st_uid)}.")


def _database(path: Path, format: database.Format, daemon: DaemonState) -> Result:
    # Even a reader would make -wal and -shm files beside a database that was closed.
    closed = not (daemon.running or path.with_name(f"{path.name}-wal").exists())
    uri = f"{path.as_uri()}?{'immutable=1' if closed else 'mode=ro'}"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as db:
            database.verify(db, path)
            [version] = db.execute("PRAGMA user_version").fetchone()
            [application] = db.execute("PRAGMA application_id").fetchone()
            is_empty = db.execute("SELECT 1 FROM sqlite_master").fetchone() is None
    except SidewatchError as error:
        message, _, fix = str(error).rpartition(". ")
        return fail("journal", f"{message}.", f"{fix}.")
    except sqlite3.Error as error:
        return fail("journal", f"Cannot open {path}: {error}.", "Run as the daemon's user.")
    if application != database.APPLICATION_ID and not is_empty:
        return fail("journal", f"{path} is not a journal.", "Move it, or change state_dir.")
    if version > len(format.migrations):
        message = f"{path} has format {version}, from a newer sidewatch."
        return fail("journal", message, "Upgrade sidewatch, or change state_dir.")
    return ok("journal", f"{path.name} is sound.")
