"""The tables of both databases. A `body` column holds the record as JSON."""

from sidewatch.journal.database import Format

_FINDINGS_1 = """
CREATE TABLE findings (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, time REAL NOT NULL,
    rule TEXT NOT NULL, store TEXT, trace_id TEXT, body TEXT NOT NULL
);
CREATE INDEX findings_by_time ON findings (time);
CREATE INDEX findings_by_trace ON findings (trace_id) WHERE trace_id IS NOT NULL;
"""

_SPANS_1 = """
-- A serialized OTLP request. A held batch was refused, and is kept but not forwarded.
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, received REAL NOT NULL, spans INTEGER NOT NULL,
    held INTEGER NOT NULL, trace_ids BLOB NOT NULL, payload BLOB NOT NULL
);
-- Where a trace's spans are, and their ids end to end, by which repeats are known.
CREATE TABLE trace_batches (
    trace_id BLOB, batch_id INTEGER, span_ids BLOB NOT NULL, PRIMARY KEY (trace_id, batch_id)
) WITHOUT ROWID;
CREATE TABLE open_traces (
    first_batch INTEGER, trace_id BLOB, PRIMARY KEY (first_batch, trace_id)
) WITHOUT ROWID;
CREATE TABLE runs (
    seq INTEGER PRIMARY KEY, trace_id TEXT NOT NULL, run_id TEXT NOT NULL, closed REAL NOT NULL,
    ended REAL NOT NULL, status TEXT NOT NULL, task_id TEXT, session_id TEXT, body TEXT NOT NULL
);
CREATE INDEX runs_by_trace ON runs (trace_id);
CREATE INDEX runs_by_task ON runs (task_id) WHERE task_id IS NOT NULL;
CREATE INDEX runs_by_session ON runs (session_id) WHERE session_id IS NOT NULL;
CREATE INDEX runs_by_end ON runs (ended);
CREATE INDEX failed_runs_by_end ON runs (ended) WHERE status IN ('failure', 'abandoned');
-- The tool calls behind a change in memory.db. A link has one row for each trace that it names.
CREATE TABLE links (
    change_id TEXT, trace_id TEXT, time REAL NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (change_id, trace_id)
) WITHOUT ROWID;
CREATE INDEX links_by_trace ON links (trace_id);
CREATE INDEX links_by_time ON links (time);
-- How far each back end, and each other consumer, has come.
CREATE TABLE cursors (name TEXT PRIMARY KEY, position NOT NULL) WITHOUT ROWID;
"""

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

# Spans are acknowledged, so they must survive a power cut. Verdicts must not wait for the disk.
SPANS = Format("spans.db", (_SPANS_1 + _FINDINGS_1,), durability="FULL")
MEMORY = Format("memory.db", (_MEMORY_1 + _FINDINGS_1,), durability="NORMAL")
