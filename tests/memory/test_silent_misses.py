"""Set-ups in which sidewatch must not stay silent, and honest work that it must not page for."""

import copy
import itertools
import logging
import os
import socket
import time
from unittest import mock

import pytest

from harness.waiting import wait_for
from memory.by_hand import Wire, append, frozen, make_store, mount, summary
from memory.rows import MEMORIES
from memory.scene import wait_until_gone
from memory.stepped import Stepped
from sidewatch.disk.layout import PAGE_BYTES
from worker.hooked import TEMPORARY, Listener, Worker, on_disk


def changes(daemon):
    return sorted((each["operation"], each["path"]) for each in daemon.records("changes"))


def test_a_store_that_the_daemon_cannot_see_has_its_finding_diff_and_size(daemon):
    worker = Worker(daemon.hook_socket, daemon.folder / "sandbox").start(MEMORIES)
    daemon.wait_value("memory_files", len(MEMORIES), store="store")
    wait_for(lambda: worker.hook._state.connection.unseen)
    append(worker.folder / "f.md", "planted\n")
    worker.tool()

    [finding] = daemon.wait(lambda: daemon.records("findings"))
    assert (finding["rule"], finding["path"]) == ("bypass_write", "/f.md")
    assert finding["message"].endswith("the session reads the changed one. Stop that session.")
    assert "+planted" in daemon.cli("findings", finding["id"])
    assert daemon.value("memory_blind") is None
    worker.stop()
    wait_until_gone(daemon, ["store"])
    assert len(daemon.findings()) == 1


@pytest.mark.parametrize("root", ["memory", "sandbox"])
def test_an_undone_bypass_is_one_finding_through_restarts(daemon, root):
    worker = Worker(daemon.hook_socket, daemon.folder / root, undo=True, workdir=daemon.folder)
    worker.start(MEMORIES)
    append(worker.folder / "f.md")
    worker.tool()
    daemon.wait(lambda: daemon.records("findings"))
    for stop in daemon.stop, daemon.kill:
        stop()
        daemon.start().wait_value("memory_store_info", 1, evidence="manifest")
    worker.stop()
    wait_until_gone(daemon, ["store"])

    assert summary(daemon) == [("bypass_write", "store", "/f.md")]
    assert changes(daemon) == [("modify", "/f.md")]


def test_a_note_that_is_saved_while_the_daemon_is_down_has_its_change_and_size(daemon):
    daemon.stop()
    worker = Worker(daemon.hook_socket, daemon.root).start(MEMORIES, "read_write")
    (worker.folder / "new.md").write_text("a note\n")
    worker.tool()
    memory = worker.memory("/new.md", "a note\n")
    worker.call("POST", "memory_stores/memstore/memories", memory, memory)
    worker.stop()
    daemon.start()

    assert daemon.wait(lambda: changes(daemon)) == [("create", "/new.md")]
    [store] = daemon.records("stores")
    assert (store["files"], daemon.findings()) == (len(MEMORIES) + 1, [])


def test_a_hook_that_reaches_no_daemon_says_so_and_logs_its_findings(tmp_path, caplog):
    worker = Worker(tmp_path / "nobody.sock", tmp_path / "memory").start(MEMORIES)
    append(worker.folder / "f.md")
    worker.tool()
    worker.stop()

    found, unreached = (r.getMessage() for r in caplog.records if r.levelno == logging.WARNING)
    assert "bypass_write" in found and "store/f.md" in found
    assert "cannot reach its daemon" in unreached and "nobody.sock" in unreached


@pytest.fixture
def undoing(tmp_path, stack):
    stack.callback((listener := Listener()).close)
    return Worker(listener.path, tmp_path / "memory", undo=True, workdir=tmp_path)


@pytest.mark.parametrize(
    "target", ["sessions/sesn_other", "memory_stores/other/memories", "environments/e/work/poll"]
)
@pytest.mark.parametrize("answer", [["a list"], {"data": 1, "resources": 2}])
def test_an_unrelated_answer_of_another_shape_stops_no_undo(undoing, target, answer):
    undoing.start(MEMORIES).call("GET", target, answer)
    append(undoing.folder / "f.md")

    assert undoing.tool() and on_disk(undoing.folder) == MEMORIES


def test_a_call_that_gets_no_result_here_stops_no_undo_before_later_calls(undoing):
    undoing.start(MEMORIES).event("agent.tool_use", name="bash", session_thread_id="sthr_1")
    undoing.tool()
    append(undoing.folder / "f.md")

    undoing.event("agent.tool_use", name="read")

    assert on_disk(undoing.folder) == MEMORIES


