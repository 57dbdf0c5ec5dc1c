"""Memory that is about to be lost, and memory that was."""

import shutil
import sqlite3
import time

import pytest

from harness.workers import worker
from memory.by_hand import Wire, append, mount
from memory.scene import LANGUAGES, scene, wait_until_gone, wait_until_mounted
from worker_rig import Store

DEEP = "/d" * 20 + "/x.md"
LONG = "".join(f"/{letter * 250}" for letter in "abcd") + f"/{'e' * 30}.md"
UNSYNCABLE = {
    "/big.md": ("seq 40000 > big.md", "too_large"),
    "/one-over.md": ("head -c 102401 /dev/zero | tr '\\0' a > one-over.md", "too_large"),
    "/kana.md": ("printf 'あ%.0s' $(seq 34134) > kana.md", "too_large"),
    "/latin1.md": (r"printf 'caf\xe9' > latin1.md", "not_utf8"),
    "/link.md": ("ln -s note.md link.md", "not_regular"),
    "/fifo.md": ("mkfifo fifo.md", "not_regular"),
    "/e\u0301.md": ("echo x > e\u0301.md", "bad_path"),
    "/bell\a.md": (r"echo x > $'bell\a.md'", "bad_path"),
    DEEP: (f"mkdir -p .{DEEP[:-5]}; echo x > .{DEEP}", "bad_path"),
    LONG: (f"mkdir -p .{LONG[:-34]}; echo x > .{LONG}", "bad_path"),
}


def reasons(daemon, rule):
    return sorted((f["store"], f["path"], f["reason"]) for f in daemon.findings(rule))


@pytest.mark.parametrize(
    ("language", "hook"), [*((each, True) for each in LANGUAGES), ("python", False)]
)
@pytest.mark.slow
def test_each_file_that_cannot_sync_is_named_before_teardown_and_lost_after(start, language, hook):
    daemon = start(memory={"max_files": 20})
    full = Store("full", "read_write", {f"/{number}.md": "x" for number in range(20)})
    expected = sorted(
        [
            ("full", "/extra.md", "store_full"),
            *(("notes", p, why) for p, (_, why) in UNSYNCABLE.items()),
        ]
    )
    with (
        worker(daemon, language, hook, max_memories=20) as rig,
        rig.session([Store("notes", "read_write", {"/note.md": "a\n"}), full]) as session,
    ):
        wait_until_mounted(daemon, session.stores.values(), past_download=not hook)
        ordinary = "echo b >> note.md; echo c > ünï.md; printf %102400s > at-limit.md"
        session.tool(
            "bash", command=f"cd {session.path('notes')}; {ordinary}; seq 50000 > mended.md"
        )
        daemon.wait_value("memory_unsyncable_files", 1, store="notes", reason="too_large")
        session.tool(
            "bash",
            command="echo short > mended.md; echo y > ../full/0.md; echo x > ../full/extra.md",
        )
        call = session.tool(
            "bash", command="; ".join(command for command, _ in UNSYNCABLE.values())
        )
        too_big = session.tool(
            "write", file_path=str(session.path("notes", "/w.md")), content="a" * 102_401
        )
        assert too_big.is_error

        daemon.wait(lambda: len(daemon.findings("file_unsyncable")) == len(expected) + 1)
        daemon.wait_value("memory_unsyncable_files", len(expected))
        assert reasons(daemon, "file_unsyncable") == sorted(
            [*expected, ("notes", "/mended.md", "too_large")]
        )
        assert [event["path"] for event in daemon.events("limit_near") if "path" in event] == [
            "/at-limit.md"
        ]
        [notes] = daemon.records("stores", "notes")
        assert {f["path"] for f in notes["at_risk"]} == {*UNSYNCABLE, "/at-limit.md"}
        written = session.path("notes", "/big.md").read_bytes()
    wait_until_gone(daemon, ["notes", "full"])

    assert reasons(daemon, "file_lost") == expected
    assert reasons(daemon, "upload_refused") == [("notes", "/w.md", "refused")] * hook
    assert {f["rule"] for f in daemon.findings()} <= {
        "file_unsyncable",
        "file_lost",
        "upload_refused",
    }
    assert daemon.value("memory_lost_files_total") == len(expected)
    assert daemon.value("memory_last_loss_timestamp_seconds", store="notes") > 0
    assert daemon.value("memory_unsyncable_files") is None

    [lost] = [f for f in daemon.findings("file_lost") if f["path"] == "/big.md"]
    daemon.cli("recover", lost["id"], "-o", daemon.folder / "big.md")
    assert (daemon.folder / "big.md").read_bytes() == written
    assert "File exists" in daemon.cli(
        "recover", lost["id"], "-o", daemon.folder / "big.md", status=2
    )
    daemon.wait(lambda: daemon.records("findings", lost["id"])[0].get("tool_call_id") == call.id)
    page = daemon.cli("report", "-o", "-")
    assert (
        "lost before reaching the server" in page
        and "/big.md" in page
        and f"sidewatch recover {lost['id']}" in page
    )


