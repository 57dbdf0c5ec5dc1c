"""How `purge` tells a running daemon what to forget, and remembers whom it has erased.

Both files hold ids and hashes, and no name.
"""

import contextlib
import hashlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from sidewatch.journal import state_files

REQUEST_FILE, ERASED_FILE = "forget.json", "purged"
ANSWER_SECONDS = 10.0


class Forget(msgspec.Struct, frozen=True):
    """What the daemon is to drop from its own memory."""

    stores: frozenset[str] = frozenset()
    """The `digest` of each metric label that names an erased store."""
    findings: frozenset[str] = frozenset()

    def has_store(self, label: str) -> bool:
        return digest(label) in self.stores


def digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()


def ask_daemon(state_dir: Path, request: Forget) -> bool:
    """Leave a request for the running daemon, and return whether it carried that out in time."""
    path, deadline = state_dir / REQUEST_FILE, time.monotonic() + ANSWER_SECONDS
    while path.exists() and time.monotonic() < deadline:  # Another purge's.
        time.sleep(0.02)
    state_files.replace(path, msgspec.json.encode(request))
    deadline = time.monotonic() + ANSWER_SECONDS
    while path.exists():
        if time.monotonic() > deadline:
            path.unlink(missing_ok=True)
            return False
        time.sleep(0.02)
    return True


def requests(state_dir: Path) -> Iterator[Forget]:
    """Yield the request that waits, if any. Asking for the next one tells `purge` it is done."""
    path = state_dir / REQUEST_FILE
    with contextlib.suppress(OSError, msgspec.DecodeError):  # `purge` reports the silence.
        yield msgspec.json.decode(path.read_bytes(), type=Forget)
        path.unlink()


def remember(state_dir: Path, names: Iterable[str]) -> None:
    """Note that a store of these names was erased, so that a second run is not taken for a typo."""
    known = _erased(state_dir) | set(map(digest, names))
    state_files.replace(state_dir / ERASED_FILE, "\n".join(sorted(known)).encode())


def was_erased(state_dir: Path, name: str) -> bool:
    return digest(name) in _erased(state_dir)


def _erased(state_dir: Path) -> set[str]:
    path = state_dir / ERASED_FILE
    return set(path.read_text().split()) if path.exists() else set()
