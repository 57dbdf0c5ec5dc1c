"""The tables of memory.db that say who has mounted stores, and with which access."""

import sqlite3
from collections.abc import Iterable

from sidewatch.findings.records import Finding
from sidewatch.findings.rules.read_only import ACCESS_MISMATCH
from sidewatch.stores.mounts import MountRecord

KEEP_DAYS = 400
"""How long a store's kinds of access are remembered. It may be written only once a year."""


def is_first_write(finding: Finding) -> bool:
    return (finding.rule, finding.reason) == (ACCESS_MISMATCH.name, "first_write")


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
        # A sender's word alone must not use up the ticket for a first write. `note_write` does.
        if mount.hub and mount.attached_as == "read_write" and self.was_only_read_only(mount, ()):
            return
        if mount.store_id and mount.attached_as != "unknown":
            self._db.execute(
                "INSERT INTO accesses VALUES (?,?,?,?)"
                " ON CONFLICT (store_id, access) DO UPDATE SET time = excluded.time",
                (mount.store_id, mount.attached_as, mount.id, mount.updated),
            )

    def note_write(self, finding: Finding) -> None:
        """Remember a store as writable, if this is the ticket for its first write."""
        if finding.store_id and is_first_write(finding):
            row = finding.store_id, "read_write", finding.id, finding.time
            self._db.execute("INSERT OR IGNORE INTO accesses VALUES (?,?,?,?)", row)

    def was_only_read_only(self, mount: MountRecord, unsaved: Iterable[MountRecord]) -> bool:
        """True if this mount's store was attached before, and each time as read_only."""
        query = "SELECT access, first_mount FROM accesses WHERE store_id = ?"
        first = {m.attached_as: m.id for m in [*unsaved][::-1] if m.store_id == mount.store_id}
        first.update(self._db.execute(query, (mount.store_id,)))
        return "read_only" in first and first.get("read_write", mount.id) == mount.id

    def trim(self, workers_before: float, accesses_before: float) -> None:
        self._db.execute("DELETE FROM workers WHERE time < ?", (workers_before,))
        self._db.execute("DELETE FROM accesses WHERE time < ?", (accesses_before,))
