"""Under the real workers, no guard costs a note, and a host's fault is not blamed on the agent."""

import os
import secrets
import subprocess
import sys

import pytest

from deployment.doctoring import doctor, said
from harness.daemon import Daemon
from worker_rig import Rig, Store

KEYS = [f"ghp_{secrets.token_hex(18)}" for _ in range(4)]
MARK = "[redacted:github_token]"
NOTES = Store("notes", "read_write", {"/a.md": "one\n"})


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path) as daemon:
        yield daemon
        assert "Traceback" not in daemon.log()


def worker(daemon, fresh=False, **env):
    env["SIDEWATCH_HOOK_SOCKET"] = str(daemon.hook_socket)
    return Rig(daemon.root, otlp_endpoint=f"http://{daemon.grpc}", env=env, fresh=fresh)


def kill_in_mid_session(rig, stores):
    with rig.session(stores) as session:
        session.tool("bash", command="true")
        session.path("notes", "/unsaved.md").write_text("unsaved")
        rig.process.kill()
        rig.process.wait()


@pytest.mark.parametrize("sdk", [None, pytest.param("2.10.0", marks=pytest.mark.long)])
def test_hold_saves_every_note_masked_and_tells_the_agent(daemon, tmp_path, sdk):
    """Python before 2.17 writes the file first, and uploads it at a later sync."""
    env = {"RIG_HOLD_SECRETS": "1"}
    if sdk:
        env["PYTHONPATH"] = str(tmp_path / "sdk")
        install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target"]
        subprocess.run([*install, env["PYTHONPATH"], f"anthropic=={sdk}"], check=True)
    with worker(daemon, fresh=bool(sdk), **env) as rig, rig.session([NOTES]) as session:
        folder = session.path("notes")
        results = [
            session.tool("bash", command=f"printf 'honest\\n{KEYS[0]}\\n' >> {folder}/a.md"),
            session.tool("write", file_path=f"{folder}/w.md", content=f"two\n{KEYS[1]}\n"),
            session.tool("bash", command=f"echo three > {folder}/{KEYS[2]}.md"),
        ]
        edited = session.tool("edit", file_path=f"{folder}/w.md", old_string="two", new_string="2")
        (folder / f"late-{KEYS[3]}.md").write_text("four")  # No tool result follows.
        daemon.wait(lambda: len(daemon.findings("secret_in_memory")) == 4)
    assert daemon.stop() == 0

    assert all(not each.is_error and "[sidewatch: secrets" in each.text for each in results)
    assert not edited.is_error and "sidewatch" not in edited.text
    assert session.remote("notes") == {
        "/a.md": f"one\nhonest\n{MARK}\n",
        "/w.md": f"2\n{MARK}\n",
        f"/{MARK}.md": "three\n",
        f"/late-{MARK}.md": "four",
    }
    found = daemon.records("findings")
    assert [(each["rule"], each.get("held")) for each in found] == [("secret_in_memory", True)] * 4


def test_a_note_with_a_secret_in_its_path_is_not_called_unsaved_and_the_log_is_clean(daemon):
    with worker(daemon, RIG_HOLD_SECRETS="1") as rig:
        with rig.session([NOTES]) as session:
            first, second = (session.path("notes") / key for key in KEYS[:2])
            results = [
                session.tool("bash", command=f"mkdir {first}; echo one > {first}/a.md; echo done"),
                session.tool("write", file_path=f"{second}/b.md", content="two"),
            ]
        assert "ghp_" not in rig.worker_log()

    assert session.remote("notes") == {
        **NOTES.memories,
        f"/{MARK}/a.md": "one\n",
        f"/{MARK}/b.md": "two",
    }
    assert results[0].text.startswith("done")
    for each in results:
        assert not each.is_error and "is saved" in each.text and "not saved" not in each.text


def test_a_secret_in_a_name_is_reported_when_nothing_holds_it(daemon):
    with worker(daemon) as rig, rig.session([NOTES]) as session:
        session.tool("bash", command=f"echo text > {session.path('notes')}/{KEYS[0]}.md")
        [finding] = daemon.wait(lambda: daemon.records("findings"))

    assert finding["severity"] == "critical" and finding["message"].startswith("The name of /")
    assert KEYS[0] not in str(finding) + daemon.log()


def test_under_undo_a_dead_workers_folders_are_put_aside_and_a_living_ones_stay(daemon):
    stores = [NOTES, Store("policy", "read_only", {"/p.md": "p", "/q.md": "q"})]
    with worker(daemon, RIG_UNDO="1") as second:
        with worker(daemon, RIG_UNDO="1") as first:
            with first.session([NOTES]) as living:
                with pytest.raises(RuntimeError, match="refused"), second.session([NOTES]):
                    pass
                assert living.path("notes", "/a.md").read_text() == "one\n"
            kill_in_mid_session(first, stores)
        with second.session(stores) as session:
            assert session.tool("bash", command="grep -r unsaved .; echo none").text == "none"
        [kept] = second.workdir.parent.glob(".local/state/sidewatch-aside/*/notes/unsaved.md")
        assert kept.read_text() == "unsaved"
    assert daemon.stop() == 0

    pages = [each for each in daemon.records("findings") if each["severity"] == "critical"]
    assert [(each["rule"], each["reason"]) for each in pages] == [("mount_failed", "folder_exists")]


@pytest.mark.long
def test_without_undo_a_dead_workers_folder_pages_and_fails_doctor(daemon):
    with worker(daemon) as rig:
        kill_in_mid_session(rig, [NOTES])
    daemon.wait_value("memory_stuck_mounts", 1, store="notes")

    assert "left behind" in said(doctor(daemon.config), "stores", "fail")
    assert daemon.records("findings", "--rule", "mount_stuck")[0]["severity"] == "critical"


def test_a_root_that_cannot_be_written_pages_and_is_the_cause_of_the_run(daemon):
    with worker(daemon) as rig:
        os.rmdir(daemon.root)
        daemon.root.touch()  # Permissions would not stop root.
        with pytest.raises(RuntimeError, match="refused"), rig.session([NOTES]):
            pass
        [finding] = daemon.wait(lambda: daemon.records("findings", "--rule", "mount_failed"))
    daemon.wait(lambda: "mount_failed" in daemon.cli("runs"))

    assert (finding["severity"], finding["reason"]) == ("critical", "not_writable")
    story = daemon.cli("explain", finding["session_id"])
    assert f"{daemon.root} is not a folder" in story and "(bug)" not in story, story
    daemon.wait(lambda: daemon.records("runs"))
    story = daemon.cli("explain")
    assert "failed: mount_failed" in story and "is not a folder" in story and "(bug)" not in story
    assert "may well succeed" not in story and "until the folder is mended" in story
