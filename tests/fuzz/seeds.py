"""Honest inputs for each target to start from."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from harness.backend import Backend
from harness.daemon import environment
from harness.spans import request, run, span
from spans.genai import Agent, with_event

TESTS = Path(__file__).parents[1]


def requests():
    """One or two small runs of each dialect."""
    session = {"anthropic.session.id": "s", "secret": 1.5}
    work = with_event(span("anthropic.environment.work", None, session), "exception", a="b")
    work.attributes.add(key="map").value.kvlist_value.values.add(key="k").value.bytes_value = b"b"
    flaws = {"run.cycle_count": "1", "result.failure_class": None, "failure_class": "timeout"}
    agent = Agent()
    agent.chat("gpt-4o")
    helper = Agent("helper", agent.tool("delegate", "{}", "done"))
    helper.chat(parent=helper.chat())
    with_event(helper.tool(error=True), "exception", exception__type="TimeoutError")
    chain = span("graph", None, {"openinference.span.kind": "CHAIN"})
    step = span("turn", chain, {"openinference.span.kind": "CHAIN"})
    model = span("m", step, {"openinference.span.kind": "LLM", "llm.token_count.prompt": "7"})
    text = span("ai.generateText", None, {"ai.response.finishReason": "tool-calls"})
    flow = span("flow", None, {"traceloop.span.kind": "workflow"})
    code = span("claude_code.interaction")
    tool = span("claude_code.tool", code, {"tool_name": "Bash"})
    traces = [
        run(cycles=2),
        run(cycles=1, failure="timeout", root=flaws),
        [span("anthropic.tool_use bash", work, error=True), work],
        [span("anthropic.tool_use bash", None, session)],
        helper.end(error=True) + agent.end(),
        [model, step, chain],
        [span("ai.toolCall", text), text, span("c", flow, {"llm.request.type": "chat"}), flow],
        [span("claude_code.tool.execution", tool, {"success": False}), tool, code],
    ]
    return [request(spans) for spans in traces]


def framework_requests():
    """What Pydantic AI and the OpenAI Agents SDK send, one request for each trace."""
    with Backend() as backend:
        env = environment(OTEL_EXPORTER_OTLP_ENDPOINT=backend.start().settings()["endpoint"])
        env["OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"] = "80"
        script = [sys.executable, "-P", TESTS / "spans" / "frameworks.py"]
        subprocess.run(script, env=env, check=True, capture_output=True)
        traces = defaultdict(list)
        for each in backend.spans():
            traces[each.trace_id].append(each)
    return [request(spans) for spans in traces.values()]


def hook_lines():
    """One message of each type."""
    about, call = {"mount": 1}, {"tool": "bash", "tool_call_id": "c", "time": 1.5}
    place = {"identity": "1:2:3", "root_identity": "1:1", "folder": "/m/policy", "began": 1e9}
    file = {"path": "/a.md", "sha256": "a" * 64}
    usage = {"input_tokens": 9, "cache_read_tokens": 2, "cost_cents": 130}
    report = {"session_id": "s", "work_id": "w", "began": 1e9, "time": 1e9, "model": "gpt-4o"}
    ending = {"stopped": True, "stop_reason": "budget_reached", "usage": usage}
    messages = [
        ("hello", {"version": 2, "token": "t" * 16}),
        ("ready", {}),
        ("running", {"session_id": "s", "calls": [call]}),
        ("attach", about | place | {"session_id": "s", "store_id": "m", "access": "read_only"}),
        ("guards", about | {"confine": "landlock", "undo": True}),
        ("fetched", about | {"files": [["/a.md", "a" * 64], ["/b.md", None]]}),
        ("changed", about | file | {"window": [1, 2], "contents": ["YQ=="]}),
        ("compared", about | {"number": 1, "calls": [call], "before_result": True}),
        ("size", about | {"files": 1, "bytes": 2, "largest": 2}),
        ("uploaded", about | file),
        ("unanswered", about | file),
        ("refused", about | file | {"reason": "too large"}),
        ("held", about | {"path": "/a.md", "secrets": [["jwt", 1, "0" * 16]]}),
        ("lost", about),
        ("end", about | {"checked": True}),
        ("blocked", about | call),
        ("read", about | call | {"files": [["/a.md", "a" * 64], ["/b.md", None]]}),
        ("output", call | {"session_id": "s", "hashes": "AAAAAAAAAAA="}),
        ("session", {"report": report | {"usage_before": {"input_tokens": 1}}}),
        ("session", {"report": report | ending}),
    ]
    lines = [json.dumps({"type": kind, **fields}).encode() for kind, fields in messages]
    return [*lines, b"\n".join(lines)]


def event_streams():
    def stream(*events, end="\n"):
        facts = {"id": "e", "processed_at": "2026-01-01T00:00:00Z"}
        frames = (f"event: message{end}data: {json.dumps(facts | e)}{end}{end}" for e in events)
        return "".join(frames).encode()

    def idle(reason, **more):
        return {"type": "session.status_idle", "stop_reason": {"type": reason}, **more}

    usage = {"input_tokens": 9, "cache_creation": {"ephemeral_5m_input_tokens": 2}}
    usage["list_cost"] = {"amount": "130", "currency": "USD"}
    error = {"type": "model_overloaded_error", "retry_status": {"type": "exhausted"}}
    content = [{"type": "text", "text": "a line that is long enough to be hashed " * 3}]
    return [
        stream({"type": "ping"}, {"type": "session.usage", "usage": usage}, idle("budget_reached")),
        stream({"type": "session.error", "error": error}, idle("retries_exhausted"), end="\r\n"),
        stream(idle("refusal", stop_details={"category": "bio"}), {"type": "session.deleted"}),
        stream({"type": "span.outcome_evaluation_end", "result": "failed"}, idle("end_turn")),
        stream(
            {"type": "agent.tool_use", "name": "web_fetch", "input": {"path": "/a"}},
            idle("requires_action"),
            {"type": "agent.tool_result", "tool_use_id": "e", "content": content},
            {"type": "session.status_running"},
        ),
    ]
