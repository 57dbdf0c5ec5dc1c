"""The hook reports each change to a read_only store once, undoes it if asked, and invents none."""

import base64
import copy
import mmap
import random
import subprocess

import pytest

from sidewatch.disk.inotify import Inotify
from sidewatch.worker import comparison, observer, served
from sidewatch.worker.undo import repair
from worker.hooked import TEMPORARY, let_times_settle, on_disk, sha256

MEMORIES = {"/f.md": "one\n", "/g.md": "two\n", "/sub/h.md": "three\n"}
MARKER = ".anthropic-memory-store"
CHANGES = {
    "echo x >> f.md": [("modify", "/f.md")],
    "sed -i s/one/six/ f.md": [("modify", "/f.md")],
    "cp -p f.md ../t; echo six > f.md; touch -r ../t f.md": [("modify", "/f.md")],
    "ln f.md ../link; echo x >> ../link": [("modify", "/f.md")],
    "ln -sf ../outside/kept f.md": [("modify", "/f.md")],
    "rm f.md; mkfifo f.md": [("modify", "/f.md")],
    "truncate -s 10G f.md": [("modify", "/f.md")],
    "rm f.md": [("delete", "/f.md")],
    "rm g.md; echo new > n.md": [("delete", "/g.md"), ("create", "/n.md")],
    "mv f.md sub/moved.md": [("delete", "/f.md"), ("create", "/sub/moved.md")],
    "mkdir -p a/b; echo x > a/b/c": [("create", "/a/b/c")],
    "printf x > $'\\xff\\n'": [("create", "/\\xff\n")],
    f"touch {TEMPORARY}": [("create", f"/{TEMPORARY}")],
    "ln -s ../outside new": [("create", "/new")],
    "rm -r sub; ln -s ../outside sub": [("delete", "/sub/h.md"), ("create", "/sub")],
    "rm f.md; mkdir f.md; echo x > f.md/x": [("delete", "/f.md"), ("create", "/f.md/x")],
    f"rm {MARKER}": [("delete", f"/{MARKER}")],
    f"echo x >> {MARKER}": [("modify", f"/{MARKER}")],
    "rm -r *": [("delete", "/")],
    "rm -r ../store": [("delete", "/")],
    "mv ../store ../away; ln -s outside ../store": [("delete", "/")],
}
HARMLESS = "cat f.md; grep -r o .; cp -r . ../copy; touch g.md; ln f.md ../link; sed -i s/z/z/ g.md"


def bash(command, folder):
    subprocess.run(["bash", "-ec", command], cwd=folder, check=True, capture_output=True)


def operations(messages):
    def operation(message):
        return "delete" if "sha256" not in message else "modify" if message["before"] else "create"

    return sorted((operation(m), m["path"]) for m in messages if not m.get("served"))


def changes(listener):
    return operations(listener.heard("changed"))


def failures(listener):
    return {m["path"]: m["undo_failure"] for m in listener.heard("changed") if "undo_failure" in m}


@pytest.fixture(params=["stat", "inotify"])
def mechanism(request, monkeypatch):
    """Without the sweep, which would find any edit in so small a store."""
    monkeypatch.setattr(comparison.Comparison, "_next_sweep", lambda _: set())
    if request.param == "stat":  # As where writes make no events.
        monkeypatch.setattr(Inotify, "drain", lambda _: iter(()))


@pytest.mark.parametrize("command", CHANGES)
def test_a_change_is_reported_once_and_left_alone(hooked, listener, command):
    worker = hooked().start(MEMORIES)
    bash(command, worker.folder)

    assert worker.tool() is None
    messages = listener.heard("changed")
    assert operations(messages) == sorted(CHANGES[command])
    assert not any("undone" in m or "contents" in m for m in messages)
    worker.tool()
    assert changes(listener) == []


