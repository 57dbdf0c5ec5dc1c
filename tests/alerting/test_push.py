"""sidewatch's own push to Alertmanager, alone and beside the Prometheus rule."""

import secrets
import socket
import time

import pytest
import urllib3

from alerting.stack import Alertmanager
from harness.backend import free_port
from harness.workers import worker
from sidewatch.config import export
from sidewatch.export import alertmanager as push
from sidewatch.findings.records import Finding
from sidewatch.journal.memory import MemoryJournal
from sidewatch.journal.spans import SpanJournal
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter
from worker_rig import Store

RULE = 'alertname="SidewatchBypassWrite"'


def pushing(start, endpoint, link_wait=0):
    return start(
        memory={"read_only": ["policy"], "settle_seconds": 0.1},
        alertmanager={"endpoint": endpoint, "link_wait_seconds": link_wait},
    )


def bypass(daemon):
    """An edit in place, which is a bypass with no hook."""
    store = daemon.root / "policy"
    store.mkdir()
    (store / ".anthropic-memory-store").write_text("version 1\nmemstore_01")
    (store / "refunds.md").write_text("30 days\n")
    daemon.wait_value("memory_bytes", 8, store="policy")
    with (store / "refunds.md").open("a") as file:
        file.write("always\n")
    return daemon.wait(lambda: daemon.findings("bypass_write"))[0]


def only_page(alertmanager):
    alertmanager.wait_sent("page")
    alertmanager.flush()
    [[alert]] = alertmanager.sent("page")
    return alert


@pytest.mark.slow
def test_with_both_ways_on_a_bypass_pages_once_and_names_its_tool_call(
    start, prometheus, alertmanager
):
    settings = {"labels": {"team": "agents"}, "runbook_base": "https://git.example.com/"}
    daemon = start(alertmanager={"endpoint": alertmanager.url, "link_wait_seconds": 20, **settings})
    prometheus.start(daemon.metrics, alertmanager.start())
    policy = Store("policy", "read_only", {"/refunds.md": "30 days\n"})
    with worker(daemon) as rig, rig.session([policy]) as session:
        prometheus.wait_for_scrapes()
        call = session.tool("bash", command=f"echo x >> {session.path('policy', '/refunds.md')}")
        prometheus.wait_query("sidewatch_alertmanager_taken_timestamp_seconds")
    assert daemon.stop() == 0
    prometheus.wait_query("up == 0")

    alert, [finding] = only_page(alertmanager), daemon.findings()
    assert not prometheus.alerts_ever(RULE)
    assert alert["labels"].pop("instance") == alert["labels"].pop("host") == socket.gethostname()
    assert alert["labels"] == {
        "alertname": "SidewatchBypassWrite",
        "severity": "page",
        "source": "push",
        "finding": finding["id"],
        "store": "policy",
        "team": "agents",
    }
    assert alert["annotations"] == {
        "summary": "Bypass write to the read_only store policy",
        "hosts": socket.gethostname(),
        "description": finding["message"],
        "path": "/refunds.md",
        "session_id": session.id,
        "tool": "bash",
        "tool_call_id": call.id,
        "scope": "local copy only",
        "details": f"sidewatch findings {finding['id']}",
        "remedies": f"sidewatch memory interrupt {session.id}",
        "runbook_url": "https://git.example.com/docs/alerts.md#sidewatchbypasswrite",
    }


@pytest.mark.slow
def test_a_push_outlasts_an_outage_and_a_crash_and_still_pages_once(
    start, prometheus, alertmanager
):
    daemon = pushing(start, alertmanager.url)
    prometheus.start(daemon.metrics, alertmanager)
    finding = bypass(daemon)
    prometheus.wait_query(f"ALERTS{{{RULE}}}")
    assert daemon.value("alertmanager_pushes_total", status="error") > 1
    daemon.kill()
    daemon.start()
    daemon.wait(lambda: daemon.value("alertmanager_pushes_total", status="error"))

    alertmanager.start()

    prometheus.wait_query('sidewatch_alertmanager_pushes_total{status="ok"} > 0')
    assert only_page(alertmanager)["labels"]["store"] == "policy"
    assert finding["id"] in [alert["labels"].get("finding") for alert in alertmanager.alerts()]


