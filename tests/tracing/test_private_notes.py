"""What a later session's shell finds in a journal that it can read."""

import contextlib
import os
import random
import re
import shutil
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from harness import spans
from harness.waiting import wait_for
from harness.workers import worker
from memory.by_hand import Wire, append, sha256
from sidewatch.config.export import Fleet
from sidewatch.config.settings import Journal, Settings
from sidewatch.export.fleet.sender import FleetSender
from sidewatch.findings.records import Change
from sidewatch.journal import privacy
from sidewatch.journal.memory import MemoryJournal
from sidewatch.journal.spans import SpanJournal
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import Update
from sidewatch.traces import convention
from tracing.made_up import token
from tracing.test_checks import handled, mount, unmount
from worker_rig import Store

RELEASED = Path(__file__).parents[1] / "release/b874df1/journal"


@pytest.fixture
def daemon(start):
    return start(journal={"keep_notes": False})


def grep(text, folder):
    return subprocess.run(["grep", "-ral", text, folder], capture_output=True).stdout.split()


def tool_call(session, text):
    content = {"gen_ai.tool.call.arguments": text, "anthropic.session.id": session}
    known = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "write"}
    return spans.request([spans.span("execute_tool write", None, known | content)])


def test_only_root_and_the_owner_can_read(tmp_path):
    (tmp_path / "memory.db").touch()
    assert privacy.shell_can_read(tmp_path, [0])
    assert privacy.shell_can_read(tmp_path, [os.geteuid() + 1, os.geteuid()])
    assert not privacy.shell_can_read(tmp_path, [os.geteuid() + 1])


def test_notes_go_with_their_mount_and_a_findings_file_stays(daemon):
    with Wire(daemon) as hook:
        folder = mount(daemon, hook, 1, {"/a.md": "downloaded-note\n", "/b.md": "b\n"})
        other = mount(daemon, hook, 2, {"/c.md": "running-note\n"}, name="other")
        append(folder / "a.md", "written-note\n")
        hook.say(
            "uploaded", mount=1, path="/a.md", sha256=sha256("downloaded-note\nwritten-note\n")
        )
        [change] = daemon.wait(lambda: daemon.records("changes"))
        assert "+written-note" in daemon.cli("changes", change["id"])
        append(folder / "b.md", f"named {token()}\n")
        [finding] = daemon.wait(lambda: daemon.records("findings", "--rule", "secret_in_memory"))
        # These calls begin after that write, or the finding could name one, which then stays.
        daemon.export(tool_call("sesn_1", "span-note"))
        daemon.export(tool_call(None, "span-note of no known session"))
        daemon.export(tool_call("sesn_2", "running-span"))
        assert grep("span-note", daemon.state_dir)
        unmount(daemon, hook, folder)
        daemon.export(tool_call("sesn_1", "late-note" * 5000))
        gone = r"\(downloaded\|written\|span\|late\)-note"
        daemon.wait(lambda: not grep(gone, daemon.state_dir), "the notes to go")
        assert grep("running-note", daemon.state_dir) and grep("running-span", daemon.state_dir)
        unmount(daemon, hook, other, 2)
        daemon.wait(lambda: not grep("running-", daemon.state_dir), "the other's notes to go")
    assert "+named" in daemon.cli("findings", finding["id"])
    said = " ".join(daemon.cli("changes", change["id"]).split())
    assert "a user of its own" in said and "journal.keep_notes = true" in said


def test_a_later_session_of_the_real_worker_finds_no_note_and_the_back_end_has_all(start, backend):
    daemon = start(journal={"keep_notes": False}, forward=[backend.start().settings()])
    first = Store("first", "read_write", {"/old.md": "private-1\n"})
    policy = Store("policy", "read_only", {"/rules.md": "rules\n"})
    with worker(daemon, env={"ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content"}) as rig:
        with rig.session([first, policy]) as session:
            session.tool("read", file_path=str(session.path("first", "/old.md")))
            session.tool(
                "write", file_path=str(session.path("first", "/n.md")), content="private-2"
            )
            session.tool("bash", command=f"echo named >> {session.path('policy', '/rules.md')}")
            daemon.wait(lambda: daemon.findings("bypass_write"))
        with rig.session([Store("second", "read_write", {})]):
            daemon.wait(lambda: all(f"private-{n}" in str(backend.spans()) for n in (1, 2)))
            daemon.wait(lambda: not grep("private-[12]", daemon.state_dir), "the notes to go")
    assert grep("echo named", daemon.state_dir)
    assert "+named" in daemon.cli("findings", daemon.findings("bypass_write")[0]["id"])
    assert (
        daemon.wait(lambda: daemon.records("runs", "--session", session.id))[0]["tool_calls"] == 3
    )


