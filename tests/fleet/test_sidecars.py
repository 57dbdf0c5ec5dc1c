"""Real sidecars, workers and PostgreSQL: what arrives, what never does, and what outlasts a pod."""

import base64
import json
import random
import secrets
import time
from collections import Counter

import psycopg
import pytest

from cli import commands
from content.examples import filled
from faults.load import Load, check_bypass_is_found, check_nothing_lost, mount_store
from harness.daemon import Daemon, sidewatch
from harness.spans import request, run
from harness.workers import worker
from memory.by_hand import append, mount
from sidewatch.config import sources
from sidewatch.export.fleet import sender
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp.messages import Request, spans_of
from sidewatch.runtime.reporter import Reporter
from sidewatch.traces import convention
from worker_rig import Store

pytestmark = pytest.mark.xdist_group("fleet")
WATCHED = {"read_only": ["policy"], "settle_seconds": 0.05}
WITH_CONTENT = {"ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content"}


def policy():
    return Store("policy", "read_only", {"/refunds.md": "30 days\n"})


def everything(fleet):
    """All that the database holds, as bytes."""
    texts = " UNION ALL ".join(
        f"SELECT convert_to(body::text, 'UTF8') FROM sidewatch.{table}"
        for table in ("runs", "findings", "changes", "mounts", "hosts", "earlier_versions")
    )
    blobs = "SELECT payload FROM sidewatch.spans UNION ALL SELECT data FROM sidewatch.copies"
    return b"\n".join(data for [data] in fleet.sql(f"{texts} UNION ALL {blobs}"))


def test_the_fleet_gives_the_answers_of_the_journal(start, fleet):
    daemon = start(host="pod-1", fleet=fleet.settings(content=True))
    daemon.export(request(run("good", root={"task.kind": None}) + run("nul\0", failure="timeout")))
    daemon.export(request(run("night-7", failure="tool_error", tool="fetch_invoice")))
    with worker(daemon, env=WITH_CONTENT) as rig:
        with rig.session([policy(), Store("notes", "read_write")]) as session:
            session.tool("bash", command=f"echo x >> {session.path('policy', '/refunds.md')}")
            session.tool("bash", command=f"cd {session.path('notes', '/')}; touch c.md a.md b.md")
            [bypass] = daemon.wait(lambda: daemon.findings("bypass_write"))
        daemon.wait_value("runs_total", 4)
    assert daemon.stop() == 0

    def both(*args):
        here = commands.run(*args, "--json", "--config", daemon.config).stdout
        here = [json.loads(line.replace("\\u0000", "\\ufffd")) for line in here.splitlines()]
        assert here == fleet.records(*args), args
        return here

    assert len(both("runs")) == 4
    for args in (
        ("runs", "--status", "failure", "--class", "TOOL*", "--tool", "fetch_?nvoice"),
        ("runs", "--store", "pol*"),
        ("runs", "--store", "notes"),
        ("runs", "--rule", "attribute_missing", "--host", "pod-*"),
        ("runs", "--session", session.id[:-3], "--since", "yesterday"),
        ("explain",),
        ("explain", "night-7"),
        ("explain", session.id),
        ("findings",),
        ("findings", "--store", bypass["store_id"][:-2], "--tool", "bash"),
        ("findings", "--status", "success"),
        ("findings", bypass["id"][:8]),
        ("changes", "--session", session.id),
        ("changes", "--session", f"{session.id[:9]}*[!x]"),
        ("runs", "--session", f"{session.id[:9]}*[!x]"),
        ("changes", "--store", "NOTES"),
        ("changes", "--store", f"{daemon.root}/notes/", "--path", "?.md", "--host", "POD-1"),
        ("changes", bypass["id"]),
        ("summary", "--since", "2020-01-01", "--until", "2100-01-01"),
    ):
        assert both(*args), args
    assert both("findings", "--host", "pod-2") == both("runs", "--until", "1d") == []
    assert {each["store"] for each in both("stores")} == {"policy", "notes"}
    assert "Did you mean notes?" in fleet.run("changes", "--store", "note").stderr
    page = fleet.run("report", "-o", "-", "--content").stdout
    assert "echo x" in page and "night-7" in page and "pod-1" in page


