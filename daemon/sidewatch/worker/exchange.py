"""One request and its answer, and what the hook does at each step of them."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from sidewatch.worker.calls import Call, Json
from sidewatch.worker.connection import Connection, log
from sidewatch.worker.events import EventStream, FrameCounts
from sidewatch.worker.hold import guard as hold
from sidewatch.worker.hold.secrets import without_secrets
from sidewatch.worker.messages import Message, quoted
from sidewatch.worker.mounts import Guards
from sidewatch.worker.served import encoded
from sidewatch.worker.sessions import Session, Sessions
from sidewatch.worker.tool_calls import call_id

MAX_NAMED_PATHS = 3
MAX_UNPOSTED_NOTES = 64


class Starting(NamedTuple):
    """A work item whose stores are on disk, and that has run no tool yet."""

    session_id: str
    read_only: list[str]
    read_write: list[str]


class State:
    """All that one hook knows. It is touched only inside `guarded`."""

    def __init__(self, sockets: tuple[str, ...], guards: Guards, workdir: str | None) -> None:
        self.connection = Connection(sockets, self._known)
        self.sessions = Sessions(self.connection, guards, workdir)
        self.holds_secrets = guards.hold_secrets
        self.frames = FrameCounts()
        """Of all event streams. With frames and none understood, the hook is blind to events."""
        self.notes: dict[str, str] = {}
        """For the agent, by tool call. A request that is tried again needs its note again."""

    def _known(self) -> Iterator[Message]:
        return self.sessions.known()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """An exception in middleware fails the work item."""
        with self.connection.lock:
            try:
                self.connection.start()
                yield
                self.connection.flush()
            except Exception:
                log.warning("the sidewatch memory hook could not follow a request", exc_info=True)
                self.sessions.missed_something()
                self.connection.reset()


@contextlib.contextmanager
def _optional(what: str) -> Iterator[None]:
    """For work that no verdict on a store rests on, so that a fault in it blinds nothing."""
    try:
        yield
    except Exception:
        log.warning("the sidewatch memory hook could not %s", what, exc_info=True)


class Exchange:
    """Call `answered` or `lost` once, unless there is a `refusal`. No method raises."""

    def __init__(self, state: State) -> None:
        self.refusal: Json | None = None
        """The request must not be sent. Its answer is this, with the status 400."""
        self.body: Json | None = None
        """To be sent in place of the request's body."""
        self.starting: Starting | None = None
        self.ran_shell: str | None = None
        """The session, if this posts the result of a `bash` command that succeeded."""
        self.wants_answer = False
        """`answered` needs the parsed body, and must return before the worker gets any of it."""
        self.wants_stream = False
        self._state, self._events = state, EventStream(state.frames)
        self._call: Call | None = None

    def begin(self, call: Call) -> None:
        self._call, self.wants_answer = call, call.wants_answer
        self._state.sessions.before(call)
        if session := self._session():
            self.wants_stream = call.is_event_stream
            if call.is_event_stream and not session.has_started:
                self._start(session)
            if results := call.results:
                self._before_results(session, call, results)
        if self._state.holds_secrets and call.route[0] == "memory_stores":
            with _optional("check an upload for secrets"):
                self._hold(call)

    def answered(self, status: int, answer: Any) -> None:
        if (call := self._call) is None or (status < 400 and not self.wants_answer):
            return
        with self._state.guarded():
            if status >= 400 or not answer:
                self._state.sessions.failed(call, status if status >= 400 else None, answer)
            elif call.route[0] != "sessions" or call.route[2:] != ["events"]:
                self._state.sessions.after(call, answer)
            elif session := self._session():
                with _optional("read a session's history"):
                    self._read_history(session, answer)

    def lost(self) -> None:
        if self._call:
            with self._state.guarded():
                self._state.sessions.failed(self._call, None, None)

    def streamed(self, chunk: bytes) -> None:
        for event in self._events.feed(chunk):
            with self._state.guarded(), _optional("read a session's event"):
                if session := self._session():
                    self._read_event(session, event)

    def _session(self) -> Session | None:
        match self._call and self._call.route:
            case ["sessions", str(session_id), *_]:
                return self._state.sessions.get(session_id)
        return None

    def _start(self, session: Session) -> None:
        session.has_started, mounts = True, session.mounts.values()
        self.starting = Starting(
            session.id,
            [mount.disk.path for mount in mounts if mount.is_read_only],
            [mount.disk.path for mount in mounts if not mount.is_read_only],
        )
        for mount in mounts if session.is_followed else ():
            mount.check_between_calls()
            mount.checked_for_secrets = time.time()  # So far it has only the server's files.

    def _read_event(self, session: Session, event: Json) -> None:
        tell = self._state.connection.tell
        if session.progress:
            session.progress.read_event(event)
            tell(*session.progress.news())
        if session.mounts:
            tell(*session.tool_calls.read_event(event))
        if str(event.get("type")).endswith("tool_use"):
            _tool_begins(session)

    def _read_history(self, session: Session, page: Json) -> None:
        tell = self._state.connection.tell
        if session.progress:
            session.progress.read_history(page["data"], not page.get("next_page"))
            tell(*session.progress.news())
        if session.mounts:
            tell(*session.tool_calls.read_history(page["data"]))
        if session.tool_calls.open:
            _tool_begins(session)

    def _before_results(self, session: Session, call: Call, results: list[Json]) -> None:
        mounts, notes = session.mounts.values(), self._state.notes
        for result in results if mounts else ():
            with _optional("read a tool's result"):
                if session.tool_calls.ran_shell(result):
                    self.ran_shell = session.id
                self._state.connection.tell(*session.tool_calls.read_result(result, mounts))
        undone: dict[str, bool] = {}
        put_aside: list[str] = []
        for mount in mounts if session.is_followed else ():
            mount.before_result()
            if mount.checks:
                undone |= {mount.folder + path: back for path, back in mount.checks.undone.items()}
                mount.checks.undone.clear()
                put_aside += mount.checks.put_aside
                mount.checks.put_aside.clear()
            elif self._state.holds_secrets:
                with _optional("check a store's files for secrets"):
                    hold.check_files(session, mount)
        result, key = results[0], call_id(results[0])
        if undone:
            session.for_agent.append(_undo_note(undone, put_aside))
        if session.for_agent:
            notes[key] = notes.get(key, "") + "".join(
                f"\n[sidewatch: {text}]" for text in session.for_agent
            )
            session.for_agent.clear()
            if len(notes) > MAX_UNPOSTED_NOTES:
                del notes[next(iter(notes))]
        if key in notes:
            content = [*(result.get("content") or ()), {"type": "text", "text": notes[key]}]
            noted = result | {"content": content}
            events = [noted if event is result else event for event in call.body["events"]]
            self.body = call.body | {"events": events}

    def _hold(self, call: Call) -> None:
        match call.method, call.route[1:], call.body:
            case "POST", [store_id, "memories", *_], {"content": str(content)}:
                path, text = str(call.body.get("path") or ""), encoded(content)
                if sessions := self._state.sessions.having(store_id):
                    mount = sessions[-1].mounts[store_id]
                    path = mount.path_of(call)
                    allowed = hold.check_upload(sessions[-1], mount, path, text)
                else:
                    allowed = without_secrets(path, None, text)
                if allowed and allowed.in_name:
                    self._refuse(
                        f"sidewatch found a secret in its name. Use {quoted(allowed.path)}"
                    )
                elif allowed:
                    self.body = call.body = call.body | {
                        "content": allowed.text.decode(errors="replace")
                    }

    def _refuse(self, reason: str) -> None:
        error = {"type": "invalid_request_error", "message": reason}
        self.refusal = {"type": "error", "error": error}


def _tool_begins(session: Session) -> None:
    for mount in session.mounts.values():
        if mount.checks and session.is_followed:
            mount.checks.tool_begins(session.tool_calls.open == 1 and not mount.is_shared)


def _undo_note(undone: dict[str, bool], put_aside: list[str]) -> str:
    """What the agent is told of the paths that undo repaired, and of where its files went."""
    parts = ["read-only memory stores must not be changed."]
    for is_back, words in (True, "Put back as it was"), (False, "Could not be put back"):
        paths = [path for path, back in undone.items() if back == is_back]
        named = [quoted(path) for path in paths[:MAX_NAMED_PATHS]]
        more = f" and {len(paths) - len(named):,} more" if len(paths) > len(named) else ""
        if paths:
            parts.append(f"{words}: {', '.join(named)}{more}.")
    if put_aside:
        parts.append(f"What you put there is in {', '.join(map(quoted, put_aside))}.")
    return " ".join(parts)
