"""Follow a worker's API calls from work item to session to mounted store."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from sidewatch.worker import mount_failures
from sidewatch.worker.api_requests import ApiRequest, Json
from sidewatch.worker.connection import Connection, log
from sidewatch.worker.event_fields import seconds
from sidewatch.worker.folder import StoreFolder
from sidewatch.worker.hold.guard import Hold
from sidewatch.worker.messages import Message, spelt
from sidewatch.worker.mounts import FollowedMount, GuardOptions
from sidewatch.worker.receipts import StoppedLogs
from sidewatch.worker.rules import marks
from sidewatch.worker.rules.results import Results
from sidewatch.worker.session_log import SessionLog
from sidewatch.worker.tool_calls import ToolCalls
from sidewatch.worker.undo import leftovers

MAX_IDLE = 64
"""The most that are kept of sessions with no work item or mount, and of items with no session."""
MAX_WITHOUT_MOUNT = 1024
MAX_FOR_AGENT = 20
REFUSALS = (400, 403, 413, 422)
LEASE_LOST = (401, 403, 404, 412)
SILENT_SECONDS = 900
_UNREACHED = (
    "sidewatch cannot reach its daemon at %s, so nobody is alerted about session %s. Its findings"
    " are in this log, and are sent if the daemon comes up while this process lives. Start"
    " `sidewatch run`, or set SIDEWATCH_HOOK_SOCKET to its socket"
)


@dataclass(eq=False)
class _Work:
    """A work item, which its requests show before they show its session."""

    id: str
    caller: int | None = None
    session_id: str | None = None
    queued: float | None = None
    began: float = field(default_factory=time.time)
    heard: float = field(default_factory=time.monotonic)
    is_lost: bool = False
    """True if the worker has lost the lease. It then tears down, and sends no stop."""


@dataclass
class FollowedSession:
    """A session that the worker has read, with its mounts in the present work item."""

    id: str
    stores: dict[str, Json]
    log: SessionLog
    tool_calls: ToolCalls
    work: _Work | None = None
    mounts: dict[str, FollowedMount] = field(default_factory=dict)
    holds: dict[FollowedMount, Hold] = field(default_factory=dict)
    """What applies the write rules, for each mount that has any."""
    confinement: str | None = None
    has_started: bool = False
    callers: set[int | None] = field(default_factory=set)
    """The credentials with which it was read, as hashes."""
    retrieved: float = field(default_factory=time.monotonic)
    for_agent: list[str] = field(default_factory=list)
    """What the guards will tell the agent with its next tool result."""

    def tell_agent(self, text: str) -> None:
        if text not in self.for_agent and len(self.for_agent) < MAX_FOR_AGENT:
            self.for_agent.append(text)

    @property
    def is_followed(self) -> bool:
        """Whether the hook can say what its folders should hold."""
        return not (self.work and self.work.is_lost)

    @property
    def followed_mounts(self) -> list[FollowedMount]:
        return [mount for mount in self.mounts.values() if self.is_followed and not mount.is_lost]

    @property
    def has_folders(self) -> bool:
        return any(os.path.isdir(mount.disk.path) for mount in self.mounts.values())

    @property
    def is_over(self) -> bool:
        silent = time.monotonic() - (self.work.heard if self.work else self.retrieved)
        return (not self.is_followed or silent > SILENT_SECONDS) and not self.has_folders


class Sessions:
    """The sessions of one worker. It says which of their mounts each request is about."""

    def __init__(self, connection: Connection, guards: GuardOptions, workdir: str | None) -> None:
        self._connection, self._guards, self._workdir = connection, guards, workdir or ""
        self._sessions: dict[str, FollowedSession] = {}
        self._work: dict[str, _Work] = {}
        self._stopped = StoppedLogs()

    def get(self, session_id: str) -> FollowedSession | None:
        return self._sessions.get(session_id)

    def mounts(self, request: ApiRequest) -> list[tuple[FollowedSession, FollowedMount]]:
        """The mounts that a request about a store may be meant for."""
        store_id = request.route[1]
        sessions = _callers_own(
            request, [s for s in self._sessions.values() if store_id in s.mounts]
        )
        for session in sessions:
            session.mounts[store_id].is_shared = len(sessions) > 1 or not session.is_followed
        return [(session, session.mounts[store_id]) for session in sessions]

    def lose_track(self, request: ApiRequest) -> None:
        """Stop comparing the store of a request whose answer could not be followed."""
        if request.route[0] == "memory_stores" and request.route[1:]:
            for _, mount in self.mounts(request):
                mount.lose_track()

    def known(self) -> Iterator[Message]:
        yield from self._stopped.replay()
        for session in self._sessions.values():
            yield from session.log.replay()
            for mount in session.mounts.values():
                yield from mount.known()
            if session.mounts:
                yield from session.tool_calls.known()

    def before(self, request: ApiRequest) -> None:
        """Take in a request that is about to be sent: a poll, a heartbeat or a stop."""
        match request.method, request.route:
            case "GET", ["environments", _, "work", "poll"]:
                for session in [s for s in self._sessions.values() if s.is_over]:
                    self._end(session)
            case "POST", ["environments", _, "work", work_id, "heartbeat"]:
                if work_id not in self._work:
                    self._began(_Work(work_id, request.caller))
                self._work[work_id].heard = time.monotonic()
                if held := self.get(self._work[work_id].session_id or ""):
                    self._connection.tell(*held.log.news())
            case "POST", ["environments", _, "work", work_id, "stop"]:
                work = self._work.pop(work_id, None)
                if work and (held := self.get(work.session_id or "")) and held.work in (work, None):
                    self._end(held)

    def after(self, request: ApiRequest, answer: Json) -> None:
        """Take in the answer to a request that has succeeded."""
        match request.method, request.route:
            case _, ["environments", _, "work", "poll"]:
                session_id, queued = (answer.get("data") or {}).get("id"), answer.get("created_at")
                self._began(_Work(answer["id"], None, session_id, seconds(queued)))
            case _, ["sessions", session_id]:
                self._retrieved(session_id, request, answer)
            case "GET", ["memory_stores", _, "memories"] if not request.is_filtered:
                self._listed(request, answer)
            case "GET", ["memory_stores", _, "memories", _]:
                for session, mount in self.mounts(request):
                    mount.retrieved(answer, session.log.running)
            case "POST", ["memory_stores", _, "memories", *_]:
                for _, mount in self.mounts(request):
                    mount.uploaded(answer, (request.body or {}).get("content"))
            case "DELETE", ["memory_stores", _, "memories", _]:
                for _, mount in self.mounts(request):
                    mount.deleted(request)

    def failed(self, request: ApiRequest, status: int | None, answer: object) -> None:
        """Take in a failure. No status means that the answer was lost, or could not be read."""
        match request.method, request.route:
            case "POST", ["environments", _, "work", work_id, "heartbeat"] if status in LEASE_LOST:
                if work_id in self._work:
                    self._work[work_id].is_lost = True
            case "POST", ["memory_stores", _, "memories", *_] if request.body:
                error = answer.get("error") if isinstance(answer, dict) else None
                said = error.get("message") if isinstance(error, dict) else None
                for _, mount in self.mounts(request):
                    if status in REFUSALS:
                        mount.refused(request, said or f"HTTP {status}")
                    elif status is None or status == 408 or status >= 500:
                        mount.unanswered(request)

    def _began(self, work: _Work) -> None:
        self._work[work.id] = work
        in_use = {session.work for session in self._sessions.values()}
        for key in [key for key, each in self._work.items() if each not in in_use][:-MAX_IDLE]:
            del self._work[key]

    def _work_for(self, session_id: str, request: ApiRequest) -> _Work | None:
        """Return the work item for which a session is being read, if that can be told."""
        works = [work for work in self._work.values() if not work.is_lost]
        if own := [work for work in works if work.session_id == session_id]:
            return own[-1]
        # A process that is handed its work items never polls. Each sends a heartbeat first.
        free = [work for work in works if work.session_id is None]
        free.sort(key=lambda work: work.caller != request.caller)
        if not free or (free[0].caller != request.caller and len(works) > 1):
            return None
        free[0].session_id = session_id
        return free[0]

    def _retrieved(self, session_id: str, request: ApiRequest, answer: Json) -> None:
        session, work = self.get(session_id), self._work_for(session_id, request)
        is_next = session and work and session.work not in (work, None)
        if session and is_next and not session.has_folders:
            self._end(session)
        if (session := self.get(session_id)) is None:
            resources = [
                r for r in answer.get("resources") or [] if r.get("type") == "memory_store"
            ]
            stores = {resource["memory_store_id"]: resource for resource in resources}
            rules, workdir = self._guards.rules, os.path.abspath(self._workdir)
            session_log = SessionLog(session_id, partial(marks.masked_excerpt, rules))
            tool_calls = ToolCalls(session_id, workdir, session_log, Results(rules))
            session = self._sessions[session_id] = FollowedSession(
                session_id, stores, session_log, tool_calls
            )
            if self._guards.undo:
                leftovers.clear(self._workdir, map(self._folder_of, stores.values()))
        session.callers.add(request.caller)
        if session.mounts and not session.has_folders:  # Another work item may have the same id.
            session.has_started = False
        if work and not session.work:
            session.work = work
            session.log.claim(work.id, work.began, work.queued)
        session.log.read_session(answer)
        self._connection.tell(*session.log.news())
        bare = [each for each in self._sessions.values() if not each.mounts]
        for each in [*[s for s in bare if not s.work][:-MAX_IDLE], *bare[:-MAX_WITHOUT_MOUNT]]:
            self._sessions.pop(each.id, None)

    def _folder_of(self, store: Json) -> str:
        name = store.get("name") or store["memory_store_id"]
        return os.path.abspath(
            store.get("mount_path") or os.path.join(self._workdir, "memory", name)
        )

    def _mount_failure(self, session: FollowedSession) -> Message | None:
        """Say why a store was not mounted. A worker gives up at the first one that fails."""
        waiting = [store for key, store in session.stores.items() if key not in session.mounts]
        if session.has_started or not waiting:
            return None
        return mount_failures.diagnose(self._folder_of(waiting[0]))

    def _listed(self, request: ApiRequest, answer: Json) -> None:
        is_first_page = not request.query.get("page")
        if request.is_download and is_first_page:
            self._download_begins(request)
        memories = [item for item in answer["data"] if item.get("type") == "memory"]
        for session, mount in self.mounts(request):
            if is_first_page and not request.is_download:
                mount.check_between_calls(session.log.running)
            mount.listed(request, memories, answer.get("next_page"))

    def _download_begins(self, request: ApiRequest) -> None:
        """Begin to follow the store that a worker is about to download."""
        # Where credentials do not tell, it is the newest session's, of those being worked on.
        store_id = request.route[1]
        having = _callers_own(request, [s for s in self._sessions.values() if store_id in s.stores])
        session = max(having[::-1], key=lambda s: bool(s.work and not s.work.is_lost), default=None)
        if session is None:
            return
        if not os.path.isdir(folder := self._folder_of(session.stores[store_id])):
            return
        disk = StoreFolder(folder)
        for other in list(self._sessions.values()):
            if other is not session and any(
                m.disk.path == disk.path for m in other.mounts.values()
            ):
                self._end(other)
        mount = session.mounts.get(store_id)
        if mount and session.has_started and session.is_followed and not mount.is_lost:
            mount.check(session.log.running)  # The worker has found it wiped.
        elif not (mount and mount.is_in_place):
            if mount:  # Another work item has the same session.
                mount.end()
                session.holds.pop(mount, None)
            session.mounts[store_id] = self._mount(session, session.stores[store_id], disk)

    def _mount(self, session: FollowedSession, store: Json, disk: StoreFolder) -> FollowedMount:
        facts = {
            "session_id": session.id,
            "store_id": store["memory_store_id"],
            "access": "read_only" if store.get("access") == "read_only" else "read_write",
            "folder": spelt(disk.path),
            "compares": True,
            "name": store.get("name"),
            "instructions": len(store.get("instructions") or ""),
            "stores": len(session.stores),
        }
        mount = FollowedMount(disk, facts, self._connection, self._guards, self._workdir)
        if session.confinement:
            mount.confined(session.confinement)
        if mount.rules:
            hold = session.holds[mount] = Hold(mount, session.tool_calls, session.tell_agent)
            mount.observer.comparison.before_change = hold.check_file
        return mount

    def _end(self, session: FollowedSession) -> None:
        del self._sessions[session.id]
        if session.work:
            self._work.pop(session.work.id, None)
        for mount in session.mounts.values():
            mount.end()
        if session.work:
            session.log.stop(self._mount_failure(session))
            self._connection.tell(*session.log.news())
            if self._connection.is_up:
                session.log.forget_texts()
            if messages := list(session.log.replay()):
                self._stopped.keep(messages)
        is_unheard = not (self._connection.is_up or self._connection.has_own_daemon)
        if (session.work or session.mounts) and is_unheard:
            log.warning(_UNREACHED, " or ".join(self._connection.paths), session.id)


def _callers_own(request: ApiRequest, sessions: list[FollowedSession]) -> list[FollowedSession]:
    """Those of the sessions that were read with a request's credential, or else all of them."""
    return [session for session in sessions if request.caller in session.callers] or sessions
