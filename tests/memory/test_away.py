"""Sessions that go on while the daemon is stopped, frozen or cut off from the hook."""

import contextlib
import shutil
import time

import pytest

from harness.waiting import wait_for
from memory.by_hand import Wire, append, frozen, make_store, mount, summary
from memory.rows import MEMORIES
from memory.scene import LANGUAGES, scene, wait_until_gone, wait_until_mounted
from sidewatch.memory.mounts.roots import LATE_SECONDS
from worker.hooked import Worker
from worker_rig import Store

POLICY = {"read_only": ["policy"]}


@contextlib.contextmanager
def stopped(daemon):
    daemon.stop()
    yield
    daemon.start()


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.slow
def test_what_the_worker_pulled_during_a_stop_is_silent(tmp_path, language):
    policy = Store("policy", "read_only", MEMORIES)
    with scene("manifest", language, tmp_path) as (daemon, rig):
        with rig.session([policy]) as session:
            wait_until_mounted(daemon, [policy], past_download=False)
            with stopped(daemon):
                session.remote_delete("policy", "/f.md")
                session.remote_delete("policy", "/sub/h.md")
                session.remote_put("policy", "/g.md", "changed\n")
                session.remote_put("policy", "/new.md", "new\n")
                session.wait_for_sync()
            daemon.wait_value("memory_store_info", 1, evidence="manifest")
            session.tool("bash", command=f"rm {session.path('policy', '/new.md')}")
            daemon.wait_value("memory_files", 1)
        wait_until_gone(daemon, ["policy"])

        assert summary(daemon) == [("bypass_write", "policy", "/new.md")]


@pytest.mark.parametrize("away", [stopped, frozen])
def test_the_hook_keeps_a_bypass_whose_session_ended_unseen(daemon, away):
    worker = Worker(daemon.hook_socket, daemon.root).start(MEMORIES)
    daemon.wait_value("memory_files", len(MEMORIES))
    with away(daemon):
        append(worker.folder / "f.md")
        worker.tool()
        worker.stop()
        worker.start(MEMORIES, session_id="sesn_2").tool()
        (worker.folder / "planted.md").write_text("x")
        worker.tool()
        worker.stop()
        worker.start(MEMORIES, session_id="sesn_honest").stop()

    daemon.wait(lambda: len(daemon.findings()) >= 2)
    daemon.stop()  # Which reports any gap that is still waiting.

    assert sorted((f["session_id"], f["rule"], f.get("path")) for f in daemon.findings()) == [
        ("sesn_1", "bypass_write", "/f.md"),
        ("sesn_2", "bypass_write", "/planted.md"),
    ]


@pytest.mark.parametrize("away", [stopped, frozen])
@pytest.mark.parametrize("mounted_before", [True, False])
@pytest.mark.slow
def test_without_a_hook_a_session_that_ended_unseen_is_a_gap(start, away, mounted_before):
    daemon = start(memory=POLICY)
    folder = mount(daemon)
    if not mounted_before:
        wait_until_mounted(daemon, [Store("policy", memories=MEMORIES)])
        shutil.rmtree(folder)
        wait_until_gone(daemon, ["policy"])
    with away(daemon):
        if not mounted_before:
            make_store(daemon.root)
        append(folder / "f.md")
        shutil.rmtree(folder)

    [finding] = daemon.wait(daemon.findings)

    seen_by_events = away is frozen and mounted_before
    assert finding["rule"] == ("bypass_write" if seen_by_events else "coverage_gap")
    if not seen_by_events:
        assert daemon.value("memory_last_gap_timestamp_seconds")
        daemon.wait(lambda: daemon.records("findings"))
        assert "othing needs attention" not in daemon.cli("report", "-o", "-")


@pytest.mark.parametrize(("away", "reason"), [(stopped, "stopped"), (frozen, "behind")])
@pytest.mark.slow
def test_without_a_hook_a_session_that_began_unseen_is_a_gap(start, away, reason):
    daemon = start(memory={"read_only": ["policy", "earlier"]})
    mount(daemon, "earlier")
    with away(daemon):
        append(make_store(daemon.root) / "f.md")
        late_at = time.time() + LATE_SECONDS
        wait_for(lambda: time.time() > late_at)

    [gap] = daemon.wait(daemon.findings)

    assert (gap["store"], gap["reason"]) == ("policy", f"mounted_while_{reason}")


