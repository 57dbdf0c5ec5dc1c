"""What the hook knows of one mounted store, and the messages that tell the daemon of it."""

import base64
import contextlib
import math
import os
import time
from typing import Any, NamedTuple

from sidewatch.worker import leftovers
from sidewatch.worker.calls import Call, Json
from sidewatch.worker.connection import Connection
from sidewatch.worker.folder import Folder, is_plain
from sidewatch.worker.messages import Message, in_parts, spelt
from sidewatch.worker.read_only.checks import Checks
from sidewatch.worker.served import MARKER, Served, Version, encoded, sha256_of
from sidewatch.worker.uploads import Uploads

MAX_OPEN_LISTINGS = 8
MAX_NOTES = 2000
"""Of reads and blocked writes, that are kept for a daemon that was away."""


class Guards(NamedTuple):
    undo: bool = False
    hold_secrets: bool = False


class _Listing(NamedTuple):
    began: float
    unlisted: set[str]


class Mount:
    def __init__(
        self,
        number: int,
        folder: str,
        facts: Message,
        connection: Connection,
        guards: Guards,
        workdir: str,
    ) -> None:
        self.folder, self.disk = folder, Folder(folder)
        self.is_read_only = facts["access"] == "read_only"
        guard = "undo" if self.is_read_only else "hold_secrets"
        self._guards: Message = {guard: True} if getattr(guards, guard) else {}
        self.served = Served(keeps_copies=bool(self._guards))
        self._claim = leftovers.claim(self.disk) if guards.undo else None
        if self._claim is not None:
            self._guards["claimed"] = True
        self.checked_for_secrets = time.time()
        """Hold has looked at every file that changed before this time."""
        self.on_server: dict[str, Version] = {}
        """The last version of each memory that the worker was given or has uploaded."""
        self._paths_by_id: dict[str, str] = {}
        self.is_shared = False
        """Another session has the same store, and a request does not say whose it is."""
        self.checks: Checks | None = None
        if self.is_read_only:
            self.checks = Checks(number, self.disk, self.served, connection, guards.undo, workdir)
        self._number, self._facts, self._connection = number, facts, connection
        self._began = time.time()
        self._uploads = Uploads(number)
        self._listings: dict[str | None, _Listing] = {}
        self._notes: dict[object, Message] = {}
        with contextlib.suppress(OSError):
            if (marker := self.disk.read(MARKER)) and marker.content is not None:
                version = self.served.version(sha256_of(marker.content), marker.content)
                self.served.add(MARKER, version, math.inf)
                self.served.settle(MARKER)

    def known(self) -> list[Message]:
        return [
            *self._opening(),
            *in_parts(self._message("fetched"), "files", self.served.history()),
            *self._uploads.known(),
            *(self.checks.known() if self.checks else ()),
            *self._notes.values(),
        ]

    def download_begins(self) -> None:
        root = os.stat(os.path.dirname(self.folder))
        self._facts |= {"device": str(root.st_dev), "inode": str(root.st_ino)}
        self._connection.tell(*self._opening())

    def confined(self, mechanism: str) -> None:
        if self.is_read_only:
            self._guards["confine"] = mechanism
            self._connection.tell(self._message("guards", **self._guards))

    def listed(self, call: Call, memories: list[Json], next_page: str | None) -> None:
        """One page of an unfiltered listing. Only the last one can show that a memory is gone."""
        page, full = call.query.get("page") or None, call.query.get("view") == "full"
        if page is None:
            if len(self._listings) >= MAX_OPEN_LISTINGS:
                self._listings.clear()
            if not full:
                self.check_between_calls()
                self._connection.tell(self._message("listed"))
            # The listing may be older than a memory that came while it was on its way.
            older = {path for path, v in self.on_server.items() if v.time <= call.began}
            self._listings[None] = _Listing(call.began, older)
        for memory in memories:
            path, sha256 = memory["path"], memory["content_sha256"]
            self._paths_by_id[memory["id"]] = path
            if confirmed := self._uploads.listed(path, sha256):
                self.on_server[path] = self.served.version(sha256, None)
                self._connection.tell(*confirmed)
        self._fetched(memories if full else self._adopted(memories))
        if (listing := self._listings.pop(page, None)) is None:
            return
        listing.unlisted.difference_update(memory["path"] for memory in memories)
        if next_page:
            self._listings[next_page] = listing
        else:
            self._deleted(listing.unlisted)
            self._connection.tell(*self._uploads.all_listed(listing.began))

    def retrieved(self, memory: Json) -> None:
        # A worker writes to the path that was listed, also if the memory was renamed since.
        path: str = self._paths_by_id.get(memory["id"]) or memory["path"]
        if self.checks and self._is_in_use() and is_plain(path):
            self.checks.check_path(path)
        self._fetched([memory | {"path": path}])

    def uploaded(self, memory: Json, content: object) -> None:
        path = self._paths_by_id[memory["id"]] = memory["path"]
        sha256, sent = memory["content_sha256"], _bytes(content)
        self.on_server[path] = self.served.version(sha256, sent, self.on_server.get(path))
        self._connection.tell(self._uploads.uploaded(path, sha256))

    def path_of(self, call: Call) -> str:
        """Of the memory that a request writes or deletes. Empty if that is not known."""
        named = (call.body or {}).get("path")
        return str(named or self._paths_by_id.get("".join(call.route[3:]), ""))

    def refused(self, call: Call, reason: str) -> None:
        if upload := self._upload(call):
            self._connection.tell(self._uploads.refused(*upload, reason))

    def unanswered(self, call: Call) -> None:
        if upload := self._upload(call):
            self._connection.tell(self._uploads.unanswered(*upload))

    def check_between_calls(self) -> None:
        if self.checks and self._is_in_use():
            self.checks.check(thorough=True)
            self._connection.tell(*self.checks.newly_missing())

    def before_result(self) -> None:
        """A tool result proves that the session goes on, so a missing folder is no teardown."""
        missing, result = [], self._message("result")
        if self.checks:
            self.checks.check_for_result()
            missing, result["compared"] = self.checks.newly_missing(), self.checks.saw_everything
        self._connection.tell(*(missing or [result]))

    def note(self, key: object, kind: str, **fields: Any) -> None:
        """Tell the daemon something once."""
        if key not in self._notes:
            self._notes[key] = self._message(kind, **fields)
            self._connection.tell(self._notes[key])
            if len(self._notes) > MAX_NOTES:
                del self._notes[next(iter(self._notes))]

    def end(self, incomplete: bool = False) -> None:
        attach, *rest = self.known()
        times = {"began": self._began, "ended": time.time()}
        ended = attach | {"type": "ended", **times, "incomplete": incomplete}
        checked = bool(self.checks and self.checks.saw_everything and not incomplete)
        end, connection = (
            self._message("end", checked=checked, time=times["ended"]),
            self._connection,
        )
        connection.tell(end)
        connection.ended.keep(self._number, [ended, *rest, end], connection.is_up)
        self.served.close()
        if self._claim is not None:
            os.close(self._claim)
        if self.checks:
            self.checks.comparison.close()

    def _is_in_use(self) -> bool:
        """A worker syncs only a folder that has its marker. Otherwise this may be a teardown."""
        return not self.is_shared and os.path.lexists(self.folder + MARKER)

    def _opening(self) -> list[Message]:
        guards = [self._message("guards", **self._guards)] if self._guards else []
        return [self._message("attach", **self._facts), *guards]

    def _adopted(self, memories: list[Json]) -> list[Json]:
        """A worker does not fetch a version that it finds on disk, whoever put it there."""
        found = self.checks.found() if self.checks else {}
        adopted = []
        for memory in memories:
            change, last = found.get(memory["path"]), self.on_server.get(memory["path"])
            sha256 = memory["content_sha256"]
            if change and change["sha256"] == sha256 and not (last and last.sha256 == sha256):
                content = change.get("content")
                text = content and base64.b64decode(content).decode(errors="replace")
                adopted.append(memory | {"content": text})
        return adopted

    def _fetched(self, memories: list[Json]) -> None:
        for memory in memories:
            path, content = memory["path"], _bytes(memory.get("content"))
            version = self.served.version(
                memory["content_sha256"].lower(), content, self.on_server.get(path)
            )
            self.on_server[path] = version
            self._serve(path, version)
        files = [(memory["path"], memory["content_sha256"]) for memory in memories]
        self._connection.tell(*in_parts(self._message("fetched"), "files", files))

    def _deleted(self, paths: set[str]) -> None:
        gone = sorted(path for path in paths if self.on_server.pop(path, None))
        for path in gone:
            self._uploads.taken.pop(path, None)
            self._serve(path, None)
        if gone:
            self._paths_by_id = {key: p for key, p in self._paths_by_id.items() if p not in paths}
        files = [(path, None) for path in gone]
        self._connection.tell(*in_parts(self._message("fetched"), "files", files))

    def _serve(self, path: str, version: Version | None) -> None:
        if path == MARKER or not is_plain(path):  # No worker writes these.
            return
        if not self.is_read_only:  # Nothing compares it, so the last pull is taken to have arrived.
            self.served.settle(path)
        # What may be meant for another session is allowed here, and never written in its place.
        self.served.add(path, version, math.inf if self.is_shared else time.monotonic())

    def _upload(self, call: Call) -> tuple[str, str] | None:
        path, content = self.path_of(call), _bytes(call.body.get("content"))
        if content is None or not path.startswith("/"):
            return None
        return spelt(path), sha256_of(content)

    def _message(self, kind: str, **fields: Any) -> Message:
        return {"type": kind, "mount": self._number, **fields}


def _bytes(content: object) -> bytes | None:
    return encoded(content) if isinstance(content, str) else None
