"""A mount that passes from one connection, process or release to another."""

import contextlib
import gc
import math
import multiprocessing
import shutil
import time
import weakref

import msgspec
import pytest

from memory.by_hand import Wire, append, identity, make_store, sha256, summary
from memory.rows import MEMORIES
from memory.stepped import Stepped
from sidewatch.journal import database, formats
from sidewatch.memory.mounts.watch import GLIMPSE_SECONDS
from sidewatch.memory.verdicts.judge import Hook
from worker.hooked import Worker

TOKEN = "t" * 32


@pytest.fixture
def begin(tmp_path):
    """Starts a monitor, and stops the one before it."""
    running = []

    def begin(meanwhile=lambda: None):
        if running:
            running.pop().finish()
        meanwhile()
        path = str(tmp_path / "hook.sock")
        monitor = Stepped(tmp_path, hook_socket=path, read_only=("policy",), writer_identity="off")
        monitor.hook_socket = path
        running.append(monitor)
        return monitor

    yield begin
    running.pop().close()


def until_read(monitor):
    monitor.step_until(lambda: monitor.mounts and all(m.record.scanned for m in monitor.mounts))


def found(monitor):
    return [(each.rule, each.path) for each in monitor.found]


def test_the_late_end_of_a_hooks_old_connection_leaves_its_new_one_following(begin):
    monitor = begin()
    make_store(monitor.root)
    with Wire(monitor, TOKEN, MEMORIES) as old:
        monitor.step_until(
            lambda: monitor.mounts and monitor.mounts[0].hook.state is Hook.FOLLOWING
        )
        with Wire(monitor, TOKEN, MEMORIES):
            monitor.step_now()
            old.close()
            monitor.step_until(lambda: len(monitor.listener.clients) == 1)

            assert monitor.mounts[0].hook.state is Hook.FOLLOWING


def test_an_ended_mount_may_be_repeated_while_its_folder_goes(begin):
    monitor = begin()
    folder = make_store(monitor.root)
    with Wire(monitor, TOKEN, MEMORIES) as hook:
        until_read(monitor)
        hook.say("end", mount=1, checked=True)
        monitor.step_until(lambda: monitor.mounts[0].record.hook_ended)
    with Wire(monitor, TOKEN, MEMORIES) as hook:
        monitor.step_now()
        shutil.rmtree(folder)
        monitor.step_until(lambda: not monitor.mounts)
        hook.say("end", mount=1, checked=True)
        monitor.step_now()
        monitor.step_until(lambda: not monitor._hooks.receipts)

        assert b'"taken"' in hook.recv(4096) and monitor.found == []


def test_a_hook_of_another_user_cannot_vouch_for_a_folder_that_went_unseen(begin):
    monitor = begin()
    folder = make_store(monitor.root)
    until_read(monitor)
    its_identity = identity(folder)
    monitor = begin(meanwhile=lambda: monitor.root.rename(monitor.root.with_name("elsewhere")))
    with Wire(monitor) as hook:
        monitor.listener.drain()
        [client] = monitor.listener.clients
        client.uid = monitor.mounts[0].record.worker_uid + 1
        hook.attach(identity=its_identity)
        hook.say("end", mount=1, checked=True)
        monitor.step_now()

    assert not monitor.mounts[0].record.hook_vouched
    assert found(monitor) == [("hook_conflict", None)]


def test_each_fork_of_a_hooked_process_has_its_own_mounts(daemon):
    worker, forks = Worker(daemon.hook_socket, daemon.root), multiprocessing.get_context("fork")
    both = forks.Barrier(2)

    def work(name):
        worker.folder = worker.root / name
        worker.start(MEMORIES, session_id=f"sesn_{name}")
        both.wait(30)
        append(worker.folder / "f.md")
        worker.tool()
        both.wait(30)
        worker.stop()

    children = [forks.Process(target=work, args=[name]) for name in "ab"]
    for child in children:
        child.start()
    for child in children:
        child.join(30)

    daemon.wait(lambda: len(daemon.findings()) >= 2)
    assert summary(daemon) == [("bypass_write", "a", "/f.md"), ("bypass_write", "b", "/f.md")]


def as_format_2_saved_it(state_dir, verdicts=()):
    """Its mounts had no identity and their hooks another wire, and each file had its verdict.

    `verdicts` has a verdict, a change's id and a problem for some paths.
    """
    newer = "'$.folder_identity', '$.had_folder', '$.worker_uid'"
    body = f"json_set(json_remove(body, {newer}), '$.token_sha256', 'ab', '$.hook_number', 1)"
    removed = msgspec.msgpack.encode(["removed", 0, 0, b"", True, False, "bypass", "id", None])
    saved = (state_dir / "memory.db").rename(state_dir / "newer.db")
    older = formats.MEMORY._replace(migrations=formats.MEMORY.migrations[:2])
    with contextlib.closing(database.open_writer(state_dir, older)) as db:
        db.execute("ATTACH ? AS newer", (str(saved),))
        db.execute(f"INSERT INTO mounts SELECT id, store, updated, ended, {body} FROM newer.mounts")
        db.execute("INSERT INTO roots SELECT * FROM newer.roots")
        for mount_id, path, entry in db.execute("SELECT * FROM newer.files").fetchall():
            fields = [*msgspec.msgpack.decode(entry), *dict(verdicts).get(path.decode(), ())]
            row = mount_id, path, msgspec.msgpack.encode(fields)
            db.execute("INSERT INTO files VALUES (?,?,?)", row)
        db.execute("INSERT INTO files SELECT id, ?, ? FROM mounts", (b"/reported.md", removed))


