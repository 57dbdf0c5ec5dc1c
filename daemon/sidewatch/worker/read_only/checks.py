"""Check a read_only store, tell the daemon what differs, and undo it if that was asked for."""

import base64
import itertools
import os
import time
from collections import deque
from collections.abc import Iterator

from sidewatch.worker.connection import Connection
from sidewatch.worker.folder import MAX_DEPTH, Folder
from sidewatch.worker.messages import PATHS_PER_LINE, Message, in_parts, short, spelt
from sidewatch.worker.read_only.comparison import CTIME_SLACK, MAX_STRAYS, Comparison, Difference
from sidewatch.worker.read_only.undo import Undo
from sidewatch.worker.served import MARKER, Served

MAX_CHANGES = 1000
"""That get a message each, of those found at once."""
CONTENT_BYTES = 1024 * 1024
"""That is sent for the changes found at once."""
MAX_KEPT_MESSAGES, MAX_KEPT_CONTENT = 2 * MAX_CHANGES, 2 * CONTENT_BYTES
"""For a daemon that was away. The latest are kept."""


class Checks:
    def __init__(
        self,
        number: int,
        folder: Folder,
        served: Served,
        connection: Connection,
        undo: bool,
        workdir: str,
    ) -> None:
        self.comparison = Comparison(folder, served, strict=undo)
        self.undone: dict[str, bool] = {}
        """Paths that the agent has not been told of yet, and whether each is back."""
        self.put_aside: list[str] = []
        """The folders that hold what undo took away at those paths."""
        self._number, self._folder, self._connection = number, folder, connection
        self._undo = Undo(folder, served, self.comparison, workdir) if undo else None
        self._content_bytes = CONTENT_BYTES if undo else 0
        self._numbers = itertools.count(1)
        self._kept: deque[Message] = deque(maxlen=MAX_KEPT_MESSAGES)
        self._checked = time.time()
        self._told_missing: set[str] = set()
        self._has_run_tools = self._is_stale = self._dropped_some = False

    @property
    def saw_everything(self) -> bool:
        """Whether all that the tools left behind has been told, also to a daemon that was away."""
        is_whole = self.comparison.was_whole and not self._is_stale and not self._dropped_some
        return is_whole or not (self._has_run_tools or self._kept)

    def tool_begins(self, is_alone: bool) -> None:
        """Undo keeps it from reading what a background job has written since the last result."""
        self._has_run_tools = self._is_stale = True
        self.comparison.follow_pulls()
        if self._undo and is_alone:
            began = time.time()
            self._handle(self.comparison.writes(self._content_bytes))
            if self.comparison.was_whole:  # So the call before is no candidate for what follows.
                self._checked = began

    def known(self) -> list[Message]:
        return [*self._kept, *self._missing(self._told_missing)]

    def found(self) -> dict[str, Message]:
        """The last change of each path that left a file there."""
        return {message["path"]: message for message in self._kept if message.get("sha256")}

    def check(self, thorough: bool = False) -> None:
        """`thorough` looks at every file, also if inotify has seen nothing."""
        began, self._is_stale = time.time(), False
        for _ in range(MAX_DEPTH):
            differences = self.comparison.differences(self._content_bytes, thorough)
            failed = self._handle(differences)
            # A folder that had no permissions may hide more.
            if failed or not any(each.is_folder and each.mode is not None for each in differences):
                break
        if self._undo:
            self._undo.finish_pulls()
        self._checked = began

    def check_for_result(self) -> None:
        self._has_run_tools = True
        self.check()

    def check_path(self, path: str) -> None:
        """Before a pull replaces it. The rest of a wider change is part of the same story."""
        found = self.comparison.differences_at(path, self._content_bytes)
        if found and found[0].operation == "delete":
            found += self.comparison.differences(self._content_bytes)
        self._handle(found)

    def newly_missing(self) -> list[Message]:
        """Daemons that do not know `changed` need this to tell a delete from the teardown."""
        missing = set(self.comparison.missing)
        new, self._told_missing = missing - self._told_missing, missing
        return self._missing(new)

    def _missing(self, paths: set[str]) -> list[Message]:
        result = {"type": "result", "mount": self._number}
        if MARKER in paths and not os.path.isdir(self._folder.path):
            return [result | {"wiped": True}]
        return in_parts(result, "missing", sorted(paths))

    def _handle(self, differences: list[Difference]) -> dict[str, str]:
        if not differences:
            return {}
        changes = list(self._changes(differences))
        if len(changes) > MAX_CHANGES:
            changes[MAX_CHANGES - 1]["omitted"] = len(changes) - MAX_CHANGES
        for change in changes[:MAX_CHANGES]:
            self._tell("changed", number=next(self._numbers), undoing=bool(self._undo), **change)
        if not self._undo:
            return {}
        self._connection.flush()  # The daemon must know of the repair before it sees it.
        failed = self._undo.repair(differences)
        reasons = [(spelt(path or "/"), short(why)) for path, why in failed.items()]
        if changes and changes[0]["path"] == "/" and reasons:
            reasons.insert(0, ("/", reasons[0][1]))
        if changes:
            self._tell("undone", failed=reasons[: PATHS_PER_LINE // 4])
        if len(self.undone) < MAX_STRAYS:
            self.undone |= {each.path: each.path not in failed for each in differences}
            if self._undo.aside.folder:
                self.put_aside.append(self._undo.aside.folder)
        self._drop_old_content()
        return failed

    def _changes(self, differences: list[Difference]) -> Iterator[Message]:
        """One for each thing that was done: a rename is one change, and so is a wipe."""
        deleted = {d.path: d for d in differences if d.operation == "delete"}
        by_inode = {d.inode: d for d in deleted.values() if d.inode}
        changes = []
        for each in differences:
            if each.operation == "delete" or (each.is_folder and each.mode is None):
                continue
            change = self._change(each)
            origin = by_inode.get(each.inode or 0) if each.operation == "create" else None
            # A new file may get the inode of one that was just deleted, but not its content.
            if origin and origin.sha256 == each.sha256 and deleted.pop(origin.path, None):
                change |= {"operation": "rename", "path": origin.path, "renamed_to": change["path"]}
            changes.append(change)
        if MARKER in deleted:
            self.comparison.may_recover = True
        is_gone = MARKER in deleted and not os.path.isdir(self._folder.path)
        if is_gone or (len(deleted) > 1 and not self.comparison.has_memories):
            self.comparison.may_recover = True
            yield self._change(Difference("", "delete"))
        else:
            yield from map(self._change, deleted.values())
        yield from changes

    def _change(self, difference: Difference) -> Message:
        now = time.time()
        start, end = min(self._checked, now), now
        if difference.ctime and start - CTIME_SLACK <= difference.ctime <= now:
            start = max(start, difference.ctime - CTIME_SLACK)
            end = min(end, max(start, difference.ctime) + CTIME_SLACK)
        change: Message = {"path": spelt(difference.path or "/"), "window": (start, end)}
        change["operation"] = difference.operation
        if difference.sha256 and difference.operation != "delete":
            change["sha256"] = difference.sha256
        if difference.mode is not None:
            change["mode"] = difference.mode
        elif self._undo and difference.content is not None:
            change["content"] = base64.b64encode(difference.content).decode()
        return change

    def _tell(self, kind: str, **fields: object) -> None:
        self._dropped_some |= len(self._kept) == MAX_KEPT_MESSAGES
        self._kept.append({"type": kind, "mount": self._number, **fields})
        self._connection.tell(self._kept[-1].copy())

    def _drop_old_content(self) -> None:
        size = 0
        for message in reversed(self._kept):
            size += len(message.get("content", ""))
            if size > MAX_KEPT_CONTENT:
                message.pop("content", None)
