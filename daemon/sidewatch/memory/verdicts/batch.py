"""Hold a mount's changes for a moment, so that all that one action did is reported together."""

from collections import defaultdict, deque
from typing import Any, Literal

import msgspec

from sidewatch.findings.records import Operation
from sidewatch.memory.hook.wire import RunningCall
from sidewatch.memory.verdicts.judge import Observation, Ruling
from sidewatch.memory.verdicts.settle import NEVER
from sidewatch.stores.files import Problem, Written

GATHER_SECONDS = 0.05
"""How long a change waits for the next one of the same action."""
BUSY_SECONDS = 3.0
"""The longest wait: while the store has more to be judged, or undo has yet to put it back."""

ProblemKind = Literal["file_unsyncable", "file_lost", "upload_refused", "upload_unconfirmed"]


class JudgedChange(msgspec.Struct, kw_only=True):
    """A change on its way to becoming a record."""

    id: str
    path: str
    operation: Operation
    seen: Observation
    ruling: Ruling
    calls: list[RunningCall] = []
    """The tool calls that may have made it, as far as the hook knows."""
    renamed_to: str | None = None
    files: int = 1
    """How many files went, if the path is the whole store."""
    expected: bool = False
    undone: bool | None = None
    undo_failure: str | None = None


class FileProblem(msgspec.Struct):
    """A file that is not safe on the server, on its way to becoming a finding."""

    kind: ProblemKind
    path: str
    problem: Problem
    written: Written | None = None
    detail: str = ""
    """The server's own words, if it refused the file."""
    call: dict[str, Any] = {}
    """The fields that name the call whose `write` was refused."""


class Batch:
    """The changes and problems of one mount that have not been passed on yet."""

    def __init__(self) -> None:
        self.changes: dict[str, JudgedChange] = {}
        self.problems: list[FileProblem] = []
        self._first = self._last = 0.0

    def __bool__(self) -> bool:
        return bool(self.changes or self.problems)

    def add(self, item: JudgedChange | FileProblem, now: float) -> None:
        self._first, self._last = self._first if self else now, now
        if isinstance(item, JudgedChange):
            self.changes[item.id] = item
        else:
            self.problems.append(item)

    def due_at(self, expects_more: bool) -> float:
        if not self:
            return NEVER
        longest = self._first + BUSY_SECONDS
        return longest if expects_more else min(longest, self._last + GATHER_SECONDS)

    def take(self) -> tuple[list[JudgedChange], list[FileProblem]]:
        changes, problems = _with_renames([*self.changes.values()]), self.problems
        self.changes, self.problems = {}, []
        return changes, problems


def _with_renames(changes: list[JudgedChange]) -> list[JudgedChange]:
    """Make one rename of each delete and create that have the same content."""
    deletes: defaultdict[bytes, deque[JudgedChange]] = defaultdict(deque)
    for change in changes:
        if change.operation == "delete" and change.seen.before and not change.expected:
            deletes[change.seen.before.sha256].append(change)
    paired = set()
    for change in changes:
        after = change.seen.after
        is_new = change.operation == "create" and after and not change.expected
        if is_new and after and (twins := deletes.get(after.sha256)):
            if twins[0].path == change.path:
                continue
            paired.add((origin := twins.popleft()).id)
            change.operation, change.renamed_to, change.path = "rename", change.path, origin.path
            change.seen.before = origin.seen.before
            change.seen.writer = change.seen.writer or origin.seen.writer
            if origin.ruling.verdict == "bypass":
                change.ruling = origin.ruling
    return [change for change in changes if change.id not in paired]