@pytest.mark.parametrize("content", [False, True])
def test_content_goes_only_when_asked_and_a_secret_never(start, fleet, content):
    daemon, secret = start(fleet=fleet.settings(content=content)), filled("ghp_{alnum:36}", 1)
    daemon.export(request(run(secret, root={"result.status": "wrong words"}, tool=secret)))
    with worker(daemon, env=WITH_CONTENT) as rig, rig.session([policy()]) as session:
        command = f"cd {session.path('policy', '/')}; echo plum $((6*7))th {secret} >> refunds.md"
        session.tool("bash", command=f"{command}; touch {secret}")
        daemon.wait(lambda: len(daemon.events("finding_linked")) >= 2, "the links")
    assert daemon.stop() == 0

    kept = everything(fleet)
    assert b"/refunds.md" in kept
    assert secret[4:].encode() not in kept and base64.b64encode(secret.encode()) not in kept
    for words in (b"plum 42th", b"echo plum", b"context 0"):
        assert (words in kept) == content, words
    assert ("wrong words" in fleet.run("findings").stdout) == content
    [found] = [
        f for f in fleet.records("findings", "--rule", "bypass_write") if f["path"] == "/refunds.md"
    ]
    shown = fleet.run("findings", found["id"]).stdout
    assert ("only with fleet.content = true" in shown) != content
    assert ("CONTENT_MODE=content" in shown, "echo plum" in shown) == (not content, content)


def test_a_crash_a_resend_and_a_restore_lose_and_double_nothing(start, fleet):
    daemon = start(memory=WATCHED, fleet=fleet.settings())
    store = mount_store(daemon)
    for number in range(3):
        daemon.export(request(run(f"task-{number}")))
        check_bypass_is_found(daemon, store, f"link-{number}")
        daemon.wait_value("runs_total", 1)
        daemon.kill()
        daemon.start()

    def complete():
        return len(fleet.records("runs")) == len(fleet.records("findings")) == 3

    daemon.wait(complete)
    fleet.sql("TRUNCATE sidewatch.runs, sidewatch.findings, sidewatch.hosts")  # An older backup.
    check_bypass_is_found(daemon, store, "late")
    assert daemon.stop() == 0

    assert (len(fleet.records("runs")), len(fleet.records("findings"))) == (3, 4)
    assert not daemon.events("stopped_with_backlog")


