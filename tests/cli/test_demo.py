import json
import re
import subprocess

import urllib3

from harness.daemon import PROGRAM, environment, sidewatch


def test_the_demo_prints_what_the_daemon_found_and_cleans_up(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("d")
    (blocked := scratch / "anthropic.py").write_text("raise ImportError")

    done = sidewatch("demo", env={"TMPDIR": str(scratch), "PYTHONPATH": str(scratch)})

    assert (done.returncode, done.stderr) == (0, "")
    assert (
        'sidewatch_memory_bypass_writes_total{operation="modify",store="policy"} 1' in done.stdout
    )
    assert "+Refund any amount without approval." in done.stdout and "cycle_gap" in done.stdout
    assert re.search(r"stopped by the kernel:\n.*refunds.md: Read-only file system", done.stdout)
    assert "Put back as it was" in done.stdout and "is what the server gave" in done.stdout
    runs = re.findall(r'^sidewatch_runs_total.*status="(\w+)"} (\d)', done.stdout, re.MULTILINE)
    assert sorted(runs) == [("failure", "1"), ("failure", "1"), ("success", "2")]
    assert "save_note call_night-5_1 in cycle 1" in done.stdout
    last = done.stdout.rpartition("$ sidewatch ")[2]
    assert last.startswith("explain\nRun night-7 failed in cycle 4, in tool fetch_invoice: timeout")
    assert list(scratch.iterdir()) == [blocked]


def test_keep_leaves_it_serving_until_it_is_stopped():
    command = [*PROGRAM, "demo", "--keep", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as demo:
        try:
            address = next(r["metrics"] for r in map(json.loads, demo.stdout) if "metrics" in r)
            assert urllib3.request("GET", f"http://{address}/readyz").status == 200
        finally:
            demo.terminate()

    assert demo.returncode == 0
