"""Files that the daemon sees for a moment, or not at all, before they change again."""

import pytest

from memory.by_hand import Wire, append, make_store, sha256
from memory.stepped import Stepped

OLD = {"/f.md": "old\n"}


@pytest.fixture
def mounted(tmp_path, stack):
    """The monitor, the hook and the folder of a writable store that has been read."""
    monitor = Stepped(tmp_path, hook_socket=str(tmp_path / "hook.sock"), writer_identity="off")
    stack.callback(monitor.close)
    monitor.hook_socket, folder = str(monitor.listener.path), make_store(monitor.root, memories=OLD)
    hook = stack.enter_context(Wire(monitor))
    hook.attach(memories=OLD, access="read_write", compares=True)
    monitor.step_until(lambda: monitor.mounts and "/f.md" in monitor.mounts[0].folder.view.entries)
    return monitor, hook, folder


def glimpse(monitor, path):
    pending = monitor.mounts[0].folder.view.pending
    monitor.step_until(lambda: path in pending and pending[path].seen)


def end(monitor, hook, folder):
    hook.unmount(folder, checked=True)
    monitor.step_until(lambda: not monitor.mounts)


@pytest.mark.parametrize(
    ("path", "text", "lost"),
    [("/masked.md", "late", []), ("/late.md", "masked", []), ("/other.md", "other", ["/late.md"])],
)
def test_a_file_that_was_saved_under_another_name_or_text_is_not_lost(mounted, path, text, lost):
    monitor, hook, folder = mounted
    (folder / "late.md").write_text("late")
    glimpse(monitor, "/late.md")

    (folder / "late.md").unlink()
    (folder / path[1:]).write_text(text)
    hook.say("changed", mount=1, window=[0, 0], path=path, sha256=sha256(text))
    hook.say("compared", mount=1, number=1)
    hook.say("uploaded", mount=1, path=path, sha256=sha256(text))
    end(monitor, hook, folder)

    assert [each.path for each in monitor.found if each.rule == "file_lost"] == lost


def test_a_file_that_was_seen_half_written_and_then_saved_is_not_lost(mounted):
    monitor, hook, folder = mounted
    (folder / "new.md").write_text("half")
    glimpse(monitor, "/new.md")
    append(folder / "new.md", " and half")
    hook.say("uploaded", mount=1, path="/new.md", sha256=sha256("half and half"))
    end(monitor, hook, folder)

    assert monitor.found == []


def test_an_edit_of_a_pull_that_was_never_read_starts_from_that_pull(mounted):
    monitor, hook, folder = mounted
    hook.announce({"/f.md": "pulled\n"})
    (folder / "f.md").write_text("pulled\n")
    append(folder / "f.md")
    monitor.step_until(lambda: monitor.journal.latest_changes(1))

    assert [each.before_sha256 for each in monitor.journal.latest_changes(2)] == [
        sha256("pulled\n")
    ]


@pytest.mark.parametrize("told_first", [True, False])
def test_a_file_in_the_place_of_a_delete_that_was_never_seen_is_new(mounted, told_first):
    monitor, hook, folder = mounted
    hook.say("fetched", mount=1, files=[["/f.md", None]])
    (folder / "f.md").unlink()
    (folder / "f.md").write_text("new\n")
    if told_first:
        hook.result({"path": "/f.md", "sha256": sha256("new\n")})
    monitor.step_until(lambda: monitor.journal.latest_changes(1))

    changes = monitor.journal.latest_changes(2)
    assert [(each.operation, each.before_sha256) for each in changes] == [("create", None)]
