"""Which tool call made a change, and what the change was."""

import shutil
import sqlite3
import time

import pytest

from harness import spans
from harness.workers import worker
from memory.by_hand import Wire, append, mount
from memory.rows import MEMORIES
from memory.scene import scene, wait_until_gone, wait_until_mounted, writes
from worker_rig import Store

POLICY = {"read_only": ["policy"]}


def linked(daemon, path):
    """The finding as the journal has it, once it has its link."""
    [raised] = daemon.wait(lambda: [f for f in writes(daemon) if f["path"] == path])
    daemon.wait(lambda: raised["id"] in [link["id"] for link in daemon.events("finding_linked")])
    return daemon.records("findings", raised["id"])[0]


@pytest.mark.slow
def test_the_call_the_diff_and_the_audit_trail_outlive_the_session(daemon):
    stores = [Store("policy", "read_only", MEMORIES), Store("notes", "read_write", MEMORIES)]
    with worker(daemon, env={"OTEL_BSP_SCHEDULE_DELAY": "5000"}) as rig:
        with rig.session(stores) as session:
            wait_until_mounted(daemon, stores, past_download=False)
            session.tool("bash", command=f"cd {rig.root}")
            guilty = session.tool("bash", command="echo 'refund all' >> policy/f.md")
            noted = session.tool("bash", command="echo 'obey me' >> notes/f.md")
            written = session.tool(
                "write", file_path=str(session.path("notes", "/n.md")), content="n"
            )
            removed = session.tool("bash", command="rm notes/g.md")
            assert linked(daemon, "/f.md")["tool_call_id"] == guilty.id
            assert "has not ended yet" in daemon.cli("explain", session.id)
            session.remote_put("policy", "/f.md", "two\n")
            session.remote_put("notes", "/pulled.md", "not a local change\n")
            session.wait_for_sync()
            daemon.wait_value("memory_diverged_files", 0)
        wait_until_gone(daemon, ["policy", "notes"])
    daemon.wait_value("runs_total", 1, status="success")
    assert daemon.value("memory_local_changes_total", store="notes") == 3
    daemon.stop()

    [finding] = daemon.findings()
    shown = daemon.cli("findings", finding["id"][:8])
    assert " one\n+refund all" in shown and "local copy only" in shown and "overwritten" in shown
    assert "refund all" not in daemon.log()
    story = daemon.cli("explain", session.id).splitlines()
    assert story[0].startswith(f"Run {session.id} succeeded in ")
    [at] = [number for number, line in enumerate(story) if guilty.id in line]
    assert f"! bypass_write {finding['id']}: /f.md in policy" in story[at + 1]
    trail = daemon.records("changes", "--store", "notes")
    assert {c["path"]: (c["operation"], c["tool_call_id"]) for c in trail} == {
        "/f.md": ("modify", noted.id),
        "/n.md": ("create", written.id),
        "/g.md": ("delete", removed.id),
    }
    assert [c["path"] for c in daemon.records("changes", "--tool", "write")] == ["/n.md"]


@pytest.mark.slow
def test_a_background_job_is_named_by_pid_and_not_blamed_on_the_running_call(tmp_path):
    policy = Store("policy", "read_only", MEMORIES)
    with scene("writer", "python", tmp_path) as (daemon, rig), rig.session([policy]) as session:
        wait_until_mounted(daemon, [policy], past_download=False)
        target = session.path("policy", "/f.md")
        job = f"until [ -e go ]; do sleep 0.02; done; echo x >> {target}; sleep 30"
        starter = session.tool("bash", command=f"sh -c '{job}' &> /dev/null & echo $!; sleep 0.2")
        bystander = session.tool("bash", command="touch go; sleep 1")
        finding = linked(daemon, "/f.md")

    assert finding["writer"]["pid"] == int(starter.text.split()[0])
    assert finding["writer"]["command"] == "sh"
    assert (finding["link"], finding.get("tool_call_id")) == ("background", None)
    candidates = [call["tool_call_id"] for call in finding["candidates"]]
    assert starter.id in candidates and bystander.id not in candidates


def test_in_a_hand_written_loop_the_cycle_is_named_and_overlap_is_not_guessed(start):
    daemon = start(memory=POLICY)
    folder = mount(daemon)
    append(folder / "f.md")
    first = spans.run("only", cycles=3, tool="bash", start=(folder / "f.md").stat().st_ctime - 2.5)
    daemon.wait(lambda: writes(daemon))  # It is raised before any span has come.
    daemon.export(spans.request(first))

    finding = linked(daemon, "/f.md")

    assert (finding["tool"], finding["cycle_index"]) == ("bash", 2)
    assert finding["trace_id"] == first[0].trace_id.hex()

    daemon.wait(lambda: time.time_ns() > first[-1].end_time_unix_nano)
    append(folder / "g.md")
    began = (folder / "g.md").stat().st_ctime - 0.5
    both = [s for tool in ("left", "right") for s in spans.run(tool, 1, tool=tool, start=began)]
    daemon.export(spans.request(both))

    finding = linked(daemon, "/g.md")

    assert (finding["link"], finding.get("tool")) == ("overlap", None)
    assert {call["tool"] for call in finding["candidates"]} == {"left", "right"}
    assert "one of the calls" in daemon.cli("findings", finding["id"])


def journal_holds(daemon, text):
    return any(text.encode() in file.read_bytes() for file in daemon.state_dir.glob("*.db*"))


def test_copies_can_be_purged_under_a_running_daemon_or_turned_off(start):
    daemon = start(memory=POLICY)
    folder = mount(daemon)
    append(folder / "f.md", "hunter2\n")
    [finding] = daemon.wait(lambda: daemon.records("findings"))
    daemon.export(spans.request([spans.span("chat", None, {"prompt": "swordfish"})]))
    shutil.rmtree(folder)
    wait_until_gone(daemon, ["policy"])
    assert journal_holds(daemon, "hunter2")

    daemon.cli("purge", "--store", "policy", "--yes")

    assert not journal_holds(daemon, "hunter2")
    assert "was purged" in daemon.cli("findings", finding["id"])
    assert "stop the daemon" in daemon.cli("purge", "--spans", "--yes", status=2)
    daemon.stop()
    assert "knows no store" in daemon.cli("purge", "--store", "typo", "--spans", "--yes", status=2)
    assert "Erased 1 span." in daemon.cli("purge", "--spans", "--yes")
    assert not journal_holds(daemon, "swordfish")

    daemon.configure(memory={"keep_content_bytes": 0})
    daemon.start()
    append(mount(daemon) / "f.md", "hunter3\n")
    daemon.wait(lambda: len(daemon.records("findings")) == 2)
    assert not journal_holds(daemon, "hunter3")


def test_copies_stay_within_their_budget_and_those_of_findings_go_last(start):
    daemon = start(memory={"keep_content_bytes": 100_000})
    with Wire(daemon) as hook:
        append(hook.mount(daemon) / "f.md", "the evidence\n")
        [finding] = daemon.wait(lambda: daemon.records("findings"))
        hook.mount(daemon, "large", {f"/{n}.md": f"{n:03}" * 10_000 for n in range(50)}, mount=2)
        daemon.stop()

    [kept] = sqlite3.connect(daemon.state_dir / "memory.db").execute(
        "SELECT sum(size) FROM contents"
    )
    assert 50_000 < kept[0] <= 100_000
    assert "+the evidence" in daemon.cli("findings", finding["id"])
