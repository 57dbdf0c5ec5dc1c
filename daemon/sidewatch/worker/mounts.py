"""What the hook knows of one mounted store, and the messages that tell the daemon of it."""

import contextlib
import os
import time
from typing import Any, NamedTuple

from sidewatch.disk.folder import GONE, Folder
from sidewatch.disk.layout import MARKER, is_plain
from sidewatch.worker import fallback
from sidewatch.worker.api_requests import ApiRequest, Json
from sidewatch.worker.bounds import drop_oldest
from sidewatch.worker.connection import Connection
from sidewatch.worker.folder import StoreFolder
from sidewatch.worker.messages import Message, in_parts, spelt
from sidewatch.worker.observer import Observer
from sidewatch.worker.rules.rule import SECRETS, WriteRule
from sidewatch.worker.served import ServedStore, encoded, sha256_of
from sidewatch.worker.undo import leftovers
from sidewatch.worker.uploads import Uploads

MAX_OPEN_LISTINGS = 8
MAX_NOTES = 2000
"""The most reads, blocked writes and held ones that are kept for a daemon that was away."""


class GuardOptions(NamedTuple):
    """The guards that a hook was asked for."""

    undo: bool = False
    rules: tuple[WriteRule, ...] = ()
    """The user's write rules, and the built-in one if secrets are held."""

    def rules_for(self, *names: str | None) -> list[WriteRule]:
        """Return the write rules that cover the store with this name, folder or id."""
        return [rule for rule in self.rules if rule.covers_store(filter(None, names))]


class _Listing(NamedTuple):
    """A listing that has more pages: when it began, and the known paths that it has not shown."""

    began: float
    unlisted: set[str]


