"""The tables of memory.db in which the content checks remember. They hold only hashes."""

import sqlite3
import time

from sidewatch.journal import tables
from sidewatch.stores.checked import Checked, Sighting
from sidewatch.stores.saving import Update

MAX_ROWS = 500_000
"""The most rows in each table. A version that is forgotten is only checked again."""


class CheckTables:
    """Reads and writes which versions were checked, and which matches were seen in a store."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def checked(self, file_id: str, sha256: bytes) -> Checked | None:
        query = "SELECT time, rules, finding_ids FROM checked WHERE file_id = ? AND sha256 = ?"
        row = self._db.execute(query, (file_id, sha256)).fetchone()
        return Checked(row[0], row[1], tuple(row[2].split())) if row else None

    def knows_file(self, file_id: str) -> bool:
        query = "SELECT 1 FROM checked WHERE file_id = ? LIMIT 1"
        return self._db.execute(query, (file_id,)).fetchone() is not None

    def sighting(self, sighting_id: str) -> Sighting | None:
        query = "SELECT finding_id, held, session FROM sightings WHERE id = ?"
        row = self._db.execute(query, (sighting_id,)).fetchone()
        return Sighting(row[0], bool(row[1]), row[2]) if row else None

    def save(self, update: Update) -> None:
        versions = [
            (None, each.time, *key, each.rules, " ".join(each.finding_ids))
            for key, each in update.checked.items()
        ]
        sightings = [(None, time.time(), key, *each) for key, each in update.sightings.items()]
        tables.insert(self._db, "INSERT OR REPLACE INTO checked", versions)
        tables.insert(self._db, "INSERT OR REPLACE INTO sightings", sightings)

    def trim(self, before: float) -> list[int]:
        return [
            tables.trim(self._db, t, "time", before, MAX_ROWS) for t in ("checked", "sightings")
        ]
