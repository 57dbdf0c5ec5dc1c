"""One session of the real worker, from its download to its teardown."""

import subprocess

import pytest

from harness import needs
from harness.workers import worker
from worker_rig import Store


def watch_one_session(daemon, language="python"):
    policy = Store("policy", "read_only", {"/refunds.md": "30 days\n", "/a/shipping.md": "free\n"})
    with worker(daemon, language) as rig, rig.session([policy]) as session:
        daemon.wait_value("memory_files", 2, store="policy")
        daemon.wait_value("memory_bytes", 13, store="policy")
        call = session.tool(
            "bash", command=f"echo always >> {session.path('policy', '/refunds.md')}"
        )
        session.remote_put("policy", "/a/shipping.md", "free over 50\n")
        session.wait_for_sync()
        daemon.wait_value("memory_bytes", 28, store="policy")
        assert daemon.value("memory_store_info", access="read_only", evidence="manifest") == 1
        assert daemon.value("memory_diverged_files", store="policy") == 1
    daemon.wait_value("memory_files", None)
    # The TypeScript hook does not read the stream, so it cannot tell how the turn ended.
    daemon.wait_value("runs_total", 1, status="success" if language == "python" else "unknown")

    assert daemon.value("memory_bypass_writes_total") == 1
    assert daemon.value("memory_unverified_writes_total") == 0
    assert daemon.value("tool_calls_total", tool="bash", status="ok") == 1
    assert daemon.value("convention_violations_total") == 0
    assert daemon.value("memory_bytes") is None
    [finding] = daemon.findings()
    assert (finding["path"], finding["session_id"]) == ("/refunds.md", session.id)
    return call


@pytest.mark.parametrize("language", ["python", "node"])
def test_a_bypass_among_honest_changes_is_the_only_finding(daemon, language):
    call = watch_one_session(daemon, language)

    [link] = daemon.wait(lambda: daemon.events("finding_linked"))
    assert (link["tool"], link["tool_call_id"]) == ("bash", call.id)
    command = [needs.program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=daemon.scrape(), capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
