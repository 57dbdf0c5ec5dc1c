"""The events that the service emits as an agent works, in the service's order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .memory_stores import Json, new_id

if TYPE_CHECKING:
    from .api import StandInAPI

WORKER_TOOLS = ("bash", "read", "write", "edit", "glob", "grep")
SERVICE_TOOLS = ("web_fetch", "web_search")
USAGE = {
    "input_tokens": 10,  # The service leaves cached tokens out of this count.
    "output_tokens": 20,
    "cache_read_input_tokens": 300,
    "cache_creation_input_tokens": 40,
}
"""Of each model request, unless a test gives its own. Each request also costs one cent."""


@dataclass(frozen=True)
class Agent:
    """The version of an agent that a session runs."""

    id: str = "agent_rig"
    name: str = "rig"
    version: int = 1
    model: str = "claude-opus-5"

    def snapshot(self) -> Json:
        named = {"type": "agent", "id": self.id, "name": self.name, "version": self.version}
        return named | {"model": {"id": self.model}, "skills": [], "tools": [], "mcp_servers": []}


@dataclass(frozen=True)
class Call:
    """A tool call that the model asks for. The worker runs it, unless the service answers it."""

    name: str
    input: Mapping[str, Any] = field(default_factory=dict)
    result: str | None = None
    """The service's own answer, as for `web_fetch` or a tool of an MCP server."""
    is_error: bool = False
    mcp_server: str | None = None
    denied: bool = False

    @property
    def kind(self) -> str:
        """The word that its events are named by: `agent.KIND_use`, and `KIND_result`."""
        if self.mcp_server:
            return "mcp_tool"
        return "tool" if self.name in WORKER_TOOLS + SERVICE_TOOLS else "custom_tool"


class Thread:
    """A session's primary thread, or a sub-agent's. Hold `api.changed` around each call.

    While a thread runs, it has a model request open. So the first request of a turn has begun
    before a worker can connect, as it has on the service.
    """

    def __init__(
        self, api: StandInAPI, session_id: str, agent_name: str, parent: Thread | None = None
    ) -> None:
        self.id, self.agent_name, self.parent = new_id("sthr"), agent_name, parent
        self._api, self._session_id = api, session_id
        self._spent: Counter[str] = parent._spent if parent else Counter()
        self._request_id: str | None = None
        self._is_running = False
        if parent:
            api.events[self.id] = []

    def begin_turn(self, text: str) -> None:
        self._run()
        if self.parent:
            sender = {"from_session_thread_id": self.parent.id}
            self._emit("agent.thread_message_received", content=_blocks(text), **sender)
        else:
            self._emit("user.message", content=_blocks(text))
        self.next_request()

    def next_request(self) -> None:
        self._run()
        self._request_id = self._emit("span.model_request_start")["id"]

    def ask(self, calls: Sequence[Call], usage: Mapping[str, int] = USAGE) -> list[str]:
        """End the open request with these calls, and return their ids."""
        self._emit("agent.thinking")
        ids = [self._use(call) for call in calls]
        self._end_request(usage)
        waiting = []
        for call, call_id in zip(calls, ids, strict=True):
            if call.denied or call.result is not None:
                result = {f"{call.kind}_use_id": call_id, "is_error": call.is_error or call.denied}
                content = _blocks("denied" if call.denied else call.result)
                self._emit(f"agent.{call.kind}_result", content=content, **result)
            else:
                waiting.append(call_id)
        if waiting:
            self._idle({"type": "requires_action", "event_ids": waiting})
        return ids

    def end_turn(self, stop_reason: str = "end_turn", text: str = "Done.") -> None:
        if self._request_id:
            self._emit("agent.message", content=_blocks(text))
            self._end_request()
        self._idle({"type": stop_reason})

    def interrupt(self) -> None:
        """Nothing but `user.interrupt` tells this ending from an ordinary one."""
        if self._request_id:
            self._end_request()
        self._emit("user.interrupt")
        self._idle({"type": "end_turn"})

    def delegate(self, agent_name: str, text: str) -> Thread:
        """End the open request by starting a sub-agent, and return its thread."""
        child = Thread(self._api, self._session_id, agent_name, self)
        child._announce("session.thread_created")
        receiver = {"to_session_thread_id": child.id, "to_agent_name": agent_name}
        self._emit("agent.thread_message_sent", content=_blocks(text), **receiver)
        self._end_request()
        child.begin_turn(text)
        return child

    def hear_from(self, child: Thread, text: str = "Done.") -> None:
        """End a sub-agent's turn, and go on with its answer."""
        child.end_turn(text=text)
        sender = {"from_session_thread_id": child.id, "from_agent_name": child.agent_name}
        self._emit("agent.thread_message_received", content=_blocks(text), **sender)
        self.next_request()

    def _use(self, call: Call) -> str:
        kind, fields = f"agent.{call.kind}_use", {"name": call.name, "input": dict(call.input)}
        if call.mcp_server:
            fields["mcp_server_name"] = call.mcp_server
        if call.denied or call.result is not None:
            permission = "deny" if call.denied else "allow"
            return self._emit(kind, evaluated_permission=permission, **fields)["id"]
        event = self._emit(kind, **fields)
        if self.parent:  # Cross-posted, since a worker reads only the session's stream.
            self._api.emit(self._session_id, **event, session_thread_id=self.id)
            self._api.thread_of_call[event["id"]] = self.id
        return event["id"]

    def _end_request(self, usage: Mapping[str, int] = USAGE) -> None:
        start = {"model_request_start_id": self._request_id}
        self._emit("span.model_request_end", is_error=False, model_usage=USAGE | usage, **start)
        self._request_id = None
        self._spent.update(USAGE | usage, cents=1)
        totals = dict(self._spent)
        written, cents = totals.pop("cache_creation_input_tokens"), totals.pop("cents")
        self._api.sessions[self._session_id]["usage"] = totals | {
            "cache_creation": {"ephemeral_5m_input_tokens": written},
            "list_cost": {"amount": str(cents), "currency": "USD"},
        }

    def _run(self) -> None:
        if not self._is_running:
            self._is_running = True
            if not self.parent:
                self._emit("session.status_running")
            self._announce("session.thread_status_running")

    def _idle(self, stop_reason: Json) -> None:
        self._is_running = False
        self._announce("session.thread_status_idle", stop_reason=stop_reason)
        if self.parent:  # The session runs while any of its threads does.
            return
        if stop_reason["type"] != "requires_action":
            self._emit("session.usage", usage=self._api.sessions[self._session_id]["usage"])
        self._emit("session.status_idle", stop_reason=stop_reason)

    def _announce(self, kind: str, **fields: Any) -> None:
        """Emit on the session's stream, whichever thread this is."""
        about = {"session_thread_id": self.id, "agent_name": self.agent_name}
        self._api.emit(self._session_id, kind, **about, **fields)

    def _emit(self, kind: str, **fields: Any) -> Json:
        return self._api.emit(self.id if self.parent else self._session_id, kind, **fields)


def _blocks(text: str | None) -> list[Json]:
    return [{"type": "text", "text": text}]
