"""memory.db: mounts, their files, changes, copies, growth, and the findings about stores."""

import os
import sqlite3
import time
from pathlib import Path

import msgspec

from sidewatch.config.settings import Journal
from sidewatch.findings.records import Change, Finding
from sidewatch.journal import database, formats, tables
from sidewatch.stores.files import Entry
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import Update

MAX_ROWS = 200_000
"""Of findings, and of changes."""
GROWTH_DAYS = 90
_PAGE = 1000


class MemoryReader:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    @classmethod
    def open(cls, state_dir: Path) -> "MemoryReader":
        return cls(database.open_reader(state_dir, formats.MEMORY))

    def close(self) -> None:
        self.db.close()

    def version(self) -> int:
        """Changes whenever another connection commits."""
        return int(self.db.execute("PRAGMA data_version").fetchone()[0])

    def live_mounts(self) -> dict[str, MountRecord]:
        query = "SELECT body FROM mounts WHERE ended IS NULL"
        return {record.id: record for record in tables.records(self.db, MountRecord, query)}

    def latest_mounts(self) -> list[MountRecord]:
        """The last mount of each store."""
        query = "SELECT body FROM (SELECT body, store, max(updated) FROM mounts GROUP BY store)"
        return list(tables.records(self.db, MountRecord, query))

    def files(self, mount_id: str) -> dict[str, Entry]:
        decode = msgspec.msgpack.Decoder(Entry).decode
        rows = self.db.execute("SELECT path, entry FROM files WHERE mount_id = ?", (mount_id,))
        return {os.fsdecode(path): decode(entry) for path, entry in rows}

    def content(self, sha256: str | None) -> bytes | None:
        query = "SELECT data FROM contents WHERE sha256 = ?"
        row = self.db.execute(query, (bytes.fromhex(sha256 or ""),)).fetchone()
        return bytes(row[0]) if row else None

    def growth(self, store: str, hours: int) -> list[tuple[int, int, int]]:
        """The hour, files and bytes of each sample."""
        query = "SELECT hour, files, bytes FROM growth WHERE store = ? AND hour > ? ORDER BY hour"
        return self.db.execute(query, (store, time.time() // 3600 - hours)).fetchall()

    def last_change_before(self, when: float) -> int:
        query = "SELECT seq FROM changes WHERE time < ? ORDER BY time DESC LIMIT 1"
        return int((self.db.execute(query, (when,)).fetchone() or [0])[0])

    def has_finding(self, finding_id: str) -> bool:
        query = "SELECT 1 FROM findings WHERE id = ?"
        return self.db.execute(query, (finding_id,)).fetchone() is not None

    def last_finding(self) -> int:
        query = "SELECT seq FROM sqlite_sequence WHERE name = 'findings'"
        return int((self.db.execute(query).fetchone() or [0])[0])

    def changes_after(self, seq: int) -> list[tuple[int, Change]]:
        query = f"SELECT seq, body FROM changes WHERE seq > ? ORDER BY seq LIMIT {_PAGE}"
        return [(n, msgspec.json.decode(b, type=Change)) for n, b in self.db.execute(query, (seq,))]

    def findings_after(self, seq: int) -> list[tuple[int, Finding]]:
        query = f"SELECT seq, body FROM findings WHERE seq > ? ORDER BY seq LIMIT {_PAGE}"
        return [
            (n, msgspec.json.decode(b, type=Finding)) for n, b in self.db.execute(query, (seq,))
        ]

    def bypasses_after(self, when: float) -> list[Finding]:
        query = "SELECT body FROM findings WHERE time > ? AND rule = 'bypass_write' ORDER BY time"
        return list(tables.records(self.db, Finding, query, when))

    def latest_findings(self, since: float) -> list[Finding]:
        """The last one of each rule in each store."""
        query = (
            "SELECT body FROM (SELECT body, max(time) FROM findings WHERE time > ?"
            " GROUP BY rule, store)"
        )
        return list(tables.records(self.db, Finding, query, since))


class MemoryJournal(MemoryReader):
    def __init__(self, state_dir: Path) -> None:
        super().__init__(database.open_writer(state_dir, formats.MEMORY))
        self.db.execute("PRAGMA secure_delete = ON")  # A copy may hold a secret.
        self._clock = database.RetentionClock()
        self._content_bytes = 0

    def bytes_used(self) -> int:
        return database.bytes_used(self.db)

    def apply(self, update: Update, content_budget: int) -> None:
        db, wall = self.db, time.time()
        with database.transaction(db):
            for mount_id, files in update.files.items():
                self._save_files(mount_id, files)
            for record in update.mounts.values():
                self._save_mount(record)
            for sha256, (store, data) in update.contents.items():
                if len(data) <= content_budget:
                    self._save_content(sha256, store, data, wall)
            db.executemany(
                "INSERT OR IGNORE INTO changes (id, time, store, body) VALUES (?,?,?,?)",
                [(c.id, c.time, c.store, tables.body(c)) for c in update.changes],
            )
            for finding in update.findings:
                tables.add_finding(db, finding)
                hashes = filter(None, (finding.before_sha256, finding.after_sha256))
                pins = [(wall, bytes.fromhex(sha256)) for sha256 in hashes]
                db.executemany("UPDATE contents SET pinned = 1, time = ? WHERE sha256 = ?", pins)
            db.executemany(
                "UPDATE findings SET body = json_insert(body, '$.overwritten_at', ?2)"
                " WHERE id = ?1",
                update.overwritten.items(),
            )
            if self._content_bytes > content_budget:
                self._fit_contents(content_budget)

    def trim(self, settings: Journal, content_budget: int) -> None:
        db, before = self.db, self._clock.days_ago(settings.max_age_days)
        with database.transaction(db):
            tables.trim(db, "findings", "time", before, MAX_ROWS)
            tables.trim(db, "changes", "time", before, MAX_ROWS)
            db.execute("DELETE FROM mounts WHERE ended < ?", (before,))
            db.execute("DELETE FROM contents WHERE pinned IN (0, 1) AND time < ?", (before,))
            db.execute(
                "DELETE FROM growth WHERE hour < ?", (self._clock.days_ago(GROWTH_DAYS) // 3600,)
            )
            self._fit_contents(content_budget)

    def _save_files(self, mount_id: str, files: dict[str, Entry | None]) -> None:
        encode = msgspec.msgpack.encode
        kept = [(mount_id, os.fsencode(path), encode(e)) for path, e in files.items() if e]
        gone = [(mount_id, os.fsencode(path)) for path, entry in files.items() if not entry]
        tables.insert(self.db, "INSERT OR REPLACE INTO files", kept)
        self.db.executemany("DELETE FROM files WHERE mount_id = ? AND path = ?", gone)

    def _save_mount(self, record: MountRecord) -> None:
        row = record.id, record.store, record.updated, record.ended, tables.body(record)
        self.db.execute("INSERT OR REPLACE INTO mounts VALUES (?,?,?,?,?)", row)
        if record.ended:
            self.db.execute("DELETE FROM files WHERE mount_id = ?", (record.id,))
        if record.files and not record.is_canary:
            # The hour's largest, since a download or a teardown passes through every smaller size.
            self.db.execute(
                "INSERT INTO growth VALUES (?,?,?,?) ON CONFLICT DO UPDATE SET"
                " files = max(files, excluded.files), bytes = max(bytes, excluded.bytes)",
                (record.history_key, int(record.updated // 3600), record.files, record.bytes),
            )

    def _save_content(self, sha256: bytes, store: str, data: bytes, wall: float) -> None:
        # Its time says when it was last seen on disk, to the hour, to spare most of the writes.
        self._content_bytes += (
            len(data)
            * self.db.execute(
                "INSERT INTO contents (sha256, store, time, pinned, size, data)"
                " VALUES (?,?,?,0,?,?)"
                " ON CONFLICT DO UPDATE SET time = excluded.time WHERE time < excluded.time - 3600",
                (sha256, store, wall, len(data), data),
            ).rowcount
        )

    def _fit_contents(self, budget: int) -> None:
        [total] = self.db.execute("SELECT total(size) FROM contents").fetchone()
        doomed = []
        if total > budget:
            for seq, size in self.db.execute(
                "SELECT seq, size FROM contents ORDER BY pinned, time"
            ):
                if budget and total <= budget * 0.95:
                    break
                doomed.append((seq,))
                total -= size
        self.db.executemany("DELETE FROM contents WHERE seq = ?", doomed)
        self._content_bytes = int(total)
