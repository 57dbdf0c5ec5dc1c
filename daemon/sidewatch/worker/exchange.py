"""One request and its answer, and what the hook does at each step of them."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sidewatch.worker.api_requests import ApiRequest, Json, error_body
from sidewatch.worker.bounds import drop_oldest
from sidewatch.worker.connection import Connection, log
from sidewatch.worker.event_fields import call_id, word
from sidewatch.worker.events import EventStream
from sidewatch.worker.hold import names
from sidewatch.worker.hold.guard import RequestDecision, check_unmounted
from sidewatch.worker.messages import Message
from sidewatch.worker.mounts import GuardOptions
from sidewatch.worker.served import encoded
from sidewatch.worker.sessions import FollowedSession, Sessions
from sidewatch.worker.undo.repair import take_note

MAX_UNPOSTED_NOTES = 64
_TRIED_AGAIN = (408, 409, 429)


class StartingWork(NamedTuple):
    """A work item whose stores are on disk, and that has run no tool yet."""

    session_id: str
    read_only: list[str]
    read_write: list[str]


class HookState:
    """All that one hook knows. It is touched only inside `guarded`."""

    def __init__(self, sockets: tuple[str, ...], guards: GuardOptions, workdir: str | None) -> None:
        self.connection = Connection(sockets, self._known)
        self.sessions = Sessions(self.connection, guards, workdir)
        self.guards = guards
        self.notes: dict[str, str] = {}
        """The note for the agent, by tool call id. It is kept in case of a retry."""

    def _known(self) -> Iterator[Message]:
        return self.sessions.known()

    @contextlib.contextmanager
    def guarded(self, request: ApiRequest | None = None) -> Iterator[None]:
        """Do one step, and send its news. It never raises, as that would fail the work item.

        If the step fails, only the store that `request` is about is affected.
        """
        with self.connection.lock:
            try:
                self.connection.start()
                yield
            except Exception:
                log.warning(
                    "the sidewatch memory hook could not follow a request, so it may miss a"
                    " change. The request itself goes on",
                    exc_info=True,
                )
                if request:
                    self.sessions.lose_track(request)
            self.connection.flush()


@contextlib.contextmanager
def _optional(what: str) -> Iterator[None]:
    """Log and swallow an error in work that no verdict rests on, so that it blinds no store."""
    try:
        yield
    except Exception:
        log.warning("the sidewatch memory hook could not %s", what, exc_info=True)


class Exchange:
    """One request on its way through the hook, and what its carrier must do with it.

    The carrier is the middleware or the proxy. Unless there is a `refusal`, it sends the request
    and then calls `answered` or `lost` once. None of the methods that it calls raises.
    """

    def __init__(self, state: HookState) -> None:
        self.refusal: Json | None = None
        """If set, the request must not be sent, and this is its answer, with the status 400."""
        self.body: Json | None = None
        """If set, the body to send in place of the request's own."""
        self.starting: StartingWork | None = None
        self.ran_shell: str | None = None
        """The session, if this posts the result of a `bash` command that succeeded."""
        self.wants_answer = False
        """True if `answered` needs the parsed body, and must return before the worker has it."""
        self.wants_stream = False
        self._state, self._events = state, EventStream()
        self._request: ApiRequest | None = None
        self._results: list[Json] = []

    def begin(self, request: ApiRequest) -> None:
        """Take in a request before it is sent. Call this inside `HookState.guarded`."""
        self._request, self.wants_answer = request, request.wants_answer
        self._state.sessions.before(request)
        if session := self._session():
            self.wants_stream = request.is_event_stream
            if request.is_event_stream:
                session.log.stream_opened()
                if not session.has_started:
                    self._start(session)
            if results := request.results:
                self._results = results
                self._before_results(session, request, results)
        if self._state.guards.rules and request.route[0] == "memory_stores":
            with _optional("apply its write rules"):
                self._hold(request)

    def answer_begins(self, status: int) -> None:
        """Take an answer's status, on which `wants_answer` can depend."""
        self.wants_answer |= bool(self._results) and status >= 400

    def answered(self, status: int, answer: Any) -> None:
        """Take in the answer. `answer` is its parsed body, or None if that was not read."""
        if self._results:
            with self._state.guarded():
                if session := self._session():
                    self._after_results(session, status, answer)
        if (request := self._request) is None or (status < 400 and not self.wants_answer):
            return
        with self._state.guarded(request):
            if status >= 400 or not answer:
                self._state.sessions.failed(request, status if status >= 400 else None, answer)
            elif request.route[0] != "sessions" or request.route[2:] != ["events"]:
                self._state.sessions.after(request, answer)
            elif session := self._session():
                with _optional("read a session's history"):
                    self._read_history(session, answer)

    def lost(self) -> None:
        """Note that the request got no answer. The server may still have acted on it."""
        if self._request:
            with self._state.guarded():
                self._state.sessions.failed(self._request, None, None)

    def streamed(self, chunk: bytes) -> None:
        """Take in the next chunk of a session's event stream."""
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

    def _session(self) -> FollowedSession | None:
        match self._request and self._request.route:
            case ["sessions", str(session_id), *_]:
                return self._state.sessions.get(session_id)
        return None

    def _start(self, session: FollowedSession) -> None:
        session.has_started, mounts = True, session.mounts.values()
        self.starting = StartingWork(
            session.id,
            [mount.disk.path for mount in mounts if mount.is_read_only],
            [mount.disk.path for mount in mounts if not mount.is_read_only],
        )
        for mount in session.followed_mounts:
            with _optional("compare a store"):
                mount.check([])

    def _read_event(self, session: FollowedSession, event: Json) -> None:
        session.log.read_event(event)
        self._tell_news(session, session.tool_calls.read_event(event) if session.mounts else [])
        if str(event.get("type")).endswith("tool_use"):
            running = (call["tool_call_id"] for call in session.log.running)
            _tool_begins(session, event.get("id") in running)

    def _read_history(self, session: FollowedSession, page: Json) -> None:
        events = [event for event in page["data"] if isinstance(event, dict)]
        session.log.count_unreadable(len(page["data"]) - len(events))
        session.log.read_history(events, not page.get("next_page"))
        self._tell_news(session, session.tool_calls.read_history(events) if session.mounts else [])
        if running := session.log.running:
            _tool_begins(session, len(running) == 1)

    def _after_results(self, session: FollowedSession, status: int, answer: Any) -> None:
        for result in self._results:
            if status < 400:
                session.log.result_taken(result)
            elif status < 500 and status not in _TRIED_AGAIN:
                said = word(answer, "error", "message")
                session.log.result_refused(result, f"HTTP {status}" + (f": {said}" if said else ""))
        self._tell_news(session)

    def _tell_news(self, session: FollowedSession, outputs: Iterable[Message] = ()) -> None:
        self._state.connection.tell(*session.log.news(), *outputs)
        if session.mounts:
            self._state.connection.tell(*session.tool_calls.running_news())

    def _before_results(
        self, session: FollowedSession, request: ApiRequest, results: list[Json]
    ) -> None:
        """Compare the stores before tool results are posted, and add the guards' notes to them."""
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
            drop_oldest(notes, MAX_UNPOSTED_NOTES)
        if key in notes:
            noted = names.corrected(result, notes[key])
            events = [noted if event is result else event for event in request.body["events"]]
            self.body = request.body | {"events": events}

    def _hold(self, request: ApiRequest) -> None:
        refusal, text = self._check_write(request)
        if refusal:
            self.refusal = error_body(refusal)
        elif text is not None:
            self.body = request.body = request.body | {"content": text.decode(errors="replace")}

    def _check_write(self, request: ApiRequest) -> RequestDecision:
        if request.method not in ("POST", "DELETE") or request.route[2:3] != ["memories"]:
            return RequestDecision()
        body = request.body if isinstance(request.body, dict) else {}
        text = encoded(body["content"]) if isinstance(body.get("content"), str) else None
        for session, mount in self._state.sessions.mounts(request)[-1:]:
            if hold := session.holds.get(mount):
                old_path, path = mount.path_before(request), mount.path_of(request)
                if request.method == "DELETE":
                    return hold.check_delete(path)
                if old_path and old_path != path:
                    return hold.check_rename(old_path, path, text)
                return RequestDecision() if text is None else hold.check_upload(path, text)
        if text is None:
            return RequestDecision()
        rules = self._state.guards.rules_for(request.route[1])
        return check_unmounted(rules, body.get("path") or "", text)


def _tool_begins(session: FollowedSession, is_alone: bool) -> None:
    for mount in session.followed_mounts:
        mount.before_call(is_alone)
