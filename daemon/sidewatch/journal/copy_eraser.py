"""Erase the copies of ended mounts from memory.db, where an agent's shell can read them."""

import sqlite3
import time
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from sidewatch.journal import database, privacy
from sidewatch.journal.copies import IN_A_FINDING, Copies
from sidewatch.stores.saving import Update

GRACE_SECONDS, GRACE_BYTES = 120.0, 64 * 1024 * 1024
"""How long, and how many of, the erased copies stay in the daemon's own memory."""
SENT_CURSOR = "copies sent"
"""The cursor in spans.db with the last revision of a change whose copies have left the host."""
REWRITE_SHARE = 0.02
"""The most of its time that the memory thread spends on rewriting the table."""

_ANY_MOUNT = "SELECT 1 FROM mounts WHERE store = ?"
_CHANGED_IN_LIVE_MOUNTS = """
SELECT json_extract(c.body, '$.before_sha256'), json_extract(c.body, '$.sha256')
FROM mounts m JOIN changes c ON c.time >= json_extract(m.body, '$.started') AND c.store = m.store
WHERE m.ended IS NULL
    AND json_extract(c.body, '$.session_id') IS json_extract(m.body, '$.session_id')
"""
_CHANGED_SINCE = """
SELECT json_extract(c.body, '$.before_sha256'), json_extract(c.body, '$.sha256')
FROM revisions r JOIN changes c USING (id) WHERE r.kind = 'changes' AND r.number > ?
"""


class ErasedCopy(NamedTuple):
    store: str
    data: bytes
    erased_at: float


class CopyEraser:
    """Leaves only the copies that a finding names, that a live mount has, or that are inherited.

    The copies of a change also stay while they have yet to be sent to the fleet.

    A content check can finish after its mount has ended. So an erased copy stays in the daemon's
    memory for a while, and goes back into the journal if a finding then names it.
    """

    def __init__(self, db: sqlite3.Connection, copies: Copies) -> None:
        self._db, self._copies = db, copies
        self._erased: OrderedDict[bytes, ErasedCopy] = OrderedDict()
        self._erased_bytes = 0
        # A crash may have come between any two of these steps, so a start takes them all.
        self._must_look = self._must_rewrite = self._must_empty_log = True
        self._next_rewrite = 0.0
        self._waiting_at: float | None = None
        """How far the fleet had come, if copies were left for it at the last look."""

    def recall(self, sha256: str) -> bytes | None:
        """A copy that was erased a moment ago."""
        copy = self._erased.get(bytes.fromhex(sha256))
        return copy.data if copy else None

    def restore_for(self, update: Update, wall: float) -> None:
        """Put back the erased copies that an update needs. Call it in the update's transaction."""
        if self._erased:
            for sha256 in self._erased.keys() & _needed_by(update):
                copy = self._erased[sha256]
                # A store with no mount left has been purged, and its name must not come back.
                if self._db.execute(_ANY_MOUNT, (copy.store,)).fetchone():
                    self._copies.add(sha256, copy.store, copy.data, wall)
        ended = any(mount.ended for mount in update.mounts.values())
        stores = {store for store, _ in update.contents.values()} | {
            change.store for change in update.changes.values()
        }
        live = "SELECT 1 FROM mounts WHERE store = ? AND ended IS NULL"
        if ended or not all(self._db.execute(live, (store,)).fetchone() for store in stores):
            self.look_again()

    def look_again(self) -> None:
        self._must_look = True

    def erase(self, sent: float) -> bool:
        """Erase what is not needed. Returns True if bytes may be left, and it must run again.

        `sent` is the position of SENT_CURSOR.
        """
        if self._must_look or self._waiting_at not in (None, sent):
            self._delete_unneeded(sent)
            self._must_look = False
        if self._must_rewrite and time.monotonic() >= self._next_rewrite:
            self._rewrite_table()
        if self._must_empty_log:
            self._must_empty_log = not privacy.empty_log(self._db)
        return self._must_rewrite or self._must_empty_log or self._waiting_at is not None

    def forget_old(self) -> None:
        oldest_kept = time.monotonic() - GRACE_SECONDS
        while self._erased:
            sha256, copy = next(iter(self._erased.items()))
            if copy.erased_at >= oldest_kept and self._erased_bytes <= GRACE_BYTES:
                return
            self._erased_bytes -= len(self._erased.pop(sha256).data)

    def _delete_unneeded(self, sent: float) -> None:
        db = self._db
        with database.transaction(db):
            query = "SELECT sha256 FROM contents WHERE inherited = 0 AND pinned < ?"
            unneeded = {sha256 for [sha256] in db.execute(query, (IN_A_FINDING,))}
            if unneeded:
                unneeded -= self._copies.mounted().keys()
                for pair in db.execute(_CHANGED_IN_LIVE_MOUNTS):
                    unneeded.difference_update(_as_bytes(pair))
            unsent = {h for pair in db.execute(_CHANGED_SINCE, (sent,)) for h in _as_bytes(pair)}
            self._waiting_at = sent if unneeded & unsent else None
            for sha256 in unneeded - unsent:
                self._remember(sha256)
                db.execute("DELETE FROM contents WHERE sha256 = ?", (sha256,))
                self._must_rewrite = self._must_empty_log = True

    def _remember(self, sha256: bytes) -> None:
        query = "SELECT store, data FROM contents WHERE sha256 = ?"
        store, data = self._db.execute(query, (sha256,)).fetchone()
        if self._erased.pop(sha256, None) is None:
            self._erased_bytes += len(data)
        self._erased[sha256] = ErasedCopy(store, data, time.monotonic())
        self.forget_old()

    def _rewrite_table(self) -> None:
        began = time.monotonic()
        database.rewrite_table(self._db, "contents")
        self._must_rewrite, self._must_empty_log = False, True
        self._next_rewrite = began + (time.monotonic() - began) / REWRITE_SHARE


def _needed_by(update: Update) -> set[bytes]:
    needed = set(_as_bytes(update.cited))
    for change in update.changes.values():
        needed.update(_as_bytes((change.before_sha256, change.sha256)))
    for files in update.files.values():
        needed.update(entry.sha256 for entry in files.values() if entry)
    return needed


def _as_bytes(hashes: Iterable[str | None]) -> list[bytes]:
    return [bytes.fromhex(sha256) for sha256 in hashes if sha256]
