"""The tables of memory.db."""

from sidewatch.journal.database import Format
from sidewatch.journal.formats.file_verdicts import FUNCTIONS
from sidewatch.journal.formats.findings import FINDINGS_1

_MEMORY_1 = """
CREATE TABLE mounts (
    id TEXT PRIMARY KEY, store TEXT NOT NULL, updated REAL NOT NULL, ended REAL,
    body TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX mounts_by_store ON mounts (store, updated);
-- The last judged state of each path in a folder that is still there.
CREATE TABLE files (
    mount_id TEXT, path BLOB, entry BLOB NOT NULL, PRIMARY KEY (mount_id, path)
) WITHOUT ROWID;
CREATE TABLE changes (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, time REAL NOT NULL,
    store TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX changes_by_time ON changes (time);
-- Copies of files. A pinned one is named by a finding, and is the last to make room.
CREATE TABLE contents (
    seq INTEGER PRIMARY KEY, sha256 BLOB NOT NULL UNIQUE, store TEXT NOT NULL,
    time REAL NOT NULL, pinned INTEGER NOT NULL, size INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE INDEX contents_by_worth ON contents (pinned, time, size);
CREATE TABLE growth (
    store TEXT, hour INTEGER, files INTEGER NOT NULL, bytes INTEGER NOT NULL,
    PRIMARY KEY (store, hour)
) WITHOUT ROWID;
"""

_MEMORY_2 = """
-- Each root in which a read_only store was mounted, as it was when last listed.
CREATE TABLE roots (path TEXT PRIMARY KEY, changed_ns INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX mounts_by_end ON mounts (ended);
-- Each record's place in the order of writing. One that is amended goes to the end.
CREATE TABLE revisions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, id TEXT NOT NULL
);
CREATE INDEX revisions_by_id ON revisions (id);
-- The versions whose content was checked, and the matches and addresses seen in each store.
CREATE TABLE checked (
    seq INTEGER PRIMARY KEY, time REAL NOT NULL, file_id TEXT NOT NULL, sha256 BLOB NOT NULL,
    rules TEXT NOT NULL, finding_ids TEXT NOT NULL, UNIQUE (file_id, sha256)
);
CREATE TABLE sightings (
    seq INTEGER PRIMARY KEY, time REAL NOT NULL, id TEXT NOT NULL UNIQUE, finding_id TEXT,
    held INTEGER NOT NULL
);
"""

_REVISIONS_2 = """
INSERT INTO revisions (kind, id) SELECT '{table}', id FROM {table} ORDER BY {order};
CREATE TRIGGER {table}_added AFTER INSERT ON {table} BEGIN
    INSERT INTO revisions (kind, id) VALUES ('{table}', NEW.id);
END;
CREATE TRIGGER {table}_amended AFTER UPDATE OF body ON {table} BEGIN
    DELETE FROM revisions WHERE id = OLD.id AND kind = '{table}';
    INSERT INTO revisions (kind, id) VALUES ('{table}', NEW.id);
END;
CREATE TRIGGER {table}_removed AFTER DELETE ON {table} BEGIN
    DELETE FROM revisions WHERE id = OLD.id AND kind = '{table}';
END;
"""
_MEMORY_2 += "".join(
    _REVISIONS_2.format(table=table, order=order)
    for table, order in (("findings", "seq"), ("mounts", "updated"), ("changes", "seq"))
)

_MEMORY_3 = """
-- An inherited copy was stored by a release that kept every note, so it is never erased early.
ALTER TABLE contents ADD COLUMN inherited INTEGER NOT NULL DEFAULT 1;
CREATE INDEX erasable_contents ON contents (pinned, sha256, inherited) WHERE inherited = 0;
-- The session in which a match was reported.
ALTER TABLE sightings ADD COLUMN session TEXT;
-- How often each observer has seen each content come to a path, in a mount that has not ended.
CREATE TABLE histories (
    mount_id TEXT, path TEXT, body BLOB NOT NULL, PRIMARY KEY (mount_id, path)
) WITHOUT ROWID;
INSERT OR REPLACE INTO histories
    SELECT mount_id, path_as_text(path), entry_history(entry) AS body FROM files
    WHERE body IS NOT NULL;
DELETE FROM files WHERE entry_kind(entry) = 'removed';
-- The uid of each worker, and when it last had a mount.
CREATE TABLE workers (uid INTEGER PRIMARY KEY, time REAL NOT NULL);
-- Each access with which a store was attached, and when it last was.
CREATE TABLE accesses (
    store_id TEXT, access TEXT, time REAL NOT NULL,
    PRIMARY KEY (store_id, access)
) WITHOUT ROWID;
INSERT OR REPLACE INTO accesses
    SELECT json_extract(body, '$.store_id') AS store_id,
        json_extract(body, '$.attached_as') AS access, updated
    FROM mounts WHERE store_id IS NOT NULL AND access IS NOT NULL ORDER BY updated;
"""

# Verdicts must not wait for the disk.
MEMORY = Format("memory.db", (_MEMORY_1 + FINDINGS_1, _MEMORY_2, _MEMORY_3), "NORMAL", FUNCTIONS)
