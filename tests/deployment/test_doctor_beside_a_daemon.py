"""doctor, and its canary, with the daemon running."""

import os
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.samples import Sample

from deployment.doctoring import doctor, failures, make_store, said
from harness import needs
from harness.backend import free_port
from harness.daemon import PROGRAM, Daemon, sidewatch
from sidewatch.config import sources
from sidewatch.doctor import canary, running

pytestmark = pytest.mark.xdist_group("doctor")

NOBODY = 65534
# The capability is the shipped unit's. It also lets this user reach the test's Python.
AS_NOBODY = (
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("doctor"), memory={"read_only": ["policy"]})
    make_store(daemon.root, "policy")
    make_store(daemon.root, "notes")
    with daemon:
        yield daemon
        assert "Traceback" not in daemon.log()


def test_the_daemons_own_ports_are_no_failure_and_it_gets_nothing(shared):
    findings = shared.value("findings_total")
    results = doctor(shared.config)
    assert not failures(results)
    assert said(results, "ports").count("is served") == 3
    assert "policy is read_only, with shape evidence" in said(results, "stores")
    assert "notes has unknown access" in said(results, "stores", "warn")
    assert shared.value("spans_received_total") == shared.value("hook_errors_total") == 0
    assert shared.value("findings_total") == findings
    assert [result["status"] for result in doctor(shared.config, "--health")] == ["ok"]


def test_connected_hooks_are_counted(shared):
    assert "no hook is connected" in said(doctor(shared.config), "hook", "warn")
    with socket.socket(socket.AF_UNIX) as hook:
        hook.connect(shared.hook_socket)
        hook.sendall(b'{"type":"hello","version":2,"token":"%s"}\n{"type":"ready"}\n' % (b"a" * 64))
        shared.wait_value("hook_connections", 1)
        assert "1 hook connected" in said(doctor(shared.config), "hook")
    shared.wait_value("hook_connections", 0)


def test_settings_that_are_not_the_running_daemons_are_told_apart(shared, monkeypatch):
    results = doctor(shared.config, "--state-dir", str(shared.folder / "other"))
    assert "a sidewatch with another state_dir" in said(results, "ports", "fail")
    monkeypatch.setenv("SIDEWATCH_OTLP_HTTP", f"127.0.0.1:{free_port()}")
    assert "a reload does not change otlp.http" in said(doctor(shared.config), "ports", "fail")
    monkeypatch.setenv("SIDEWATCH_METRICS_LISTEN", f"127.0.0.1:{free_port()}")
    assert "does not answer" in said(doctor(shared.config), "daemon", "fail")


def test_what_the_daemon_cannot_see_fails(shared):
    shared.reload(memory={"require": "proof"})
    shared.wait_value("memory_blind", 1, store="policy")
    assert "policy has less evidence" in said(doctor(shared.config), "stores", "fail")
    shared.reload(memory={"require": "shape"})
    shared.wait_value("memory_blind", None)


def test_a_failed_reload_fails_until_one_succeeds(shared):
    shared.config.write_text("not TOML")
    shared.process.send_signal(signal.SIGHUP)
    shared.wait_value("config_last_reload_successful", 0)
    shared.configure()
    assert "last reload failed" in said(doctor(shared.config), "settings", "fail")
    shared.reload()
    assert not failures(doctor(shared.config))


def assert_only_findings(daemon, ids, earlier=0):
    findings = daemon.findings()[earlier:]
    assert sorted(finding["id"] for finding in findings) == sorted(ids)
    kinds = {(f["rule"], f["store"], f["path"], f["reason"]) for f in findings}
    assert kinds == {("bypass_write", "sidewatch-canary", "/canary.md", "canary")}
    assert not list((daemon.state_dir / "canary").iterdir())


@pytest.mark.slow
def test_each_canary_is_one_finding_and_names_its_alert(shared):
    earlier = len(shared.findings())
    runs = [doctor(shared.config, "--canary")[-1] for _ in range(3)]
    assert_only_findings(shared, [run["finding_id"] for run in runs], earlier)
    assert 'SidewatchBypassWrite with store="sidewatch-canary"' in runs[0]["message"]
    assert shared.value("memory_last_bypass_timestamp_seconds", store="sidewatch-canary")


def test_canaries_take_turns_and_clear_away_a_killed_ones_store(shared):
    earlier = len(shared.findings())
    make_store(shared.state_dir / "canary", canary.STORE)
    shared.wait_value("memory_files", 1, store=canary.STORE)
    settings = sources.load(shared.config)
    daemon = running.find(settings)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: canary.run(settings, daemon), range(2)))
    assert_only_findings(shared, [run.finding_id for run in runs], earlier)


def test_root_leaves_nothing_of_its_own_with_an_unprivileged_daemon(stack):
    needs.root()
    needs.program("setpriv")
    home = stack.enter_context(tempfile.TemporaryDirectory())  # tmp_path is in a private folder.
    daemon = Daemon(home, prefix=AS_NOBODY, memory={"writer_identity": "auto"})
    for folder in (home, os.path.dirname(daemon.hook_socket)):
        os.chown(folder, NOBODY, NOBODY)
    stack.enter_context(daemon)

    results = doctor(daemon.config, "--canary")
    assert "off without CAP_SYS_ADMIN" in said(results, "capabilities"), "the daemon's, not root's"
    assert daemon.stop() == 0
    assert not failures(results + doctor(daemon.config))
    assert_only_findings(daemon, [results[-1]["finding_id"]])
    assert {path.stat().st_uid for path in daemon.state_dir.rglob("*")} == {NOBODY}

    os.chown(daemon.state_dir / "memory.db", 0, 0)
    assert "but not its memory.db" in said(doctor(daemon.config), "state_dir", "fail")


def test_a_user_without_rights_is_told_which_to_get(tmp_path, stack):
    needs.root()
    program = [needs.program("setpriv"), "--bounding-set=-all", *PROGRAM]
    idle = Daemon(tmp_path, memory={"writer_identity": "required"})
    stack.callback(idle.close)
    idle.state_dir.mkdir(0o700)
    for folder in (make_store(idle.root, "policy"), idle.state_dir):
        os.chown(folder, NOBODY, NOBODY)

    done = sidewatch("doctor", "--config", idle.config, program=program)
    assert done.returncode == 1
    failed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("fail")]
    assert failed == ["state_dir", "stores", "capabilities"]
    assert "CAP_DAC_READ_SEARCH" in done.stdout


def test_a_host_with_a_container_for_each_session_has_no_warning_between_them(start, tmp_path):
    (tmp_path / "sessions").mkdir()
    daemon = start(memory={"root": f"{tmp_path}/sessions/*"})
    results = doctor(daemon.config)
    assert "no store is mounted" in said(results, "hook")
    assert "as between sessions" in said(results, "roots")

    (tmp_path / "sessions").rmdir()
    assert "watched once it exists" in said(doctor(daemon.config), "roots", "warn")


def test_a_thread_that_hits_errors_is_named_before_it_counts_as_stuck(shared, monkeypatch):
    assert not said(doctor(shared.config), "daemon", "warn")
    errors = Sample("sidewatch_loop_errors_total", {"loop": "intake"}, 7)
    scrape = running._scrape
    monkeypatch.setattr(running, "_scrape", lambda settings: [*scrape(settings), errors])
    warning = said(doctor(shared.config), "daemon", "warn")
    assert "The intake thread has hit 7 unexpected errors" in warning and "loop_failed" in warning