class FollowedMount:
    """One store during one work item, as the hook follows it.

    It takes in the worker's requests about the store, has the folder compared, and tells the daemon
    of both. If the folder is replaced, the daemon hears of that as a new mount.
    """

    def __init__(
        self,
        disk: StoreFolder,
        facts: Message,
        connection: Connection,
        guards: GuardOptions,
        workdir: str,
    ) -> None:
        self.disk, self._facts, self._connection = disk, facts, connection
        self.is_read_only = facts["access"] == "read_only"
        self.rules: list[WriteRule] = []
        self._guards: Message = {"undo": True} if guards.undo and self.is_read_only else {}
        if not self.is_read_only:
            self.rules = guards.rules_for(facts["name"], disk.name, facts["store_id"])
            self._guards = _described(self.rules)
        self.served = ServedStore(for_guard=bool(self._guards))
        undo_in = workdir if "undo" in self._guards else None
        self.observer = Observer(disk, self.served, self.is_read_only, undo_in)
        self.is_shared = False
        """True if another session has the same store, and requests do not say whose they are."""
        self.is_lost = False
        """True if an answer about this store could not be followed. It is compared no more."""
        self._claims, self._is_wiped = guards.undo, False
        self._claim: int | None = None
        self._paths_by_id: dict[str, str] = {}
        self._uploads, self._size = Uploads(), Message()
        self._listings: dict[str | None, _Listing] = {}
        self._notes: dict[object, Message] = {}
        with contextlib.suppress(OSError):
            if marker := disk.read(MARKER).data:
                self.served.keep(marker)
                self.served.announce(MARKER, sha256_of(marker), is_certain=False)
        self._attach()

    def known(self) -> list[Message]:
        """Return all the messages about this mount that a new connection needs, in order."""
        files = [(path, sha256.hex() or None) for path, sha256 in self.served.manifest.history()]
        told = self.observer.known()
        messages = [
            {"type": "attach", **self._facts},
            {"type": "guards", **self._guards},
            *in_parts({"type": "fetched"}, "files", files),
            *self._uploads.known(told),
            *told,
            *self._notes.values(),
        ]
        if self._size:
            messages.append(self._size)
        if self.is_lost:
            messages.append({"type": "lost"})
        return [message | {"mount": self._number} for message in messages]

    @property
    def is_in_place(self) -> bool:
        """Whether the folder that was attached is still the one at the store's path."""
        folder = self.disk.find()
        return folder is not None and folder.identity == self._facts["identity"]

    @property
    def is_heard(self) -> bool:
        """Whether a daemon is connected."""
        return self._connection.is_up

    def confined(self, mechanism: str) -> None:
        if self.is_read_only:
            self._guards["confine"] = mechanism
            self._tell({"type": "guards", **self._guards})

    def lose_track(self) -> None:
        self.is_lost = True
        self._tell({"type": "lost"})

    def listed(self, request: ApiRequest, memories: list[Json], next_page: str | None) -> None:
        """Take in a page of an unfiltered listing. Only the last shows that a memory is gone."""
        page, full, served = request.query.get("page") or None, request.is_download, self.served
        if page is None:
            if len(self._listings) >= MAX_OPEN_LISTINGS:
                self._listings.clear()
            # The listing may be older than a memory that came while it was on its way.
            older = {path for path, v in served.on_server.items() if v.time <= request.began}
            self._listings[None] = _Listing(request.began, older)
        for memory in memories:
            path, sha256 = memory["path"], memory["content_sha256"]
            self._paths_by_id[memory["id"]] = path
            if confirmed := self._uploads.listed(path, sha256):
                served.note(
                    path, bytes.fromhex(sha256), served.content(bytes.fromhex(sha256)) or b""
                )
                self._tell(*confirmed)
        self._fetched(memories if full else self._adopted(memories))
        if (listing := self._listings.pop(page, None)) is None:
            return
        listing.unlisted.difference_update(memory["path"] for memory in memories)
        if next_page:
            self._listings[next_page] = listing
            return
        gone = sorted(path for path in listing.unlisted if self.served.forget(path))
        self._announce([(path, GONE) for path in gone])
        self._tell(*self._uploads.all_listed(listing.began))
        self._tell_size()

    def retrieved(self, memory: Json, calls: list[Message]) -> None:
        """Take in a memory that the worker has fetched, after a look at the file it replaces."""
        # A worker writes to the path that was listed, also if the memory was renamed since.
        path: str = self._paths_by_id.get(memory["id"]) or memory["path"]
        if is_plain(path) and (folder := self._folder_in_use()) and self.is_in_place:
            self._tell(*self.observer.check_path(folder, path, calls))
        self._fetched([memory | {"path": path}])

    def uploaded(self, memory: Json, content: object) -> None:
        path = self._paths_by_id[memory["id"]] = memory["path"]
        sha256 = memory["content_sha256"]
        self.served.note(path, bytes.fromhex(sha256), _bytes(content) or b"")
        self._tell(self._uploads.uploaded(path, sha256))

    def deleted(self, request: ApiRequest) -> None:
        if not self.is_read_only:
            self.served.forget(self.path_of(request))

    def refused(self, request: ApiRequest, reason: str) -> None:
        if upload := self._upload(request):
            self._tell(self._uploads.refused(*upload, reason))

    def unanswered(self, request: ApiRequest) -> None:
        if upload := self._upload(request):
            self.served.keep(_bytes(request.body["content"]) or b"")
            self._tell(self._uploads.unanswered(*upload))

    def path_of(self, request: ApiRequest) -> str:
        """The path of the memory that a request writes or deletes. Empty if that is not known."""
        return str((request.body or {}).get("path") or self.path_before(request))

    def path_before(self, request: ApiRequest) -> str:
        """The path that the memory has now, if a request names one by its id."""
        return self._paths_by_id.get("".join(request.route[3:]), "")

    def check_between_calls(self, calls: list[Message]) -> None:
        """Compare the store at a sync, unless a running call may be half-way through a write."""
        if (self.is_read_only or not calls) and self._folder_in_use():
            self.check(calls)

    def before_call(self, is_alone: bool) -> None:
        """Note that a tool call begins. If no other runs, undo what was written since the last."""
        observer = self.observer
        observer.has_run_tools = observer.is_stale = True
        if (folder := self.disk.find()) and self.is_in_place:
            observer.comparison.follow_pulls(folder)
            if observer.undo and is_alone and not self.is_shared:
                self._tell(*observer.check_before_call(folder))

    def before_result(self, calls: list[Message]) -> None:
        """Compare the store. A result proves that the session goes on, so this is no teardown."""
        self.observer.has_run_tools = self.observer.is_stale = True
        self.check(calls, thorough=False)
        self._tell_size()
        self._tell({"type": "compared", "number": 0, "before_result": True})

    def note(self, key: object, kind: str, **fields: Any) -> None:
        """Tell the daemon something once."""
        if key not in self._notes:
            self._notes[key] = {"type": kind, **fields}
            self._tell(self._notes[key])
            drop_oldest(self._notes, MAX_NOTES)

    def has_noted(self, key: object) -> bool:
        return key in self._notes

    def end(self) -> None:
        self._detach()
        self.served.close()
        self.disk.close()
        self.observer.comparison.close()
        if self.observer.undo:
            self.observer.undo.close()

    def check(self, calls: list[Message], thorough: bool = True) -> None:
        """Compare the store. Call it only where the teardown cannot have begun."""
        self.observer.sends_content = self._number in self._connection.unseen
        if not (self.is_in_place or self._is_wiped):
            self._is_wiped = True
            self._tell(*self.observer.note_wipe(calls))
        if (folder := self.disk.find()) is None:
            self.observer.is_stale = False
            return
        if not self.is_in_place:
            self._detach()
            self.observer.start_over()
            self._notes.clear()
            self._attach()
        self._is_wiped = False
        # No worker syncs a writable folder without its marker, so what goes from it is not deleted.
        if self.is_read_only or os.path.lexists(self.disk.path + MARKER):
            self._tell(*self.observer.check(folder, calls, thorough))

    def _attach(self) -> None:
        connection, folder, root = self._connection, self.disk.find(), os.stat(self.disk.root)
        assert folder
        self.observer.comparison.watch(folder)
        self._number, self._is_wiped = connection.next_number(), False
        self._facts |= {"identity": folder.identity, "began": time.time()}
        self._facts["root_identity"] = f"{root.st_dev}:{root.st_ino}"
        self._claim = leftovers.claim(self.disk.path) if self._claims else None
        self._guards |= {"claimed": True} if self._claim is not None else {}
        connection.tell(*self.known())

    def _detach(self) -> None:
        self._tell_size()
        checked = self.observer.saw_everything and not self.is_lost
        self._tell(end := {"type": "end", "checked": checked})
        self._connection.mount_ended(self._number, [*self.known(), end | {"mount": self._number}])
        if self._claim is not None:
            os.close(self._claim)

    def _tell(self, *messages: Message) -> None:
        if not self._connection.is_up:
            fallback.log_findings(self._facts, messages)
        self._connection.tell(*(message | {"mount": self._number} for message in messages))

    def _tell_size(self) -> None:
        sizes = [version.size for version in self.served.on_server.values()]
        size = {"type": "size", "files": len(sizes), "bytes": sum(sizes)}
        if (size := size | {"largest": max(sizes, default=0)}) != self._size:
            self._size = size
            self._tell(size)

    def _folder_in_use(self) -> Folder | None:
        """The folder, if it has its marker. Without that, a sync may be part of a teardown."""
        if self.is_shared or self.is_lost or not os.path.lexists(self.disk.path + MARKER):
            return None
        return self.disk.find()

    def _adopted(self, memories: list[Json]) -> list[Json]:
        """The listed versions that a change left on disk. A worker does not fetch those."""
        adopted = []
        for memory in memories:
            file = self.observer.written.get(memory["path"])
            last = self.served.on_server.get(memory["path"])
            is_listed = file and file.sha256.hex() == memory["content_sha256"]
            if file and file.data and is_listed and not (last and last.sha256 == file.sha256):
                adopted.append(memory | {"content": file.data.decode(errors="replace")})
        return adopted

    def _fetched(self, memories: list[Json]) -> None:
        files = [(memory["path"], bytes.fromhex(memory["content_sha256"])) for memory in memories]
        for memory, (path, sha256) in zip(memories, files, strict=True):
            # Workers take a null content for an empty one.
            self.served.note(path, sha256, _bytes(memory.get("content")) or b"")
        self._announce(files)

    def _announce(self, files: list[tuple[str, bytes]]) -> None:
        """Allow these versions on disk, and tell the daemon. Workers write only plain paths."""
        files = [(path, sha256) for path, sha256 in files if is_plain(path) and path != MARKER]
        is_certain = bool(self.observer.undo) and not self.is_shared
        for path, sha256 in files:
            self.served.announce(path, sha256, is_certain)
        spelt_files = [(path, sha256.hex() or None) for path, sha256 in files]
        self._tell(*in_parts({"type": "fetched"}, "files", spelt_files))

    def _upload(self, request: ApiRequest) -> tuple[str, str] | None:
        path, content = self.path_of(request), _bytes(request.body.get("content"))
        if content is None or not path.startswith("/"):
            return None
        return spelt(path), sha256_of(content).hex()


def _described(rules: list[WriteRule]) -> Message:
    """The fields of `guards` that tell of these rules."""
    own = [rule for rule in rules if rule is not SECRETS]
    fields = {
        "hold_secrets": SECRETS in rules,
        "write_rules": [rule.name for rule in own if not rule.report_only],
        "reporting_rules": [rule.name for rule in own if rule.report_only],
        "patterns": [(r.name, r.pattern.pattern, r.pattern.check) for r in own if r.pattern],
    }
    return {name: value for name, value in fields.items() if value}


def _bytes(content: object) -> bytes | None:
    return encoded(content) if isinstance(content, str) else None