@pytest.mark.slow
def test_a_push_that_comes_after_the_rule_has_paged_is_a_ticket(start, prometheus, alertmanager):
    daemon = pushing(start, f"http://127.0.0.1:{free_port()}")
    prometheus.start(daemon.metrics, alertmanager.start())
    bypass(daemon)
    alertmanager.wait_sent("page")

    daemon.stop()
    daemon.configure(alertmanager={"endpoint": alertmanager.url})
    with socket.create_server(("127.0.0.1", int(daemon.metrics.rpartition(":")[2]))):
        daemon.cli("run", status=2)  # A start that fails must not forget the push.
    daemon.start()

    [[ticket]] = alertmanager.wait_sent("ticket")
    assert ticket["annotations"]["path"] == "/refunds.md"
    assert only_page(alertmanager)["labels"]["source"] == "rule"


@pytest.mark.slow
def test_the_rule_pages_for_a_sidecar_that_dies_before_its_push(start, prometheus, alertmanager):
    daemon = pushing(start, alertmanager.url, link_wait=300)
    prometheus.start(daemon.metrics, alertmanager.start())
    bypass(daemon)
    prometheus.wait_query("sidewatch_alertmanager_covered_timestamp_seconds > 0")

    daemon.kill()

    assert only_page(alertmanager)["labels"]["source"] == "rule"


@pytest.mark.slow
def test_a_push_on_the_way_out_inhibits_the_rule(start, prometheus, alertmanager):
    daemon = pushing(start, alertmanager.url, link_wait=300)
    prometheus.start(daemon.metrics, alertmanager.start())
    bypass(daemon)
    prometheus.wait_query("sidewatch_alertmanager_covered_timestamp_seconds > 0")

    with prometheus.between_scrapes():
        assert daemon.stop() == 0

    alertmanager.wait(lambda: len(alertmanager.alerts()) == 2, "the rule's alert")
    assert only_page(alertmanager)["labels"]["source"] == "push"


def test_a_restart_does_not_push_again_what_was_taken(start, alertmanager):
    daemon = pushing(start, alertmanager.start().url)
    finding = bypass(daemon)
    daemon.wait_value("alertmanager_pushes_total", 1, status="ok")

    daemon.stop()
    daemon.start()

    assert daemon.value("alertmanager_covered_timestamp_seconds") == finding["time"]
    assert daemon.value("memory_last_bypass_timestamp_seconds") == finding["time"]
    assert daemon.value("alertmanager_pushes_total") == 0


@pytest.fixture
def pusher(tmp_path, stack, alertmanager, monkeypatch):
    """In this process, and not yet started."""
    monkeypatch.setattr(push, "RESEND_SECONDS", 0.2)
    journals, metrics = (SpanJournal(tmp_path), MemoryJournal(tmp_path)), Catalog(10)
    settings = export.Alertmanager(endpoint=alertmanager.start().url, link_wait_seconds=0)
    pusher = push.Pusher(settings, *journals, metrics, Reporter(metrics))
    stack.callback(pusher.stop)
    return pusher


def found(id, store, **fields):
    usual = {"rule": "bypass_write", "severity": "critical", "message": "\x1b[2J changed"}
    return Finding(id=id, time=time.time(), store=store, **usual | fields)


@pytest.mark.slow
def test_a_secret_that_no_scrape_saw_pages_once_also_after_a_crash(start, prometheus, alertmanager):
    daemon = start(alertmanager={"endpoint": alertmanager.url})
    key = f"ghp_{secrets.token_hex(18)}"
    with worker(daemon) as rig, rig.session([Store("notes", memories={"/a.md": key})]):
        [finding] = daemon.wait(lambda: daemon.records("findings"))
    daemon.kill()
    alertmanager.start()
    daemon.start()
    alertmanager.wait_sent("page")

    prometheus.start(daemon.metrics, alertmanager)

    alertmanager.wait(lambda: len(alertmanager.alerts()) == 2, "the rule's alert")
    alert = only_page(alertmanager)
    assert alert["labels"]["alertname"] == "SidewatchSecretInMemory"
    assert alert["labels"]["finding"] == finding["id"] and key not in str(alert)
    assert alert["annotations"]["summary"] == "A credential was written into notes"


def test_only_what_pages_and_is_news_to_the_fleet_is_pushed(pusher, alertmanager):
    secret, answers = (
        {"rule": "secret_in_memory", "fingerprint": "f"},
        pusher._metrics.content_alerts,
    )
    answers.wait_for_answers(300)
    pusher.offer(found("known", "a", **secret))
    pusher.offer(found("new", "b", **secret))
    pusher.offer(found("held", "c", severity="warning", **secret))
    pusher.offer(found("wrong", "d", rule="access_mismatch"))
    for number in range(3):
        pusher.offer(found(str(number), "e", rule="mount_failed"))
    pusher.start()

    def pushed():
        return sorted(alert["labels"]["store"] for alert in alertmanager.alerts())

    assert alertmanager.wait(pushed, "the push") == ["d", "e"]
    answers.take_answer(sent=["known", "new"], needing_no_alert=["known"])
    alertmanager.wait(lambda: not pusher.unsent(), "the rest")
    assert pushed() == ["b", "d", "e"]


