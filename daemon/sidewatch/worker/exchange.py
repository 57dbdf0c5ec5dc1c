"""One request and its answer, and what the hook does at each step of them."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sidewatch.worker.calls import Call, Json
from sidewatch.worker.connection import Connection, log
from sidewatch.worker.event_fields import call_id, word
from sidewatch.worker.events import EventStream
from sidewatch.worker.hold import names
from sidewatch.worker.hold.guard import Answer, check_unmounted
from sidewatch.worker.messages import Message
from sidewatch.worker.mounts import Guards
from sidewatch.worker.served import encoded
from sidewatch.worker.sessions import Session, Sessions
from sidewatch.worker.undo.repair import take_note

MAX_UNPOSTED_NOTES = 64
_TRIED_AGAIN = (408, 409, 429)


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
        self.guards = guards
        self.notes: dict[str, str] = {}
        """For the agent, by tool call. A request that is tried again needs its note again."""

    def _known(self) -> Iterator[Message]:
        return self.sessions.known()

    @contextlib.contextmanager
    def guarded(self, call: Call | None = None) -> Iterator[None]:
        """Do one step, and send its news. It never raises, as that would fail the work item.

        If the step fails, only the store that `call` is about is affected.
        """
        with self.connection.lock:
            try:
                self.connection.start()
                yield
            except Exception:
                log.warning("the sidewatch memory hook could not follow a request", exc_info=True)
                if call:
                    self.sessions.lose_track(call)
            self.connection.flush()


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
        self._state, self._events = state, EventStream()
        self._call: Call | None = None
        self._results: list[Json] = []

    def begin(self, call: Call) -> None:
        self._call, self.wants_answer = call, call.wants_answer
        self._state.sessions.before(call)
        if session := self._session():
            self.wants_stream = call.is_event_stream
            if call.is_event_stream:
                session.log.stream_opened()
                if not session.has_started:
                    self._start(session)
            if results := call.results:
                self._results = results
                self._before_results(session, call, results)
        if self._state.guards.rules and call.route[0] == "memory_stores":
            with _optional("apply its write rules"):
                self._hold(call)

    def answer_begins(self, status: int) -> None:
        """Take an answer's status, on which `wants_answer` can depend."""
        self.wants_answer |= bool(self._results) and status >= 400

    def answered(self, status: int, answer: Any) -> None:
        if self._results:
            with self._state.guarded():
                if session := self._session():
                    self._after_results(session, status, answer)
        if (call := self._call) is None or (status < 400 and not self.wants_answer):
            return
        with self._state.guarded(call):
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
        known = self._events.counts.unreadable
        for event in self._events.feed(chunk):
            with self._state.guarded(), _optional("read a session's event"):
                if session := self._session():
                    self._read_event(session, event)
        if unreadable := self._events.counts.unreadable - known:
            with self._state.guarded():
                if session := self._session():
                    session.log.count_unreadable(unreadable)
                    self._tell_news(session)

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
        for mount in session.followed_mounts:
            with _optional("compare a store"):
                mount.check([])

    def _read_event(self, session: Session, event: Json) -> None:
        session.log.read_event(event)
        self._tell_news(session, session.tool_calls.read_event(event) if session.mounts else [])
        if str(event.get("type")).endswith("tool_use"):
            running = (call["tool_call_id"] for call in session.log.running)
            _tool_begins(session, event.get("id") in running)

    def _read_history(self, session: Session, page: Json) -> None:
        events = [event for event in page["data"] if isinstance(event, dict)]
        session.log.count_unreadable(len(page["data"]) - len(events))
        session.log.read_history(events, not page.get("next_page"))
        self._tell_news(session, session.tool_calls.read_history(events) if session.mounts else [])
        if running := session.log.running:
            _tool_begins(session, len(running) == 1)

    def _after_results(self, session: Session, status: int, answer: Any) -> None:
        for result in self._results:
            if status < 400:
                session.log.result_taken(result)
            elif status < 500 and status not in _TRIED_AGAIN:
                said = word(answer, "error", "message")
                session.log.result_refused(result, f"HTTP {status}" + (f": {said}" if said else ""))
        self._tell_news(session)

    def _tell_news(self, session: Session, outputs: Iterable[Message] = ()) -> None:
        self._state.connection.tell(*session.log.news(), *outputs)
        if session.mounts:
            self._state.connection.tell(*session.tool_calls.running_news())

    def _before_results(self, session: Session, call: Call, results: list[Json]) -> None:
        mounts, notes = session.mounts.values(), self._state.notes
        result, key = results[0], call_id(results[0])
        for each in results:
            session.log.tool_ended(each)
        calls = session.log.running
        if mounts:
            for each in results:
                with _optional("read a tool's result"):
                    if session.tool_calls.ran_shell(each):
                        self.ran_shell = session.id
                    self._state.connection.tell(*session.tool_calls.read_result(each, mounts))
        for mount in session.followed_mounts:
            with _optional("compare a store"):
                mount.before_result(calls)
        for hold in session.holds.values():
            hold.end_call()
        for each in results:
            session.log.result_sent(each)
        self._tell_news(session)
        if note := take_note([mount.observer.undo for mount in mounts if mount.observer.undo]):
            session.for_agent.append(note)
        if session.for_agent:
            notes[key] = notes.get(key, "") + "".join(
                f"\n[sidewatch: {text}]" for text in session.for_agent
            )
            session.for_agent.clear()
            if len(notes) > MAX_UNPOSTED_NOTES:
                del notes[next(iter(notes))]
        if key in notes:
            noted = names.corrected(result, notes[key])
            events = [noted if event is result else event for event in call.body["events"]]
            self.body = call.body | {"events": events}

    def _hold(self, call: Call) -> None:
        refusal, text = self._check_write(call)
        if refusal:
            error = {"type": "invalid_request_error", "message": refusal}
            self.refusal = {"type": "error", "error": error}
        elif text is not None:
            self.body = call.body = call.body | {"content": text.decode(errors="replace")}

    def _check_write(self, call: Call) -> Answer:
        if call.method not in ("POST", "DELETE") or call.route[2:3] != ["memories"]:
            return Answer()
        body = call.body if isinstance(call.body, dict) else {}
        text = encoded(body["content"]) if isinstance(body.get("content"), str) else None
        for session, mount in self._state.sessions.mounts(call)[-1:]:
            if hold := session.holds.get(mount):
                old_path, path = mount.path_before(call), mount.path_of(call)
                if call.method == "DELETE":
                    return hold.check_delete(path)
                if old_path and old_path != path:
                    return hold.check_rename(old_path, path, text)
                return Answer() if text is None else hold.check_upload(path, text)
        rules = self._state.guards.rules_for(call.route[1])
        return Answer() if text is None else check_unmounted(rules, body.get("path") or "", text)


def _tool_begins(session: Session, is_alone: bool) -> None:
    for mount in session.followed_mounts:
        mount.before_call(is_alone)
