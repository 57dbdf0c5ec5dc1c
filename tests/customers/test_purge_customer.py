"""`purge` of one customer, beside a running daemon: all of theirs goes, and nothing of others'."""

import contextlib
import hashlib
import random
import sqlite3

import pytest

from cli.commands import run
from customers.searching import bash_span, holding, in_fleet, in_journal
from harness import spans
from harness.daemon import free_address
from harness.workers import worker
from memory.by_hand import Wire, append
from sidewatch.config.settings import Journal
from sidewatch.journal.memory import MemoryJournal
from sidewatch.journal.spans import SpanJournal
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import Update
from tracing.made_up import token
from worker_rig import Store

THEIRS = "zorblat(?!-2)|quince|marmalade|memstore_zz"
SAME = "Prefers invoices at the end of each month.\n"
NOTE = "Allergic to quince, and says so every time.\n"
ODD = "/José's quince/a b quince"
OTHER_NOTE = "Orders damson jam for the whole office.\n"


def purge(daemon, *args, status=0):
    return run("purge", "--config", daemon.config, "--yes", *args, status=status).output


def wait_until_sent(daemon, fleet, runs):
    def is_sent():
        closed = [each for each in daemon.records("runs") if each["status"] == "success"]
        ended = fleet.sql("SELECT bool_and(body ? 'ended') FROM sidewatch.mounts")
        return (
            len(closed) >= runs and ended == [(True,)] and not daemon.value("fleet_backlog_records")
        )

    daemon.wait(is_sent, "the fleet to have it all")


@pytest.mark.parametrize("layout", ["a store each", "a folder each"])
@pytest.mark.slow
def test_a_customer_leaves_no_byte_and_the_others_lose_nothing(start, fleet, backend, layout):
    # The back end is down until the purge is over.
    daemon = start(fleet=fleet.settings(content=True), forward=[backend.settings()])
    theirs, others = {"/marmalade-order.md": NOTE, ODD: "x\n"}, {"/damson-order.md": OTHER_NOTE}
    if layout == "a store each":
        own = Store("zorblat", "read_write", theirs, id="memstore_zz")
        other = Store("zorblat-2", "read_write", others)
        mine, next_door = daemon.root / "zorblat", daemon.root / "zorblat-2"
        which, both = ["--store", "zorblat", "--spans"], [own, other]
    else:
        files = {f"/zorblat{path}": text for path, text in theirs.items()}
        files |= {f"/zorblat-2{path}": text for path, text in others.items()}
        own = other = Store("everyone", "read_write", files)
        mine, next_door = daemon.root / "everyone/zorblat", daemon.root / "everyone/zorblat-2"
        which, both = ["--store", "everyone", "--path-prefix", "zorblat"], [own]
    with worker(daemon) as rig:
        with rig.session([own]) as alone:
            alone.tool("write", file_path=f"{mine}/same.md", content=SAME)
            alone.tool("bash", command=f"echo 'quince key {token(1)}' >> {mine}/marmalade-order.md")
            assert alone.tool("bash", command=f"cd {mine}; cat marmalade-order.md; false").is_error
        with rig.session(both) as shared:
            shared.tool("write", file_path=f"{next_door}/same.md", content=SAME)
            shared.tool("bash", command=f"echo 'key {token(2)}' >> {next_door}/damson-order.md")
            shared.tool("write", file_path=f"{mine}/marmalade-2.md", content="quince\n")
    batch = [
        bash_span(alone.id, "cat *", "quince, in words that no note has"),
        bash_span(shared.id, f"cat {mine}/marmalade-2.md", "quince"),
        bash_span(shared.id, f"cat {next_door}/*", f"theirs too: {SAME}{OTHER_NOTE}"),
        bash_span(shared.id, "grep -r e .", f"{mine.name}/marmalade-order.md:{NOTE}plum stays"),
        bash_span("sesn_stranger", "find /", f"{mine}{ODD}\n{next_door}/pear stays"),
        bash_span(shared.id, "find /", f"{mine}{ODD}"),
        *spans.run("ticket-Zorblat-7", root={"gen_ai.conversation.id": alone.id}),
        bash_span("sesn_stranger", "echo", f"a stranger says: {SAME}"),
    ]
    daemon.export(spans.request(batch))
    daemon.wait(lambda: len(daemon.records("findings", "--rule", "secret_in_memory")) == 2)
    wait_until_sent(daemon, fleet, runs=3)
    [secret] = [f for f in daemon.records("findings") if "marmalade" in f.get("path", "")]
    for place in ([], ["--fleet", fleet.reader]):
        daemon.cli("ack", secret["id"], "--note", "told Zorblat about the quince", *place)

    def others_records():
        places = [], ["--fleet", fleet.reader]
        found = (
            daemon.records(kind, *place) for kind in ("findings", "changes") for place in places
        )
        return [
            [r["id"] for r in each if not holding(THEIRS, {0: repr(r).encode()})] for each in found
        ]

    before = others_records()
    assert all(before) and "earlier_versions" in holding(THEIRS, in_fleet(fleet))
    assert "only the owner" in purge(daemon, *which, "--fleet", fleet.reader, status=2)
    assert {"acks.json"} < holding(THEIRS, in_journal(daemon)).keys()

    said = purge(daemon, *which, "--fleet", fleet.owner)

    assert "could not reach" in said and shared.id in said and alone.id not in said
    backend.start()
    daemon.export(spans.request(spans.run("the-last-one")))
    wait_until_sent(daemon, fleet, runs=4)
    daemon.wait(lambda: b"the-last-one" in b"".join(backend.payloads), "the back end to catch up")
    outside = {"metrics": daemon.scrape().encode(), "back end": b"".join(backend.payloads)}
    assert holding(THEIRS, in_journal(daemon) | in_fleet(fleet) | outside) == {}
    assert others_records() == before
    for places in (in_journal(daemon), in_fleet(fleet)):
        for kept in (
            "theirs too: Prefers",
            "a stranger says: Prefers",
            "plum stays",
            "zorblat-2/pear stays",
            "Orders damson",
        ):
            assert holding(kept, places), kept
    [same] = [c for c in daemon.records("changes") if c["path"].endswith("/same.md")]
    for place in ([], ["--fleet", fleet.reader]):
        assert SAME.strip() in daemon.cli("changes", same["id"], *place)
    assert "succeeded" in daemon.cli("explain", alone.id)
    assert "Erased the copies of 0 files" in purge(daemon, *which, "--fleet", fleet.owner)

    purge(daemon, "--session", "sesn_stranger", "--fleet", fleet.owner)
    assert holding("a stranger says", in_journal(daemon) | in_fleet(fleet)) == {}


