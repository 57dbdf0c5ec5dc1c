"""The copies of files in memory.db: what keeps each one there, and which go first."""

import sqlite3
from collections.abc import Iterable

import msgspec

from sidewatch.stores.files import Entry

UNNAMED, IN_A_CHANGE, IN_A_FINDING = -1, 0, 1
"""The values of `contents.pinned`."""


class Copies:
    """The table of copies of files, kept within its budget by dropping the least needed."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._bytes = 0
        self._unused: set[bytes] = set()
        """The copies that nothing needed at the last trim. They go if the next finds the same.

        One trim is not enough, since a copy's file may still have been waiting for its verdict.
        """
        self.mount_ended = True

    def add(self, sha256: bytes, store: str, data: bytes, wall: float) -> None:
        # Its time says when it was last seen on disk, to the hour, to spare most of the writes.
        written = self._db.execute(
            "INSERT INTO contents (sha256, store, time, pinned, size, data, inherited)"
            " VALUES (?,?,?,?,?,?,0)"
            " ON CONFLICT (sha256) DO UPDATE SET time = excluded.time"
            " WHERE time < excluded.time - 3600",
            (sha256, store, wall, UNNAMED, len(data), data),
        ).rowcount
        self._bytes += len(data) * written
        self._unused.discard(sha256)

    def pin(self, hashes: Iterable[str | None], worth: int, wall: float) -> None:
        """Note that a change or a finding names these copies. No copy's worth is lowered."""
        self._db.executemany(
            "UPDATE contents SET pinned = ?1, time = ?2 WHERE sha256 = ?3 AND pinned <= ?1",
            [(worth, wall, bytes.fromhex(sha256)) for sha256 in set(hashes) if sha256],
        )

    def trim(self, before: float, budget: int) -> None:
        db = self._db
        db.execute("DELETE FROM contents WHERE pinned IN (-1, 0, 1) AND time < ?", (before,))
        if self.mount_ended or self._unused:
            unnamed = db.execute("SELECT sha256 FROM contents WHERE pinned = ?", (UNNAMED,))
            unused = {sha256 for [sha256] in unnamed} - self.mounted().keys()
            db.executemany("DELETE FROM contents WHERE sha256 = ?", zip(unused & self._unused))
            self._unused, self.mount_ended = unused - self._unused, False
        self._bytes = int(db.execute("SELECT total(size) FROM contents").fetchone()[0])
        self.fit(budget)

    def fit(self, budget: int) -> None:
        """Delete the least needed copies if all are over the budget, down to 90% of it."""
        if self._bytes <= budget and budget:
            return
        query = "SELECT sha256, pinned, size FROM contents ORDER BY time"
        copies = self._db.execute(query).fetchall()
        mounted = self.mounted() if copies else {}

        def worth(copy: tuple[bytes, int, int]) -> tuple[bool, ...]:
            sha256, pinned, _ = copy
            in_read_only = mounted.get(sha256, False)
            return pinned == IN_A_FINDING, in_read_only, pinned == IN_A_CHANGE, sha256 in mounted

        total, doomed = sum(size for _, _, size in copies), []
        if total > budget or not budget:
            for sha256, _, size in sorted(copies, key=worth):
                if budget and total <= budget * 0.9:
                    break
                doomed.append((sha256,))
                total -= size
        self._db.executemany("DELETE FROM contents WHERE sha256 = ?", doomed)
        self._bytes = total

    def mounted(self) -> dict[bytes, bool]:
        """Return the hash of each file on disk now, and whether a read_only store has it."""
        decode = msgspec.msgpack.Decoder(Entry).decode
        query = (
            "SELECT id, json_extract(body, '$.access') IS 'read_only' AS read_only FROM mounts"
            " WHERE ended IS NULL ORDER BY read_only"
        )
        return {
            decode(entry).sha256: bool(read_only)
            for mount, read_only in self._db.execute(query).fetchall()
            for [entry] in self._db.execute("SELECT entry FROM files WHERE mount_id = ?", (mount,))
        }