def test_a_loss_while_the_daemon_was_down_is_reported_at_its_start(daemon):
    folder = mount(daemon, "notes")
    (folder / "big.md").write_text("x" * 200_000)
    daemon.wait(lambda: daemon.findings("file_unsyncable"))
    daemon.stop()
    shutil.rmtree(folder)

    daemon.start()

    [lost] = daemon.wait(lambda: daemon.records("findings", "--rule", "file_lost"))
    assert len(daemon.cli("recover", lost["id"], "-o", "-")) == 200_000


@pytest.mark.slow
def test_folders_that_no_worker_will_remove_are_reported_with_the_fix(daemon):
    with worker(daemon) as rig, rig.session([Store("killed")]):
        daemon.wait_value("memory_store_info", 1, evidence="manifest")
        (mount(daemon, "no-marker") / ".anthropic-memory-store").unlink()
        rig.process.kill()
        rig.process.wait()
    daemon.wait_value("memory_stuck_mounts", 2)

    stuck = {finding["store"]: finding for finding in daemon.findings()}
    assert {s: f["reason"] for s, f in stuck.items()} == {
        "killed": "worker_gone",
        "no-marker": "marker",
    }
    assert "delete the folder" in stuck["killed"]["message"]
    assert daemon.value("memory_blind") is None
    shutil.rmtree(daemon.root / "killed")
    daemon.wait_value("memory_stuck_mounts", 1)


def test_little_room_is_warned_of_and_growth_follows_the_store_id(start):
    daemon, hour = start(memory={"max_files": 100}), int(time.time() // 3600)
    with sqlite3.connect(daemon.state_dir / "memory.db") as db:
        history = [("memstore_old-name", hour - 24 * days, 90 - 2 * days, 1) for days in (1, 2, 3)]
        db.executemany("INSERT INTO growth VALUES (?,?,?,?)", history)
    with Wire(daemon) as hook:
        memories = {f"/{number}.md": "x" for number in range(90)}
        facts = {"store_id": "memstore_old-name", "instructions": 4000, "stores": 8}
        folder = hook.mount(daemon, "notes", memories, access="read_write", **facts)
        append(folder / "0.md", "x" * 95_000)
        daemon.wait(lambda: len(daemon.events("limit_near")) == 4)

        assert {e.get("limit") for e in daemon.events("limit_near")} == {
            "files",
            "instructions",
            "stores",
            None,
        }
        assert daemon.value("memory_limit_ratio", limit="files") == 0.9
        assert daemon.value("memory_stores_limit_ratio") == 1
        assert daemon.value("memory_time_until_full_seconds") == pytest.approx(5 * 86_400, rel=0.05)
        assert daemon.records("stores")[0]["days_left"] == pytest.approx(5, rel=0.05)
        assert daemon.findings() == []


@pytest.mark.parametrize("language", LANGUAGES)
def test_an_upload_whose_answer_was_lost_is_no_loss(tmp_path, language):
    notes = Store("notes", "read_write", {"/note.md": "a\n"})

    def answer(request, credential, body):
        found = usual(request, credential, body)
        if request.method == "POST" and "/memories" in request.path:
            raise ConnectionResetError
        return found

    with scene("manifest", language, tmp_path) as (daemon, rig):
        usual, rig.api.answer = rig.api.answer, answer
        with rig.session([notes]) as session:
            wait_until_mounted(daemon, [notes], past_download=False)
            session.tool(
                "bash", command=f"cd {session.path('notes')}; echo b >> note.md; echo c > new.md"
            )
            daemon.wait_value("memory_local_changes_total", 2)
        wait_until_gone(daemon, ["notes"])

        assert session.remote("notes") == {"/note.md": "a\nb\n", "/new.md": "c\n"}
        assert daemon.findings() == []


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.slow
def test_an_edit_that_loses_a_conflict_is_lost_with_its_copy(tmp_path, language):
    notes = Store("notes", "read_write", {"/note.md": "a\n"})
    with scene("manifest", language, tmp_path) as (daemon, rig):
        with rig.session([notes]) as session:
            wait_until_mounted(daemon, [notes], past_download=False)
            session.wait_for_sync()
            append(session.path("notes", "/note.md"), "mine\n")
            daemon.wait_value("memory_local_changes_total", 1)
            session.remote_put("notes", "/note.md", "theirs\n")
            session.wait_for_sync()
        wait_until_gone(daemon, ["notes"])

        assert reasons(daemon, "file_lost") == [("notes", "/note.md", "conflict")]
        assert daemon.cli("recover", daemon.findings()[0]["id"], "-o", "-") == "a\nmine\n"