def test_a_store_that_is_still_mounted_needs_a_second_run(daemon):
    with Wire(daemon) as hook:
        folder = hook.mount(daemon, "zorblat", {"/marmalade.md": NOTE}, access="read_write")
        assert "still mounted" in purge(daemon, "--store", "zorblat", "--spans", status=1)
        hook.unmount(folder)
        daemon.wait(lambda: not daemon.records("stores")[0]["mounted"])
    assert "knows no store zorb*" in purge(daemon, "--store", "zorb*", "--spans", status=2)
    purge(daemon, "--store", "memstore_zorblat", "--spans")
    assert holding(THEIRS, in_journal(daemon) | {"metrics": daemon.scrape().encode()}) == {}


def test_what_waits_for_a_back_end_or_for_alertmanager_is_never_sent(start, backend):
    down = {"endpoint": f"http://{free_address()}", "link_wait_seconds": 0}
    daemon = start(forward=[backend.settings()], alertmanager=down, drain_seconds=0.1)
    daemon.export(spans.request([bash_span("sesn_1", f"cat {daemon.root}/zorblat/*", NOTE)]))
    daemon.wait(lambda: daemon.value("forward_retries_total"))
    with Wire(daemon) as hook:
        folder = hook.mount(daemon, "zorblat", {"/marmalade.md": NOTE})
        append(folder / "marmalade.md", "a bypass\n")
        daemon.wait(lambda: daemon.value("alertmanager_pushes_total", status="error"))
        hook.unmount(folder)
        daemon.wait(lambda: not daemon.records("stores")[0]["mounted"])

    purge(daemon, "--store", "zorblat", "--spans")

    backend.start()
    daemon.wait(backend.spans)
    outside = {"metrics": daemon.scrape().encode(), "back end": b"".join(backend.payloads)}
    assert holding(THEIRS, in_journal(daemon) | outside) == {}
    daemon.stop()
    assert not any("alerts" in each["unsent"] for each in daemon.events("stopped_with_backlog"))


def test_a_copy_that_the_daemon_still_holds_does_not_come_back(tmp_path):
    journal, sha256 = MemoryJournal(tmp_path), hashlib.sha256(NOTE.encode()).digest()
    SpanJournal(tmp_path).db.close()
    mount = MountRecord(id="a", root="/m", store="zorblat", started=1, ended=2, worker_uid=0)
    journal.apply(Update(mounts={"a": mount}, contents={sha256: ("zorblat", NOTE.encode())}), 999)
    journal.erase_notes(Journal())
    assert journal.content(sha256.hex())

    run("purge", "--state-dir", tmp_path, "--store", "zorblat", "--spans", "--yes")
    journal.apply(Update(cited={sha256.hex()}), 999)

    journal.close()
    assert holding(THEIRS, {file.name: file.read_bytes() for file in tmp_path.iterdir()}) == {}


@pytest.mark.parametrize("prefix", ["", "/", " ", "/a/../b", "/a*"])
def test_a_prefix_that_could_mean_everybody_is_refused(tmp_path, prefix):
    args = "--state-dir", tmp_path, "--store", "a", "--path-prefix", prefix
    assert "one folder" in run("purge", *args, "--yes", status=2).output


def test_a_sessions_spans_leave_no_bytes_where_sqlite_once_kept_them(tmp_path):
    MemoryJournal(tmp_path).close()
    SpanJournal(tmp_path).db.close()
    chance = random.Random(0)
    with contextlib.closing(sqlite3.connect(tmp_path / "spans.db")) as db, db:
        db.execute("PRAGMA secure_delete = FAST")
        for batch_id in chance.sample(range(1, 10**6), 1500):
            session, text = chance.choice([("sesn_a", "quince "), ("sesn_b", "damson ")])
            span = bash_span(session, "cat", text * chance.randint(2, 200))
            row = batch_id, span.trace_id, spans.request([span]).SerializeToString()
            db.execute("INSERT INTO batches VALUES (?, 0, 1, 0, ?, ?)", row)

    said = run("purge", "--state-dir", tmp_path, "--session", "sesn_a", "--yes").output

    files = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    assert holding("quince", files) == {} and holding("damson", files), said
