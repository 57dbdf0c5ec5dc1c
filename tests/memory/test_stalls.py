"""The daemon or the worker stalls in the middle of a step, while the other goes on."""

import os
import shutil
import tempfile
import time
from types import SimpleNamespace

import pytest

from harness.waiting import wait_for
from memory.by_hand import Wire, append, make_store, sha256
from memory.stepped import Stepped
from sidewatch.disk.folder import Folder, place
from sidewatch.disk.layout import MARKER, PAGE_BYTES, WORKERS_MODE
from sidewatch.memory.mounts import roots
from sidewatch.memory.verdicts import settle
from worker.hooked import TEMPORARY


@pytest.fixture
def monitor(tmp_path, stack):
    socket = stack.enter_context(tempfile.TemporaryDirectory(prefix="sw-", dir="/tmp")) + "/s"
    monitor = Stepped(tmp_path, hook_socket=socket)
    stack.callback(monitor.close)
    monitor.hook = stack.enter_context(Wire(SimpleNamespace(hook_socket=socket, root=monitor.root)))
    return monitor


def after_the_next(monkeypatch, owner, name, action):
    """`action` runs when that method has next returned something."""
    method = getattr(owner, name)

    def stalling(*args):
        if result := method(*args):
            monkeypatch.setattr(owner, name, method)
            action()
        return result

    monkeypatch.setattr(owner, name, stalling)


@pytest.mark.parametrize("before", [0, 1])
@pytest.mark.parametrize("after", [0, 1])
@pytest.mark.parametrize("stays", [False, True])
def test_of_folders_that_pass_while_one_is_opened_only_the_unopened_are_missed(
    monitor, monkeypatch, before, after, stays
):
    def open_between_others(name, root_fd):
        monkeypatch.setattr(roots, "Folder", Folder)
        for _ in range(before):
            path.rmdir()
            path.mkdir()
        folder = Folder(name, root_fd)
        for _ in range(after):
            path.rmdir()
            path.mkdir()
        if not stays:
            path.rmdir()
        return folder

    (path := monitor.root / "policy").mkdir()
    monkeypatch.setattr(roots, "Folder", open_between_others)
    monitor.step_until(lambda: roots.Folder is Folder)
    monitor.step_until(lambda: not monitor.roots.has_work)

    assert len(monitor.roots.gaps.take_due(settle.NEVER)) == before + (after and not stays)


def test_a_folder_that_was_made_after_a_work_item_ended_is_not_judged_by_its_hook(
    monitor, monkeypatch
):
    def two_work_items_pass():
        monitor.hook.say("end", mount=1, checked=True)
        make_store(monitor.root, "policy", {"/f.md": "newer"})
        monitor.hook.attach("policy", {"/f.md": "newer"}, mount=2, session_id="sesn_2")
        monitor.hook.say("end", mount=2, checked=True)

    older = make_store(monitor.root, "policy", {"/f.md": "older"})
    monitor.hook.attach("policy", {"/f.md": "older"})
    shutil.rmtree(older)
    after_the_next(monkeypatch, monitor.listener, "drain", two_work_items_pass)
    monitor.step_until(lambda: any(mount.record.scanned for mount in monitor.registry.watches))
    [mount] = monitor.registry.watches
    monitor.step_until(lambda: not mount.folder.view.pending)
    shutil.rmtree(monitor.root / "policy")
    monitor.step_until(lambda: mount.record.ended)

    assert monitor.found == []


def test_a_look_that_is_older_than_the_last_upload_is_no_loss(monitor):
    def save(text):
        (folder / "new.md").write_text(text)
        monitor.hook.say("uploaded", mount=1, path="/new.md", sha256=sha256(text))

    folder = make_store(monitor.root, "notes", {})
    monitor.hook.attach("notes", {}, "read_write")
    monitor.step_until(lambda: any(mount.record.scanned for mount in monitor.mounts))
    [mount] = monitor.mounts
    save("first")
    monitor.step_until(lambda: "/new.md" in mount.folder.view.entries)
    mount.folder.view.lose_events()  # As after a restart, so that the next write is no known edit.
    save("second")
    shutil.rmtree(folder)
    monitor.hook.say("end", mount=1)
    monitor.step_until(lambda: mount.record.ended)

    assert monitor.found == []


@pytest.fixture
def unhooked(tmp_path, stack):
    monitor = Stepped(tmp_path, read_only=("policy",), settle_seconds=0.5, writer_identity="off")
    stack.callback(monitor.close)
    return monitor


def hold_up(seconds):
    until = time.monotonic() + seconds
    wait_for(lambda: time.monotonic() > until)


def found_after_a_late_file(monitor, folder):
    (folder / "late.md").write_text("no part of the download")
    monitor.step_until(lambda: monitor.found)
    shutil.rmtree(folder)
    monitor.step_until(lambda: not monitor.mounts)
    return [(each.rule, each.path) for each in monitor.found]


