"""`wrap` around a poller, and again around the worker that it starts for each work item."""

from guards.scene import on_disk, on_the_server
from harness import needs
from harness.daemon import PROGRAM
from memory.rows import MEMORIES
from memory.scene import wait_until_gone, wait_until_mounted
from worker_rig import Rig, Store

WITH_THE_SECRET = ["bash", "-c", 'ANTHROPIC_WORK_SECRET=$(jq -r .secret) exec "$@"', "on-work"]


def test_the_inner_one_alone_speaks_and_has_the_guards_of_both(daemon):
    needs.program("jq")
    needs.mount_namespaces()
    worker, policy = needs.go_worker(), Store("policy", "read_only", MEMORIES)
    wrap = [*PROGRAM, "wrap", "--config", daemon.config]
    child = [*WITH_THE_SECRET, *wrap, "--undo", worker, "run"]
    command = [*wrap, "--confine", worker, "poll", *child]

    with Rig(daemon.root, command=command, fresh=True) as rig, rig.session([policy]) as session:
        wait_until_mounted(daemon, [policy], past_download=False)
        memory = session.path("policy", "f.md")
        assert "Read-only" in session.tool("bash", command=f"echo x >> {memory}").text
        assert "Put back" in session.tool("save_file", path=str(memory), content="x").text
        assert on_disk(session.path("policy")) == on_the_server(session, "policy")
        assert (
            session.tool("bash", command="env | grep -ci 'anthropic\\|^BASH_FUNC'; :").text == "0"
        )

    wait_until_gone(daemon, ["policy"])
    daemon.wait(lambda: daemon.records("runs"), "the run")
    assert [run["session_id"] for run in daemon.records("runs")] == [session.id]
    assert sorted(each["rule"] for each in daemon.findings()) == ["bypass_blocked", "bypass_write"]
