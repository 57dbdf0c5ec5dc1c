"""A real bypass in a scratch store, so that an operator can watch the page arrive."""

import contextlib
import fcntl
import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from sidewatch.config.settings import Settings
from sidewatch.disk.layout import MARKER
from sidewatch.doctor.results import Result, fail
from sidewatch.doctor.running import DaemonState
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Finding
from sidewatch.journal.memory import MemoryReader
from sidewatch.stores.mounts import CANARY_ROOT, MountRecord

T = TypeVar("T")

STORE, FILE = "sidewatch-canary", "/canary.md"
WAIT_SECONDS = 30


def run(settings: Settings, daemon: DaemonState) -> Result:
    if not daemon.running:
        fix = "Start it, or pass its --config or --state-dir."
        return fail("canary", "The canary needs a running daemon.", fix)
    state_dir = Path(settings.state_dir)
    try:
        journal = MemoryReader.open(state_dir)
        with contextlib.closing(journal.db), _root(state_dir / CANARY_ROOT) as root:
            finding = _bypass(root, journal)
    except TimeoutError as error:
        return fail("canary", str(error), "Read the daemon's log: it could miss a real bypass too.")
    except (SidewatchError, OSError, sqlite3.Error) as error:
        fix = "Run as root or as the daemon's user. A restart makes the canary's root again."
        return fail("canary", f"The test bypass could not be made: {error}.", fix)
    sender = "sidewatch's push" if settings.alertmanager else "Prometheus"
    message = (
        f"The test bypass is finding {finding.id}. Within about a minute, expect the page"
        f' SidewatchBypassWrite with store="{STORE}", from {sender}. It ends after 15 minutes;'
        " another canary before then may not notify again."
    )
    return Result("canary", "ok", message, finding_id=finding.id)


@contextlib.contextmanager
def _root(path: Path) -> Iterator[int]:
    """The canary's root, for one doctor at a time, who works in it as the daemon's user."""
    with contextlib.ExitStack() as stack:
        root = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, root)
        fcntl.flock(root, fcntl.LOCK_EX)
        if os.geteuid() == 0:
            # The daemon must be able to read the store, and must not be able to steer root.
            owner = os.fstat(root)
            stack.callback(os.setegid, os.getegid())
            stack.callback(os.seteuid, 0)
            os.setegid(owner.st_gid)
            os.seteuid(owner.st_uid)
        yield root


def _bypass(root: int, journal: MemoryReader) -> Finding:
    store_id, since = f"canary_{secrets.token_hex(8)}", journal.last_finding()

    def is_known() -> bool:
        mounts = [mount for mount in _canaries(journal) if mount.store_id == store_id]
        return any(journal.files(mount.id).keys() >= {MARKER, FILE} for mount in mounts)

    def found() -> Finding | None:
        nonlocal since
        for seq, finding in journal.findings_after(since):
            since = seq
            if (finding.store_id, finding.rule) == (store_id, "bypass_write"):
                return finding
        return None

    _remove(root, journal)  # What a doctor that was killed left behind.
    try:
        os.mkdir(STORE, 0o700, dir_fd=root)
        _append(root, MARKER, f"version 1\n{store_id}")
        _append(root, FILE, "This store belongs to `sidewatch doctor --canary`.\n")
        _wait(is_known, "see the canary's store")
        _append(root, FILE, "This line is the test bypass.\n")
        return _wait(found, "report the test bypass")
    finally:
        _remove(root, journal)


def _append(root: int, path: str, text: str) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    with open(os.open(STORE + path, flags, 0o600, dir_fd=root), "wb") as file:
        file.write(text.encode())


def _remove(root: int, journal: MemoryReader) -> None:
    """Remove the scratch store all at once, as a worker's teardown does, which is no finding."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(STORE, dir_fd=root)
        _wait(lambda: not _canaries(journal), "see the canary's store go")


def _canaries(journal: MemoryReader) -> list[MountRecord]:
    return [m for m in journal.live_mounts().values() if m.is_canary and m.store == STORE]


def _wait(probe: Callable[[], T | None], what: str) -> T:
    deadline = time.monotonic() + WAIT_SECONDS
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The daemon did not {what} within {WAIT_SECONDS} s.")
        time.sleep(0.05)
    return value
