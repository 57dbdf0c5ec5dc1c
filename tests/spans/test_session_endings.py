"""A real worker's session that ends on its budget reads as that, with its cost."""

import pytest

from harness import needs
from harness.daemon import PROGRAM
from harness.workers import worker


@pytest.mark.parametrize("way", ["hook", "wrap"])
@pytest.mark.slow
def test_explain_tells_the_budget_and_the_cost(daemon, way):
    wrapped = [*PROGRAM, "wrap", "--", "env", "-u", "SIDEWATCH_HOOK_SOCKET"]
    with worker(daemon, prefix=wrapped if way == "wrap" else ()) as rig:
        with rig.session() as session:
            session.tool("bash", command="true")
            for cents in ("40", "130"):
                cost = {"amount": cents, "currency": "USD"}
                rig.api.emit(session.id, "session.usage", usage={"list_cost": cost})
            rig.api.emit(session.id, "session.status_idle", stop_reason={"type": "budget_reached"})
        daemon.wait_value("runs_total", 1, failure_class="budget_reached")

    told = daemon.cli("explain", session.id)
    assert told.startswith(f"Run {session.id} ended on its budget after cycle 1, having cost $1.30")
    assert "tool bash" in told
    assert daemon.value("cost_usd_total") == pytest.approx(1.3)
    assert len(daemon.records("runs")) == 1


@pytest.mark.long
def test_a_real_poller_and_its_child_make_one_run(daemon):
    script = needs.REPOSITORY / "tests" / "worker_rig" / "poller.py"
    with worker(daemon, script=script) as rig:
        with rig.session() as session:
            for command in "true", "false":
                session.tool("bash", command=command)
        # The poller's trace, and one for each call.
        daemon.wait(lambda: any(len(r.get("call_traces", ())) == 3 for r in daemon.records("runs")))

    [run] = daemon.records("runs")
    assert (run["status"], run["cycles"], run["tool_calls"]) == ("success", 3, 2)
    assert daemon.value("tool_calls_total") == 2 and daemon.value("runs_total") == 1
    assert daemon.findings() == []
