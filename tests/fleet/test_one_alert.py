"""A secret alerts once, however many hosts mount it, and no longer once it is acknowledged."""

import secrets

import pytest

from content.examples import filled
from harness.daemon import Daemon
from memory.by_hand import mount

pytestmark = pytest.mark.xdist_group("fleet")
TIMESTAMP = "memory_last_secret_timestamp_seconds"


def token(seed):
    return filled("ghp_{alnum:36}", seed)


@pytest.mark.parametrize("shared_key", [False, True])
def test_one_of_three_hosts_alerts_and_none_after_ack(tmp_path, stack, fleet, shared_key):
    (key := tmp_path / "key").write_text(secrets.token_hex(16))
    settings = {"content": {"key_file": str(key) if shared_key else ""}, "fleet": fleet.settings()}
    hosts = []
    for name in ("pod-1", "pod-2", "pod-3"):
        hosts.append(host := stack.enter_context(Daemon(tmp_path / name, host=name, **settings)))
        mount(host, "notes", {"/a.md": token(1)})
        [found] = host.wait(lambda name=name: fleet.records("findings", "--host", name))
    for host in hosts:  # One that is a host's own shows that the fleet has answered it.
        mount(host, f"own-{id(host)}", {"/a.md": token(id(host))})
        host.wait(lambda host=host: host.value(TIMESTAMP, store=f"own-{id(host)}"))
    assert [bool(host.value(TIMESTAMP, store="notes")) for host in hosts] == [True, False, False]

    fleet.run("ack", found["id"])

    mount(hosts[0], "another", {"/a.md": "It spares the wait for a heartbeat.\n"})
    hosts[0].wait_value(TIMESTAMP, 0, store="notes")


def test_a_host_alone_stops_alerting_once_each_secret_is_acknowledged(start):
    daemon = start()
    mount(daemon, "notes", {"/a.md": token(1), "/b.md": token(2)})
    daemon.wait(lambda: len(daemon.records("findings")) == 2)
    later, earlier = daemon.records("findings")

    daemon.cli("ack", later["id"])
    assert daemon.value(TIMESTAMP, store="notes") == earlier["time"]
    daemon.stop()
    assert daemon.start().value(TIMESTAMP, store="notes") == earlier["time"]

    daemon.cli("ack", earlier["id"])
    assert daemon.value(TIMESTAMP, store="notes") == 0


def test_a_secret_alerts_while_the_fleet_is_on_an_older_schema(start, fleet):
    fleet.sql("DROP FUNCTION sidewatch.needing_no_alert")
    daemon = start(fleet=fleet.settings())
    mount(daemon, "notes", {"/a.md": token(1)})

    daemon.wait(lambda: daemon.value(TIMESTAMP, store="notes") and fleet.records("findings"))
    assert "fleet init" in daemon.wait(lambda: daemon.events("fleet_failed"))[0]["message"]
