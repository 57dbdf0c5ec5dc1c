"""The table that both databases have."""

FINDINGS_1 = """
CREATE TABLE findings (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, time REAL NOT NULL,
    rule TEXT NOT NULL, store TEXT, trace_id TEXT, body TEXT NOT NULL
);
CREATE INDEX findings_by_time ON findings (time);
CREATE INDEX findings_by_trace ON findings (trace_id) WHERE trace_id IS NOT NULL;
"""