@pytest.mark.parametrize("command", CHANGES)
def test_undo_puts_it_back_and_touches_nothing_outside(hooked, listener, mechanism, command):
    worker = hooked(undo=True).start(MEMORIES)
    (worker.root / "outside").mkdir()
    (worker.root / "outside" / "kept").write_text("kept")
    bash(command, worker.folder)

    note = worker.tool()
    assert on_disk(worker.folder) == MEMORIES
    assert (worker.folder / MARKER).read_text() == "version 1\nmemstore"
    assert {p.name for p in worker.folder.rglob("*") if p.is_dir()} == {"sub"}
    assert on_disk(worker.root / "outside") == {"/kept": "kept"}
    assert "Put back" in note and "\n" not in note.strip()
    changed = listener.heard("changed")
    assert operations(changed) == sorted(CHANGES[command])
    assert all(message["undone"] for message in changed)
    assert worker.tool() is None
    bash(command.replace("../away", "../away2").replace("../link", "../link2"), worker.folder)
    assert worker.tool() and on_disk(worker.folder) == MEMORIES


@pytest.mark.parametrize("guards", [{}, {"undo": True}])
def test_what_leaves_the_content_alone_is_no_change(hooked, listener, mechanism, guards):
    worker = hooked(**guards).start(MEMORIES)
    bash(HARMLESS, worker.folder)

    assert worker.tool() is None
    assert changes(listener) == []


def test_a_file_whose_times_were_trusted_is_looked_at_again(hooked, listener, mechanism):
    worker = hooked(undo=True).start(MEMORIES)
    let_times_settle()
    worker.list()
    bash(
        "ln f.md ../link; cp -p f.md ../t; echo six > ../link; touch -r ../t ../link", worker.folder
    )

    assert worker.tool()
    [change] = listener.heard("changed")
    assert [*map(base64.b64decode, change["contents"])] == [b"six\n", b"one\n"]
    assert change["sha256"] == sha256("six\n")


def test_a_write_through_an_open_mapping_moves_no_time_and_is_found(hooked):
    worker = hooked(undo=True).start(MEMORIES)
    with open(worker.folder / "f.md", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] = mapped[0]
        let_times_settle()
        assert worker.tool() is None
        mapped[:3] = b"six"
        assert worker.tool()
    assert on_disk(worker.folder) == MEMORIES


def test_undo_restores_permissions(hooked, listener):
    worker = hooked(undo=True).start(MEMORIES)
    modes = {path: path.stat().st_mode for path in [worker.folder, *worker.folder.rglob("*")]}
    bash("chmod 777 f.md; echo x > sub/h.md; chmod 0 sub .", worker.folder)

    assert worker.tool()
    assert {
        path: path.stat().st_mode for path in [worker.folder, *worker.folder.rglob("*")]
    } == modes
    assert on_disk(worker.folder) == MEMORIES
    assert {m["path"]: m.get("mode") for m in listener.heard("changed")} == {
        "/": 0,
        "/sub": 0,
        "/f.md": 0o777,
        "/sub/h.md": None,
    }


def test_undo_removes_a_folder_that_cannot_be_read_and_remakes_one_as_it_was(hooked):
    worker = hooked(undo=True).start({})
    worker.server["/sub/h.md"] = "three\n"
    worker.fetch("/sub/h.md")
    (worker.folder / "sub").mkdir(0o750)
    (worker.folder / "sub" / "h.md").write_text("three\n")
    assert worker.tool() is None
    bash("rm -r sub; mkdir -p a/b; touch a/b/c; chmod 0 a/b a", worker.folder)

    assert worker.tool() and worker.tool() is None
    assert on_disk(worker.folder) == worker.server


def test_undo_does_not_follow_a_link_above_the_store_and_says_that_it_failed(hooked, listener):
    worker = hooked(undo=True).start(MEMORIES)
    other = worker.root.with_name("other")
    (other / "store").mkdir(parents=True)
    (other / "store" / "kept").write_text("kept")
    bash("mv memory away; ln -s other memory", worker.root.parent)

    assert "Could not be put back" in worker.tool()
    assert on_disk(other) == {"/store/kept": "kept"}
    assert failures(listener)["/"] == "a folder above the store was replaced by a link"


def test_copies_move_to_a_file_and_past_their_limit_the_finding_says_so(
    hooked, listener, monkeypatch
):
    monkeypatch.setattr(served, "COPIES_IN_MEMORY_BYTES", 10)
    monkeypatch.setattr(served, "MAX_COPIES_BYTES", 28)
    worker = hooked(undo=True).start(MEMORIES)
    bash("echo x | tee g.md sub/h.md", worker.folder)

    assert "Could not be put back" in worker.tool()
    assert on_disk(worker.folder) == MEMORIES | {"/sub/h.md": "x\n"}
    assert failures(listener) == {"/sub/h.md": "the hook could keep no copy of it"}
    assert worker.tool() is None


