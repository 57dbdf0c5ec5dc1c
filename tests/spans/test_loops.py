"""Two loops as people write them, on the real SDKs, and the morning after one that failed."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from harness import needs
from harness.daemon import environment
from harness.spans import ids_of, request, run
from sidewatch.journal import tables
from sidewatch.journal.spans import SpanReader
from sidewatch.traces.runs import Run

HERE = Path(__file__).parent
SETTINGS = {"runs": {"settle_seconds": 1}}
pytestmark = pytest.mark.xdist_group("loops")
both_exporters = pytest.mark.parametrize("exporter", ["grpc", "http"])


def play(daemon, command, exporter, **env):
    url = f"http://{daemon.grpc}" if exporter == "grpc" else f"http://{daemon.http}/v1/traces"
    subprocess.run([*command, exporter, url], env=environment(**env), check=True, timeout=120)


def outcome(daemon, task_id):
    """The closed run, and the rule and attribute of each of its findings."""
    with contextlib.closing(SpanReader.open(daemon.state_dir).db) as db:
        query = "SELECT body FROM runs WHERE task_id = ?"
        [closed] = daemon.wait(lambda: list(tables.records(db, Run, query, task_id)))
        query = "SELECT rule, json_extract(body, '$.attribute') FROM findings WHERE trace_id = ?"
        return closed, sorted(db.execute(query, (closed.trace_id,)))


@both_exporters
def test_the_holes_of_the_python_loop_show(shared, exporter):
    play(shared, [sys.executable, HERE / "loop.py"], exporter)

    good, broken = outcome(shared, f"python-{exporter}-success")
    assert (good.status, good.cycles, broken) == ("success", 4, [])
    timeout, broken = outcome(shared, f"python-{exporter}-timeout")
    assert (timeout.failed_cycle, timeout.failed_tool) == (2, "fetch_invoice")
    assert broken == [("cycle_count_mismatch", "run.cycle_count")]
    crash, broken = outcome(shared, f"python-{exporter}-crash")
    assert (crash.status, crash.failure_class) == ("failure", "unclassified")
    missing = ["result.failure_class", "result.status", "run.cycle_count"]
    assert broken == [("attribute_missing", key) for key in missing]


@pytest.fixture(scope="module")
def compiled_loop(tmp_path_factory):
    modules, folder = needs.node_modules(), tmp_path_factory.mktemp("loop")
    options = ["--noCheck", "--module", "nodenext", "--target", "es2022", "--outDir", folder]
    subprocess.run([modules / ".bin" / "tsc", *options, HERE / "loop.cts"], check=True, cwd=folder)
    return folder / "loop.cjs"


@both_exporters
def test_the_holes_of_the_typescript_loop_show(shared, compiled_loop, exporter):
    play(shared, ["node", compiled_loop], exporter, NODE_PATH=str(needs.node_modules()))

    good, broken = outcome(shared, f"node-{exporter}-success")
    assert (good.status, good.cycles, broken) == ("success", 4, [])
    failed, broken = outcome(shared, f"node-{exporter}-timeout")
    assert (failed.failed_cycle, broken) == (2, [("attribute_missing", "run.cycle_count")])
    assert shared.value("convention_advice_total", attribute="agent.tools_available") >= 2
    first_line = shared.cli("explain", failed.task_id).splitlines()[0]
    assert first_line == f"Run {failed.task_id} failed in cycle 2: timeout (retry)"


def test_a_failure_sent_in_halves_around_a_kill_is_one_run_and_reaches_the_back_end(start, backend):
    daemon = start(forward=[backend.settings()])
    spans = run("night-7", cycles=5, failure="timeout", tool="fetch_invoice")
    first, second = request(spans[:8]), request(spans[8:])
    daemon.export(first)
    daemon.kill()
    daemon.start().export(first)
    daemon.export(second)

    daemon.wait_value("runs_total", 1, status="failure", failure_class="timeout")
    assert daemon.value("runs_total") == 1
    assert daemon.value("convention_violations_total") == 0
    assert daemon.findings() == []
    answer = "Run night-7 failed in cycle 4, in tool fetch_invoice: timeout (retry)"
    assert daemon.cli("explain").splitlines()[0] == answer
    backend.start()
    daemon.wait(lambda: backend.span_ids() == ids_of(spans))
    assert backend.spans() == spans