def test_of_two_work_items_at_once_each_ends_only_its_own_session(undoing):
    first, second = undoing, copy.copy(undoing)
    second.folder = first.root / "second"
    for worker, number in (first, 100), (second, 200):
        worker.work, worker._numbers = (
            f"environments/env/work/work_{number}",
            itertools.count(number),
        )
        worker.call("POST", f"{worker.work}/heartbeat")
    second.start(MEMORIES, session_id="sesn_b")
    first.start(MEMORIES, session_id="sesn_a").stop()
    append(second.folder / "f.md")

    assert second.tool() and on_disk(second.folder) == MEMORIES


@pytest.mark.parametrize("hooked", [True, False])
def test_a_swap_of_two_files_is_two_changes(start, hooked):
    daemon = start(memory={"read_only": ["store"], "settle_seconds": 0})
    worker = Worker(daemon.hook_socket if hooked else daemon.folder / "none", daemon.root)
    folder = worker.start(MEMORIES).folder
    daemon.wait_value("memory_files", len(MEMORIES))
    before = changes(daemon)
    for old, new in ("f.md", "t"), ("g.md", "f.md"), ("t", "g.md"):
        (folder / old).rename(folder / new)
    worker.tool()
    daemon.wait(lambda: len(changes(daemon)) >= len(before) + 2)
    worker.stop()
    wait_until_gone(daemon, ["store"])

    assert changes(daemon) == sorted([*before, ("modify", "/f.md"), ("modify", "/g.md")])


def test_a_pull_that_a_full_disk_cuts_short_is_silent(daemon):
    pulled = {"/f.md": "x" * 2 * PAGE_BYTES, "/new.md": "y" * 2 * PAGE_BYTES}
    with Wire(daemon) as hook:
        folder = hook.mount(daemon)
        hook.announce(pulled)
        (folder / TEMPORARY).write_text("x" * PAGE_BYTES)
        (folder / "new.md").write_text("y" * PAGE_BYTES)
        daemon.wait(lambda: daemon.value("memory_bytes") > PAGE_BYTES)
        (folder / TEMPORARY).unlink()
        (folder / "new.md").unlink()
        daemon.wait_value("memory_bytes", sum(map(len, MEMORIES.values())))
        hook.result()
        hook.unmount(folder, checked=True)
        wait_until_gone(daemon, ["policy"])

    assert daemon.findings() == []


def test_a_clock_that_steps_back_changes_nothing(tmp_path, stack):
    monitor = Stepped(tmp_path, read_only=("policy",), settle_seconds=0.1)
    stack.callback(monitor.close)
    folder = make_store(monitor.root)
    monitor.step_until(lambda: any(each.record.scanned for each in monitor.mounts))
    append(folder / "f.md")
    monitor.step_until(lambda: monitor.found)

    with mock.patch("time.time", lambda now=time.time: now() - 60):
        append(folder / "g.md")
        monitor.step_until(lambda: len(monitor.found) == 2)
        monitor.step_until(lambda: not monitor.mounts[0].folder.view.pending)

    assert [(each.rule, each.path) for each in monitor.found] == [
        ("bypass_write", "/f.md"),
        ("bypass_write", "/g.md"),
    ]


def test_a_daemon_out_of_descriptors_says_so_and_still_saves(start, stack):
    daemon = start(memory={"read_only": ["policy"]}, prefix=["prlimit", "--nofile=128:128"])
    folder = mount(daemon)
    for _ in range(128):
        link = stack.enter_context(socket.socket(socket.AF_UNIX))
        link.connect(daemon.hook_socket)
    daemon.wait(lambda: "out of file descriptors" in daemon.log())

    append(folder / "f.md")

    assert daemon.wait(lambda: daemon.records("findings"))[0]["rule"] == "bypass_write"
    assert len(os.listdir(f"/proc/{daemon.process.pid}/fd")) < 128


def test_a_store_that_is_emptied_in_place_is_one_finding(daemon):
    with Wire(daemon) as hook:
        folder = hook.mount(daemon)
        with frozen(daemon):
            for path in MEMORIES:
                (folder / path[1:]).unlink()
        daemon.wait(lambda: hook.result() or daemon.value("memory_files") == 0)

        assert summary(daemon) == [("bypass_write", "policy", "/")]


@pytest.mark.parametrize("size", [0, PAGE_BYTES])
def test_whole_pages_under_a_temporary_name_are_a_bypass_where_no_pull_is_due(daemon, size):
    with Wire(daemon) as hook:
        folder = hook.mount(daemon)
        (folder / TEMPORARY).write_text("x" * size)

        assert daemon.wait(lambda: summary(daemon)) == [("bypass_write", "policy", f"/{TEMPORARY}")]
