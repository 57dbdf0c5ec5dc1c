"""Sandboxes that run nothing but `wrap --hub`, and a Prometheus that knows only the hub."""

import secrets
import time

import pytest

from alerting.stack import Alertmanager, Prometheus
from deployment.gvisor import sandboxed_worker
from deployment.network import HOST, own_network
from harness.backend import free_port
from harness.waiting import wait_for
from worker_rig import Store

pytestmark = pytest.mark.system


def test_a_bypass_a_secret_and_a_kill_under_gvisor_each_raise_their_alert(tmp_path, stack, start):
    stack.enter_context(own_network())
    token, secret = secrets.token_hex(), f"ghp_{secrets.token_hex(18)}"
    otlp = {"http": f"{HOST}:{free_port()}", "token_env": "TOKEN"}
    hub = start(fresh=True, host="hub", otlp=otlp, memory={"root": []}, env={"TOKEN": token})
    alertmanager = stack.enter_context(Alertmanager(tmp_path)).start()
    stack.enter_context(Prometheus(tmp_path)).start(hub.metrics, alertmanager)
    stores = [Store("policy", "read_only", {"/f.md": "one\n"}), Store("notes", "read_write")]

    def sandbox(name):
        wrap = "sidewatch", "wrap", "--hub", f"http://{hub.http}", "--"
        return sandboxed_worker(tmp_path / name, *wrap, env={"SIDEWATCH_HUB_TOKEN": token})

    def stop(rig):
        rig.process.terminate()
        assert rig.process.wait(60) == 0 and not rig.worker_log().count('"records_lost"')

    with sandbox("killed") as rig, rig.session(stores) as killed:
        killed.tool("bash", command="true")
        hub.wait_value("tool_calls_total", 1)
        rig.process.kill()
        rig.process.wait(60)
        killed_at = time.time()
    with sandbox("bypassing") as rig:
        with rig.session(stores) as bypassing:
            bypassing.tool("bash", command="true")
            call = bypassing.tool("bash", command=f"echo two >> {bypassing.path('policy', 'f.md')}")
        stop(rig)
    with sandbox("leaking") as rig:
        with rig.session(stores) as leaking:
            leaking.tool("bash", command=f"echo {secret} > {leaking.path('notes', 'n.md')}")
        stop(rig)

    [gap] = hub.wait(lambda: hub.findings("coverage_gap"), "the gap", seconds=90)
    assert (gap["host"], gap["session_id"]) == ("killed", killed.id)
    assert gap["time"] - killed_at < 60

    def notified():
        sent = alertmanager.sent("page") + alertmanager.sent("ticket")
        return {alert["labels"]["alertname"] for alerts in sent for alert in alerts}

    wanted = {"SidewatchBypassWrite", "SidewatchSecretInMemory", "SidewatchCoverageGap"}
    wait_for(lambda: wanted <= notified(), "the alerts", 60, lambda: f"{notified()}\n{hub.log()}")
    assert notified() - wanted <= {"SidewatchRunAbandoned"}

    [bypass] = hub.records("findings", "--host", "bypassing")
    shown = hub.cli("findings", bypass["id"])
    assert "+two" in shown and call.id in shown and "echo two" in shown
    assert bypass["cycle_index"] == 1
    assert bypass["id"] in hub.cli("explain", bypassing.id)
    runs = {run["host"]: (run["status"], run["tool_calls"]) for run in hub.records("runs")}
    assert runs == {
        "killed": ("abandoned", 1),
        "bypassing": ("success", 2),
        "leaking": ("success", 1),
    }
    assert not any(secret.encode() in file.read_bytes() for file in hub.state_dir.glob("*.db*"))
