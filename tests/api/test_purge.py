"""`purge`, the step after a scrub: what it must leave in the journal."""

import contextlib
import hashlib
import os
import random
import shutil
import sqlite3

import msgspec
import pytest

from cli.commands import run
from harness.needs import REPOSITORY
from sidewatch.findings.records import Finding
from sidewatch.journal import database

LOST = b"The only copy of a long note.\n"


def query(state, file, sql, *values):
    with contextlib.closing(sqlite3.connect(state / file, isolation_level=None)) as db:
        return db.execute(sql, values).fetchall()


@pytest.fixture(params=["a76de60", "b874df1"])
def state(request, tmp_path):
    """A release's journal, locked as by its running daemon."""
    folder = tmp_path / "state"
    shutil.copytree(REPOSITORY / "tests" / "release" / request.param / "journal", folder)
    lock = database.claim(folder)
    yield folder
    os.close(lock)


@pytest.fixture
def lost(state):
    [[store]] = query(state, "memory.db", "SELECT store FROM mounts LIMIT 1")
    digest = hashlib.sha256(LOST)
    finding = Finding(
        id="10571057aaaaaaaa",
        time=2e9,
        rule="file_lost",
        severity="warning",
        message="lost",
        store=store,
        path="/long.md",
        session_id="sesn_loser",
        after_sha256=digest.hexdigest(),
    )
    query(
        state,
        "memory.db",
        "INSERT INTO findings (id, time, rule, store, body) VALUES (?, ?, ?, ?, ?)",
        *(finding.id, finding.time, finding.rule, store, msgspec.json.encode(finding).decode()),
    )
    row = digest.digest(), store, len(LOST), LOST
    query(state, "memory.db", "INSERT INTO contents VALUES (NULL, ?, ?, 2e9, 1, ?, ?)", *row)
    return finding


def purge(state, *args):
    return run("purge", "--state-dir", state, "--yes", *args).output


def copies(state):
    return [data for [data] in query(state, "memory.db", "SELECT data FROM contents")]


@pytest.mark.parametrize("option", [None, "--store", "--session"])
def test_the_only_copy_of_a_lost_file_goes_only_when_asked_for(state, lost, option):
    args = {None: [], "--store": [option, lost.store], "--session": [option, lost.session_id]}
    text = purge(state, *args[option])
    assert LOST in copies(state)
    assert "/long.md" in text and f"sidewatch recover {lost.id}" in text

    purge(state, *args[option], "--lost-files")
    assert LOST not in copies(state)


def test_the_format_stays_under_a_running_daemon(state, lost):
    def formats():
        return [query(state, file, "PRAGMA user_version") for file in ("memory.db", "spans.db")]

    before = formats()
    for args in (
        ["--finding", lost.id],
        ["--session", lost.session_id],
        ["--store", lost.store],
        [],
    ):
        purge(state, *args, "--lost-files")
        assert formats() == before
    assert copies(state) == []


def test_a_customer_is_erased_from_a_released_format(state, lost, monkeypatch):
    """The daemon is an older one, which knows nothing of a purge."""
    monkeypatch.setattr("sidewatch.journal.purges.ANSWER_SECONDS", 0)
    monkeypatch.setattr("sidewatch.review.customer_purge.SETTLE_SECONDS", 0)
    query(state, "memory.db", "UPDATE mounts SET ended = 1, body = json_set(body, '$.ended', 1)")
    args = "purge", "--state-dir", state, "--yes", "--store", lost.store, "--spans"
    assert f"recover {lost.id}" in run(*args, status=1).output and LOST in copies(state)

    assert "restart it" in run(*args, "--lost-files", status=1).output

    assert b"/long.md" not in (state / "memory.db").read_bytes() and LOST not in copies(state)
    for table in ("mounts", "changes", "findings"):
        assert not query(state, "memory.db", f"SELECT 1 FROM {table} WHERE store = ?", lost.store)


def test_no_bytes_stay_where_sqlite_once_kept_a_row(state, lost):
    chance = random.Random(0)
    with contextlib.closing(sqlite3.connect(state / "memory.db")) as db, db:
        db.execute("PRAGMA secure_delete = ON")
        for number in range(6000):
            store = chance.choice([lost.store, "other"])
            data = (b"erase me" if store == lost.store else b"harmless") * chance.randint(2, 200)
            row = chance.randrange(2**40), str(number).encode(), store, len(data), data
            insert = "INSERT INTO contents (seq, sha256, store, time, pinned, size, data)"
            db.execute(f"{insert} VALUES (?, ?, ?, 0, 0, ?, ?)", row)

    purge(state, "--store", lost.store)
    assert not any(b"erase me" in file.read_bytes() for file in state.iterdir())
    assert sum(b"harmless" in data for data in copies(state)) > 2900
