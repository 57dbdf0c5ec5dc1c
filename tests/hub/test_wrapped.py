"""`wrap --hub` around a real worker, with a real hub."""

import json
import os
import secrets
import signal
import socket
import time
from types import SimpleNamespace

import pytest
import trustme

from alerting.stack import Alertmanager
from guards.wrapping import started, wrap
from harness.daemon import PROGRAM
from hub.by_hand import EXPORTING, Sandbox, bypass, finding
from sidewatch.errors import SidewatchError
from sidewatch.export.store_pages import ALERTS
from sidewatch.findings.records import stable_id
from sidewatch.findings.rules import RULES
from sidewatch.hub.parcel import Parcel
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter
from sidewatch.sandbox import link
from sidewatch.sandbox.sender import HubSender
from worker_rig import Rig, Store

TOKEN = secrets.token_hex()
AS_A_HUB = {
    "host": "hub",
    "memory": {"root": []},
    "otlp": {"token_env": "TOKEN"},
    "env": {"TOKEN": TOKEN},
}


@pytest.mark.slow
def test_a_session_reaches_the_hub_whole_though_that_was_down_for_most_of_it(
    tmp_path, start, backend
):
    backend.start()
    hub = start(**AS_A_HUB, forward=[backend.settings()])
    hub.stop()
    (temporary := tmp_path / "t").mkdir()
    env = {"SIDEWATCH_HUB_TOKEN": TOKEN, "SIDEWATCH_HOST": "box", "TMPDIR": str(temporary)}
    prefix = [*PROGRAM, "wrap", "--hub", f"http://{hub.http}", "--", *EXPORTING]
    stores = [Store("policy", "read_only", {"/f.md": "one\n"}), Store("notes", "read_write")]
    secret = f"ghp_{secrets.token_hex(18)}"
    with Rig(tmp_path / "elsewhere", prefix=prefix, env=env, timeout=240) as rig:
        with rig.session(stores) as session:
            seen = session.tool("bash", command=f"env; ls -R {temporary}").text
            assert "hook.sock" in seen and ".db" not in seen and TOKEN not in seen
            session.tool("bash", command="echo no such customer; false")
            session.tool("bash", command=f"echo {secret} > {session.path('notes', 'n.md')}")
            session.tool("bash", command=f"seq 99999 > {session.path('notes', 'big.md')}")
            hub.start()
            call = session.tool("bash", command=f"echo two >> {session.path('policy', 'f.md')}")
        rig.process.terminate()
        assert rig.process.wait(60) == 0
        assert "records_lost" not in (log := rig.worker_log())

    found = {each["rule"]: each for each in hub.records("findings", "--host", "box")}
    assert found.keys() == {"bypass_write", "secret_in_memory", "file_unsyncable", "file_lost"}, log
    assert found["bypass_write"]["tool_call_id"] == call.id
    assert "+two" in hub.cli("findings", found["bypass_write"]["id"])
    assert "\n99999\n" in hub.cli("recover", found["file_lost"]["id"], "-o", "-")
    assert f"recover {found['file_lost']['id']}" in found["file_lost"]["message"]
    assert "no such customer" in hub.cli("explain", session.id)
    assert "notes" in hub.cli("stores", "--host", "box")
    [run] = hub.records("runs")
    assert (run["host"], run["tool_calls"], run["failed_tool_calls"]) == ("box", 5, 1)
    assert (hub.value("tool_calls_total"), hub.value("runs_total")) == (5, 1)
    names = {"agent.cycle", "anthropic.environment.work", "sidewatch.finding bypass_write"}
    hub.wait(lambda: names <= {span.name for span in backend.spans()}, "the forwarded spans")
    assert not any(secret.encode() in file.read_bytes() for file in hub.state_dir.glob("*.db*"))
    assert not list(temporary.glob("sidewatch-*"))


@pytest.mark.slow
def test_two_wraps_share_a_root_and_one_whose_worker_is_killed_still_closes_its_run(
    tmp_path, start
):
    hub = start(**AS_A_HUB)

    def wrapped(name):
        env = {"SIDEWATCH_HUB_TOKEN": TOKEN, "SIDEWATCH_HOST": name}
        prefix = [*PROGRAM, "wrap", "--hub", f"http://{hub.http}", "--"]
        return Rig(tmp_path / "shared", prefix=prefix, env=env, timeout=240)

    with (
        wrapped("one") as one,
        wrapped("two") as two,
        one.session([Store("a", "read_only", {"/f.md": "1"})]) as first,
        two.session([Store("b", "read_write")]) as second,
    ):
        second.tool("bash", command=f"echo 2 > {second.path('b', 'n.md')}")
        first.tool("bash", command=f"echo 2 > {first.path('a', 'f.md')}")
        hub.wait(lambda: hub.findings("bypass_write"))
        hub.wait_value("memory_local_changes_total", 1)
        hub.wait_value("memory_files", 1, store="a")
        hub.wait_value("hub_sandboxes", 2)
        os.kill(int(first.tool("bash", command="echo $PPID").text), signal.SIGKILL)
        assert one.process.wait(60) == -signal.SIGKILL
        hub.wait_value("hub_sandboxes", 1)
        [run] = hub.records("runs")

    assert (run["host"], run["session_id"]) == ("one", first.id) and run["status"] != "success"
    assert sorted((c["host"], c["store"]) for c in hub.records("changes")) == [
        ("one", "a"),
        ("two", "b"),
    ]