@pytest.mark.parametrize(
    ("kills", "seed"), [(3, 0), *(pytest.param(200, n, marks=pytest.mark.long) for n in range(5))]
)
def test_kill_9_under_load_loses_and_doubles_nothing_in_the_fleet(start, fleet, kills, seed):
    daemon = start(memory=WATCHED, fleet=fleet.settings(interval_seconds=0.02))
    paths, chance, counted = [f"/{n}.md" for n in range(kills)], random.Random(seed), 0
    store = mount(daemon, "policy", dict.fromkeys(paths, "30 days\n"))
    daemon.wait(lambda: [s["files"] for s in fleet.records("stores")] == [kills], "the mount")
    assert daemon.stop() == 0  # So the download is saved, and no append can be a part of it.
    daemon.start()
    with Load(daemon, seed=seed, pause=0.02) as load:
        for path in paths:
            load.wait_for_more()
            counted += daemon.value("runs_total")
            append(store / path[1:])
            # From the log line on, the finding is on its way to the journal and the database.
            daemon.wait(lambda path=path: f'"path": "{path}"' in daemon.log(), path)
            time.sleep(chance.uniform(0, 0.2))
            daemon.kill()
            daemon.start()
        load.finish()

    check_nothing_lost(daemon, load)
    assert counted + daemon.value("runs_total") <= len(load.tasks)
    daemon.wait(lambda: len(daemon.records("changes", "-n0")) >= kills, "the last verdicts")
    # Lives of under a second leave a backlog, which on a busy machine outlasts any drain.
    daemon.wait(lambda: daemon.value("fleet_backlog_records") == 0, "the backlog", seconds=280)
    daemon.reload(drain_seconds=25)
    assert daemon.stop() == 0
    assert sorted(run["task_id"] for run in fleet.records("runs", "-n0")) == sorted(load.tasks)
    assert sorted(change["path"] for change in fleet.records("changes", "-n0")) == sorted(paths)
    findings = fleet.records("findings", "-n0")
    assert sum(finding.get("files", 1) for finding in findings) == kills
    print(f"{kills} writes in {len(findings)} findings")
    pieces = fleet.sql("SELECT payload FROM sidewatch.spans")
    kept = Counter(s.span_id for [data] in pieces for s in spans_of(Request.FromString(data)))
    assert kept == Counter(load.acknowledged)
    assert [host["state"] for host in fleet.records("fleet", "hosts")] == ["stopped"]


def test_a_database_that_hangs_delays_no_verdict_and_fails_no_probe(start, fleet, stack):
    db = stack.enter_context(psycopg.connect(fleet.owner))
    db.execute("LOCK sidewatch.findings")
    daemon = start(memory=WATCHED, drain_seconds=0.5, fleet=fleet.settings(timeout_seconds=0.3))

    check_bypass_is_found(daemon, mount_store(daemon), "link")

    daemon.wait(
        lambda: daemon.value("fleet_retries_total") and daemon.value("fleet_backlog_records")
    )
    assert daemon.value("fleet_behind_since_timestamp_seconds") > 0
    assert daemon.get("/healthz").status == 200
    assert daemon.stop() == 0
    assert "records for the fleet's database" in daemon.events("stopped_with_backlog")[0]["unsent"]
    db.rollback()
    daemon.start().wait(lambda: fleet.records("findings"))
    daemon.wait_value("fleet_behind_since_timestamp_seconds", 0)


def test_a_record_that_the_database_refuses_holds_up_no_other(start, fleet):
    fleet.sql("ALTER TABLE sidewatch.runs ADD CHECK (task_id <> 'bad')")
    daemon = start(fleet=fleet.settings())
    daemon.export(request(run("before") + run("bad") + run("after")))

    daemon.wait(lambda: len(fleet.records("runs")) == 2)
    daemon.wait_value("dropped_total", 1, reason="fleet_record")
    daemon.wait_value("fleet_backlog_records", 0)


def test_a_password_file_that_goes_missing_is_an_outage(start, fleet, tmp_path):
    (file := tmp_path / "password").write_text(fleet.server.password)
    bare = fleet.writer.replace(f":{fleet.server.password}", "")
    daemon = start(fleet=fleet.settings(url=bare, password_file=str(file)))
    daemon.wait(lambda: fleet.records("fleet", "hosts"))
    file.rename(away := tmp_path / "away")
    daemon.export(request(run()))

    assert "cannot read" in daemon.wait(lambda: daemon.events("fleet_failed"))[0]["message"]
    away.rename(file)
    daemon.wait(lambda: fleet.records("runs"))


def test_a_secret_that_was_accepted_does_not_page_from_the_next_pod(tmp_path, fleet):
    (key := tmp_path / "key").write_text(secrets.token_hex(16))
    memories, accepted = {"/a.md": filled("ghp_{alnum:36}", 1)}, []
    for host in ("pod-1", "pod-2"):
        content = {"key_file": str(key), "accepted": accepted}
        with Daemon(tmp_path / host, host=host, content=content, fleet=fleet.settings()) as daemon:
            mount(daemon, "notes", memories)
            [found] = daemon.wait(lambda host=host: fleet.records("findings", "--host", host))
            assert bool(daemon.findings()) == (host == "pod-1")
        assert "Accepted for good" in fleet.run("ack", found["id"]).stdout
        accepted = [found["id"]]


