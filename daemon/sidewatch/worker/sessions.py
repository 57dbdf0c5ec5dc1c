"""Follow a worker's API calls from work item to session to mounted store."""

import itertools
import os
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from sidewatch.worker import leftovers, mount_failures
from sidewatch.worker.calls import Call, Json
from sidewatch.worker.connection import Connection
from sidewatch.worker.messages import Message, quoted
from sidewatch.worker.mounts import Guards, Mount
from sidewatch.worker.progress import Progress, seconds
from sidewatch.worker.served import MARKER
from sidewatch.worker.tool_calls import ToolCalls

MAX_IDLE = 64
"""Of sessions that have no work item and no mount, and of work items that have no session."""
MAX_WITHOUT_MOUNT = 1024
MAX_FOR_AGENT = 20
MAX_STOPPED, STOPPED_SECONDS = 256, 24 * 3600
"""The last reports of work items are kept so long, for a daemon that was away."""
REFUSALS = (400, 403, 413, 422)
LEASE_LOST = (401, 403, 404, 412)
SILENT_SECONDS = 900


@dataclass(eq=False)
class _Work:
    id: str
    session_id: str | None = None
    queued: float | None = None
    began: float = field(default_factory=time.time)
    heard: float = field(default_factory=time.monotonic)
    is_lost: bool = False
    """A worker that loses its lease tears down, and sends no stop."""


@dataclass
class Session:
    id: str
    stores: dict[str, Json]
    tool_calls: ToolCalls
    work: _Work | None = None
    progress: Progress | None = None
    mounts: dict[str, Mount] = field(default_factory=dict)
    confinement: str | None = None
    has_started: bool = False
    has_gap: bool = False
    retrieved: float = field(default_factory=time.monotonic)
    for_agent: list[str] = field(default_factory=list)
    """What the guards will tell the agent with its next tool result."""

    def tell_agent(self, text: str) -> None:
        if text not in self.for_agent and len(self.for_agent) < MAX_FOR_AGENT:
            self.for_agent.append(text)

    @property
    def is_followed(self) -> bool:
        """Whether the hook can say what its folders should hold."""
        return not self.has_gap and not (self.work and self.work.is_lost)

    @property
    def has_folders(self) -> bool:
        return any(os.path.isdir(mount.folder) for mount in self.mounts.values())

    @property
    def is_over(self) -> bool:
        silent = time.monotonic() - (self.work.heard if self.work else self.retrieved)
        return (not self.is_followed or silent > SILENT_SECONDS) and not self.has_folders


