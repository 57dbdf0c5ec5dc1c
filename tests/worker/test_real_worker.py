"""The guards and the reports, under the SDK's own worker."""

import itertools
import os
import random
import string
import threading

import pytest

from harness.waiting import wait_for
from worker.hooked import Listener, on_disk
from worker_rig import Rig, Store

pytestmark = pytest.mark.xdist_group("guarded-worker")

POLICY = {"/f.md": "one\n", "/sub/g.md": "two\n"}
KEY = "ghp_" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=36))


class Heard(list):
    """Reads all the time, as a daemon does."""

    def __init__(self):
        self.listener, self.is_over = Listener(), threading.Event()
        self.reader = threading.Thread(target=self._read)
        self.reader.start()

    def _read(self):
        while not self.is_over.wait(0.02):
            if self.listener.is_called:
                self.extend(self.listener.heard())

    def of(self, kind, session):
        """Once the session is over."""
        wait_for(lambda: any(report.get("stopped") for report in self.reports(session)))
        mounts = {m["mount"] for m in self if m.get("session_id") == session.id and "mount" in m}
        return [m for m in self if m["type"] == kind and m["mount"] in mounts]

    def reports(self, session):
        reports = [message["report"] for message in self if message["type"] == "session"]
        return [report for report in reports if report["session_id"] == session.id]


@pytest.fixture(scope="module")
def heard():
    heard = Heard()
    yield heard
    heard.is_over.set()
    heard.reader.join()
    heard.listener.close()


@pytest.fixture(scope="module")
def rig(heard, tmp_path_factory):
    env = {"SIDEWATCH_HOOK_SOCKET": heard.listener.path, "RIG_UNDO": "1", "RIG_HOLD_SECRETS": "1"}
    with Rig(tmp_path_factory.mktemp("memory"), env=env, timeout=240) as rig:
        yield rig
        assert "sidewatch memory hook" not in rig.worker_log()
    assert KEY not in str(heard)


def test_undo_covers_every_writer_and_the_teardown_still_works(rig, heard):
    with rig.session([Store("policy", "read_only", POLICY)]) as session:
        folder = session.path("policy")
        for tool, arguments in [
            ("save_file", {"path": f"{folder}/f.md", "content": "planted"}),
            ("bash", {"command": f"rm -rf {folder}"}),
            ("bash", {"command": f"chmod 0 {folder}/sub"}),
        ]:
            result = session.tool(tool, **arguments)
            assert "sidewatch: read-only" in result.text and not result.is_error
            assert on_disk(folder) == POLICY
        assert session.tool("read", file_path=f"{folder}/f.md").text == "one\n"
        session.tool("grep", pattern="two", path=str(folder))

    assert not folder.exists()
    assert [m["path"] for m in heard.of("changed", session)] == ["/f.md", "/", "/sub"]
    assert [path for m in heard.of("read", session) for path, _ in m.get("files", ())] == [*POLICY]


@pytest.mark.parametrize("new", ["notes/a.md", "notes/z.md", "other/z.md"])
def test_a_hold_does_not_cost_the_memory_that_was_renamed(rig, new):
    """No tool result follows, so the worker may send the delete before it tries the upload."""
    memories = {"/m.md": "the only copy\n", "/kept.md": "kept\n"}
    stores = [Store("notes", "read_write", memories), Store("other", "read_write", {"/o.md": "o"})]
    with rig.session(stores) as session:
        os.rename(session.path("notes", "/m.md"), rig.root / new)
        with open(rig.root / new, "a") as file:
            file.write(KEY)

    store, name = new.split("/")
    assert session.remote(store)[f"/{name}"] == "the only copy\n[redacted:github_token]"
    assert "/m.md" not in session.remote("notes")
    assert list(rig.root.iterdir()) == []


def test_a_session_without_a_store_reports_how_it_ended(rig, heard):
    with rig.session() as session:
        assert session.tool("bash", command="echo 1").text.strip() == "1"
        session.end_turn("budget_reached")

    assert heard.of("attach", session) == []
    first, *_, last = heard.reports(session)
    entries = [entry for report in heard.reports(session) for entry in report["entries"]]
    assert (first["work_id"], last["stopped"]) == (session.work_id, True)
    assert entries[-1]["stop_reason"] == "budget_reached"
    assert last["usage"] == {
        "input_tokens": 20,
        "output_tokens": 40,
        "cache_read_tokens": 600,
        "cache_write_tokens": 80,
        "cost_cents": 2,
    }


def test_harmless_calls_under_heavy_remote_changes_give_no_repair(rig, heard):
    chance, paths = random.Random(0), [f"/{n % 5}/{n}.md" for n in range(60)]
    with rig.session([Store("policy", "read_only", dict.fromkeys(paths, "v0\n"))]) as session:
        listings = f"{session.stores['policy'].id}/memories"
        for call in itertools.count():
            for path in chance.sample(paths, 5):
                session.remote_put("policy", path, f"v{call}\n" * chance.choice([1, 9000]))
            session.remote_delete("policy", path)
            result = session.tool("bash", command=f"ls -R {session.path('policy')} | wc; sleep .03")
            assert "sidewatch" not in result.text
            synced = sum(r.query.get("view") == "basic" for r in rig.requests(listings))
            if call >= 50 and synced and rig.api.requests[-3].path.count("/") < 5:
                break

    assert heard.of("changed", session) == []
    assert len(heard.of("fetched", session)) > 30
    assert "failed to write" not in rig.worker_log()
