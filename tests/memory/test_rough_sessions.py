"""Sessions that do not go smoothly: a lost lease, a failing API, a daemon that lags."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest

from memory.by_hand import Wire, append, frozen, sha256, summary
from memory.rows import MEMORIES
from memory.scene import LANGUAGES, daemon_with, scene, wait_until_gone, wait_until_mounted
from sidewatch.demo import session as canned
from sidewatch.worker import memory_hook
from worker_rig import Store
from worker_rig.api import Refusal


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.slow
def test_an_outage_pages_nobody_and_the_note_that_it_cost_is_named(tmp_path, language):
    policy, notes = Store("policy", "read_only", MEMORIES), Store("notes", "read_write", MEMORIES)
    failing = set()

    def answer(request, credential, body):
        last, server = request.path.rpartition("/")[2], rig.api.memories.get(policy.id, {})
        if last in failing or (request.method == "POST" and last.startswith("mem_")):
            raise Refusal(404 if last == "heartbeat" else 401, "an outage")
        if "/f.md" in server and last == server["/f.md"]["id"]:  # Renamed since it was listed.
            server["/archive.md"] = server.pop("/f.md") | {"path": "/archive.md"}
        found = usual(request, credential, body)
        return found | {"ttl_seconds": 3} if last == "heartbeat" else found

    with scene("manifest", language, tmp_path) as (daemon, rig):
        usual, rig.api.answer = rig.api.answer, answer
        with rig.session([policy, notes]) as session:
            wait_until_mounted(daemon, [policy, notes], past_download=False)
            session.tool("bash", command=f"echo mine >> {session.path('notes', '/g.md')}")
            session.remote_put("policy", "/f.md", "two\n")
            session.wait_for_sync()
            failing.add("heartbeat")
            wait_until_gone(daemon, ["policy", "notes"])
            failing.clear()
            with rig.api.changed:
                rig.api.work[session.work_id]["state"] = "queued"
                rig.api.changed.notify_all()
            wait_until_mounted(daemon, [policy, notes], past_download=False)
        wait_until_gone(daemon, ["policy", "notes"])

        assert summary(daemon) == [("file_lost", "notes", "/g.md")]
        assert daemon.cli("recover", daemon.findings()[0]["id"], "-o", "-") == "other\nmine\n"


def test_a_pull_that_was_never_written_is_no_bypass_after_a_restart(daemon):
    store = canned.Store("policy", "read_only", {"/a.md": "one"})
    session = canned.DemoSession(memory_hook(daemon.hook_socket), daemon.root, "sesn_1", store)
    memories = f"/v1/memory_stores/{store.id}/memories"
    newer = {"type": "memory", "id": "mem_0", "path": "/a.md", "content_sha256": sha256("two")}
    for _ in range(3):
        session._call("GET", memories, {"data": [newer]})
        session._call("GET", f"{memories}/mem_0", newer)
    daemon.stop()
    daemon.start()
    daemon.wait_value("memory_store_info", 1, evidence="manifest")

    (daemon.root / "policy" / "planted.md").write_text("x")

    daemon.wait(daemon.findings)
    assert summary(daemon) == [("bypass_write", "policy", "/planted.md")]


def test_what_only_the_hook_saw_is_still_reported(start):
    daemon = start(memory={"read_only": ["policy", "mistaken"]})
    with Wire(daemon) as hook:
        with frozen(daemon):
            for number, name in enumerate(("policy", "mistaken", "honest")):
                hook.attach(name, access="read_write" if number == 1 else "read_only", mount=number)
                hook.result(*[{"path": "/f.md"}] * (name == "policy"), mount=number)
                hook.say("end", mount=number)
        daemon.wait_value("memory_events_lost_total", 3, reason="mount_missed")
    daemon.stop()  # The log is written after the metric, by a thread of its own.

    assert summary(daemon) == [
        ("access_mismatch", "mistaken", None),
        ("bypass_write", "policy", "/f.md"),
        ("coverage_gap", "honest", None),
        ("coverage_gap", "policy", None),
    ]


def test_a_folder_put_in_the_place_of_a_store_is_guarded_too(daemon):
    with Wire(daemon) as hook:
        folder = hook.mount(daemon)
        copy = shutil.copytree(folder, daemon.folder / "copy")
        shutil.rmtree(folder)
        copy.rename(folder)
        hook.result({"path": "/"})
        hook.say("end", mount=1, checked=True)
        hook.attach(mount=2)
        daemon.wait(daemon.findings)
        daemon.wait_value("memory_store_info", 1, access="read_only", evidence="manifest")

        append(folder / "f.md")

        daemon.wait(lambda: len(daemon.findings()) == 2)
        assert summary(daemon) == [
            ("bypass_write", "policy", "/"),
            ("bypass_write", "policy", "/f.md"),
        ]


def test_an_oversize_file_that_the_server_has_deleted_is_still_a_loss(daemon):
    with Wire(daemon) as hook:
        folder = hook.mount(daemon, "notes", access="read_write")
        append(folder / "f.md", "x" * 200_000)
        daemon.wait(daemon.findings)
        hook.say("fetched", mount=1, files=[["/f.md", None]])
        (folder / "f.md").unlink()
        hook.announce({"/g.md": "pulled\n"})  # Once this shows, the delete has been looked at.
        (folder / "g.md").write_text("pulled\n")
        daemon.wait_value("memory_bytes", 200_016)
        hook.unmount(folder)
        wait_until_gone(daemon, ["notes"])

    assert [finding["path"] for finding in daemon.findings("file_lost")] == ["/f.md"]


def test_the_worker_after_a_cleared_folder_is_not_taken_for_a_stranger(tmp_path):
    code = (
        "import pathlib, sys; from memory.by_hand import make_store;"
        "make_store(pathlib.Path(sys.argv[1]), memories={});input();"
        "pathlib.Path(sys.argv[1], 'policy', 'f.md').write_text('x');input()"
    )

    @contextlib.contextmanager
    def mounted_by_a_worker():
        command, here = [sys.executable, "-c", code, daemon.root], os.path.dirname(__file__)
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, cwd=f"{here}/..", bufsize=0
        ) as worker:
            daemon.wait_value("memory_store_info", 1, evidence="writer")
            worker.stdin.write(b"\n")
            daemon.wait_value("memory_files", 1)
            yield
            worker.stdin.write(b"\n")

    with daemon_with("writer", tmp_path, settle_seconds=30) as daemon, mounted_by_a_worker():
        shutil.rmtree(daemon.root / "policy")
        wait_until_gone(daemon, ["policy"])
        with mounted_by_a_worker():
            assert summary(daemon) == [("bypass_write", "policy", "/")]
