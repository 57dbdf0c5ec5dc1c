"""The tables of memory.db that say who has mounted stores, and with which access."""

import sqlite3

from sidewatch.findings.records import Finding
from sidewatch.findings.rules.read_only import ACCESS_MISMATCH
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import Update

KEEP_DAYS = 400
"""How long a store's kinds of access are remembered. It may be written only once a year."""


class Attachments:
    """Remembers the uids of workers, and each access with which a store was attached."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def save(self, mount: MountRecord) -> None:
        if mount.is_canary:
            return
        if mount.worker_uid is not None:
            row = mount.worker_uid, mount.updated
            self._db.execute("INSERT OR REPLACE INTO workers VALUES (?,?)", row)
        if not mount.store_id or mount.attached_as == "unknown":
            return
        # A store that was only read_only stays so until it is written. `note_write` hears of that.
        if mount.attached_as == "read_only" or self._accesses(mount.store_id) != {"read_only"}:
            self._note_access(mount.store_id, mount.attached_as, mount.updated)

    def note_write(self, finding: Finding) -> None:
        """Remember a store as writable, if this is the ticket for its first write."""
        if finding.store_id and _is_first_write(finding):
            self._note_access(finding.store_id, "read_write", finding.time)

    def has_any(self) -> bool:
        """True if some store's access is known, which only a hook can tell."""
        return bool(self._db.execute("SELECT 1 FROM accesses LIMIT 1").fetchall())

    def was_only_read_only(self, store_id: str | None, unsaved: Update) -> bool:
        """True if a store was first attached read_only, and has had no ticket for a write since."""
        if any(f.store_id == store_id and _is_first_write(f) for f in unsaved.findings.values()):
            return False
        mounts = (mount for mount in unsaved.mounts.values() if mount.store_id == store_id)
        first = next((m.attached_as for m in mounts if m.attached_as != "unknown"), None)
        if store_id is None:
            return False
        known = self._accesses(store_id)
        return known == {"read_only"} if known else first == "read_only"

    def trim(self, workers_before: float, accesses_before: float) -> None:
        self._db.execute("DELETE FROM workers WHERE time < ?", (workers_before,))
        self._db.execute("DELETE FROM accesses WHERE time < ?", (accesses_before,))

    def _accesses(self, store_id: str) -> set[str]:
        rows = self._db.execute("SELECT access FROM accesses WHERE store_id = ?", (store_id,))
        return {access for (access,) in rows}

    def _note_access(self, store_id: str, access: str, time: float) -> None:
        self._db.execute("INSERT OR REPLACE INTO accesses VALUES (?,?,?)", (store_id, access, time))


def _is_first_write(finding: Finding) -> bool:
    return (finding.rule, finding.reason) == (ACCESS_MISMATCH.name, "first_write")
