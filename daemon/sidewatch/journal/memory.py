"""memory.db: mounts, their files, changes, copies, growth, and the findings about stores."""

import math
import os
import sqlite3
import time
from pathlib import Path

import msgspec

from sidewatch.config.settings import Journal
from sidewatch.findings.records import Change, Finding
from sidewatch.journal import attachments, database, formats, privacy, tables
from sidewatch.journal.checks import CheckTables
from sidewatch.journal.copies import IN_A_CHANGE, IN_A_FINDING, Copies
from sidewatch.journal.copy_eraser import SENT_CURSOR, CopyEraser
from sidewatch.journal.spans import SpanReader
from sidewatch.stores.files import Entry, PathHistory
from sidewatch.stores.mounts import MountRecord, latest_of_each_store
from sidewatch.stores.saving import Update

MAX_ROWS = 200_000
"""The most findings that are kept, and likewise changes, and mounts that have ended."""
GROWTH_DAYS = 90
_PAGE = 1000


class MemoryReader:
    """The queries of memory.db, on one connection."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    @classmethod
    def open(cls, state_dir: Path, leave_no_files: bool = False) -> "MemoryReader":
        return cls(database.open_reader(state_dir, formats.MEMORY, leave_no_files))

    def close(self) -> None:
        self.db.close()

    def version(self) -> int:
        """Return a number that changes whenever another connection commits."""
        return int(self.db.execute("PRAGMA data_version").fetchone()[0])

    def shell_can_read(self) -> bool:
        """True if the shell of any worker that has had a mount may be able to read the journal."""
        uids = [uid for [uid] in self.db.execute("SELECT uid FROM workers").fetchall()]
        if not uids:
            return False
        [_, _, file] = self.db.execute("PRAGMA database_list").fetchall()[0]
        return privacy.shell_can_read(Path(file).parent, uids)

    def has_ended_mount(self, start: float, end: float) -> bool:
        """True if a mount that was there between these times has ended."""
        query = (
            "SELECT 1 FROM mounts WHERE ended >= ? AND json_extract(body, '$.started') <= ? LIMIT 1"
        )
        return bool(self.db.execute(query, (start, end)).fetchall())

    def live_mounts(self) -> dict[str, MountRecord]:
        """Return this machine's mounts that have not ended. A hub's senders' are not among them."""
        own = "json_extract(body, '$.hub') IS NULL"
        query = f"SELECT body FROM mounts WHERE ended IS NULL AND {own}"
        return {record.id: record for record in tables.records(self.db, MountRecord, query)}

    def has_sandboxes(self) -> bool:
        """True if this is a hub's journal, going by the mounts that ended last."""
        latest = f"SELECT body FROM mounts ORDER BY ended DESC LIMIT {_PAGE}"
        query = f"SELECT 1 FROM ({latest}) WHERE json_extract(body, '$.hub') IS NOT NULL LIMIT 1"
        return bool(self.db.execute(query).fetchall())

    def latest_mounts(self, where: str = "1", *values: object) -> list[MountRecord]:
        query = (
            f"SELECT body FROM (SELECT body, max(updated) FROM mounts WHERE {where}"
            " GROUP BY store, json_extract(body, '$.store_id'))"
        )
        return latest_of_each_store(tables.records(self.db, MountRecord, query, *values))

    def last_mount(self, store: str) -> MountRecord | None:
        query = "SELECT body FROM mounts WHERE store = ? ORDER BY updated DESC LIMIT 1"
        return next(tables.records(self.db, MountRecord, query, store), None)

    def mount(self, mount_id: str) -> MountRecord | None:
        query = "SELECT body FROM mounts WHERE id = ?"
        return next(tables.records(self.db, MountRecord, query, mount_id), None)

    def change(self, change_id: str) -> Change | None:
        query = "SELECT body FROM changes WHERE id = ?"
        return next(tables.records(self.db, Change, query, change_id), None)

    def histories(self, mount_id: str) -> dict[str, PathHistory]:
        decode = msgspec.msgpack.Decoder(PathHistory).decode
        rows = self.db.execute("SELECT path, body FROM histories WHERE mount_id = ?", (mount_id,))
        return {path: decode(body) for path, body in rows}

    def latest_changes(self, count: int) -> list[Change]:
        query = "SELECT body FROM changes ORDER BY seq DESC LIMIT ?"
        return [*tables.records(self.db, Change, query, count)][::-1]

    def roots(self) -> dict[str, int]:
        return dict(self.db.execute("SELECT path, changed_ns FROM roots"))

    def files(self, mount_id: str) -> dict[str, Entry]:
        decode = msgspec.msgpack.Decoder(Entry).decode
        rows = self.db.execute("SELECT path, entry FROM files WHERE mount_id = ?", (mount_id,))
        return {os.fsdecode(path): decode(entry) for path, entry in rows}

    def content(self, sha256: str | None) -> bytes | None:
        """Return the copy with this hash or start of a hash, if one is kept."""
        query, start = "SELECT data FROM contents WHERE sha256 BETWEEN ? AND ?", sha256 or ""
        bounds = bytes.fromhex(start), bytes.fromhex(start.ljust(64, "f"))
        row = self.db.execute(query, bounds).fetchone() if start else None
        return bytes(row[0]) if row else None

    def growth(self, store: str, hours: int) -> list[tuple[int, int, int]]:
        """The hour, files and bytes of each sample."""
        query = "SELECT hour, files, bytes FROM growth WHERE store = ? AND hour > ? ORDER BY hour"
        return self.db.execute(query, (store, time.time() // 3600 - hours)).fetchall()

    def last_change_before(self, when: float) -> int:
        query = "SELECT seq FROM changes WHERE time < ? ORDER BY time DESC LIMIT 1"
        return int((self.db.execute(query, (when,)).fetchone() or [0])[0])

    def finding(self, finding_id: str) -> Finding | None:
        query = "SELECT body FROM findings WHERE id = ?"
        return next(tables.records(self.db, Finding, query, finding_id), None)

    def has_finding(self, finding_id: str) -> bool:
        query = "SELECT 1 FROM findings WHERE id = ?"
        return self.db.execute(query, (finding_id,)).fetchone() is not None

    def last_finding(self) -> int:
        query = "SELECT seq FROM sqlite_sequence WHERE name = 'findings'"
        return int((self.db.execute(query).fetchone() or [0])[0])

    def last_revision(self) -> int:
        query = "SELECT seq FROM sqlite_sequence WHERE name = 'revisions'"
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
        """Each content finding, and the last of each other rule and severity in each store."""
        query = (
            "SELECT body FROM (SELECT body, max(time) FROM findings WHERE time > ?"
            " GROUP BY rule, store, json_extract(body, '$.severity'),"
            " CASE WHEN json_extract(body, '$.fingerprint') IS NOT NULL THEN id END)"
        )
        return list(tables.records(self.db, Finding, query, since))


class MemoryJournal(MemoryReader):
    """The writer of memory.db. It saves each update in one transaction, and applies retention."""

    def __init__(self, state_dir: Path) -> None:
        super().__init__(database.open_writer(state_dir, formats.MEMORY))
        self.db.execute("PRAGMA secure_delete = ON")  # A copy may hold a secret.
        self._clock = database.RetentionClock()
        self._copies, self.checks = Copies(self.db), CheckTables(self.db)
        self._eraser, self._state_dir = CopyEraser(self.db, self._copies), state_dir
        self._spans: SpanReader | None = None
        self._attachments = attachments.Attachments(self.db)

    def content(self, sha256: str | None) -> bytes | None:
        data = super().content(sha256)
        return self._eraser.recall(sha256) if data is None and sha256 else data

    def erase_notes(self, settings: Journal) -> bool:
        """Erase ended mounts' copies if a shell can read them. True if it must run again."""
        self._eraser.forget_old()
        if settings.keep_notes or not self.shell_can_read():
            return False
        if self._spans is None and (self._state_dir / formats.SPANS.file).exists():
            self._spans = SpanReader.open(self._state_dir)
        cursors = self._spans.cursors() if self._spans else {}
        return self._eraser.erase(cursors.get(SENT_CURSOR, math.inf))

    def close(self) -> None:
        if self._spans:
            self._spans.db.close()
        super().close()

    def has_had_hook(self) -> bool:
        return self._attachments.has_any()

    def was_only_read_only(self, store_id: str | None, unsaved: Update) -> bool:
        return self._attachments.was_only_read_only(store_id, unsaved)

    def bytes_used(self) -> int:
        return database.bytes_used(self.db)

    def apply(self, update: Update, content_budget: int) -> None:
        db, copies, wall = self.db, self._copies, time.time()
        with database.transaction(db):
            db.executemany("DELETE FROM files WHERE mount_id = ?", zip(update.relisted))
            for mount_id, files in update.files.items():
                self._save_files(mount_id, files)
            histories = [
                (mount_id, path, msgspec.msgpack.encode(history))
                for mount_id, paths in update.histories.items()
                for path, history in paths.items()
            ]
            tables.insert(db, "INSERT OR REPLACE INTO histories", histories)
            for record in update.mounts.values():
                self._save_mount(record)
            db.executemany("INSERT OR REPLACE INTO roots VALUES (?,?)", update.roots.items())
            for sha256, (store, data) in update.contents.items():
                if len(data) <= content_budget:
                    copies.add(sha256, store, data, wall)
            db.executemany(
                "INSERT OR IGNORE INTO changes (id, time, store, body) VALUES (?,?,?,?)",
                [(c.id, c.time, c.store, tables.body(c)) for c in update.changes.values()],
            )
            for finding in update.findings.values():
                tables.add_finding(db, finding)
                self._attachments.note_write(finding)
            for (table, key), fields in update.amendments.items():
                db.execute(
                    f"UPDATE {table} SET body = json_patch(body, ?) WHERE id = ?",
                    (msgspec.json.encode(fields).decode(), key),
                )
            self._eraser.restore_for(update, wall)
            changed = (
                each for c in update.changes.values() for each in (c.before_sha256, c.sha256)
            )
            copies.pin([*changed, *update.replacements], IN_A_CHANGE, wall)
            self.checks.save(update)
            copies.pin(update.cited, IN_A_FINDING, wall)
            if update.contents:
                copies.fit(content_budget)

    def trim(self, settings: Journal, content_budget: int) -> bool:
        """Delete what retention no longer keeps. Returns True if more is due at once."""
        db, before = self.db, self._clock.days_ago(settings.max_age_days)
        with database.transaction(db):
            removed = [
                tables.trim(db, table, "time", before, MAX_ROWS)
                for table in ("findings", "changes")
            ]
            if tables.TRIM_ROWS in removed + self.checks.trim(before):
                return True
            query = "SELECT ended FROM mounts ORDER BY ended DESC LIMIT 1 OFFSET ?"
            [oldest] = db.execute(query, (MAX_ROWS,)).fetchone() or [None]
            db.execute("DELETE FROM mounts WHERE ended < ?", (max(before, oldest or 0),))
            db.execute("DELETE FROM roots WHERE changed_ns < ?", (before * 1e9,))
            db.execute(
                "DELETE FROM growth WHERE hour < ?", (self._clock.days_ago(GROWTH_DAYS) // 3600,)
            )
            self._attachments.trim(before, self._clock.days_ago(attachments.KEEP_DAYS))
            self._copies.trim(before, content_budget)
            self._eraser.look_again()
        db.execute("PRAGMA shrink_memory")
        return False

    def _save_files(self, mount_id: str, files: dict[str, Entry | None]) -> None:
        encode = msgspec.msgpack.encode
        kept = [(mount_id, os.fsencode(path), encode(e)) for path, e in files.items() if e]
        gone = [(mount_id, os.fsencode(path)) for path, entry in files.items() if not entry]
        tables.insert(self.db, "INSERT OR REPLACE INTO files", kept)
        self.db.executemany("DELETE FROM files WHERE mount_id = ? AND path = ?", gone)

    def _save_mount(self, record: MountRecord) -> None:
        row = record.id, record.store, record.updated, record.ended, tables.body(record)
        self.db.execute(
            "INSERT INTO mounts VALUES (?,?,?,?,?) ON CONFLICT (id) DO UPDATE SET"
            " updated = excluded.updated, ended = excluded.ended, body = excluded.body",
            row,
        )
        self._attachments.save(record)
        if record.ended:
            self._copies.mount_ended = True
            self.db.execute("DELETE FROM files WHERE mount_id = ?", (record.id,))
            self.db.execute("DELETE FROM histories WHERE mount_id = ?", (record.id,))
        if record.files and not record.is_canary:
            # The hour's largest, since a download or a teardown passes through every smaller size.
            self.db.execute(
                "INSERT INTO growth VALUES (?,?,?,?) ON CONFLICT (store, hour) DO UPDATE SET"
                " files = max(files, excluded.files), bytes = max(bytes, excluded.bytes)",
                (record.identity.key, int(record.updated // 3600), record.files, record.bytes),
            )