def test_an_upgrade_keeps_which_files_have_diverged(begin, tmp_path):
    monitor = begin()
    make_store(monitor.root)
    until_read(monitor)
    verdicts = {"/f.md": ("bypass", "c1", None), "/g.md": ("unverified", "c2", None)}

    monitor = begin(meanwhile=lambda: as_format_2_saved_it(tmp_path, verdicts))

    until_read(monitor)
    ledger = monitor.mounts[0].trail.ledger
    standing = {path: ledger.standing(path).verdict for path in ledger.paths}
    assert standing == {"/f.md": "bypass", "/g.md": "unverified", "/reported.md": "bypass"}
    assert (ledger.diverged, monitor.found) == (2, [])


def test_a_scratch_file_from_before_an_upgrade_is_still_one(begin, tmp_path):
    monitor = begin()
    folder = make_store(monitor.root, memories={"/.f.md.swp": "an editor's"})
    until_read(monitor)
    verdicts = {"/.f.md.swp": ("local", "c1", None)}
    monitor = begin(meanwhile=lambda: as_format_2_saved_it(tmp_path, verdicts))
    until_read(monitor)

    append(folder / ".f.md.swp")
    monitor.step_until(lambda: monitor.journal.latest_changes(1))

    assert monitor.journal.latest_changes(1)[0].expected and monitor.found == []


def test_a_file_that_could_not_sync_before_an_upgrade_is_reported_lost_after_it(begin, tmp_path):
    monitor = begin()
    folder = make_store(monitor.root, "notes")
    until_read(monitor)
    verdicts = {"/f.md": (None, "c1", "refused"), "/g.md": (None, "c2", "held")}
    monitor = begin(meanwhile=lambda: as_format_2_saved_it(tmp_path, verdicts))
    until_read(monitor)

    shutil.rmtree(folder)
    monitor.step_until(lambda: not monitor.mounts)

    [lost] = monitor.found
    assert (lost.rule, lost.path, lost.reason) == ("file_lost", "/f.md", "refused")
    assert (lost.change_id, lost.after_sha256) == ("c1", sha256(MEMORIES["/f.md"]))


def test_a_store_that_stays_mounted_through_an_upgrade_is_compared_with_the_journal(
    begin, tmp_path
):
    monitor = begin()
    folder = make_store(monitor.root)
    until_read(monitor)
    mount_id = monitor.mounts[0].record.id

    monitor = begin(meanwhile=lambda: (as_format_2_saved_it(tmp_path), append(folder / "f.md")))

    until_read(monitor)
    assert [each.record.id for each in monitor.mounts] == [mount_id]
    monitor.step_until(lambda: monitor.found)
    assert found(monitor) == [("unverified_write", "/f.md")]
    assert not monitor.mounts[0].folder.view.missing


def test_a_store_that_was_mounted_anew_during_an_upgrade_is_a_gap(begin, tmp_path):
    monitor = begin()
    folder = make_store(monitor.root)
    until_read(monitor)

    def meanwhile():
        as_format_2_saved_it(tmp_path)
        shutil.rmtree(folder)
        make_store(folder.parent, memories={"/other.md": "x"})

    monitor = begin(meanwhile)

    monitor.step_until(lambda: monitor.found)
    assert {each.rule for each in monitor.found} == {"coverage_gap"}
    assert "stopped" in {each.reason for each in monitor.found}


def test_a_change_that_waits_for_a_hook_that_never_comes_outlasts_the_teardown(begin, tmp_path):
    folder = make_store(tmp_path / "memory")
    monitor = begin()
    until_read(monitor)
    (tmp_path / "new").write_text("planted")
    (tmp_path / "new").rename(folder / "f.md")
    monitor.step_until(lambda: monitor.mounts[0].folder.view.pending)
    seen_whole_at = time.monotonic() + GLIMPSE_SECONDS
    monitor.step_until(lambda: time.monotonic() > seen_whole_at)
    shutil.rmtree(folder)
    monitor.step_until(lambda: not monitor.registry.watches)

    begin()

    assert found(monitor) == [("unverified_write", "/f.md")]


def test_an_ended_mount_is_freed_without_the_collector(begin, stack):
    monitor = begin()
    gc.disable()
    stack.callback(gc.enable)
    folder = make_store(monitor.root)
    with Wire(monitor, TOKEN, MEMORIES) as hook:
        until_read(monitor)
        parts = [
            weakref.ref(each) for [each] in (monitor.mounts, monitor.registry.watches.values())
        ]
        append(folder / "f.md")
        monitor.step_until(lambda: monitor.found)
        hook.unmount(folder)
        monitor.step_until(lambda: not (monitor.mounts or monitor._hooks.receipts))
    monitor.step_now()  # A folder's events have their route for one more step.
    monitor.registry.schedule.take(math.inf)  # A timer holds its mount until it is due.

    assert [part() for part in parts] == [None, None]
