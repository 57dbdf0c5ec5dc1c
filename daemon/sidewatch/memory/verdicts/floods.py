"""Hold a mount's findings for a moment, so that one action on many files gives one finding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sidewatch.memory.verdicts.outcomes import (
    FileNotice,
    Flood,
    JudgedChange,
    Outcome,
    Overwritten,
    Undone,
)
from sidewatch.stores.files import WHOLE_STORE

MAX_FILES = 20
MAX_UNVERIFIED_FILES = 8
"""Fewer, as a download that stalls looks like this."""
QUIET_SECONDS = 0.05
HOLD_SECONDS = 2.0
FLOOD_HOLD_SECONDS = 5.0
OPEN_SECONDS, BUSY_OPEN_SECONDS = 1.0, 30.0
"""How long a flood that goes on waits for its next file; and while files wait to be judged."""
UNDO_HOLD_SECONDS = 3.0
"""Most tool calls end within this, and the finding can then say that it was undone."""
MAX_REMEMBERED_MEMBERS = 100_000

_Member = JudgedChange | FileNotice


class Floods:
    def __init__(self) -> None:
        self._held: list[Outcome] = []
        self._paths: set[str] = set()
        self._first = self._last = 0.0
        self._awaits_undo = False
        self._writes: dict[str, JudgedChange] = {}
        """By path, the held write that undo has not come to yet."""
        self._open: dict[str, tuple[Flood, float]] = {}
        """By kind, with the time until which it takes more members."""
        self._flood_of: dict[str, str] = {}
        self.at_least = 0
        """How many files the hook has counted in the action, which it does not all name."""

    @property
    def holds(self) -> bool:
        return bool(self._held)

    def add(self, outcomes: Iterable[Outcome], now: float, undo: bool = False) -> list[Outcome]:
        """Returns those that need not wait."""
        passed: list[Outcome] = []
        for outcome in outcomes:
            if isinstance(outcome, _Member) and _kind(outcome):
                self._first = self._first if self._held else now
                self._last = self._last if outcome.path in self._paths else now
                self._paths.add(outcome.path)
                if undo and isinstance(outcome, JudgedChange):
                    self._awaits_undo = True
                    self._join_steps(outcome)
                self._held.append(outcome)
            elif isinstance(outcome, Overwritten | Undone):
                self._awaits_undo &= not isinstance(outcome, Undone)
                self._writes.clear()
                (self._held if self._held else passed).append(outcome)
            else:
                passed.append(outcome)
        return list(self._redirected(passed))

    def due_at(self, busy: bool) -> float | None:
        """`busy` means that more of the store is waiting to be judged."""
        if not self._held:
            return None
        longest = FLOOD_HOLD_SECONDS if len(self._paths) > MAX_FILES else HOLD_SECONDS
        due = self._first + longest
        due = due if busy else min(due, self._last + QUIET_SECONDS)
        return max(due, self._first + UNDO_HOLD_SECONDS * self._awaits_undo)

    def release(self, now: float, busy: bool, download_seconds: float = 0) -> list[Outcome]:
        goes_on = busy or now < self._last + QUIET_SECONDS
        kinds: defaultdict[str, list[_Member]] = defaultdict(list)
        for each in self._held:
            if isinstance(each, _Member) and each.path != WHOLE_STORE:
                kinds[_kind(each)].append(each)
        self._open = {kind: pair for kind, pair in self._open.items() if self._first <= pair[1]}
        writes = [*kinds["bypass"], *kinds["unverified"]]
        if "bypass" in self._open or (kinds["bypass"] and _files(writes) > MAX_FILES):
            kinds["bypass"], kinds["unverified"] = writes, []
        floods = []
        for kind, members in kinds.items():
            if flood := self._flood(kind, members, goes_on):
                floods.append(flood)
                pause = BUSY_OPEN_SECONDS if busy else OPEN_SECONDS * goes_on
                pause = max(pause, download_seconds if kind == "unverified" else 0)
                self._open[kind] = flood, now + pause if pause else 0
        in_floods = {id(member) for flood in floods for member in flood.members}
        rest = [each for each in self._held if id(each) not in in_floods]
        self._held, self._paths, self._awaits_undo, self.at_least = [], set(), False, 0
        self._writes.clear()
        return [*floods, *self._redirected(rest)]

    def note_all_judged(self, now: float, download_seconds: float = 0) -> None:
        """What comes after a pause from here on is another action."""
        for kind, (flood, until) in self._open.items():
            pause = max(OPEN_SECONDS, download_seconds if kind == "unverified" else 0)
            self._open[kind] = flood, min(until, now + pause)

    def _join_steps(self, change: JudgedChange) -> None:
        """A tool call that writes a file in several steps has made one change."""
        earlier = self._writes.pop(change.path, None)
        if change.after is None:
            return
        self._writes[change.path] = change
        if earlier and earlier.verdict == change.verdict:
            self._held = [each for each in self._held if each is not earlier]
            change.operation, change.before = earlier.operation, earlier.before
            change.window = earlier.window[0], change.window[1]

    def _flood(self, kind: str, members: list[_Member], goes_on: bool) -> Flood | None:
        files = _files(members)
        if members and kind in self._open:
            earlier = self._open[kind][0]
            flood = Flood(earlier.first, members, earlier.files + files, earlier.finding_id, False)
        elif files > (MAX_UNVERIFIED_FILES if kind == "unverified" else MAX_FILES):
            flood = Flood(members[0], members, files, goes_on=goes_on)
        else:
            return None
        flood.files = max(flood.files, self.at_least)
        if len(self._flood_of) > MAX_REMEMBERED_MEMBERS:
            self._flood_of.clear()
        if isinstance(flood.first, JudgedChange):
            ids = (member.id for member in members if isinstance(member, JudgedChange))
            self._flood_of |= dict.fromkeys(ids, flood.first.id)
        return flood

    def _redirected(self, outcomes: list[Outcome]) -> Iterator[Outcome]:
        """What becomes known of a flood's member is said of the flood, or not at all."""
        for each in outcomes:
            if isinstance(each, Undone):
                yield Undone(self._flood_of.get(each.finding_id, each.finding_id), each.failure)
            elif not (isinstance(each, Overwritten) and each.finding_id in self._flood_of):
                yield each


def _kind(outcome: _Member) -> str:
    """Empty for what gives no finding."""
    kind = outcome.verdict if isinstance(outcome, JudgedChange) else outcome.kind
    return "" if kind in ("local", "near_limit", "unconfirmed") else kind


def _files(members: list[_Member]) -> int:
    return len({member.path for member in members})
