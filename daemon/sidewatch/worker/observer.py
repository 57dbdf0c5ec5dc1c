"""The hook as an observer: compare a store at the right moments, report it, and have it undone."""

import base64
import time
from collections import deque

from sidewatch.disk.folder import MAX_DEPTH, File, Folder
from sidewatch.disk.layout import WHOLE_STORE
from sidewatch.worker.bounds import drop_oldest
from sidewatch.worker.comparison import CTIME_SLACK, Comparison, Difference
from sidewatch.worker.folder import StoreFolder
from sidewatch.worker.messages import Message, short, spelt
from sidewatch.worker.served import ServedStore
from sidewatch.worker.undo.repair import Undo

MAX_CHANGES = 1000
"""The most changes that one comparison reports one by one."""
CONTENT_BYTES, FILE_CONTENT_BYTES = 1024 * 1024, 200 * 1024
"""The most content that one comparison sends: in all, and of one file."""
MAX_KEPT_MESSAGES, MAX_KEPT_CONTENT = 2 * MAX_CHANGES, 2 * CONTENT_BYTES
"""The most that is kept for a daemon that was away. The latest stay."""


class Observer:
    """Finds the changes to one store. Each method returns the messages that tell of them."""

    def __init__(
        self, disk: StoreFolder, served: ServedStore, is_read_only: bool, undo_in: str | None
    ) -> None:
        """`undo_in` is the workdir, if changes are to be undone."""
        self.comparison = Comparison(served, is_read_only, strict=undo_in is not None)
        self.undo = None if undo_in is None else Undo(disk, served, self.comparison, undo_in)
        self.sends_content = False
        """Whether the daemon has asked for the content of changes."""
        self.written: dict[str, File] = {}
        """The last file that a change left at each path of a read_only store."""
        self.has_run_tools = self.is_stale = False
        self._wiped_during: set[str] = set()
        """The ids of the tool calls that were running when the store was last found wiped.

        A comparison during one `rm -r` finds the files gone, and the next finds the folder gone.
        Under the same calls, the second is not reported.
        """
        self._disk, self._served, self._is_read_only = disk, served, is_read_only
        self._kept: deque[list[Message]] = deque()
        self._number, self._checked, self._dropped_some = 0, time.time(), False

    @property
    def saw_everything(self) -> bool:
        """Whether all that the tools left behind has been told, also to a daemon that was away."""
        is_whole = self.comparison.was_whole and not (self.is_stale or self._dropped_some)
        return is_whole or not (self.has_run_tools or self._kept)

    def known(self) -> list[Message]:
        return [message for messages in self._kept for message in messages]

    def start_over(self) -> None:
        """Forget the kept messages, when a new folder makes the store a new mount."""
        self._kept.clear()
        self._dropped_some, self._wiped_during = False, set()

    def check(self, folder: Folder, calls: list[Message], thorough: bool) -> list[Message]:
        """Compare the whole store. `calls` are those that may have changed it."""
        began, self.is_stale, messages = time.time(), False, []
        for _ in range(MAX_DEPTH):
            differences = self.comparison.differences(folder, thorough)
            messages += self._report(differences, calls)
            # A folder that had no permissions may hide more.
            if not any(each.kind == "mode" and each.file.kind == "folder" for each in differences):
                break
        if self.undo:
            self.undo.finish_pulls()
        self._checked = began
        return messages

    def check_before_call(self, folder: Folder) -> list[Message]:
        """Undo what a background job has written since the last result, before a call reads it."""
        began = time.time()
        messages = self._report(self.comparison.differences(folder, deletes=False), [])
        self._checked = began if self.comparison.was_whole else self._checked
        return messages

    def check_path(self, folder: Folder, path: str, calls: list[Message]) -> list[Message]:
        """Compare one path before a pull replaces it. If it is gone, it may be part of a rename."""
        found = self.comparison.examine(folder, [path])
        if found and not found[0].file.sha256 and self._is_read_only:
            found += self.comparison.differences(folder)
        return self._report(found, calls)

    def note_wipe(self, calls: list[Message]) -> list[Message]:
        """Report that the store's folder is gone, or that another is in its place."""
        gone, self.is_stale = self.comparison.all_gone(), False
        return self._report(gone, calls, is_wipe=True) if self._is_read_only else []

    def _report(
        self, differences: list[Difference], calls: list[Message], is_wipe: bool = False
    ) -> list[Message]:
        told = [each for each in differences if each.kind != "folder"]
        deletes = sum(each.kind == "content" and not each.file.sha256 for each in told)
        if self._is_read_only and 1 < deletes == len(told):
            is_wipe |= not self.comparison.has_memories
        if self._is_read_only:
            self.written |= {d.path: d.file for d in told[:MAX_CHANGES] if d.kind == "content"}
            drop_oldest(self.written, MAX_CHANGES)
        wrong = [each for each in differences if each.kind != "served"]
        failures = self.undo.repair(wrong) if self.undo and wrong else {}
        if is_wipe:
            failures[""] = next(iter(failures.values()), "")
            running = {call["tool_call_id"] for call in calls}
            is_repeat = running and running == self._wiped_during and not failures[""]
            told = [] if is_repeat else [Difference("", "content", File("nothing"))]
            self._wiped_during = running
        if not told:
            return []
        messages, room = [], CONTENT_BYTES if self.undo or self.sends_content else 0
        for each in told[:MAX_CHANGES]:
            messages.append(self._changed(each, failures.get(each.path), room))
            room -= sum(map(len, messages[-1].get("contents", ())))
        self._number += 1
        compared = {"type": "compared", "number": self._number, "calls": calls}
        messages.append(compared | {"omitted": len(told) - len(messages)})
        self._keep([dict(message) for message in messages])
        return messages

    def _changed(self, difference: Difference, failure: str | None, room: int) -> Message:
        path, kind, file, before = difference
        start, end = min(self._checked, now := time.time()), now
        if file.sha256 and start - CTIME_SLACK <= file.changed <= now:
            start = max(start, file.changed - CTIME_SLACK)
            end = min(end, max(start, file.changed) + CTIME_SLACK)
        change: Message = {"type": "changed", "path": spelt(path or WHOLE_STORE)}
        change |= {"window": (start, end), "before": before.hex() or None}
        if kind == "mode":
            change |= {"mode": file.mode, "before": None}
        elif file.sha256:
            change |= {"sha256": file.sha256.hex(), "kind": file.kind, "size": file.size}
            change["is_text"] = file.is_text
        if kind == "served":
            return change | {"served": True}
        if self.undo:
            change |= {"undo_failure": short(failure)} if failure else {"undone": True}
        if kind == "content" and room > 0:
            contents = (
                each for each in (file.data, self._served.content(before)) if each is not None
            )
            small = [each for each in contents if len(each) <= FILE_CONTENT_BYTES]
            change["contents"] = [base64.b64encode(each).decode() for each in small]
        return change

    def _keep(self, messages: list[Message]) -> None:
        self._kept.append(messages)
        count = size = 0
        for position, kept in enumerate(reversed(self._kept)):
            if (count := count + len(kept)) > MAX_KEPT_MESSAGES:
                self._kept, self._dropped_some = deque([*self._kept][-position:]), True
                return
            for message in kept:
                if (size := size + sum(map(len, message.get("contents", ())))) > MAX_KEPT_CONTENT:
                    message.pop("contents", None)