def test_a_session_that_is_over_before_the_daemon_is_up_has_its_secret_and_its_diff(
    tmp_path, start
):
    hub, key = start(**AS_A_HUB), tmp_path / "key"
    os.mkfifo(key)  # The daemon's start waits for this token.
    env = {"SIDEWATCH_HUB_URL": f"http://{hub.http}", "SIDEWATCH_HUB_TOKEN_FILE": str(key)}
    stores = [Store("policy", "read_only", {"/f.md": "one\n"}), Store("notes", "read_write")]
    with Rig(tmp_path / "m", prefix=[*PROGRAM, "wrap", "--"], env=env, timeout=240) as rig:
        with rig.session(stores) as session:
            note, policy = session.path("notes", "n.md"), session.path("policy", "f.md")
            secret = f"ghp_{secrets.token_hex(18)}"
            session.tool("bash", command=f"echo {secret} > {note}; echo two > {policy}")
        key.write_text(TOKEN)
        rig.process.terminate()
        assert rig.process.wait(60) == 0 and "cannot reach" not in rig.worker_log()

    found = {each["rule"]: each["id"] for each in hub.records("findings")}
    assert found.keys() == {"bypass_write", "secret_in_memory"}
    assert all(line in hub.cli("findings", found["bypass_write"]) for line in ("-one", "+two"))


def test_a_wrap_inside_another_gets_its_hub_and_the_worker_no_plain_variable():
    outer = link.variables({"SIDEWATCH_HUB_TOKEN": TOKEN}, "http://127.0.0.1:9")
    inner = link.for_worker({"SIDEWATCH_HUB_TOKEN": TOKEN}, outer)

    assert link.variables(inner, None) == outer
    assert all(name.startswith("ANTHROPIC_") for name in inner)


@pytest.mark.parametrize("hub_is", ["silent", "misnamed"])
def test_a_hub_that_takes_nothing_leaves_the_worker_its_status_and_the_loss_is_logged(hub_is):
    export = (
        "import os, urllib.request; from harness import spans;"
        " urllib.request.urlopen(urllib.request.Request("
        "os.environ['OTEL_EXPORTER_OTLP_TRACES_ENDPOINT'], spans.request(spans.run())"
        ".SerializeToString(), {'content-type': 'application/x-protobuf'})); exit(7)"
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}" if hub_is == "silent" else "hub:4318"
        worker = (
            [PROGRAM[0], "-c", export] if hub_is == "silent" else ["sh", "-c", "sleep 1; exit 7"]
        )
        tests = __file__.rsplit("/", 2)[0]
        done = wrap("--hub", url, "--", *worker, SIDEWATCH_DRAIN_SECONDS="0.2", PYTHONPATH=tests)

    assert done.returncode == 7
    assert ("never reached the hub" if hub_is == "silent" else "http://") in done.stderr


def test_a_wrong_token_is_named_in_the_sandboxs_log(start):
    hub = start(**AS_A_HUB)
    with started("read -r", SIDEWATCH_HUB_URL=f"http://{hub.http}") as process:
        assert "HTTP 401" in json.loads(process.stderr.readline())["message"]


def test_a_client_certificate_opens_a_hub_and_each_fault_of_tls_names_its_setting(tmp_path, start):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca"))
    for name, issuer in (("hub", authority), ("box", authority), ("stranger", trustme.CA())):
        issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    own = str(tmp_path / "hub")
    hub = start(otlp={"cert_file": own, "key_file": own, "client_ca_file": ca})

    def trouble(scheme, **files):
        variables = {f"SIDEWATCH_HUB_{key}_FILE": str(tmp_path / n) for key, n in files.items()}
        remote = link.load(variables | {link.URL: f"{scheme}://{hub.http}"}).remote
        packer = SimpleNamespace(pack=lambda *_, **__: Parcel(host="box", number=1), backlog=int)
        sender = HubSender(remote, packer, metrics := Catalog(10), Reporter(metrics))
        sender.hurry()
        sender.step()
        sender.finish()
        return sender.trouble

    assert trouble("https", CA="ca", CERT="box", KEY="box") == ""
    assert "SIDEWATCH_HUB_CA_FILE" in trouble("https")
    assert "SIDEWATCH_HUB_CERT_FILE" in trouble("https", CA="ca")
    assert "SIDEWATCH_HUB_CERT_FILE" in trouble("https", CA="ca", CERT="stranger", KEY="stranger")
    assert "https://" in trouble("http")
    with pytest.raises(SidewatchError, match="SIDEWATCH_HUB_CERT_FILE and SIDEWATCH_HUB_KEY_FILE"):
        trouble("https", CERT="box")


def test_a_hub_pushes_every_rule_that_pages_and_shows_a_senders_text_as_text(
    tmp_path, stack, start
):
    alertmanager = stack.enter_context(Alertmanager(tmp_path)).start()
    hub = start(**AS_A_HUB, alertmanager={"endpoint": alertmanager.url})
    paging = [name for name, rule in RULES.items() if rule.severity == "critical"]
    sandbox, long_ago = Sandbox("box\x1b[2J"), time.time() - 3600
    findings = [
        finding(id=stable_id(name), rule=name, time=long_ago, message="\x1b[2J") for name in paging
    ]

    assert sandbox.post(hub, sandbox.pack(**bypass() | {"findings": findings}), TOKEN).status == 200

    expected = {"SidewatchBypassWrite", *(ALERTS[name].name for name in paging if name in ALERTS)}
    assert len(expected) == len(paging)
    hub.wait(lambda: {each["labels"]["alertname"] for each in alertmanager.alerts()} == expected)
    assert all(each["annotations"]["hosts"].startswith("box") for each in alertmanager.alerts())
    assert "\x1b" not in hub.cli("findings") + hub.cli("runs") + hub.cli("stores")
