"""What the daemon has not been able to save, kept where a full disk cannot stop it being said.

The file has its full size from the start, and is only ever overwritten in place.
"""

import contextlib
import os
import time
from pathlib import Path

import msgspec

FILE, SIZE = "shortfall.json", 1024


class Shortfall(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the daemon has failed to save: now, and when an earlier daemon ended."""

    since: float | None = None
    """When writes began to fail, if they still do."""
    unsaved: dict[str, int] = {}
    """What waits in the daemon's memory, by kind."""
    lost_at: float | None = None
    lost: dict[str, int] = {}
    """What was waiting when an earlier daemon ended."""


def read(state_dir: Path) -> Shortfall | None:
    """Return the recorded shortfall, or None if its file is missing or cannot be read."""
    try:
        return msgspec.json.decode((state_dir / FILE).read_bytes(), type=Shortfall)
    except (OSError, msgspec.DecodeError):
        return None


class ShortfallFile:
    """The daemon's writer of that file. What the last daemon left unsaved is noted as lost."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / FILE
        self._written: Shortfall | None = None
        last = read(state_dir) or Shortfall()
        if last.unsaved:
            self._now = Shortfall(lost_at=last.since, lost=last.unsaved)
        else:
            self._now = Shortfall(lost_at=last.lost_at, lost=last.lost)
        self.update(failing=False, unsaved={})

    def update(self, failing: bool, unsaved: dict[str, int]) -> None:
        since = (self._now.since or time.time()) if failing else None
        self._now = msgspec.structs.replace(self._now, since=since, unsaved=unsaved)
        if self._now != self._written:
            with contextlib.suppress(OSError):
                descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
                with open(descriptor, "wb") as file:
                    file.write(msgspec.json.encode(self._now).ljust(SIZE))
                self._written = self._now
