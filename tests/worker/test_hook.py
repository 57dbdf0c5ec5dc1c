"""The hook's promises: it never fails or stalls a worker, and sends no content or credential."""

import asyncio
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from harness.waiting import wait_for
from harness.workers import worker
from memory.scene import LANGUAGES, wait_until_gone, wait_until_mounted
from sidewatch.demo.session import DemoSession
from sidewatch.demo.session import Store as CannedStore
from sidewatch.disk.layout import MARKER
from sidewatch.worker import memory_hook
from worker_rig import Store
from worker_rig.api import Refusal


def test_it_imports_neither_grpc_nor_the_daemon():
    code = "import sys, sidewatch.worker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"grpc", "msgspec", "structlog", "anthropic"} & set(modules)
    others = {m for m in modules if re.match(r"sidewatch\.(?!worker|content)", m)}
    shared = "aside_folders", "errors", "hook_socket", "findings", "findings.failure_classes"
    shared += "disk", "disk.folder", "disk.inotify", "disk.layout", "disk.manifest"
    assert others == {f"sidewatch.{name}" for name in shared}


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.slow
def test_a_daemon_that_is_absent_or_frozen_holds_no_session_up(daemon, language):
    """The long paths make the download's announcements more than a socket can buffer."""
    folder = "".join(f"/{letter * 240}" for letter in "abcd")
    policy = Store("policy", "read_only", {f"{folder}/{n}.md": f"secret {n}" for n in range(300)})
    daemon.stop()
    with worker(daemon, language) as rig:
        with rig.session([Store("notes")]) as session:
            assert session.tool("bash", command="echo alone").text.strip() == "alone"
        daemon.start()
        daemon.wait_value("hook_connections", 1)
        daemon.process.send_signal(signal.SIGSTOP)
        with rig.session([policy]) as session:
            planted = session.path("policy", "/planted.md")
            assert not session.tool("bash", command=f"echo x > {planted}").is_error
            daemon.process.send_signal(signal.SIGCONT)
            daemon.wait_value("memory_store_info", 1, evidence="manifest")
            daemon.wait(daemon.findings)
        wait_until_gone(daemon, ["policy"])

    assert [(f["rule"], f["path"]) for f in daemon.findings()] == [("bypass_write", "/planted.md")]


@pytest.mark.slow
def test_a_delete_and_a_teardown_that_a_frozen_daemon_slept_through_are_told_apart(daemon):
    stores = [Store(name, "read_only", {"/a.md": "a", "/b.md": "b"}) for name in ("hit", "spared")]
    with worker(daemon) as rig, rig.session(stores) as session:
        wait_until_mounted(daemon, stores, past_download=False)
        daemon.process.send_signal(signal.SIGSTOP)
        session.tool("bash", command=f"rm {session.path('hit', '/b.md')}")
    daemon.process.send_signal(signal.SIGCONT)
    wait_until_gone(daemon, ["hit", "spared"])

    assert [(f["store"], f["path"], f["rule"]) for f in daemon.findings()] == [
        ("hit", "/b.md", "bypass_write")
    ]


def test_it_reconnects_with_its_token_and_repeats_hashes_but_never_content(listener, tmp_path):
    store = CannedStore("policy", "read_only", {"/a.md": "the content"})
    DemoSession(memory_hook(listener.path), tmp_path, "sesn_1", store)
    live = listener.heard()
    listener.drop()
    repeated = listener.heard()

    def state(messages):
        files = [file for m in messages if m["type"] == "fetched" for file in m["files"]]
        return files, [m for m in messages if m["type"] not in ("fetched", "ready", "running")]

    assert [m["type"] for m in live[:3]] == ["hello", "ready", "attach"]
    assert [path for path, _ in state(live)[0]] == [MARKER, "/a.md"]
    assert state(repeated) == state(live) and repeated[-1] == {"type": "ready"}
    assert "the content" not in str(live)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.slow
def test_a_lost_answer_is_settled_and_the_ended_mount_kept_until_taken(daemon, listener, language):
    def lose_the_answer(request):
        if request.method == "POST" and "/memories" in request.path:
            raise Refusal(502, "bad gateway")

    def kinds():
        return [m["type"] for m in listener.heard("attach", "unanswered", "uploaded", "end")]

    with worker(daemon, language, env={"SIDEWATCH_HOOK_SOCKET": listener.path}) as rig:
        rig.api.after.append(lose_the_answer)
        with rig.session([Store("notes")]) as session:
            session.tool("bash", command=f"echo new > {session.path('notes', '/n.md')}")
        assert kinds() == ["attach", "unanswered", "uploaded", "end"]
        listener.drop()
        assert kinds() == ["attach", "uploaded", "end"]
        listener.say(type="taken", mount=1)
        listener.drop()
        assert kinds() == []


def test_an_answer_it_cannot_follow_fails_nothing_and_shows_as_a_lost_hook(daemon, caplog):
    hook = memory_hook(daemon.hook_socket)
    store = CannedStore("policy", "read_only", {"/a.md": "a"})
    session = DemoSession(hook, daemon.root, "sesn_1", store)
    daemon.wait_value("memory_store_info", 1, evidence="manifest")

    async def body():
        return {"a shape": "from a later API"}

    async def api(_):
        return answer

    answer = SimpleNamespace(status_code=200, json=body)
    url = f"/v1/memory_stores/{store.id}/memories/mem_0"
    request = SimpleNamespace(method="GET", url=url, query_params={}, json=None, headers={})

    assert asyncio.run(hook(request, api)) is answer
    assert asyncio.run(hook(object(), api)) is answer
    assert "could not follow" in caplog.text
    daemon.wait_value("memory_blind", 1, reason="hook_lost")
    session.tear_down()
    wait_for(lambda: daemon.value("hook_connections") == 1)
