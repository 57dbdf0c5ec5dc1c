"""`usage`, from the journal and from the fleet, after sessions of the real worker."""

import pytest

from cli.commands import records, run
from harness.workers import worker
from tracing.made_up import token
from worker_rig import Store

LINE = "Always confirm the address first."


@pytest.mark.slow
def test_what_is_read_repeated_and_never_written(start, fleet):
    daemon = start(fleet=fleet.settings(content=True), memory={"max_files": 2000})
    guide = Store("guide", "read_write", {"/used.md": "used\n", "/stale.md": "stale\n"})
    notes = Store("notes", "read_write", {"/old.md": "old\n", "/gone.md": "gone\n"})
    unseen = Store("unseen", "read_write", {"/a.md": "a\n"})
    with worker(daemon) as rig:
        for name in ("/one.md", "/two.md"):
            with rig.session([guide, notes]) as session:
                session.tool("read", file_path=str(session.path("guide", "/used.md")))
                text = f"- {LINE}\nThe key is {token()}\nOnly in {name}, and nowhere else.\n"
                session.tool("write", file_path=str(session.path("notes", name)), content=text)
        with rig.session([notes]) as session:
            session.tool("bash", command=f"cd {session.path('notes')}; rm gone.md; cat *")
    with worker(daemon, hook=False) as rig, rig.session([unseen]) as session:
        daemon.wait_value("memory_files", 1, store="unseen")
        daemon.wait(lambda: "/a.md" in daemon.cli("usage", "unseen"))
        session.tool("read", file_path=str(session.path("unseen", "/a.md")))
    ended = "SELECT count(*) FROM sidewatch.mounts WHERE body ? 'ended'"
    daemon.wait(lambda: fleet.sql(ended) == [(6,)], "the fleet to have every mount")

    for place in (["--config", daemon.config], ["--fleet", fleet.reader]):
        uses = {use["store"]: use for use in records("usage", *place)}
        reads = {
            store: {
                memory["path"]: (memory["read"], memory["sessions"]) for memory in use["memories"]
            }
            for store, use in uses.items()
        }
        assert reads["guide"] == {"/used.md": ("read", 2), "/stale.md": ("never read", 0)}
        assert reads["notes"] == dict.fromkeys(["/old.md", "/one.md", "/two.md"], ("not known", 0))
        assert reads["unseen"] == {"/a.md": ("not known", 0)}
        assert (uses["guide"]["never_written"], uses["notes"]["never_written"]) == (True, False)
        assert [(line["text"], line["paths"]) for line in uses["notes"]["repeated_lines"]] == [
            (LINE, ["/one.md", "/two.md"]),
            ("The key is [redacted:github_token]", ["/one.md", "/two.md"]),
        ]
        assert "attached writable, never written" in run("usage", *place).output
        assert LINE in run("usage", "notes", *place).output
        assert "no mount of typo" in run("usage", "typo", *place, status=2).output
    assert {each["max_files"] for each in records("stores", "--fleet", fleet.reader)} == {2000}
    unmounted = daemon.cli("stores", "notes", "--path-prefix", "/a/", status=2)
    assert "there is none here for notes" in unmounted
