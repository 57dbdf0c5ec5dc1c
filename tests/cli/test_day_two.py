"""Marking findings as seen, following them, and finding out which settings apply."""

import json
import re
import secrets
import signal
import subprocess
import time

import pytest

from cli import commands
from faults.load import check_bypass_is_found, mount_store
from harness import processes
from harness.daemon import PROGRAM, environment
from sidewatch.cli import options
from sidewatch.findings.records import Finding
from sidewatch.journal import acks
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter

WATCHED = {"read_only": ["policy"], "settle_seconds": 0.05}


def test_a_finding_that_was_seen_leaves_what_needs_attention(start):
    daemon = start(memory=WATCHED)
    store, config = mount_store(daemon), ("--config", daemon.config)
    for name in ("first", "second"):
        check_bypass_is_found(daemon, store, name)
    daemon.wait(lambda: len(commands.records("findings", *config)) == 2)
    first, second = (finding["id"] for finding in daemon.findings())

    assert "no finding ffffffff" in commands.run("ack", first, "ffffffff", *config, status=2).output
    assert "2 writes bypassed" in commands.run("report", "-o", "-", *config).stdout
    commands.run("ack", first[:8], "--note", "a drill", *config)

    page = commands.run("report", "-o", "-", *config).stdout
    assert "1 write bypassed" in page and "1 finding marked as seen" in page
    assert [each["id"] for each in commands.records("findings", "--unseen", *config)] == [second]
    assert ": a drill" in commands.run("findings", first, *config).stdout


def test_an_accepted_content_finding_outlasts_retention_and_alerts_no_more(tmp_path):
    reporter, reported = Reporter(Catalog(10)), []
    reporter.is_accepted = acks.AcceptedFindings(tmp_path, lambda: ["c"])
    reporter.listeners.append(lambda finding: reported.append(finding.id))
    what = {"rule": "secret_in_memory", "severity": "critical", "message": "", "store": "notes"}
    accepted, other, listed = (Finding(id=id, time=1, fingerprint=id, **what) for id in "abc")
    reporter.report(accepted)

    old = [acks.Ack(id=id, time=1, by="me", for_good=id == "a") for id in "ab"]
    acks.add(tmp_path, old, kept_since=2)
    reporter.report(accepted)
    reporter.report(other)
    reporter.report(listed)

    assert reported == ["a", "b"]
    assert list(acks.read(tmp_path)) == ["a"]


def test_an_empty_list_says_what_it_covers(start):
    daemon = start(host="pod-1")
    assert re.search(
        r"covers only the host pod-1, from 2.*\d [A-Z+-].* to now\.\n", daemon.cli("findings")
    )
    daemon.kill()
    assert "sidewatch is not running there" in daemon.cli("findings")


def test_follow_prints_each_finding_once_until_it_is_interrupted(start, stack):
    daemon = start(memory=WATCHED)
    store = mount_store(daemon)
    check_bypass_is_found(daemon, store, "before")
    command = [*PROGRAM, "findings", "-f", "--json", "--config", daemon.config]
    how = {"kind": "command", "modules": ["sidewatch.cli.commands.findings"]}
    follower = processes.start(command, env=environment(), stdout=subprocess.PIPE, **how)
    stack.enter_context(follower)
    stack.callback(follower.kill)
    assert json.loads(follower.stdout.readline())["path"] == "/before"

    check_bypass_is_found(daemon, store, "after")

    assert json.loads(follower.stdout.readline())["path"] == "/after"
    follower.send_signal(signal.SIGINT)
    assert (follower.stdout.read(), follower.wait(30)) == (b"", 130)


@pytest.mark.parametrize(
    ("typed", "utc"),
    [
        ("2026-10-25 02:30:00 CEST", "00:30"),
        ("2026-10-25 02:30:00 cet", "01:30"),
        ("2026-10-25 02:30:00 UTC", "02:30"),
        ("2026-10-25T02:30+03:00", "23:30"),
    ],
)
def test_a_time_is_taken_as_it_was_printed(typed, utc, monkeypatch, stack):
    stack.callback(time.tzset)
    patch = stack.enter_context(monkeypatch.context())
    patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()

    assert time.strftime("%H:%M", time.gmtime(options._moment(None, None, typed))) == utc
    assert options._moment(None, None, "2 hours ago") == pytest.approx(time.time() - 7200, abs=60)


def test_settings_names_the_source_of_each_and_hides_credentials(tmp_path):
    secret, file = secrets.token_hex(8), tmp_path / "sidewatch.toml"
    file.write_text(
        f'[memory]\nmax_files = 5\nread_only = ["a"]\n[fleet]\nurl = "postgresql://w:{secret}@db/s"\n'
        f'[[forward]]\nendpoint = "http://h/?key={secret}"\nheaders = {{ x-key = "{secret}" }}\n'
    )
    command = "settings", "--config", file, "--read-only", "b"
    env = {"SIDEWATCH_MEMORY_MAX_FILES": "7"}

    found = {r["setting"]: (r["value"], r["source"]) for r in commands.records(*command, env=env)}

    assert found["memory.max_files"] == (7, "environment")
    assert found["memory.read_only"] == (["b"], "flags")
    assert found["fleet.url"] == ("postgresql://w:…@db/s", str(file))
    assert found["fleet.content"] == (False, "default")
    changed = commands.run(*command, "--changed", env=env).stdout
    assert len(changed.splitlines()) == 4
    assert secret not in changed + str(found)


@pytest.mark.parametrize(("typed", "offered"), [("fi", "findings"), ("findings --fo", "--follow")])
def test_the_shell_can_complete_commands_and_options(typed, offered):
    words = {"COMP_WORDS": f"sidewatch {typed}", "COMP_CWORD": str(len(typed.split()))}
    env = {"_SIDEWATCH_COMPLETE": "bash_complete", **words}

    assert commands.run(env=env, prog_name="sidewatch").stdout == f"plain,{offered}\n"