@pytest.mark.parametrize("found_by", ["scan", "event"])
def test_the_daemons_own_delay_does_not_end_a_download(unhooked, found_by):
    folder = make_store(unhooked.root, memories={"/f.md": "one", "/sub/a/h.md": "deep"})
    if found_by == "event":
        unhooked.step_until(lambda: unhooked.mounts and unhooked.mounts[0].record.scanned)
        (folder / "g.md").write_text("other")
    else:
        unhooked.roots.look_for(place(unhooked.root.stat()), "policy")
    hold_up(0.6)

    assert found_after_a_late_file(unhooked, folder) == [("unverified_write", "/late.md")]


def test_a_downloaded_file_that_is_touched_during_a_delay_does_not_prolong_the_download(unhooked):
    folder = make_store(unhooked.root, memories={"/f.md": "one"})
    unhooked.roots.look_for(place(unhooked.root.stat()), "policy")
    hold_up(0.6)
    (folder / "f.md").chmod(0o600)

    assert found_after_a_late_file(unhooked, folder) == [("unverified_write", "/late.md")]


def write_as_the_worker(file, text):
    with open(file, "x", opener=lambda path, flags: os.open(path, flags, WORKERS_MODE)) as new:
        new.write(text)


def test_a_download_that_stalls_is_one_finding(unhooked):
    folder = make_store(unhooked.root, memories={"/f.md": "one"})
    unhooked.step_until(lambda: unhooked.mounts and unhooked.mounts[0].record.scanned)
    unhooked.step_until(lambda: unhooked.mounts[0].folder.view.download.quiet_at == settle.NEVER)
    write_as_the_worker(folder / "g.md", "other")
    write_as_the_worker(folder / "h.md", "third")
    unhooked.step_until(lambda: unhooked.found)

    assert [(each.rule, each.files) for each in unhooked.found] == [("unverified_write", 2)]


def test_a_worker_that_is_slow_to_rename_its_temporary_file_is_no_bypass(unhooked, monkeypatch):
    monkeypatch.setattr(settle, "NEXT_STEP_SECONDS", 0.1)
    (folder := unhooked.root / "policy").mkdir()
    write_as_the_worker(temporary := folder / TEMPORARY, "version 1\nm")
    until = time.monotonic() + 0.5
    unhooked.step_until(lambda: time.monotonic() > until)
    temporary.rename(folder / MARKER[1:])

    unhooked.step_until(lambda: unhooked.mounts[0].record.has_marker)
    shutil.rmtree(folder)
    unhooked.step_until(lambda: not unhooked.mounts)
    assert unhooked.found == []


def test_a_temporary_file_that_the_manifest_disproves_gets_no_more_time(monitor, monkeypatch):
    monkeypatch.setattr(settle, "NEXT_STEP_SECONDS", 0.1)
    monkeypatch.setattr(settle, "STALLED_SECONDS", 3600)
    folder = make_store(monitor.root, memories={"/f.md": "one"})
    monitor.hook.attach(memories={"/f.md": "one"}, compares=False)
    monitor.step_until(lambda: any(mount.record.scanned for mount in monitor.mounts))
    write_as_the_worker(folder / TEMPORARY, "planted")
    monitor.step_until(lambda: monitor.found)

    assert [each.rule for each in monitor.found] == ["bypass_write"]


@pytest.mark.parametrize("size", [0, PAGE_BYTES])
def test_a_marker_that_was_read_before_it_was_announced_excuses_no_temporary_file(monitor, size):
    folder = make_store(monitor.root, memories={})
    monitor.step_until(lambda: any(MARKER in each.folder.view.entries for each in monitor.mounts))
    monitor.hook.attach(memories={})
    monitor.step_until(lambda: monitor.mounts[0].manifest.versions)
    (folder / TEMPORARY).write_text("x" * size)
    monitor.step_until(lambda: f"/{TEMPORARY}" in monitor.mounts[0].folder.view.entries)
    monitor.step_until(lambda: not monitor.mounts[0].trail.batch)

    assert [(each.rule, each.path) for each in monitor.found] == [("bypass_write", f"/{TEMPORARY}")]


@pytest.mark.parametrize("compares", [True, False])
def test_a_download_that_a_scan_saw_half_written_is_no_bypass(monitor, compares):
    folder = make_store(monitor.root, memories={"/f.md": "ha"})
    monitor.hook.attach(memories={"/f.md": "half"}, compares=compares)
    monitor.step_until(lambda: any(mount.record.scanned for mount in monitor.mounts))
    append(folder / "f.md", "lf")
    monitor.hook.unmount(folder, checked=compares)
    monitor.step_until(lambda: not monitor.mounts)

    assert [each.rule for each in monitor.found if each.rule != "coverage_gap"] == []
    assert not (compares and monitor.found)
