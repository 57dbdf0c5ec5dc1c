"""A program written against a release keeps working, and what it stored opens whole."""

import json
import re
import shutil
import socket
import sqlite3
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cli.commands import run
from release import pinned

pytestmark = pytest.mark.parametrize("release", pinned.RELEASES, ids=lambda folder: folder.name)

VARIES = re.compile(r"^process_|_timestamp_seconds$|_journal_.*bytes$|_content_checks_")
BY_TIMING = {"upload_refused", "mount_missed"}
"""Labels of what is counted or not, according to who is faster: the worker or the daemon."""
KEPT_TABLES = {
    "spans.db": ("batches", "trace_batches", "runs", "links", "findings"),
    "memory.db": ("mounts", "changes", "contents", "growth", "findings"),
}


def outputs(release):
    return json.loads((release / "commands.json").read_text())


def answer(line, state_dir, status):
    return pinned.records(run(*pinned.arguments(line, state_dir), status=status).stdout)


def test_commands_print_what_they_did_from_its_journal(release, tmp_path, monkeypatch):
    state_dir = shutil.copytree(release / "journal", tmp_path / "state")
    monkeypatch.chdir(release)
    monkeypatch.setenv("SIDEWATCH_HOST", "worker-1")
    for line, old in outputs(release).items():
        if line in ("doctor", "demo"):
            continue
        new = answer(line, state_dir, old["status"])
        if line.startswith("check"):
            new = [
                now | {"time": then["time"]} for then, now in zip(old["records"], new, strict=True)
            ]
        before, new = map(pinned.without_wording, (old["records"], new))
        assert pinned.still_has(before, new) == before, line


@pytest.mark.parametrize("command", ["doctor", "demo"])
def test_commands_that_look_at_the_present_keep_their_fields(release, command, tmp_path, daemon):
    def fields(records):
        return {name for record in records for name in record}

    old = outputs(release)[command]["records"]
    new = daemon.records("doctor") if command == "doctor" else answer(command, tmp_path, 0)
    assert fields(old) <= fields(new)


def test_the_daemon_opens_its_journal_whole(release, tmp_path, start):
    def rows(folder, name, table, columns="*"):
        return sqlite3.connect(folder / name).execute(f"SELECT {columns} FROM {table}")

    old = shutil.copytree(release / "journal", tmp_path / "old")
    daemon = start(
        state_dir=str(state_dir := shutil.copytree(old, tmp_path / "new")),
        journal={"max_age_days": 36_500},
    )
    assert daemon.stop() == 0

    for name, tables in KEPT_TABLES.items():
        for table in tables:
            columns = [each[0] for each in rows(old, name, table).description]
            # A mount may have ended since, and a record may have gained fields.
            kept = ["id"] if table == "mounts" else [each for each in columns if each != "body"]
            selected = ", ".join(kept)
            before, after = (set(rows(each, name, table, selected)) for each in (old, state_dir))
            assert before and (before <= after or table == "growth"), table
            if "body" in columns and table != "mounts":
                before, after = (
                    [json.loads(body) for [body] in rows(each, name, table, "body")]
                    for each in (old, state_dir)
                )
                assert pinned.still_has(before, after[: len(before)]) == before, table
    for line, recorded in outputs(release).items():
        if line.startswith(("runs", "changes", "explain", "findings ")):
            new = answer(line, state_dir, 0)
            assert pinned.still_has(recorded["records"], new) == recorded["records"], line


def test_the_same_session_and_spans_give_the_same_scrape(release, daemon):
    def series(text):
        return {
            (family.type, s.name, *sorted(s.labels.items())): 0
            if VARIES.search(s.name) or BY_TIMING & {*s.labels.values()}
            else s.value
            for family in text_string_to_metric_families(text)
            for s in family.samples
            if not s.name.endswith("_build_info")
        }

    old = series((release / "scrape.txt").read_text())
    new = series(pinned.scrape_after_session(release, daemon))
    assert {k: (v, new.get(k)) for k, v in old.items() if new.get(k) != pytest.approx(v)} == {}


def test_its_hook_is_told_to_upgrade_and_the_daemon_says_that_it_is_blind(release, daemon):
    hello = pinned.records((release / "hook.jsonl").read_text())[0]
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(daemon.hook_socket)
        link.sendall(json.dumps(hello | {"token": "t" * 32}).encode() + b"\n")
        answer = json.loads(link.makefile().readline())

    assert answer["reason"] == "version" and "Upgrade" in answer["message"]
    daemon.wait_value("memory_blind", 1, reason="old_hook")


def test_this_version_has_a_number_of_its_own_and_a_heading_in_the_changelog(release):
    [old] = re.findall(r'_build_info{version="(.*)"}', (release / "scrape.txt").read_text())
    version = run("--version").stdout.split()[-1]

    assert version != old
    assert f"\n## {version}\n" in (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
