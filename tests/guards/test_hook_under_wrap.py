"""A worker that has the hook, and is run under `wrap` as well."""

import asyncio
import secrets
from types import SimpleNamespace

import pytest

from harness.daemon import PROGRAM
from harness.workers import worker
from sidewatch.worker import memory_hook
from worker_rig import Store

PROXY = "http://127.0.0.1:9/abc"


@pytest.mark.slow
@pytest.mark.parametrize("language", ["python", "node"])
def test_a_session_counts_once_and_nobody_is_taken_for_an_impostor(daemon, language):
    prefix, policy = [*PROGRAM, "wrap", "--undo", "--"], Store("policy", "read_only", {"/f": "1"})
    with worker(daemon, language, prefix=prefix, env={"RIG_UNDO": "1"}) as rig:
        with rig.session([policy]) as session:
            result = session.tool("save_file", path=str(session.path("policy", "f")), content="2")
        daemon.wait(lambda: daemon.value("runs_total"), "the run")
        assert rig.worker_log().count("leaves the work to `sidewatch wrap`") == (
            language == "python"
        )

    assert result.text.count("Put back") == 1
    assert [each["rule"] for each in daemon.findings()] == ["bypass_write"]
    assert (daemon.value("runs_total"), daemon.value("tool_calls_total")) == (1, 1)


@pytest.mark.parametrize(
    ("base_url", "undo", "followed", "said"),
    [
        (PROXY, False, 0, "leaves the work"),
        ("http://127.0.0.1:8", False, 2, ""),
        (PROXY, True, 2, "Give wrap --undo"),
    ],
    ids=["through wrap", "past wrap", "with a guard that wrap lacks"],
)
def test_the_hook_steps_back_only_where_wrap_does_all_of_its_work(
    monkeypatch, caplog, tmp_path, base_url, undo, followed, said
):
    monkeypatch.setenv("ANTHROPIC_SIDEWATCH_PROXY", PROXY)
    hook, read = memory_hook(tmp_path / "absent", undo=undo), []
    request = SimpleNamespace(method="GET", url="/v1/x", json=None, headers={}, query_params={})

    async def answer(_):
        return SimpleNamespace(http_response=SimpleNamespace(url=f"{base_url}/v1/x"))

    async def note(_, response):
        read.append(response)

    monkeypatch.setattr(hook, "_read", note)
    for _ in range(2):
        asyncio.run(hook(request, answer))

    assert len(read) == followed
    assert caplog.text.count(said or "wrap`") == bool(said)


def test_a_first_request_that_may_go_past_wrap_is_guarded(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_SIDEWATCH_PROXY", PROXY)
    monkeypatch.setenv("ANTHROPIC_SIDEWATCH_GUARDS", "hold_secrets")
    secret, sent = f"ghp_{secrets.token_hex(18)}", []
    request = SimpleNamespace(
        method="POST",
        url="/v1/memory_stores/memstore_1/memories",
        json={"path": "/n.md", "content": secret},
        headers={},
        query_params={},
        copy=lambda body: SimpleNamespace(json=body),
    )

    async def answer(request):
        sent.append(request.json)

    asyncio.run(memory_hook(tmp_path / "absent", hold_secrets=True)(request, answer))

    assert sent and secret not in str(sent)
