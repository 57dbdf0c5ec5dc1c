"""The tables of spans.db."""

from sidewatch.journal.database import Format
from sidewatch.journal.formats.findings import FINDINGS_1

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

# Spans are acknowledged, so they must survive a power cut.
SPANS = Format("spans.db", (_SPANS_1 + FINDINGS_1,), durability="FULL")
