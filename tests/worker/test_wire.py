"""The stand-in's sessions, as a real worker and its hook take them."""

import anthropic
import pytest

from worker_rig import Agent, Call, Rig
from worker_rig.api import API_KEY

TURN_ENDS = ["session.thread_status_idle", "session.usage", "session.status_idle"]


def types(rig, owner):
    return [event["type"] for event in rig.api.events[owner]]


@pytest.mark.parametrize("frames", ["message", "typed"])
def test_a_session_of_two_work_items(tmp_path, listener, frames):
    env = {"SIDEWATCH_HOOK_SOCKET": str(listener.path)}
    with Rig(tmp_path / "memory", env=env, frames=frames) as rig:
        with rig.session(agent=Agent(version=7, model="claude-x")) as session:
            results = session.request(
                Call("bash", {"command": "printf one"}),
                Call("web_fetch", {"url": "https://a.example"}, result="page"),
                Call("lookup", mcp_server="crm", result="row"),
            )
            with session.sub_agent() as thread_id:
                results.append(session.tool("bash", command="printf two"))
            # Only the stream has this event: the worker leaves it out of the history.
            rig.api.emit(session.id, "session.error", error={"type": "billing_error"})
        first_work_id = session.work_id
        with rig.resume(session):
            session.drop_stream()
            results.append(session.tool("bash", command="printf three"))
            session.interrupt()
        client = anthropic.Anthropic(base_url=rig.base_url, api_key=API_KEY)
        ended = client.beta.sessions.retrieve(session.id)
        history = client.beta.sessions.events.list(session.id, types=["user.tool_result"], limit=1)

        assert [event.content[0].text for event in history] == ["one", "three"]
    assert [result.text for result in results] == ["one", "page", "row", "two", "three"]
    assert (ended.status, ended.agent.version, ended.usage.list_cost.amount) == ("idle", 7, "7")
    assert "user.tool_result" in types(rig, thread_id)
    assert types(rig, session.id)[-5:] == ["span.model_request_end", "user.interrupt", *TURN_ENDS]
    reports = [message["report"] for message in listener.heard("session")]
    last = {report["work_id"]: report for report in reports}
    first, second = last[first_work_id], last[session.work_id]
    assert (first["usage"]["cost_cents"], second["usage"]["cost_cents"]) == (5, 7)
    entries = [entry for report in reports for entry in report["entries"]]
    calls = [(entry["tool"], entry["cycle"]) for entry in entries if entry["type"] == "call"]
    assert calls == [("bash", 0), ("web_fetch", 0), ("lookup", 0), ("bash", 1), ("bash", 0)]
    assert (first["model"], first["agent_version"]) == ("claude-x", "7")
    assert "billing_error" in [entry.get("name") for entry in entries]
