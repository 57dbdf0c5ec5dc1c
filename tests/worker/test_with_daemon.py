"""The real worker's hook and the real daemon, where only the hook saw what happened."""

import signal
import time

import pytest

from harness.workers import worker
from memory.scene import wait_until_gone, wait_until_mounted
from worker.hooked import Worker
from worker_rig import Store

POLICY = Store("policy", "read_only", {"/f.md": "one\n", "/g.md": "two\n"})


@pytest.mark.parametrize(
    ("absence", "undo"),
    [
        ("restart", True),
        ("freeze", False),
        pytest.param("restart", False, marks=pytest.mark.long),
        pytest.param("freeze", True, marks=pytest.mark.long),
    ],
)
@pytest.mark.slow
def test_a_bypass_and_the_end_of_its_session_while_the_daemon_is_away(daemon, absence, undo):
    with worker(daemon, env={"RIG_UNDO": "1"} if undo else {}) as rig:
        with rig.session([POLICY]) as session:
            wait_until_mounted(daemon, [POLICY], past_download=False)
            daemon.stop() if absence == "restart" else daemon.process.send_signal(signal.SIGSTOP)
            session.tool("bash", command=f"echo x >> {session.path('policy', '/f.md')}")
            session.remote_delete("policy", "/g.md")
        with rig.session([POLICY]) as session:
            session.tool("bash", command=f"echo x > {session.path('policy', '/new.md')}")
        daemon.start() if absence == "restart" else daemon.process.send_signal(signal.SIGCONT)
        daemon.wait(lambda: len(daemon.findings()) >= 2)
        wait_until_gone(daemon, ["policy"])
        daemon.stop()
        daemon.start()
        daemon.wait_value("hook_connections", 1)
        daemon.stop()

    findings = daemon.records("findings")
    assert sorted((f["rule"], f["path"], bool(f.get("undone"))) for f in findings) == [
        ("bypass_write", "/f.md", undo),
        ("bypass_write", "/new.md", undo),
    ]


def test_an_undone_write_in_several_steps_is_one_finding_with_the_whole_diff(daemon):
    hooked = Worker(daemon.hook_socket, daemon.root, undo=True, workdir=daemon.folder).start(
        POLICY.memories
    )
    daemon.wait_value("memory_files", 2)
    for line in "a\n", "b\n":
        with (hooked.folder / "f.md").open("a") as file:
            file.write(line)
        time.sleep(0.2)  # Nothing shows that the daemon has looked, as it holds the finding.
    assert "Put back" in hooked.tool()
    daemon.wait(daemon.findings)
    daemon.stop()

    [finding] = daemon.records("findings")
    assert finding["undone"] and "+a\n" in daemon.cli("findings", finding["id"])


def test_a_name_that_the_disk_refuses_affects_only_that_memory(daemon):
    long = {f"/{'n' * 300}.md": "long\n", f"/{'d' * 300}/a.md": "deep\n"}
    store = Store("policy", "read_only", POLICY.memories | long)
    with worker(daemon, env={"RIG_UNDO": "1"}) as rig, rig.session([store]) as session:
        daemon.wait_value("memory_files", 2)
        assert "sidewatch" not in session.tool("bash", command="sleep 1.1").text
        session.tool("bash", command=f"rm {session.path('policy', '/f.md')}")
        daemon.wait(daemon.findings)
        assert not daemon.value("memory_blind")
    wait_until_gone(daemon, ["policy"])

    assert [(f["rule"], f["path"]) for f in daemon.findings()] == [("bypass_write", "/f.md")]
