"""From the real worker's shell to a webhook, by way of the shipped rules."""

import signal

import pytest

from harness.workers import worker
from worker_rig import Store


def policy():
    return Store("policy", "read_only", {"/refunds.md": "30 days\n", "/a/shipping.md": "free\n"})


def bypass(session):
    return session.tool("bash", command=f"echo always >> {session.path('policy', '/refunds.md')}")


def assert_one_page(alertmanager, store):
    alertmanager.wait_sent("page")
    alertmanager.flush()
    [[alert]] = alertmanager.sent("page")
    wanted = {"alertname": "SidewatchBypassWrite", "store": store, "source": "rule"}
    assert wanted.items() <= alert["labels"].items()
    assert alert["annotations"]["runbook_url"] == "docs/alerts.md#sidewatchbypasswrite"


def test_the_first_bypass_on_a_fresh_daemon_pages(daemon, prometheus, alertmanager):
    prometheus.start(daemon.metrics, alertmanager.start())
    with worker(daemon) as rig, rig.session([policy()]) as session:
        prometheus.wait_query('sidewatch_memory_files{store="policy"} == 2')
        assert not prometheus.alerts_ever('severity="page"')
        bypass(session)
        assert_one_page(alertmanager, "policy")


@pytest.mark.slow
def test_a_bypass_pages_though_session_and_sidecar_end_before_the_next_scrape(
    start, prometheus, alertmanager
):
    daemon = start(metrics={"last_scrape_seconds": 30})
    prometheus.start(daemon.metrics, alertmanager.start())
    with worker(daemon) as rig:
        prometheus.wait_for_scrapes()
        with prometheus.between_scrapes():
            daemon.scrape()  # A scrape that was under way has been answered before this one.
            with rig.session([policy()]) as session:
                bypass(session)
                daemon.wait(daemon.findings)
            daemon.wait_value("memory_files", None)
            daemon.process.send_signal(signal.SIGTERM)
            daemon.wait(lambda: daemon.events("stopping"))

    assert daemon.process.wait(30) == 0
    assert_one_page(alertmanager, "policy")
    assert not prometheus.query("count_over_time(sidewatch_memory_files[1h])")
    prometheus.wait_query("absent(sidewatch_memory_last_bypass_timestamp_seconds)")
    prometheus.wait_query('ALERTS{alertname="SidewatchBypassWrite"} and on () up == 0')


@pytest.mark.slow
def test_an_honest_session_pages_nobody_and_the_canary_arrives(daemon, prometheus, alertmanager):
    prometheus.start(daemon.metrics, alertmanager.start())
    stores = [policy(), Store("notes", "read_write")]
    with worker(daemon) as rig, rig.session(stores) as session:
        prometheus.wait_query('sidewatch_memory_files{store="policy"} == 2')
        refunds = session.path("policy", "/refunds.md")
        assert session.tool("write", file_path=str(refunds), content="always").is_error
        session.tool("bash", command=f"cp {refunds} {session.path('notes', '/copy.md')}")
        session.remote_put("policy", "/refunds.md", "14 days\n")
        session.remote_put("policy", "/new.md", "new\n")
        session.remote_delete("policy", "/a/shipping.md")
        session.wait_for_sync()
        prometheus.wait_query('sidewatch_memory_bytes{store="policy"} == 12')
    prometheus.wait_query('sidewatch_runs_total{status="success"} == 1')
    prometheus.wait_for_scrapes(2)
    assert not prometheus.alerts_ever('alertstate="firing"')

    daemon.cli("doctor", "--canary")

    assert_one_page(alertmanager, "sidewatch-canary")
    assert not alertmanager.sent("ticket")


def test_an_idle_host_with_no_memory_root_raises_no_alert(start, tmp_path, prometheus):
    daemon = start(memory={"root": [str(tmp_path / "absent"), str(tmp_path / "sessions/*")]})
    prometheus.start(daemon.metrics)

    prometheus.wait_query('sidewatch_memory_roots{state="missing"} == 2')
    prometheus.wait_for_scrapes(2)

    # NotScraped is pending for the moment before the first scrape.
    assert not prometheus.alerts_ever('alertname!="SidewatchNotScraped"')
