"""The daemon stalls in the middle of a step, while work items go on."""

import shutil
import tempfile
from types import SimpleNamespace

import pytest

from memory.by_hand import Wire, make_store, sha256
from memory.stepped import Stepped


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
