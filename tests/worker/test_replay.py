"""What the hook tells a daemon that was away, and what became of uploads."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import NoOpTracerProvider as NoOpProvider

from harness.waiting import wait_for
from sidewatch.disk.layout import MARKER
from sidewatch.disk.manifest import Manifest
from sidewatch.worker import agent_run, connection, receipts, served
from worker.hooked import on_disk, sha256

MEMORIES = {"/f.md": "one\n", "/g.md": "two\n"}
UPLOADS = "memory_stores/memstore/memories"


@pytest.fixture(autouse=True)
def quick_reconnects(monkeypatch):
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0.01)


def replay(listener, *kinds):
    listener.heard()
    listener.drop()
    return listener.heard(*kinds)


def test_an_ended_mount_is_repeated_until_it_is_taken(hooked, listener):
    worker = hooked().start(MEMORIES)
    (worker.folder / "f.md").write_text("planted")
    worker.tool()
    worker.stop()

    attach, changed, end = replay(listener, "attach", "changed", "end")
    assert attach["session_id"] == "sesn_1"
    assert (changed["path"], changed["sha256"]) == ("/f.md", sha256("planted"))
    assert end == {"type": "end", "mount": 1, "checked": True}
    listener.say(type="of a later version")
    listener.say(type="taken", mount=1)
    assert replay(listener, "attach") == []


def test_a_session_that_ends_inside_a_tool_call_is_not_called_checked(hooked, listener):
    worker = hooked().start(MEMORIES)
    worker.event("agent.tool_use", name="bash", input={"command": "sleep 100"})
    worker.stop()

    assert listener.heard("end") == [{"type": "end", "mount": 1, "checked": False}]


def test_past_the_bound_mounts_without_news_go_first_and_are_counted(monkeypatch):
    monkeypatch.setattr(receipts, "MAX_MOUNTS", 2)
    ended = receipts.EndedMounts()
    for number, kind in (1, "changed"), (2, "end"), (3, "changed"):
        ended.keep(number, [{"type": "attach", "mount": number}, {"type": kind}])

    kept = [f'"mount":{number}'.encode() in ended.replay() for number in (1, 2, 3)]
    assert (ended.forgotten, kept) == (1, [True, False, True])


def test_at_each_moment_of_a_pull_the_replay_allows_what_is_on_disk(hooked, listener):
    worker = hooked().start(MEMORIES)
    for server in {"/f.md": "newer\n"}, MEMORIES, {"/f.md": "newer\n"}, {"/f.md": "newer\n"}:
        worker.server = server
        for _ in worker.syncing():
            worker.tool()
            manifest, disk = Manifest(), on_disk(worker.folder)
            for message in replay(listener, "fetched"):
                for path, digest in message["files"]:
                    manifest.announce(path, bytes.fromhex(digest or ""))
            for path in MEMORIES:
                digest = bytes.fromhex(sha256(disk[path])) if path in disk else b""
                is_partial = path not in worker.synced and path in manifest.awaited
                assert is_partial or manifest.allows(path, digest)

    files = [file for file in replay(listener, "fetched")[0]["files"] if file[0] != MARKER]
    assert files == [["/f.md", sha256("newer\n")]]


@pytest.mark.parametrize("status", [None, 200, 502], ids=["lost", "cut off", "gateway"])
@pytest.mark.parametrize("was_taken", [True, False])
def test_a_listing_settles_an_upload_that_got_no_answer(hooked, listener, status, was_taken):
    worker = hooked().start(MEMORIES, "read_write")
    exchange = worker.hook.begin("POST", f"/v1/{UPLOADS}", {"path": "/n.md", "content": "new"})
    exchange.answered(status, None) if status else exchange.lost()
    sent = {"mount": 1, "path": "/n.md", "sha256": sha256("new")}
    assert listener.heard("unanswered") == [{"type": "unanswered", **sent}]
    assert replay(listener, "unanswered") == [{"type": "unanswered", **sent}]

    worker.server |= {"/n.md": "new"} if was_taken else {}
    worker.list()
    outcome = {"type": "uploaded"} if was_taken else {"type": "unanswered", "sha256": None}
    assert listener.heard("uploaded", "unanswered") == [sent | outcome]


def test_a_refusal_does_not_hide_the_upload_before_it(hooked, listener):
    worker = hooked().start(MEMORIES, "read_write")
    memory = worker.memory("/n.md", "new")
    worker.call("POST", UPLOADS, memory, {"path": "/n.md", "content": "new"})
    worker.call("POST", f"{UPLOADS}/{memory['id']}", None, {"content": "too long"}, status=413)

    assert [(m["type"], m["path"]) for m in replay(listener, "uploaded", "refused")] == [
        ("uploaded", "/n.md"),
        ("refused", "/n.md"),
    ]


def test_a_lost_lease_ends_its_mounts_at_the_next_poll(hooked, listener):
    worker = hooked().start({})
    worker.call("POST", f"{worker.work}/heartbeat", status=412)
    worker.work = "not sent"
    worker.stop()
    worker.call("GET", "environments/env/work/poll")

    assert wait_for(lambda: listener.heard("end"))


@pytest.mark.parametrize(("provider", "has_run"), [(TracerProvider, False), (NoOpProvider, True)])
def test_a_session_that_agent_run_traces_is_not_reported_again(hooked, listener, provider, has_run):
    worker = hooked().start(MEMORIES)
    names = {"kind": "k", "policy": "p", "session_id": worker.session_id}
    with agent_run("t", **names, tracer_provider=provider()):
        worker.tool()
    worker.stop()

    assert bool(listener.heard("session")) == has_run
    assert bool(replay(listener, "session")) == has_run


def test_each_saved_edit_is_repeated_with_its_upload(hooked, listener):
    worker = hooked().start(MEMORIES, "read_write")
    for text in "first\n", "second\n":
        (worker.folder / "f.md").write_text(text)
        worker.server["/f.md"] = worker.synced["/f.md"] = text
        worker.tool()
        worker.call("POST", UPLOADS, worker.memory("/f.md"), {"path": "/f.md", "content": text})
    del worker.server["/f.md"]
    worker.sync()

    uploads = [each["sha256"] for each in replay(listener, "uploaded")]
    assert uploads == [sha256("first\n"), sha256("second\n")]


def test_an_edit_of_a_pull_that_was_never_compared_starts_from_that_pull(hooked, listener):
    worker = hooked().start(MEMORIES, "read_write")
    worker.tool()
    worker.server["/f.md"] = "pulled\n"
    worker.sync()
    for text in "first\n", "second\n":
        (worker.folder / "f.md").write_text(text)
        worker.tool()

    befores = [each["before"] for each in listener.heard("changed")]
    assert befores == [sha256("pulled\n"), sha256("first\n")]


def test_a_file_in_the_place_of_a_delete_that_was_never_compared_is_new(hooked, listener):
    worker = hooked().start(MEMORIES, "read_write")
    worker.tool()
    for text in "first\n", "second\n":
        worker.server["/f.md"] = f"pulled before the {text}"
        worker.sync()
        worker.tool()
        del worker.server["/f.md"]
        worker.sync()
        (worker.folder / "f.md").write_text(text)
        worker.server["/f.md"] = worker.synced["/f.md"] = text
        body = {"path": "/f.md", "content": text}
        worker.call("POST", "memory_stores/memstore/memories", worker.memory("/f.md"), body)
        worker.tool()

    changes = [each for each in listener.heard("changed") if not each.get("served")]
    assert [each["before"] for each in changes] == [None, None]


def test_other_text_in_the_place_of_a_pull_is_a_change_though_no_copy_was_kept(
    hooked, listener, monkeypatch
):
    monkeypatch.setattr(served, "COPIES_IN_MEMORY_BYTES", 0)
    worker = hooked().start(MEMORIES)
    worker.server["/new.md"] = "pulled\n"
    worker.sync()
    (worker.folder / "new.md").write_text("planted\n")
    worker.result()

    assert [each["sha256"] for each in listener.heard("changed")] == [sha256("planted\n")]