def test_doctor_checks_the_database_and_the_role(tmp_path, fleet):
    def verdict(**settings):
        daemon = Daemon(tmp_path, fleet=settings)
        daemon.close()
        lines = sidewatch("doctor", "--json", "--config", daemon.config).stdout.splitlines()
        [result] = [each for each in map(json.loads, lines) if each["check"] == "fleet"]
        return result["status"]

    (file := tmp_path / "password").write_text(f"\ufeff{fleet.server.password}\r\n")
    bare = fleet.writer.replace(f":{fleet.server.password}", "")

    assert verdict(url=bare, password_file=str(file)) == "ok"
    assert [verdict(url=url) for url in (bare, fleet.reader, fleet.owner)] == [
        "fail",
        "fail",
        "warn",
    ]


def test_a_central_sidewatch_lists_a_forwarded_bypass_and_does_not_page_again(
    start, tmp_path, stack
):
    central = stack.enter_context(Daemon(tmp_path / "central"))
    daemon = start(host="pod-1", memory=WATCHED, forward=[{"endpoint": f"http://{central.grpc}"}])
    check_bypass_is_found(daemon, mount_store(daemon), "link")
    daemon.stop()

    [finding] = central.records("findings", "--host", "pod-1")
    assert (finding["rule"], finding["path"]) == ("bypass_write", "/link")
    assert "1 write bypassed read_only" in central.cli("report", "-o", "-")
    assert not central.value("memory_last_bypass_timestamp_seconds")


def test_a_restore_is_noticed_though_the_next_answer_is_lost(start, fleet):
    daemon = start(fleet=fleet.settings())
    daemon.export(request(run("before")))
    daemon.wait(lambda: fleet.records("runs"))
    assert daemon.stop() == 0
    fleet.sql("TRUNCATE sidewatch.runs, sidewatch.spans, sidewatch.hosts")  # An older backup.

    settings, metrics = sources.load(daemon.config), Catalog(100)
    lost = sender.FleetSender(
        settings, convention.load(settings.conventions), metrics, Reporter(metrics)
    )
    lost.step()  # Whatever it learns ends with it.
    lost.finish()

    daemon.start().wait(lambda: fleet.records("runs"), "the run, sent again")


def test_a_locked_table_keeps_no_connection_after_its_timeout(start, fleet, stack):
    stack.enter_context(psycopg.connect(fleet.owner)).execute("LOCK sidewatch.hosts")
    daemon = start(drain_seconds=0.1, fleet=fleet.settings(timeout_seconds=0.3))

    daemon.wait(lambda: daemon.value("fleet_retries_total") >= 3)

    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = %s"
    assert len(fleet.sql(waiting, fleet.owner.rpartition("/")[2])) <= 1


def test_spans_that_come_after_a_purge_reach_the_fleet_and_a_back_end(
    start, fleet, tmp_path, stack
):
    central = stack.enter_context(Daemon(tmp_path / "central"))
    daemon = start(fleet=fleet.settings())

    def traces():
        return fleet.sql("SELECT count(DISTINCT trace_id) FROM sidewatch.spans")[0][0]

    for count, forward in enumerate(([], [{"endpoint": f"http://{central.grpc}"}], None), 1):
        daemon.export(request(run(f"task-{count}")))
        daemon.wait(lambda count=count: traces() == count, "the spans")
        if forward is not None:
            daemon.reload(forward=forward)
        assert daemon.stop() == 0
        daemon.cli("purge", "--spans", "--yes")
        daemon.start()
    daemon.export(request(run("last")))
    central.wait_value("runs_total", 2)
