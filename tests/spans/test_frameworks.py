"""Pydantic AI and the OpenAI Agents SDK, for real, exporting straight into the daemon."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness.daemon import environment

FIELDS = "status", "failure_class", "cycles", "tool_calls", "failed_tool_calls", "loops"
BOTH = {
    "ok": ("success", None, 3, 2, None, None),
    "loop": ("failure", "cycle_budget_exceeded", 10, 10, None, ["lookup"]),
    "model-fails": ("failure", "rate_limit", 2, 1, None, None),
    "sub-agent": ("success", None, 2, 1, None, None),
}
EXPECTED = {f"{name} {case}": row for name in ("pydantic", "openai") for case, row in BOTH.items()}
EXPECTED["pydantic tool-fails"] = "failure", "timeout", 2, 2, 1, None
EXPECTED["openai tool-fails"] = "success", None, 3, 2, 1, None
EXPECTED["openai first-tool"] = "success", None, 1, 1, None, None
EXPECTED |= {f"pydantic typed {on}": ("success", None, 2, 1, None, None) for on in (True, False)}


@pytest.mark.slow
def test_their_runs_have_cycles_outcomes_loops_and_costs(daemon):
    script = Path(__file__).with_name("frameworks.py")
    env = environment(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{daemon.grpc}", OTEL_SERVICE_NAME="shop")
    done = subprocess.run([sys.executable, "-P", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    daemon.wait_value("runs_total", len(EXPECTED) + 2)

    runs = daemon.records("runs", "--service", "shop", "--model", "gpt-4o")
    top = {run["run_id"]: run for run in runs if "parent_run_id" not in run}
    assert {run["session_id"]: tuple(map(run.get, FIELDS)) for run in top.values()} == EXPECTED
    helpers = [run for run in runs if run["run_id"] not in top]
    assert [(run["task_kind"], run["cycles"]) for run in helpers] == [("helper", 2)] * 2
    assert all(top[run["parent_run_id"]]["session_id"].endswith("sub-agent") for run in helpers)
    for kind in ("input", "output"):
        assert daemon.value("tokens_total", kind=kind) == sum(r[f"{kind}_tokens"] for r in runs)
    assert daemon.value("tool_calls_total") == sum(run["tool_calls"] for run in runs)
    assert daemon.value("cost_usd_total") == pytest.approx(sum(run["cost_usd"] for run in runs))
    assert daemon.value("tokens_total", kind="cache_read") > 0
    assert [finding["rule"] for finding in daemon.findings()] == ["tool_loop"] * 2
    assert daemon.value("spans_without_run_total") is None
    assert "the invoice service timed out" in daemon.cli("explain", "pydantic tool-fails")