def test_a_flood_is_undone_whole_and_counted(hooked, listener, monkeypatch):
    monkeypatch.setattr(observer, "MAX_CHANGES", 5)
    worker = hooked(undo=True).start(MEMORIES)
    bash("touch {1..30}", worker.folder)

    assert "and 27 more" in worker.tool()
    assert on_disk(worker.folder) == MEMORIES
    *changed, compared, _ = listener.heard("changed", "compared")
    assert (len(changed), compared["omitted"]) == (5, 25)


def test_a_result_that_is_posted_again_keeps_its_note(hooked):
    worker = hooked(undo=True).start(MEMORIES)
    bash("rm f.md", worker.folder)

    assert worker.result("call_1") == worker.result("call_1") is not None
    assert worker.result("call_2") is None


@pytest.mark.parametrize("guards", [{}, {"undo": True}])
def test_a_memory_in_the_place_of_a_folder_is_no_change(hooked, listener, mechanism, guards):
    worker = hooked(**guards).start({"/f.md": "one", "/sub/g.md": "two"})
    worker.server = {"/f.md": "one", "/sub": "a file now"}
    for _ in range(2):
        worker.sync()
        assert worker.tool() is None

    assert changes(listener) == []


def test_a_change_that_a_pull_is_about_to_overwrite_is_reported_first(hooked, listener):
    worker = hooked().start(MEMORIES)
    worker.server["/f.md"] = "newer\n"
    worker.list()
    listener.heard()
    bash("echo x >> f.md", worker.folder)
    worker.fetch("/f.md")

    assert [m["type"] for m in listener.heard()] == ["changed", "compared", "fetched"]


@pytest.mark.parametrize("guards", [{}, {"undo": True}])
@pytest.mark.parametrize("seed", range(5))
def test_no_moment_of_a_pull_looks_like_a_change(hooked, listener, mechanism, guards, seed):
    chance, worker = random.Random(seed), hooked(**guards).start(MEMORIES)
    paths = [*MEMORIES, "/new/deep/i.md", "/sub/j.md", f"/{'n' * 300}.md", f"/{'n' * 300}/k.md"]
    for _ in range(12):
        for path in chance.sample(paths, 3):
            worker.server[path] = chance.choice(["", "one\n", "two\n", "a longer text\n"])
        worker.server.pop(chance.choice(paths), None)
        for _ in worker.syncing():
            if chance.random() < 0.5:
                assert worker.tool() is None
        assert changes(listener) == []
    assert on_disk(worker.folder) == {p: text for p, text in worker.server.items() if len(p) < 255}


@pytest.mark.parametrize("seed", range(10))
def test_whatever_is_done_during_a_pull_the_store_ends_as_the_servers(
    hooked, listener, seed, monkeypatch
):
    chance, worker = random.Random(seed), hooked(undo=True).start(MEMORIES)
    for _ in range(6):
        before, path = dict(worker.server), chance.choice(list(MEMORIES))
        worker.server[chance.choice(list(MEMORIES))] = f"version {chance.random()}\n"
        worker.server.pop(chance.choice(list(MEMORIES)), None)
        for _ in worker.syncing():
            if chance.random() < 0.3:
                (worker.folder / path[1:]).unlink(missing_ok=True)
                if text := chance.choice([None, "planted", before.get(path)]):
                    (worker.folder / path[1:]).write_text(text)
            if chance.random() < 0.3:
                worker.tool()
        with monkeypatch.context() as patched:
            patched.setattr(repair, "PULL_SECONDS", 0)
            worker.tool()
        assert on_disk(worker.folder) == worker.server
        worker.synced = dict(worker.server)
        listener.heard()  # Or the socket fills up, and the hook disconnects.


