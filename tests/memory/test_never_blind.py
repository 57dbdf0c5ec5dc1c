"""Whatever keeps sidewatch from seeing is shown while it lasts, and a rescan makes up for it."""

import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from harness import needs
from harness.daemon import sidewatch
from harness.waiting import wait_for
from memory.by_hand import Wire, append, frozen, make_store, mount
from memory.rows import MEMORIES
from memory.scene import writes
from sidewatch.config.memory import Memory
from sidewatch.config.settings import Settings
from sidewatch.journal.memory import MemoryJournal
from sidewatch.memory.fs.events import Events
from sidewatch.memory.monitor import Monitor
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter

POLICY = {"read_only": ["policy"]}
NO_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)


def paths(daemon):
    return [(finding["path"], finding["rule"]) for finding in writes(daemon)]


def test_a_change_whose_events_overflowed_is_found_by_a_rescan(start):
    daemon = start()
    with Wire(daemon) as hook:
        folder = hook.mount(daemon)
        queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
        with frozen(daemon):
            for _ in range(queue // 2 + 1):  # Two files, as equal events in a row are merged.
                os.utime(folder / "f.md"), os.utime(folder / "g.md")
            append(folder / "sub/h.md")
            (folder / "g.md").unlink()
        daemon.wait(lambda: hook.result() or len(writes(daemon)) == 2)

        assert sorted(paths(daemon)) == [("/g.md", "bypass_write"), ("/sub/h.md", "bypass_write")]
        assert daemon.value("memory_events_lost_total", reason="overflow") == 1
        daemon.wait_value("memory_blind", None)


def test_at_the_watch_limit_scans_take_over_and_the_store_shows_as_blind(start):
    needs.mount_namespaces()
    limit = 'echo 3 > /proc/sys/user/max_inotify_watches && exec "$@"'  # In its own namespace.
    daemon = start(memory=POLICY, prefix=["unshare", "-Ur", "sh", "-c", limit, "sh"])
    folder = mount(daemon)
    daemon.wait_value("memory_blind", 1, store="policy", reason="watch_limit")

    append(folder / "sub/h.md")

    assert daemon.wait(lambda: paths(daemon)) == [("/sub/h.md", "unverified_write")]


@pytest.mark.parametrize("how", ["removed", "renamed", "mounted over"])
def test_a_root_that_is_replaced_is_watched_again(start, how):
    prefix = ["unshare", "-m"] if how == "mounted over" and not needs.mount_namespaces() else []
    daemon = start(memory=POLICY, prefix=prefix)
    root = daemon.root
    mount(daemon)
    if how == "mounted over":
        inside = ["nsenter", "-m", "-t", str(daemon.process.pid)]
        subprocess.run([*inside, "mount", "-t", "tmpfs", "none", root], check=True)
        root = Path(f"/proc/{daemon.process.pid}/root{root}")
    else:
        shutil.rmtree(root) if how == "removed" else root.rename(root.with_name("elsewhere"))
        daemon.wait_value("memory_roots", 1, state="missing")
        assert daemon.get("/readyz").json()["roots"] == {str(root): "missing"}
    daemon.wait_value("memory_files", None)

    append(mount(daemon, root=root) / "f.md")

    daemon.wait(lambda: ("/f.md", "bypass_write") in paths(daemon))
    assert paths(daemon)[:-1] == [("/", "unverified_write")] * (how != "removed")


def test_a_store_that_cannot_be_read_is_blind_and_never_shows_zero_files(start):
    daemon = start(memory=POLICY, prefix=NO_CAPABILITIES)
    folder = make_store(daemon.folder)
    folder.chmod(0o200)
    folder = folder.rename(daemon.root / "policy")
    daemon.wait_value("memory_blind", 1, store="policy", reason="unreadable")
    assert daemon.value("memory_files") is None

    folder.chmod(0o700)

    daemon.wait_value("memory_files", len(MEMORIES))
    daemon.wait_value("memory_blind", None)
    append(folder / "f.md")
    assert daemon.wait(lambda: paths(daemon)) == [("/f.md", "bypass_write")]


def test_an_edit_that_clears_a_setuid_bit_or_cannot_be_read_is_a_bypass(start):
    daemon = start(memory=POLICY, prefix=NO_CAPABILITIES)
    folder = mount(daemon)
    (folder / "g.md").chmod(0o4600)
    (folder / "f.md").chmod(0o200)

    subprocess.run(
        [*NO_CAPABILITIES, "sh", "-c", "echo x >> f.md; : > g.md"], cwd=folder, check=True
    )

    daemon.wait(lambda: len(paths(daemon)) == 2)
    assert sorted(paths(daemon)) == [("/f.md", "bypass_write"), ("/g.md", "bypass_write")]
    daemon.wait_value("memory_blind", 1, reason="unreadable")


def test_a_lost_hook_shows_and_what_happened_meanwhile_is_judged_when_it_is_back(start):
    daemon, token = start(memory={"require": "proof"}), "t" * 32
    with Wire(daemon, token) as hook:
        folder = hook.mount(daemon)
        assert daemon.value("memory_blind") is None
    daemon.wait_value("memory_blind", 1, reason="hook_lost")
    assert daemon.value("memory_blind", reason="weak_evidence") == 1
    for name, text in (("f.md", "pulled\n"), ("g.md", "planted\n")):
        (daemon.folder / name).write_text(text)
        (daemon.folder / name).rename(folder / name)

    with Wire(daemon, token, repeats=MEMORIES | {"/f.md": "pulled\n"}):
        daemon.wait_value("memory_blind", None)
        daemon.wait(lambda: daemon.findings("bypass_write"))
        assert [finding["path"] for finding in daemon.findings("bypass_write")] == ["/g.md"]


def test_a_store_mounted_outside_every_root_is_shown(daemon):
    with Wire(daemon) as hook:
        hook.root = daemon.folder
        hook.attach()
        daemon.wait_value("memory_blind", 1, store="policy", reason="outside_root")


def test_the_hook_socket_is_made_again_if_it_is_removed(daemon):
    os.unlink(daemon.hook_socket)
    daemon.wait_value("memory_events_lost_total", 1, reason="hook_socket")
    with Wire(daemon):
        daemon.wait_value("hook_connections", 1)


def test_writer_identity_says_when_it_lacks_the_capability(start):
    daemon = start(memory={"writer_identity": "auto"}, prefix=NO_CAPABILITIES)
    assert "CAP_SYS_ADMIN" in daemon.events("writer_identity_off")[0]["message"]
    assert daemon.value("memory_writer_identity") == 0
    daemon.stop()

    daemon.configure(memory={"writer_identity": "required"})
    done = sidewatch("run", "--config", daemon.config, program=[*NO_CAPABILITIES, *daemon.program])

    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and "writer_identity" in line and "CAP_SYS_ADMIN" in line


@pytest.mark.slow
def test_a_flood_of_updates_and_new_files_hides_no_bypass(start):
    daemon = start()
    with Wire(daemon) as hook:
        folder = hook.mount(daemon)
        notes = hook.mount(daemon, "notes", access="read_write", mount=2)
        for number in range(10_000):
            hook.announce({"/g.md": str(number)})
            (folder / f".secure-fs-tmp-{number:016x}").write_text(str(number))
            (folder / f".secure-fs-tmp-{number:016x}").rename(folder / "g.md")
            if number % 5 == 0:
                (notes / f"{number}.md").write_text("")
            if number == 5000:
                append(folder / "f.md")
        daemon.wait_value("memory_files", 2003, store="notes")
        daemon.wait_value("memory_bytes", 15, store="policy")

        assert paths(daemon) == [("/f.md", "bypass_write")]


@pytest.mark.slow
def test_a_file_that_never_stops_changing_is_still_reported(start):
    daemon, stop = start(), threading.Event()

    def churn():
        while not stop.wait(0.05):
            append(daemon.folder / "outside-link")
            (folder / "new.md").unlink(missing_ok=True)
            (folder / "new.md").write_text(os.urandom(4).hex())
            held.write("x"), held.flush()

    def reported():
        return {each["path"] for each in daemon.records("changes", "--limit", 1000)}

    daemon.reload(memory={"rescan_seconds": 0.2})
    with Wire(daemon) as hook:
        folder = hook.mount(daemon)
        os.link(folder / "f.md", daemon.folder / "outside-link")
        with (folder / "g.md").open("a") as held:
            (writer := threading.Thread(target=churn)).start()
            try:
                daemon.wait(lambda: reported() == {"/f.md", "/g.md", "/new.md"})
            finally:
                stop.set(), writer.join()

    assert daemon.value("memory_unverified_writes_total") == 0


def test_the_watcher_survives_an_error_and_rescans(tmp_path, monkeypatch):
    folder = make_store(tmp_path / "memory")
    memory = Memory(
        root=str(folder.parent), read_only=("policy",), hook_socket="", writer_identity="off"
    )
    reporter, found = Reporter(metrics := Catalog(10)), []
    reporter.listeners.append(found.append)
    monitor = Monitor(
        Settings(state_dir=str(tmp_path), memory=memory), MemoryJournal(tmp_path), metrics, reporter
    )

    def lose_the_events_and_fail(events):
        monkeypatch.undo()
        append(folder / "f.md")
        [list(queue.drain()) for queue in events._queues]
        raise RuntimeError("as from a bug")

    monitor.start()
    try:
        wait_for(lambda: monitor.ready)
        monkeypatch.setattr(Events, "drain", lose_the_events_and_fail)
        monitor.wake()
        wait_for(lambda: found)
    finally:
        monitor.stop()
        wait_for(lambda: monitor.ended)

    assert [(finding.path, finding.rule) for finding in found] == [("/f.md", "unverified_write")]
    assert metrics.loop_errors.collect().samples[0].value == 1
