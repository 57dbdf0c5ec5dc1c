"""Files that the daemon sees for a moment, just before a write rule changes them."""

import shutil

import pytest

from memory.by_hand import Wire, make_store, sha256
from memory.stepped import Stepped


@pytest.mark.parametrize(
    ("path", "text", "lost"),
    [("/masked.md", "late", []), ("/late.md", "masked", []), ("/other.md", "other", ["/late.md"])],
)
def test_a_file_that_was_saved_under_another_name_or_text_is_not_lost(
    tmp_path, stack, path, text, lost
):
    monitor = Stepped(tmp_path, hook_socket=str(tmp_path / "hook.sock"), writer_identity="off")
    stack.callback(monitor.close)
    monitor.hook_socket, folder = str(monitor.listener.path), make_store(monitor.root, memories={})
    with Wire(monitor) as hook:
        hook.attach(memories={}, access="read_write", compares=True)
        monitor.step_until(lambda: monitor.mounts and monitor.mounts[0].record.scanned)
        (folder / "late.md").write_text("late")
        view = monitor.mounts[0].folder.view
        monitor.step_until(lambda: "/late.md" in view.pending and view.pending["/late.md"].seen)

        (folder / "late.md").unlink()
        (folder / path[1:]).write_text(text)
        hook.say("changed", mount=1, window=[0, 0], path=path, sha256=sha256(text))
        hook.say("compared", mount=1, number=1)
        hook.say("uploaded", mount=1, path=path, sha256=sha256(text))
        shutil.rmtree(folder)
        hook.say("end", mount=1, checked=True)
        monitor.step_until(lambda: not monitor.mounts)

    assert [each.path for each in monitor.found if each.rule == "file_lost"] == lost
