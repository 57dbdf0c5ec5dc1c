"""The findings that someone has seen. Commands write this file, and the daemon only reads it."""

import contextlib
import fcntl
import getpass
import os
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any

import msgspec

from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Finding, Record
from sidewatch.journal import state_files
from sidewatch.text import from_path

FILE = "acks.json"
MAX_NOTE = 1000
RETIRED = "host "
"""The prefix of the id, before a host's name, that marks a silent host as known to be gone."""


class Ack(Record, frozen=True, kw_only=True):
    """Someone's acknowledgement of one finding."""

    id: str
    """The id of the finding."""
    time: float
    by: str
    note: str | None = None
    for_good: bool = False
    """If true, it outlasts the finding, and so covers a content finding that is made again."""


def user() -> str:
    try:
        return from_path(os.environ.get("SUDO_USER") or getpass.getuser())
    except (KeyError, OSError):  # A container's uid need not have a name.
        return f"uid {os.getuid()}"


def read(state_dir: Path) -> dict[str, Ack]:
    path = state_dir / FILE
    try:
        return {ack.id: ack for ack in msgspec.json.decode(path.read_bytes(), type=list[Ack])}
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        raise SidewatchError(f"cannot read {path}: {error}") from error


def add(state_dir: Path, acks: list[Ack], kept_since: float) -> None:
    with _locked(state_dir):
        merged = read(state_dir) | {ack.id: ack for ack in acks}
        _save(state_dir, [ack for ack in merged.values() if ack.for_good or ack.time >= kept_since])


def rewrite(state_dir: Path, change: Callable[[dict[str, Any]], dict[str, Any] | None]) -> None:
    """Replace each acknowledgement by what `change` makes of its fields. None deletes it."""
    with _locked(state_dir):
        old = [msgspec.to_builtins(ack) for ack in read(state_dir).values()]
        if (new := list(filter(None, map(change, old)))) != old:
            _save(state_dir, msgspec.convert(new, list[Ack]))


@contextlib.contextmanager
def _locked(state_dir: Path) -> Iterator[None]:
    folder = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _save(state_dir: Path, acks: list[Ack]) -> None:
    state_files.replace(state_dir / FILE, msgspec.json.encode(acks))


class AcceptedFindings:
    """Tells the daemon whether a finding was accepted for good."""

    def __init__(self, state_dir: Path, in_settings: Callable[[], Container[str]]) -> None:
        self._state_dir, self._in_settings, self._changed = state_dir, in_settings, 0
        self._ids: set[str] = set()

    def __call__(self, finding: Finding) -> bool:
        if not finding.fingerprint:
            return False
        with contextlib.suppress(OSError, SidewatchError):  # In doubt it alerts.
            if (changed := (self._state_dir / FILE).stat().st_mtime_ns) != self._changed:
                self._ids = {ack.id for ack in read(self._state_dir).values() if ack.for_good}
                self._changed = changed
        return finding.id in self._ids or finding.id in self._in_settings()