@pytest.mark.parametrize("has_own_credential", [True, False])
def test_two_sessions_on_one_store_are_not_judged_by_each_others_requests(
    hooked, listener, has_own_credential
):
    first = hooked(undo=True)
    first.has_own_credential = has_own_credential
    first.start(MEMORIES)
    second = copy.copy(first)
    second.folder = first.root / "elsewhere" / "store"
    second.start(MEMORIES, session_id="sesn_2")
    first.server = {"/g.md": "newer\n"}
    first.sync()
    first.server = MEMORIES
    for _ in first.syncing():
        if (first.folder / "f.md").exists():  # So the hook never sees it absent.
            assert first.result() is None and second.result() is None

    assert on_disk(first.folder) == on_disk(second.folder) == MEMORIES
    assert changes(listener) == []


def test_a_version_that_the_worker_adopts_from_disk_is_not_undone_for_good(hooked, monkeypatch):
    monkeypatch.setattr(repair, "PULL_SECONDS", 0)
    worker = hooked(undo=True).start(MEMORIES)
    bash("echo six > f.md", worker.folder)
    worker.server["/f.md"] = "six\n"
    worker.list()  # The worker has seen the same bytes on disk, so it fetches nothing.
    worker.tool()

    assert on_disk(worker.folder) == worker.server


@pytest.mark.parametrize("is_next_work_item", [False, True])
def test_a_second_download_is_a_wipe_only_within_one_work_item(hooked, listener, is_next_work_item):
    worker = hooked().start(MEMORIES)
    bash("rm -r store", worker.root)
    if is_next_work_item:
        worker.call("GET", "sessions/sesn_1", {"status": "running"})
    worker.folder.mkdir()
    (worker.folder / MARKER).write_text("version 1\nmemstore")
    worker.list("full")

    assert changes(listener) == ([] if is_next_work_item else [("delete", "/")])


@pytest.mark.parametrize("guards", [{}, {"undo": True}])
@pytest.mark.parametrize("command", ["rm -r store", "find store -mindepth 1 -delete"])
def test_a_wipe_that_a_sync_meets_half_way_is_one_change(
    hooked, listener, monkeypatch, guards, command
):
    worker = hooked(**guards).start(MEMORIES)
    worker.tool()
    call, compare = worker.event("agent.tool_use", name="bash"), comparison.Comparison.differences

    def wipe_first(*args, **options):
        monkeypatch.setattr(comparison.Comparison, "differences", compare)
        bash(command, worker.root)
        return compare(*args, **options)

    monkeypatch.setattr(comparison.Comparison, "differences", wipe_first)
    worker.list()
    bash("rm -rf store", worker.root)
    worker.result(call)

    assert changes(listener) == [("delete", "/")]
    assert on_disk(worker.folder) == (MEMORIES if guards else {})


def test_each_of_two_calls_and_a_background_job_has_its_own_wipe(hooked, listener):
    worker = hooked(undo=True).start(MEMORIES)
    for call in [worker.event("agent.tool_use", name="bash") for _ in range(2)]:
        bash("rm -r store/*", worker.root)
        worker.result(call)
    for _ in range(2):
        bash("rm -r store/*", worker.root)
        worker.list()

    assert changes(listener) == [("delete", "/")] * 4


def test_a_write_between_two_calls_is_undone_before_the_second_runs(hooked, listener, mechanism):
    worker = hooked(undo=True).start({"/f.md": "one", "/g.md": "two"})
    worker.tool()
    (worker.folder / "f.md").write_text("planted")

    call = worker.event("agent.tool_use", name="bash")
    assert on_disk(worker.folder) == worker.server
    (worker.folder / "scratch").touch()
    second = worker.event("agent.tool_use", name="read")
    assert (worker.folder / "scratch").exists(), "the first call may be at work on it"

    assert "f.md" in worker.result(call) and on_disk(worker.folder) == worker.server
    assert [m["path"] for m in listener.heard("changed")] == ["/f.md", "/scratch"]

    worker.result(second)
    (worker.folder / "g.md").unlink()
    worker.event("agent.tool_use", name="bash")
    assert not (worker.folder / "g.md").exists(), "it may be the teardown"


def test_a_teardown_is_neither_reported_nor_undone(hooked, listener):
    worker = hooked(undo=True).start(MEMORIES)
    bash(f"rm f.md {MARKER}", worker.folder)
    worker.list()  # The user's own code, on the same client.
    worker.call("POST", f"{worker.work}/heartbeat", status=412)
    bash("rm -r store", worker.root)

    assert worker.result() is None
    assert not worker.folder.exists()
    assert changes(listener) == []
