"""Reloading, stopping, and what systemd is told."""

import contextlib
import os
import select
import signal
import socket
import sys
import uuid

import pytest
import urllib3

from harness import spans


@pytest.fixture
def systemd(stack):
    """The socket of sd_notify, in the abstract namespace."""
    listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    name = uuid.uuid4().hex
    listener.bind(f"\0{name}")
    listener.settimeout(30)
    return listener, {"NOTIFY_SOCKET": f"@{name}"}


def test_a_reload_takes_good_settings_and_keeps_them_over_bad_ones(daemon):
    (daemon.root / "policy").mkdir()
    daemon.wait_value("memory_store_info", 1, access="unknown")

    daemon.reload(memory={"read_only": ["policy"]}, metrics={"max_series": 5})

    daemon.wait_value("memory_store_info", 1, access="read_only")
    assert "metrics.max_series" in daemon.events("restart_needed")[0]["message"]

    daemon.config.write_text("[memory]\nreadonly = []")
    daemon.process.send_signal(signal.SIGHUP)

    [failure] = daemon.wait(lambda: daemon.events("reload_failed"))
    assert "`memory.readonly`" in failure["message"]
    assert daemon.value("config_last_reload_successful") == 0
    assert daemon.value("memory_store_info", access="read_only") == 1
    daemon.reload()
    assert daemon.value("config_last_reload_successful") == 1


def test_systemd_hears_of_readiness_life_and_a_clean_stop(start, systemd):
    listener, env = systemd
    daemon = start(env=env)
    messages = iter(lambda: listener.recv(100).decode(), None)
    assert "READY=1" in messages
    assert daemon.get("/readyz").status == 200
    assert "WATCHDOG=1" in messages and "WATCHDOG=1" in messages

    assert daemon.stop() == 0

    assert "STOPPING=1" in messages
    assert daemon.events("stopped")
    assert not os.path.exists(daemon.hook_socket)


def test_a_stop_waits_for_a_scrape_that_has_the_last_run(start):
    daemon = start(metrics={"last_scrape_seconds": 60}, runs={"settle_seconds": 600})
    daemon.export(spans.request(spans.run()))

    daemon.process.send_signal(signal.SIGTERM)

    daemon.wait(lambda: daemon.get("/readyz").status == 503)
    scrapes = []
    with contextlib.suppress(urllib3.exceptions.HTTPError):
        daemon.wait(lambda: scrapes.append(daemon.scrape()) or daemon.events("stopped"))
    last = scrapes[-1]
    assert daemon.process.wait(30) == 0
    assert 'sidewatch_runs_total{disposition="",failure_class="",status="success"} 1.0' in last
    assert not daemon.events("no_last_scrape")


def test_the_wait_for_a_last_scrape_has_an_end(start):
    daemon = start(metrics={"last_scrape_seconds": 0.2})
    assert daemon.stop(signal.SIGINT) == 0
    assert daemon.events("no_last_scrape")


STALLING = """
import sys, threading
from pathlib import Path
from sidewatch import cli
from sidewatch.memory.monitor import Monitor

trigger, step = Path(sys.argv.pop(1)), Monitor.step

def stall(self):
    if trigger.exists():
        self.patience = 0
        threading.Event().wait()
    step(self)

Monitor.step = stall
cli.main()
"""


def test_a_stalled_thread_fails_the_probes_and_starves_the_watchdog(start, systemd, tmp_path):
    listener, env = systemd
    daemon = start(env=env, program=(sys.executable, "-c", STALLING, str(tmp_path / "stall")))

    (tmp_path / "stall").touch()

    daemon.wait_value("loop_up", 0, loop="memory")
    assert (daemon.get("/healthz").status, daemon.get("/readyz").status) == (503, 503)
    while select.select([listener], [], [], 0)[0]:
        listener.recv(100)
    daemon.reload()  # The watchdog's turn comes between a reload and a stop.
    assert daemon.stop() == 0
    assert listener.recv(100) == b"STOPPING=1"
