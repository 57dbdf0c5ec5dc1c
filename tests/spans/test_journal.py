"""The journal's files: what is refused and left alone, migration, and retention."""

import contextlib
import os
import re
import sqlite3
import stat
import time
from pathlib import Path

import pytest

from harness.daemon import Daemon, sidewatch
from harness.spans import request, run, span
from sidewatch.config.settings import Journal
from sidewatch.config.tables import MIB
from sidewatch.errors import SidewatchError
from sidewatch.journal import database, formats
from sidewatch.journal.spans import SpanJournal, SpanReader
from spans.pipeline import Pipeline

NEXT = "ALTER TABLE runs ADD COLUMN note TEXT"


def execute(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def later_format(*scripts):
    return formats.SPANS._replace(migrations=(*formats.SPANS.migrations, *scripts))


def count(db, table):
    return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.fixture
def path(tmp_path):
    with Pipeline(tmp_path) as pipeline:
        pipeline.judge([each for _ in range(20) for each in run()])
    return tmp_path / "spans.db"


def overwrite_pages(path):
    with path.open("r+b") as file:
        file.seek(8192)
        file.write(b"\xff" * 32_768)


def another_database(path):
    path.unlink()
    execute(path, "CREATE TABLE theirs (x); INSERT INTO theirs VALUES (1)")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (overwrite_pages, "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "is damaged"),
        (lambda path: path.write_text("notes\n" * 100), "is damaged"),
        (lambda path: execute(path, "PRAGMA user_version = 99"), "format 99, from a newer"),
        (another_database, "is not a sidewatch journal"),
    ],
    ids=["overwritten", "cut short", "text", "newer", "foreign"],
)
def test_a_file_that_cannot_be_used_is_named_and_left_as_it_was(path, spoil, words):
    spoil(path)
    before = path.read_bytes()

    with pytest.raises(SidewatchError, match=f"spans.db.* {words}"):
        SpanJournal(path.parent)
    assert path.read_bytes() == before


def test_a_damaged_journal_stops_the_start_with_one_line(path, stack):
    overwrite_pages(path)
    daemon = Daemon(path.parent, state_dir=str(path.parent))
    stack.callback(daemon.close)
    done = sidewatch("run", "--config", daemon.config)

    assert done.returncode != 0
    [line] = done.stderr.splitlines()
    assert f"{path} is damaged" in line


def test_an_sqlite_that_is_too_old_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))

    with pytest.raises(SidewatchError, match=r"needs 3\.26\.0 or later"):
        SpanJournal(tmp_path)


def test_no_statement_needs_a_later_sqlite():
    later = re.compile(
        r"ON CONFLICT DO UPDATE|RETURNING|->>|NULLS (FIRST|LAST)|DROP COLUMN|\biif\("
    )
    sources = [*Path(database.__file__).parent.rglob("*.py")]

    assert sources and [file.name for file in sources if later.search(file.read_text())] == []


def test_a_migration_keeps_the_rows_and_runs_once(path):
    untouched = path.read_bytes()
    with contextlib.closing(database.open_reader(path.parent, later_format(NEXT))) as db:
        assert db.execute("SELECT count(*), max(note) FROM runs").fetchone() == (20, None)
    assert path.read_bytes() == untouched

    for _ in range(2):
        with contextlib.closing(database.open_writer(path.parent, later_format(NEXT))) as db:
            assert db.execute("PRAGMA user_version").fetchone() == (
                len(formats.SPANS.migrations) + 1,
            )
            assert db.execute("SELECT count(*), max(note) FROM runs").fetchone() == (20, None)


def test_a_migration_that_fails_leaves_the_old_format_whole(path):
    with pytest.raises(SidewatchError, match="no such table"):
        database.open_writer(path.parent, later_format("DELETE FROM runs; DROP TABLE absent"))

    with contextlib.closing(SpanJournal(path.parent).db) as db:
        assert count(db, "runs") == 20


def test_the_folder_is_private_and_takes_one_daemon(tmp_path, stack):
    state = tmp_path / "new" / "state"
    stack.callback(os.close, database.claim(state))
    SpanJournal(state).db.close()

    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    assert stat.S_IMODE((state / "spans.db").stat().st_mode) == 0o600
    with pytest.raises(SidewatchError, match="another sidewatch"):
        database.claim(state)


def test_a_commit_that_fails_changes_nothing_and_counts_when_it_is_sent_again(pipeline):
    spans = run(root={"note": "x" * 100_000})
    pipeline.journal.db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(sqlite3.OperationalError, match="full"):
        pipeline.send(spans)
    assert pipeline.journal.last_batch == pipeline.value("tool_calls_total") == 0

    pipeline.journal.db.execute("PRAGMA max_page_count = 100000")
    assert pipeline.judge(spans) == []
    assert pipeline.value("spans_received_total") == len(spans)
    assert pipeline.value("runs_total") == 1


def test_age_drops_old_records_but_no_batch_that_a_back_end_is_owed(pipeline):
    old, owed, young = (run(root={"task.kind": None}) for _ in range(3))
    journal, long_ago = pipeline.journal, time.time() - 15 * 86_400
    pipeline.judge(old)
    pipeline.judge(owed)
    for table, column in (("batches", "received"), ("runs", "closed"), ("findings", "time")):
        journal.db.execute(f"UPDATE {table} SET {column} = ?", (long_ago,))
    pipeline.judge(young)

    def kept():
        return [bool(list(journal.payloads(spans[0].trace_id))) for spans in (old, owed, young)]

    journal.trim_by_age(Journal(), forwarded=1)
    assert kept() == [False, True, True]
    assert count(journal.db, "runs") == count(journal.db, "findings") == 1
    journal.trim_by_age(Journal(), forwarded=journal.last_batch)
    assert kept() == [False, False, True]
    assert count(journal.db, "trace_batches") == 1


def test_size_drops_the_oldest_and_every_span_is_either_delivered_or_counted(start, backend):
    daemon = start(journal={"max_bytes": MIB}, forward=[backend.settings()])
    sent = [span("step", None, {"text": "x" * 100_000}) for _ in range(40)]
    daemon.export(request(sent[:1]))
    daemon.wait(lambda: daemon.value("forward_retries_total"))
    for each in sent[1:]:
        daemon.export(request([each]))
    with contextlib.closing(SpanReader.open(daemon.state_dir).db) as db:
        daemon.wait(lambda: count(db, "batches") <= 9)
        daemon.wait_value("forward_dropped_spans_total", 40 - count(db, "batches"))
    lost = daemon.value("forward_dropped_spans_total", reason="retention")
    assert "journal.max_bytes" in daemon.wait(lambda: daemon.events("spans_dropped"))[0]["message"]
    daemon.kill()
    backend.start()

    daemon.start().wait(lambda: sent[-1].span_id in backend.span_ids())
    lost += daemon.value("forward_dropped_spans_total")
    assert len(sent) <= len(backend.spans()) + lost <= len(sent) + 1