def test_notes_go_after_a_crash(daemon):
    with Wire(daemon) as hook:
        folder = mount(daemon, hook, 1, {"/a.md": "crashed-note\n"})
        daemon.export(tool_call("sesn_1", "crashed-note"))
        handled(daemon, 1)
        daemon.kill()
    shutil.rmtree(folder)
    assert len(grep("crashed-note", daemon.state_dir)) >= 2
    daemon.start().wait(lambda: not grep("crashed-note", daemon.state_dir), "the notes to go")


def test_an_upgrade_drops_nothing(start, tmp_path):
    def stored():
        with contextlib.closing(sqlite3.connect(tmp_path / "state/memory.db")) as db:
            rows = db.execute("SELECT data FROM contents WHERE pinned >= 0").fetchall()
        with contextlib.closing(sqlite3.connect(tmp_path / "state/spans.db")) as db:
            return {*rows, *db.execute("SELECT payload FROM batches")}

    shutil.copytree(RELEASED, tmp_path / "state")
    before = stored()
    daemon = start(journal={"keep_notes": False, "max_age_days": 36_500})
    with Wire(daemon) as hook:
        unmount(daemon, hook, mount(daemon, hook, 1, {"/a.md": "new-note\n"}))
        daemon.wait(lambda: not grep("new-note", daemon.state_dir))
    daemon.stop()
    assert before and before <= stored()


def ended_mount(worker_uid):
    now = time.time()
    fields = {"started": now, "updated": now, "ended": now, "worker_uid": worker_uid}
    return {"m": MountRecord(id="m", root="/", store="notes", **fields)}


def test_a_daemon_with_a_user_of_its_own_keeps_copies_and_a_late_finding_gets_its_own(tmp_path):
    journal, key = MemoryJournal(tmp_path), sha256("a-note")
    contents = {bytes.fromhex(key): ("notes", b"a-note")}
    for update, is_kept in (
        (Update(mounts=ended_mount(os.geteuid() + 1), contents=contents), True),
        (Update(mounts=ended_mount(0)), False),
        (Update(cited={key}), True),
    ):
        journal.apply(update, 2**20)
        journal.erase_notes(Journal())
        assert bool(grep("a-note", tmp_path)) == is_kept
    journal.close()


def test_the_copies_of_a_change_stay_until_the_fleet_has_them(tmp_path):
    settings = Settings(state_dir=str(tmp_path), fleet=Fleet(url="postgresql:///x", content=True))
    journal, spans, key = MemoryJournal(tmp_path), SpanJournal(tmp_path), sha256("a-note")
    sender = FleetSender(
        settings, convention.load(settings.conventions), metrics := Catalog(10), Reporter(metrics)
    )
    what = {"operation": "create", "verdict": "local", "window": (0, 0), "sha256": key}
    change = Change(id="c", time=time.time(), store="notes", path="/a", **what)
    contents = {bytes.fromhex(sha256(t)): ("notes", t.encode()) for t in ("a-note", "only-read")}
    journal.apply(Update(mounts=ended_mount(0), contents=contents, changes={"c": change}), 2**20)

    def erase():
        with spans.transaction():
            spans.save_cursors({name: read() for name, read in sender.cursors.items()})
        return journal.erase_notes(Journal())

    assert erase() and grep("a-note", tmp_path) and not grep("only-read", tmp_path)
    sender._positions["changes"] = journal.last_revision()
    wait_for(lambda: not erase())
    assert not grep("a-note", tmp_path)
    journal.close()


def test_no_piece_of_a_copy_stays_in_a_page_from_which_it_was_moved(tmp_path):
    journal, rng, named = MemoryJournal(tmp_path), random.Random(1), set()
    for first in range(0, 3000, 300):
        notes = {n: f"<{n}>" * rng.choice([3, 20, 100, 400]) for n in range(first, first + 300)}
        contents = {bytes.fromhex(sha256(t)): ("notes", t.encode()) for t in notes.values()}
        named.update(chosen := rng.sample(sorted(notes), 30))
        cited = {sha256(notes[n]) for n in chosen}
        journal.apply(Update(mounts=ended_mount(0), contents=contents, cited=cited), 2**30)
        journal.erase_notes(Journal())
    wait_for(lambda: not journal.erase_notes(Journal()))
    data = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert {int(n) for n in re.findall(rb"<(\d+)><\1>", data)} == named
    journal.close()
