"""A new version of an agent breaks one tool, in a worker that exports nothing and has no hook."""

import pytest

from harness import needs
from harness.backend import Backend
from harness.daemon import PROGRAM
from sidewatch.otlp.messages import Request
from worker_rig import Agent, Rig

ERROR = "orders.db: no such table"


def serve(rig, version, command):
    with rig.session(agent=Agent(name="support", version=version)) as session:
        for number in range(3):
            session.tool("glob", pattern=f"{number}*")
            session.tool("bash", command=f"{command} # {number}")
    return session


@pytest.mark.parametrize("language", ["python", "node"])
def test_the_alert_the_summary_and_explain_name_it(start, stack, prometheus, tmp_path, language):
    backend = stack.enter_context(Backend()).start()
    daemon = start(forward=[backend.settings()])
    prometheus.start(daemon.metrics)
    env = {"NODE_PATH": str(needs.node_modules())} if language == "node" else {}
    env["SIDEWATCH_HOOK_SOCKET"] = daemon.hook_socket
    wrapped = [*PROGRAM, "wrap", "--", "env", "-u", "SIDEWATCH_HOOK_SOCKET"]
    with Rig(daemon.root, worker=language, env=env, prefix=wrapped, timeout=240) as rig:
        for _ in range(4):
            serve(rig, 41, "true")
        daemon.wait_value("runs_total", 4, status="success")
        assert "failing" not in daemon.cli("summary")
        for _ in range(3):
            last = serve(rig, 42, f"(echo '{ERROR}' >&2; exit 1)")
    daemon.wait_value("runs_total", 7, status="success")

    [alert] = prometheus.wait_query('ALERTS{alertname="SidewatchToolFailing",alertstate="firing"}')
    assert (alert["metric"]["tool"], alert["metric"]["agent_version"]) == ("bash", "42")
    first_line = daemon.cli("summary").splitlines()[0]
    assert "bash is failing in version 42 of support" in first_line and ERROR in first_line
    cycle_1 = daemon.cli("explain", last.id).partition("cycle 1")[2].partition("cycle 2")[0]
    assert "tool bash" in cycle_1 and f"error: {ERROR}" in cycle_1
    assert daemon.value("tool_calls_total") == 42 and daemon.findings() == []

    daemon.wait(lambda: sum(span.name == "agent.run" for span in backend.spans()) == 7)
    request = Request(resource_spans=[{"scope_spans": [{"spans": backend.spans()}]}])
    (saved := tmp_path / "forwarded.pb").write_bytes(request.SerializeToString())
    assert sum(span.name == "agent.cycle" for span in backend.spans()) == 7 * 7
    assert ERROR.encode() not in saved.read_bytes()
    daemon.cli("check", saved)