class Sessions:
    def __init__(self, connection: Connection, guards: Guards, workdir: str | None) -> None:
        self._connection, self._guards, self._workdir = connection, guards, workdir or ""
        self._sessions: dict[str, Session] = {}
        self._work: dict[str, _Work] = {}
        self._stopped: deque[Message] = deque(maxlen=MAX_STOPPED)
        self._numbers = itertools.count(1)

    def get(self, session_id: str) -> Session | None:
        return self._sessions.get(session_id)

    def having(self, store_id: str) -> list[Session]:
        return [session for session in self._sessions.values() if store_id in session.mounts]

    def mounts(self, store_id: str) -> list[Mount]:
        sessions = self.having(store_id)
        for session in sessions:
            session.mounts[store_id].is_shared = len(sessions) > 1 or not session.is_followed
        return [session.mounts[store_id] for session in sessions]

    def missed_something(self) -> None:
        for session in self._sessions.values():
            session.has_gap = bool(session.mounts)

    def known(self) -> Iterator[Message]:
        since = time.time() - STOPPED_SECONDS
        yield from (each for each in self._stopped if each["report"]["time"] > since)
        for session in self._sessions.values():
            if session.has_gap:  # Staying away shows as a lost hook. A gap would page falsely.
                raise ConnectionAbortedError
            if session.progress:
                yield session.progress.message
            for mount in session.mounts.values():
                yield from mount.known()
            yield from session.tool_calls.outputs

    def before(self, call: Call) -> None:
        match call.method, call.route:
            case "GET", ["environments", _, "work", "poll"]:
                for session in [s for s in self._sessions.values() if s.is_over]:
                    self._end(session)
            case "POST", ["environments", _, "work", work_id, "heartbeat"]:
                if work_id not in self._work:
                    self._began(_Work(work_id))
                self._work[work_id].heard = time.monotonic()
            case "POST", ["environments", _, "work", work_id, "stop"]:
                work = self._work.pop(work_id, None)
                if work and (held := self.get(work.session_id or "")) and held.work in (work, None):
                    self._end(held)

    def after(self, call: Call, answer: Json) -> None:
        match call.method, call.route:
            case _, ["environments", _, "work", "poll"]:
                session_id = (answer.get("data") or {}).get("id")
                self._began(_Work(answer["id"], session_id, seconds(answer.get("created_at"))))
            case _, ["sessions", session_id]:
                self._retrieved(session_id, answer)
            case "GET", ["memory_stores", store_id, "memories"]:
                if not call.is_filtered:
                    self._listed(store_id, call, answer)
            case "GET", ["memory_stores", store_id, "memories", _]:
                for mount in self.mounts(store_id):
                    mount.retrieved(answer)
            case "POST", ["memory_stores", store_id, "memories", *_]:
                for mount in self.mounts(store_id):
                    mount.uploaded(answer, (call.body or {}).get("content"))

    def failed(self, call: Call, status: int | None, answer: object) -> None:
        """No status means that the answer was lost, or could not be read."""
        match call.method, call.route:
            case "POST", ["environments", _, "work", work_id, "heartbeat"] if status in LEASE_LOST:
                if work_id in self._work:
                    self._work[work_id].is_lost = True
            case "POST", ["memory_stores", store_id, "memories", *_] if call.body:
                error = answer.get("error") if isinstance(answer, dict) else None
                said = error.get("message") if isinstance(error, dict) else None
                for mount in self.mounts(store_id):
                    if status in REFUSALS:
                        mount.refused(call, said or f"HTTP {status}")
                    elif status is None or status == 408 or status >= 500:
                        mount.unanswered(call)

    def _began(self, work: _Work) -> None:
        self._work[work.id] = work
        in_use = {session.work for session in self._sessions.values()}
        for key in [key for key, each in self._work.items() if each not in in_use][:-MAX_IDLE]:
            del self._work[key]

    def _work_for(self, session_id: str) -> _Work | None:
        works = [work for work in reversed(self._work.values()) if not work.is_lost]
        # A process that is handed its work item never polls. Its heartbeat comes first.
        for wanted in session_id, None:
            if work := next((work for work in works if work.session_id == wanted), None):
                work.session_id = session_id
                return work
        return None

    def _retrieved(self, session_id: str, answer: Json) -> None:
        session, work = self.get(session_id), self._work_for(session_id)
        is_next = session and work and session.work not in (work, None)
        if session and is_next and not session.has_folders:
            self._end(session)
        if (session := self.get(session_id)) is None:
            resources = [
                r for r in answer.get("resources") or [] if r.get("type") == "memory_store"
            ]
            stores = {resource["memory_store_id"]: resource for resource in resources}
            tool_calls = ToolCalls(session_id, os.path.abspath(self._workdir))
            session = self._sessions[session_id] = Session(session_id, stores, tool_calls)
            if self._guards.undo:
                self._clear_leftovers(session)
        if session.mounts and not session.has_folders:  # Another work item may have the same id.
            session.has_started = False
        if work and not session.work:
            session.work = work
            session.progress = Progress(session_id, work.id, work.began, work.queued)
        if session.progress:
            session.progress.read_session(answer)
            self._connection.tell(*session.progress.news())
        bare = [each for each in self._sessions.values() if not each.mounts]
        for each in [*[s for s in bare if not s.work][:-MAX_IDLE], *bare[:-MAX_WITHOUT_MOUNT]]:
            self._sessions.pop(each.id, None)

    def _folder_of(self, store: Json) -> str:
        name = store.get("name") or store["memory_store_id"]
        return os.path.abspath(
            store.get("mount_path") or os.path.join(self._workdir, "memory", name)
        )

    def _clear_leftovers(self, session: Session) -> None:
        for folder in map(self._folder_of, session.stores.values()):
            if aside := leftovers.put_aside(folder, self._workdir):
                session.tell_agent(
                    f"an earlier session left {quoted(folder)} behind, perhaps with notes that were"
                    f" never saved. Its files are in {quoted(aside)}."
                )

    def _mount_failure(self, session: Session) -> Message | None:
        """A worker mounts the stores in order, and gives up at the first that it cannot."""
        waiting = [store for key, store in session.stores.items() if key not in session.mounts]
        if session.has_started or not waiting:
            return None
        return mount_failures.diagnose(self._folder_of(waiting[0]))

    def _listed(self, store_id: str, call: Call, answer: Json) -> None:
        if call.query.get("view") == "full" and not call.query.get("page"):
            self._download_begins(store_id)
        memories = [item for item in answer["data"] if item.get("type") == "memory"]
        for mount in self.mounts(store_id):
            mount.listed(call, memories, answer.get("next_page"))

    def _download_begins(self, store_id: str) -> None:
        # A listing names no session. It is the newest one's, of those that are being worked on.
        having = [s for s in reversed(self._sessions.values()) if store_id in s.stores]
        session = max(having, key=lambda s: bool(s.work and not s.work.is_lost), default=None)
        if session is None:
            return
        store = session.stores[store_id]
        folder = self._folder_of(store)
        if not os.path.isdir(folder):
            return
        for other in list(self._sessions.values()):
            if other is not session and any(m.folder == folder for m in other.mounts.values()):
                self._end(other)
        if store_id in session.mounts and session.has_started and session.is_followed:
            session.mounts[store_id].check_between_calls()  # The worker may have found it wiped.
        # An empty folder is a new one: the session's next work item, or the recovery after a wipe.
        if store_id in session.mounts and set(os.listdir(folder)) <= {MARKER[1:]}:
            session.mounts.pop(store_id).end(session.has_gap)
        if store_id not in session.mounts:
            facts = {
                "session_id": session.id,
                "store_id": store_id,
                "access": "read_only" if store.get("access") == "read_only" else "read_write",
                "folder": os.path.basename(folder),
                "name": store.get("name"),
                "instructions": len(store.get("instructions") or ""),
                "stores": len(session.stores),
            }
            mount = Mount(
                next(self._numbers), folder, facts, self._connection, self._guards, self._workdir
            )
            mount.download_begins()
            session.mounts[store_id] = mount
            if session.confinement:
                mount.confined(session.confinement)
        else:
            session.mounts[store_id].download_begins()

    def _end(self, session: Session) -> None:
        del self._sessions[session.id]
        if session.work:
            self._work.pop(session.work.id, None)
        for mount in session.mounts.values():
            mount.end(session.has_gap)
        if session.progress:
            session.progress.stop(self._mount_failure(session))
            self._connection.tell(*session.progress.news())
            self._stopped.append(session.progress.message)
