"""Follow a worker's API calls from work item to session to mounted store."""

import hashlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sidewatch.worker.connection import Message
from sidewatch.worker.mounts import MARKER, Mount

MAX_IDLE = 64
"""Of sessions that have no mount, and of work items, that are remembered."""
REFUSALS = (400, 403, 413, 422)
SILENT_SECONDS = 900
_RESULTS = ("user.tool_result", "user.custom_tool_result")
_FILTERS = ("path_prefix", "depth")

Json = dict[str, Any]


@dataclass
class Call:
    method: str
    route: list[str]
    """The segments of the path after /v1/."""
    query: Mapping[str, Any]
    body: Any

    @property
    def needs_answer(self) -> bool:
        match self.method, self.route:
            case "GET", ["sessions", _] | ["environments", _, "work", "poll"]:
                return True
            case "GET" | "POST", ["memory_stores", _, "memories", *_]:
                return True
        return False


@dataclass
class _Session:
    id: str
    stores: dict[str, Json]
    mounts: dict[str, Mount] = field(default_factory=dict)
    has_gap: bool = False
    heard: float = field(default_factory=time.monotonic)

    @property
    def is_over(self) -> bool:
        """A worker that loses its lease tears down, and sends no stop."""
        doubtful = self.has_gap or time.monotonic() - self.heard > SILENT_SECONDS
        return doubtful and not any(os.path.isdir(m.folder) for m in self.mounts.values())


class Sessions:
    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}
        self._work: dict[str, str | None] = {}
        """The session of each work item, once it is known."""
        self._numbers = itertools.count(1)

    def missed_something(self) -> None:
        for session in self._sessions.values():
            session.has_gap = bool(session.mounts)

    def known(self) -> Iterator[Message]:
        for session in self._sessions.values():
            if session.has_gap:  # Staying away shows as a lost hook. A gap would page falsely.
                raise ConnectionAbortedError
            for mount in session.mounts.values():
                yield from mount.known()

    def before(self, call: Call) -> Iterator[Message]:
        match call.method, call.route:
            case "GET", ["environments", _, "work", "poll"]:
                for session in [s for s in self._sessions.values() if s.is_over]:
                    yield from self._end(session.id)
            case "POST", ["environments", _, "work", work_id, "heartbeat"]:
                if work_id not in self._work:
                    self._began(work_id, None)
                elif held := self._sessions.get(self._work[work_id] or ""):
                    held.heard = time.monotonic()
            case "POST", ["environments", _, "work", work_id, "stop"]:
                yield from self._end(self._work.pop(work_id, None))
            case _, ["sessions", session_id, *_] if session_id in self._sessions:
                events = call.body.get("events") if isinstance(call.body, dict) else None
                is_result = any(event.get("type") in _RESULTS for event in events or ())
                for mount in self._sessions[session_id].mounts.values():
                    if is_result:
                        yield from mount.result()
                    else:
                        mount.look()

    def after(self, call: Call, answer: Any) -> Iterator[Message]:
        match call.route:
            case ["environments", _, "work", "poll"] if answer:
                session_id = (answer.get("data") or {}).get("id")
                self._began(answer["id"], session_id)
            case ["sessions", session_id]:
                self._retrieved(session_id, answer.get("resources") or [])
            case ["memory_stores", store_id, "memories"] if call.method == "GET":
                if all(call.query.get(name) in (None, "", "/", 0, "0") for name in _FILTERS):
                    yield from self._listed(store_id, call.query, answer)
            case ["memory_stores", store_id, "memories", *_]:
                for mount in self._mounts(store_id):
                    if call.method == "GET":
                        yield from mount.retrieved(answer)
                    else:
                        yield mount.uploaded(answer)

    def failed(self, call: Call, status: int, answer: Any) -> Iterator[Message]:
        match call.method, call.route:
            case "POST", ["memory_stores", store_id, "memories", *memory_id] if status in REFUSALS:
                content = str(call.body.get("content")).encode(errors="replace")
                sha256 = hashlib.sha256(content).hexdigest()
                error = answer.get("error") if isinstance(answer, dict) else None
                said = error.get("message") if isinstance(error, dict) else None
                reason = str(said or f"HTTP {status}")[:200]
                for mount in self._mounts(store_id):
                    yield from mount.refused(
                        call.body.get("path"), "".join(memory_id), sha256, reason
                    )

    def _began(self, work_id: str, session_id: str | None) -> None:
        self._work[work_id] = session_id
        idle = [key for key, held in self._work.items() if held not in self._sessions]
        for key in idle[:-MAX_IDLE]:
            del self._work[key]

    def _retrieved(self, session_id: str, resources: list[Json]) -> None:
        stores = {r["memory_store_id"]: r for r in resources if r.get("type") == "memory_store"}
        self._sessions.setdefault(session_id, _Session(session_id, stores))
        # A process that is handed its work item never polls. Its heartbeat comes first.
        unclaimed = [key for key, held in self._work.items() if held is None]
        if unclaimed and session_id not in self._work.values():
            self._work[unclaimed[-1]] = session_id
        for key in [key for key, held in self._sessions.items() if not held.mounts][:-MAX_IDLE]:
            del self._sessions[key]

    def _listed(self, store_id: str, query: Mapping[str, Any], answer: Json) -> Iterator[Message]:
        page, full = query.get("page") or None, query.get("view") == "full"
        if full and page is None:
            yield from self._download_begins(store_id)
        memories = [item for item in answer["data"] if item.get("type") == "memory"]
        for mount in self._mounts(store_id):
            yield from mount.listed(page, answer.get("next_page"), memories, full)

    def _download_begins(self, store_id: str) -> Iterator[Message]:
        # A listing names no session. It is the newest one's, of those that are being worked on.
        having = [s for s in reversed(self._sessions.values()) if store_id in s.stores]
        session = max(having, key=lambda s: s.id in self._work.values(), default=None)
        if session is None:
            return
        store = session.stores[store_id]
        default = os.path.join("memory", store.get("name") or store_id)
        folder = os.path.abspath(store.get("mount_path") or default)
        if not os.path.isdir(folder):
            return
        for other in having:
            held = other.mounts.get(store_id)
            if other is not session and held and held.folder == folder:
                yield from self._end(other.id)
        # An empty folder is a new one: the session's next work item, or the recovery after a wipe.
        if store_id in session.mounts and set(os.listdir(folder)) <= {MARKER[1:]}:
            yield session.mounts.pop(store_id).end()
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
            session.mounts[store_id] = Mount(next(self._numbers), folder, facts)
        yield session.mounts[store_id].download_begins()

    def _mounts(self, store_id: str) -> list[Mount]:
        return [s.mounts[store_id] for s in self._sessions.values() if store_id in s.mounts]

    def _end(self, session_id: str | None) -> Iterator[Message]:
        if session := self._sessions.pop(session_id or "", None):
            yield from (mount.end() for mount in session.mounts.values())