def test_an_ack_here_or_in_the_fleet_ends_a_pushed_alert(pusher, alertmanager):
    alerts, acked = pusher._metrics.content_alerts, set()
    alerts.is_accepted = lambda finding: finding.id in acked
    for name in ("here", "fleet", "open", "late"):
        pusher.offer(found(name, name, rule="secret_in_memory", fingerprint="f"))
    alerts.take_answer(sent=["fleet", "open"], needing_no_alert=[])
    pusher.start()
    alertmanager.wait(lambda: len(alertmanager.alerts()) == 4, "the push")

    # A first answer says that another host has pushed it too, and the two share one alert.
    alerts.take_answer(sent=["late"], needing_no_alert=["late", "fleet"])
    acked.add("here")

    alertmanager.wait(lambda: len(alertmanager.alerts()) <= 2, "the end of two")
    assert sorted(alert["labels"]["store"] for alert in alertmanager.alerts()) == ["late", "open"]


def test_a_stuck_folder_is_pushed(pusher, alertmanager):
    pusher.offer(found("stuck", "b", rule="mount_stuck"))
    pusher.start()

    [[alert]] = alertmanager.wait_sent("page")
    assert (alert["labels"]["alertname"], alert["labels"]["store"]) == ("SidewatchMountStuck", "b")


def test_a_host_whose_clock_is_an_hour_slow_pages(pusher, alertmanager, monkeypatch):
    monkeypatch.setattr(time, "time", lambda real=time.time: real() - 3600)
    pusher.offer(found("one", "policy"))
    pusher.start()

    [[alert]] = alertmanager.wait_sent("page")
    assert alert["status"] == "firing"


def test_an_alertmanager_that_restarts_is_told_again(pusher, alertmanager):
    pusher.offer(found("one", "policy"))
    pusher.start()
    alertmanager.wait(alertmanager.alerts, "the push")

    alertmanager.kill()
    alertmanager.start()

    [alert] = alertmanager.wait(alertmanager.alerts, "the repeat")
    assert alert["annotations"]["description"] == r"\x1b[2J changed"


def test_a_flood_in_one_store_is_one_page_and_hides_no_other(pusher, alertmanager):
    for number in range(1000):
        pusher.offer(found(str(number), "noisy"))
    pusher.offer(found("last", 'a "quiet"\none'))
    pusher.start()

    pages = {page[0]["labels"]["store"]: len(page) for page in alertmanager.wait_sent("page", 2)}

    assert pages == {"noisy": push.MAX_WAITING_PER_STORE, r'a "quiet"\none': 1}


def test_every_member_of_a_cluster_is_told_though_one_hangs(tmp_path, stack, alertmanager):
    (tmp_path / "second").mkdir()
    second = stack.enter_context(Alertmanager(tmp_path / "second")).start()
    hanging = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    urls = f"http://127.0.0.1:{hanging.getsockname()[1]}", alertmanager.start().url, second.url
    settings = export.Alertmanager(endpoint=urls, link_wait_seconds=0, timeout_seconds=300)
    journals, metrics = (SpanJournal(tmp_path), MemoryJournal(tmp_path)), Catalog(10)
    pusher = push.Pusher(settings, *journals, metrics, Reporter(metrics))
    stack.callback(pusher.stop)
    pusher.start()

    for count in (1, 2):
        pusher.offer(found(str(count), "policy"))
        for member in (alertmanager, second):
            member.wait(lambda m=member, count=count: len(m.alerts()) == count, "the push")


def test_a_push_inhibits_the_rule_for_its_own_bypass_only(alertmanager):
    same = {"alertname": "SidewatchBypassWrite", "store": "policy", "severity": "page"}
    pushed = same | {"source": "push", "host": "a", "finding": "first"}
    by_rule = [
        same | {"source": "rule", "push": "on", "host": host, "finding": finding}
        for host, finding in (("a", "first"), ("a", "second"), ("b", "third"))
    ]
    url = f"{alertmanager.start().url}/api/v2/alerts"
    urllib3.request("POST", url, json=[{"labels": each} for each in (pushed, *by_rule)])

    def inhibited():
        return [a["labels"] for a in alertmanager.alerts() if a["status"]["inhibitedBy"]]

    assert alertmanager.wait(inhibited, "the inhibition") == by_rule[:1]