@pytest.mark.parametrize("meanwhile", ["absent", "an empty mount point"])
def test_a_change_in_a_root_that_comes_late_is_reported(start, meanwhile):
    daemon = start(memory=POLICY)
    mount(daemon)
    with stopped(daemon):
        volume = daemon.root.rename(daemon.folder / "volume")
        (volume / "policy" / "f.md").write_text("changed\n")
        if meanwhile != "absent":
            daemon.root.mkdir()
    began = daemon.value("clock_timestamp_seconds")
    wait_for(lambda: daemon.value("clock_timestamp_seconds") > began + 2.5)  # Past two upkeeps.

    volume.rename(daemon.root)

    daemon.wait(lambda: ("unverified_write", "policy", "/f.md") in summary(daemon))


def test_a_pull_while_the_daemon_drops_the_hook_is_no_bypass(daemon):
    token, pulled = "t" * 32, {"/g.md": "pulled\n", "/sub/h.md": "too\n", "/new.md": "new\n"}
    with Wire(daemon, token) as hook:
        folder = hook.mount(daemon)
        with frozen(daemon):
            hook.sendall(b"not JSON\n")
            hook.announce(pulled)
            hook.say("fetched", mount=1, files=[["/f.md", None]])
            (folder / "f.md").unlink()
            for path, text in pulled.items():
                (folder / ".secure-fs-tmp-0123456789abcdef").write_text(text)
                (folder / ".secure-fs-tmp-0123456789abcdef").rename(folder / path[1:])
        daemon.wait_value("memory_blind", 1, reason="hook_lost")

    with Wire(daemon, token, repeats=pulled):
        daemon.wait_value("memory_bytes", sum(map(len, pulled.values())))

    assert not daemon.findings("bypass_write")


def test_a_pull_before_the_hook_has_reconnected_is_no_change(daemon):
    with Wire(daemon) as hook:
        hook.unmount(hook.mount(daemon, "earlier", access="read_write"))
    daemon.stop()
    folder, pulled = mount(daemon.start(), "notes", {"/f.md": "old\n"}), {"/f.md": "pulled\n"}
    (folder / ".secure-fs-tmp-0123456789abcdef").write_text(pulled["/f.md"])
    (folder / ".secure-fs-tmp-0123456789abcdef").rename(folder / "f.md")
    mount(daemon, "later")  # By then the pull has been looked at.

    with Wire(daemon) as hook:
        hook.attach("notes", pulled, access="read_write", compares=True)
        daemon.wait_value("memory_bytes", len("pulled\n"), store="notes")
        hook.unmount(folder, checked=True)
        daemon.stop()

    assert (daemon.findings(), daemon.records("changes")) == ([], [])


def test_a_stop_just_before_the_hook_ends_a_mount_is_no_gap(start):
    daemon = start(memory={"read_only": ["policy"]})
    with Wire(daemon) as hook:
        daemon.wait_value("hook_connections", 1)
        with frozen(daemon):
            folder = make_store(daemon.root)
            hook.attach(compares=True)
            shutil.rmtree(folder)
        daemon.stop()

    assert daemon.findings() == []


@pytest.mark.parametrize("hooked", [True, False])
def test_each_of_many_short_sessions_with_a_bypass_gives_a_finding(start, hooked):
    daemon, sessions = start(memory={"read_only": ["policy*"]}), 100
    worker = Worker(daemon.hook_socket, daemon.root)
    for number in range(sessions):
        if hooked:
            folder = worker.start(MEMORIES, session_id=f"sesn_{number}").folder
        else:
            folder = make_store(daemon.root, f"policy-{number}")
        append(folder / "f.md")
        if hooked:
            worker.tool()
            worker.stop()
        else:
            shutil.rmtree(folder)

    def found():
        return daemon.records("findings", "--limit", 1000)

    key = "session_id" if hooked else "store"
    daemon.wait(lambda: len({finding.get(key) for finding in found()}) == sessions)
    daemon.stop()

    if hooked:
        assert [(f["rule"], f["path"]) for f in found()] == [("bypass_write", "/f.md")] * sessions


def test_a_pull_that_is_removed_before_it_was_read_is_not_silent(daemon):
    with Wire(daemon) as hook:
        folder = hook.mount(daemon)
        with frozen(daemon):
            hook.announce({"/new.md": "new\n"})
            (folder / "new.md").write_text("new\n")
            (folder / "new.md").unlink()
            hook.result({"path": "/new.md"})

        assert daemon.wait(lambda: summary(daemon)) == [("bypass_write", "policy", "/new.md")]
