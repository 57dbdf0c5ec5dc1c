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

_SPANS_2 = """
DROP INDEX runs_by_trace;
CREATE INDEX runs_by_trace ON runs (trace_id, run_id);
-- What the hook and the spans have said of an Anthropic work item. Until it is a run, `due` is
-- when it will become one, and `running` is that run as it stands.
CREATE TABLE work_items (
    seq INTEGER PRIMARY KEY, session_id TEXT NOT NULL, began REAL NOT NULL, updated REAL NOT NULL,
    due REAL, body TEXT NOT NULL, running TEXT
);
CREATE INDEX work_items_by_session ON work_items (session_id, began);
CREATE INDEX work_items_by_due ON work_items (due) WHERE due IS NOT NULL;
-- A record's `revision` is its place in the order of writing. One that is amended goes to the end.
ALTER TABLE runs ADD COLUMN revision INTEGER;
ALTER TABLE findings ADD COLUMN revision INTEGER;
ALTER TABLE links ADD COLUMN revision INTEGER;
CREATE TABLE last_revision (number INTEGER NOT NULL);
INSERT INTO last_revision SELECT coalesce(max(seq), 0) FROM runs;
UPDATE runs SET revision = seq;
UPDATE findings SET revision = seq + (SELECT number FROM last_revision);
UPDATE last_revision SET number = coalesce((SELECT max(revision) FROM findings), number);
"""

_NEXT_REVISION = """
    UPDATE last_revision SET number = number + 1;
    UPDATE {table} SET revision = (SELECT number FROM last_revision) WHERE {row};
"""
_REVISIONS_2 = f"""
CREATE INDEX {{table}}_by_revision ON {{table}} (revision);
CREATE TRIGGER {{table}}_amended AFTER UPDATE OF body ON {{table}} BEGIN {_NEXT_REVISION} END;
"""
# Runs are many, so their writer numbers them, which spares each a second write.
_ADDED_2 = f"CREATE TRIGGER {{table}}_added AFTER INSERT ON {{table}} BEGIN {_NEXT_REVISION} END;"
_BY_SEQ, _BY_KEY = "seq = NEW.seq", "change_id = NEW.change_id AND trace_id = NEW.trace_id"
_SPANS_2 += (
    _REVISIONS_2.format(table="runs", row=_BY_SEQ)
    + (_REVISIONS_2 + _ADDED_2).format(table="findings", row=_BY_SEQ)
    + (_REVISIONS_2 + _ADDED_2).format(table="links", row=_BY_KEY)
    + "UPDATE links SET body = body"
)

_SPANS_3 = """
-- A work item that a hook of the earlier wire had yet to end becomes a run, as it stood.
UPDATE work_items
    SET body = json_set(body, '$.saved_as', json_extract(running, '$.trace_id', '$.run_id'))
    WHERE running IS NOT NULL;
INSERT INTO runs (trace_id, run_id, closed, ended, status, session_id, body, revision)
    SELECT json_extract(running, '$.trace_id'), json_extract(running, '$.run_id'), updated,
        json_extract(running, '$.ended'), json_extract(running, '$.status'), session_id, running,
        (SELECT number FROM last_revision) + row_number() OVER (ORDER BY seq)
    FROM work_items WHERE running IS NOT NULL;
UPDATE last_revision SET number = max(number, coalesce((SELECT max(revision) FROM runs), 0));
-- What the hook and the spans have said of an Anthropic work item. The report of a hook of the
-- earlier wire gives way to the run that it came to.
CREATE TABLE work_items_3 (
    seq INTEGER PRIMARY KEY, session_id TEXT NOT NULL, began REAL NOT NULL, updated REAL NOT NULL,
    body TEXT NOT NULL, hook_trace_id TEXT
);
INSERT INTO work_items_3
    SELECT item.seq, item.session_id, began, updated,
        CASE WHEN runs.body IS NULL THEN item.body ELSE json_set(
            json_remove(item.body, '$.report', '$.from_spans'), '$.from_hook', json(runs.body)
        ) END, NULL
    FROM work_items AS item LEFT JOIN runs
        ON json_extract(item.body, '$.report') IS NOT NULL
        AND runs.trace_id = json_extract(item.body, '$.saved_as[0]')
        AND runs.run_id = json_extract(item.body, '$.saved_as[1]');
DROP TABLE work_items;
ALTER TABLE work_items_3 RENAME TO work_items;
CREATE INDEX work_items_by_session ON work_items (session_id, began);
CREATE INDEX work_items_by_hook ON work_items (hook_trace_id) WHERE hook_trace_id IS NOT NULL;
-- The sandboxes that send to this journal as their hub. A busy one is in mid-session.
CREATE TABLE senders (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, host TEXT NOT NULL, heard REAL NOT NULL,
    busy INTEGER NOT NULL, body TEXT NOT NULL
);
CREATE INDEX busy_senders ON senders (heard) WHERE busy;
-- The sender of each trace that came from one. Nobody else can add to it.
CREATE TABLE trace_owners (
    seq INTEGER PRIMARY KEY, trace_id BLOB NOT NULL UNIQUE, sender TEXT NOT NULL, time REAL NOT NULL
)
"""

# Spans are acknowledged, so they must survive a power cut.
SPANS = Format("spans.db", (_SPANS_1 + FINDINGS_1, _SPANS_2, _SPANS_3), durability="FULL")
