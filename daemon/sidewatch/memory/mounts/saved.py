"""What the journal knew of the roots and mounts when sidewatch last stopped."""

import time

from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import StoreJournal

HOOK_SECONDS = 3.0
"""How long a verdict waits for a hook to reconnect, as after a restart."""
LATE_ROOT_SECONDS = 60.0
"""How long a mount is waited for whose root is absent or another, as before a volume mounts."""


class Saved:
    def __init__(self, journal: StoreJournal) -> None:
        self.mounts = journal.live_mounts()
        """Those that have not been found again."""
        self.roots = journal.roots()
        self._give_up_at = time.monotonic() + LATE_ROOT_SECONDS

    def take_gone(self, listed: dict[str, tuple[int, int]], now: float) -> list[MountRecord]:
        """The mounts that ended meanwhile, by the identities of the roots that were listed."""
        gone = [
            record
            for record in self.mounts.values()
            if now >= self._give_up_at
            or (record.root in listed and record.root_identity in (None, listed[record.root]))
        ]
        return [self.mounts.pop(record.id) for record in gone]
