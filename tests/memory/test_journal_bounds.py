"""What memory.db keeps and for how long, and what waits for it while it cannot be written."""

import shutil
import sqlite3
from hashlib import sha256

import pytest

from memory.by_hand import append, make_store
from memory.stepped import Stepped
from sidewatch.journal import memory as journal
from sidewatch.journal import tables
from sidewatch.memory import journal_writer


@pytest.fixture
def start(tmp_path, stack):
    def start(**memory):
        monitor = Stepped(tmp_path, read_only=("policy",), **memory)
        stack.callback(monitor.close)
        return monitor

    return start


def mounted(monitor, name, memories):
    folder = make_store(monitor.root, name, memories)

    def is_saved():
        mounts = monitor.journal.live_mounts().values()
        return any(each.store == name and each.files == len(memories) for each in mounts)

    monitor.step_until(is_saved)
    return folder


def has_copy(monitor, text):
    return monitor.journal.content(sha256(text.encode()).hexdigest()) is not None


def rows(monitor, table):
    return monitor.journal.db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def rewrite(monitor, folder, names, text):
    for name in names:
        (folder / name[1:]).write_text(text + name)
    [mount] = [mount for mount in monitor.mounts if mount.record.store == folder.name]
    monitor.step_now()
    monitor.step_until(lambda: not (mount.folder.view.pending or mount.trail.batch))


def test_trimming_keeps_up_with_any_rate_of_changes(start, monkeypatch):
    monkeypatch.setattr(journal, "MAX_ROWS", 100)
    monkeypatch.setattr(tables, "TRIM_ROWS", 20)
    monkeypatch.setattr(journal_writer, "TRIM_AFTER_RECORDS", 50)
    monitor, memories = start(), {f"/{number}.md": "x" for number in range(100)}
    folder = mounted(monitor, "notes", memories)

    for version in range(10):
        rewrite(monitor, folder, memories, f"version {version}")

    monitor.step_until(lambda: rows(monitor, "changes") == 100)


def test_what_waits_for_a_full_disk_is_bounded_and_is_saved_afterwards(start, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(journal_writer, "MAX_UNSAVED_RECORDS", 30)
    monkeypatch.setattr(journal_writer, "MAX_UNSAVED_BYTES", 5000)
    monkeypatch.setattr(journal_writer, "RETRY_SECONDS", 0.01)
    monitor, memories = start(), {f"/{number}.md": "x" for number in range(20)}
    folder, policy = mounted(monitor, "notes", memories), mounted(monitor, "policy", memories)
    with pytest.MonkeyPatch.context() as full_disk:
        full_disk.setattr(monitor.journal, "apply", fail)
        append(policy / "0.md")
        monitor.step_until(lambda: monitor.unsaved)
        for version in range(10):
            rewrite(monitor, folder, memories, f"{version}" * 1000)

        waiting = monitor._writer.update
        assert monitor.unsaved == {"findings": 1, "changes": 30}
        assert sum(len(data) for _, data in waiting.contents.values()) < 7000
        assert sum(map(len, waiting.files.values())) <= len(memories) + 1
        assert sum(sample.value for sample in monitor.catalog.dropped.collect().samples) >= 171

    monitor.step_until(lambda: rows(monitor, "findings") == 1)


def test_writable_stores_do_not_evict_what_a_read_only_stores_diffs_need(start):
    monitor, served = start(keep_content_bytes=50_000), "the policy\n" * 100
    mounted(monitor, "policy", {"/f.md": served})
    memories = {f"/{number}.md": f"{number:04}" * 1000 for number in range(30)}
    folder = mounted(monitor, "notes", memories)

    rewrite(monitor, folder, memories, "changed" * 500)
    monitor.step_until(lambda: rows(monitor, "changes") == len(memories))

    assert has_copy(monitor, served)
    assert rows(monitor, "contents") < 20


def test_after_a_session_only_the_copies_behind_changes_stay(start, monkeypatch):
    monkeypatch.setattr(journal_writer, "TRIM_SECONDS", 0.05)
    monitor = start()
    folder = mounted(monitor, "notes", {"/edited.md": "before", "/untouched.md": "private"})
    rewrite(monitor, folder, ["/edited.md"], "after")
    monitor.step_until(lambda: rows(monitor, "changes"))
    assert has_copy(monitor, "private")

    shutil.rmtree(folder)

    monitor.step_until(lambda: not has_copy(monitor, "private"))
    assert has_copy(monitor, "before") and has_copy(monitor, "after/edited.md")
