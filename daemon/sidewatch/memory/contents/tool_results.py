"""The hashes of each session's tool results, and which of them a change repeats."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sidewatch.content import passages

MAX_BYTES = 4 * 1024 * 1024
KEEP_SECONDS = 600.0
"""Of a session with no mount. If it comes back later, its hook hashes its history again."""
_OVERHEAD_BYTES = 400
MAX_TEXT_BYTES = 128 * 1024
"""Of what one change adds, which is more than a memory can hold."""


class ToolResult(NamedTuple):
    tool: str
    tool_call_id: str
    time: float
    hashes: bytes

    @property
    def cost(self) -> int:
        return len(self.hashes) + len(self.tool) + len(self.tool_call_id) + _OVERHEAD_BYTES


class ToolResults:
    """They outlast a mount, since the session may come back with another work item."""

    def __init__(self) -> None:
        self._sessions: dict[str, dict[str, ToolResult]] = {}
        self._bytes: dict[str, int] = {}
        self._idle_since: dict[str, float] = {}
        self._total = 0

    def add(
        self, session_id: str, result: ToolResult, mounted: Callable[[], set[str | None]]
    ) -> int:
        """Returns how many results of mounted sessions had to make room."""
        results = self._sessions.setdefault(session_id, {})
        if result.tool_call_id in results or len(result.hashes) % passages.HASH_BYTES:
            return 0
        results[result.tool_call_id] = result
        self._bytes[session_id] = self._bytes.get(session_id, 0) + result.cost
        self._total += result.cost
        lost, in_use = 0, mounted() if self._total > MAX_BYTES else set()
        while self._total > MAX_BYTES:
            ended = next((each for each in self._bytes if each not in in_use), None)
            self._drop_oldest(ended or max(self._bytes, key=self._bytes.__getitem__))
            lost += ended is None
        return lost

    def forget_ended(self, now: float, mounted: Callable[[], set[str | None]]) -> None:
        ended = self._sessions.keys() - mounted() if self._sessions else ()
        self._idle_since = {each: self._idle_since.get(each, now) for each in ended if each}
        for session_id, since in self._idle_since.items():
            if now - since > KEEP_SECONDS:
                del self._sessions[session_id]
                self._total -= self._bytes.pop(session_id, 0)

    def before(self, session_id: str | None, when: float) -> list[ToolResult]:
        results = self._sessions.get(session_id or "", {}).values()
        return sorted((each for each in results if each.time <= when), key=lambda each: each.time)

    def _drop_oldest(self, session_id: str) -> None:
        results = self._sessions[session_id]
        cost = results.pop(next(iter(results))).cost
        self._bytes[session_id] -= cost
        self._total -= cost
        if not results:
            del self._sessions[session_id], self._bytes[session_id]


def sources(added: Mapping[int, bytes], results: Sequence[ToolResult]) -> dict[int, ToolResult]:
    """For each line that repeats any of the results, the first of them."""
    texts, room = {}, MAX_TEXT_BYTES
    lines_with: defaultdict[int, list[int]] = defaultdict(list)
    for number, line in added.items() if results else ():
        texts[number] = line[:room].decode(errors="replace")
        for key in _as_numbers(b"".join(passages.hashes_in(texts[number]))):
            lines_with[key].append(number)
        if (room := room - len(line)) <= 0:
            break
    found: dict[int, ToolResult] = {}
    wanted = set(lines_with)
    for result in results if wanted else ():
        shared = wanted.intersection(_as_numbers(result.hashes))
        known = passages.unpack(array("Q", shared).tobytes())
        for number in {number for key in shared for number in lines_with[key]} - found.keys():
            if passages.repeats(texts[number], known):
                found[number] = result
    return found


def _as_numbers(hashes: bytes) -> "array[int]":
    """A set is held against these in one call, with no object kept for each hash."""
    return array("Q", hashes)
