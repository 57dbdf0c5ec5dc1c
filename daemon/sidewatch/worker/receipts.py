"""What the hook keeps of mounts and work items that are over, for a daemon that was away."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from sidewatch.worker.messages import Message, lines

MAX_MOUNTS = 1024
MAX_BYTES = 8 * 1024 * 1024
MAX_LOGS, LOG_SECONDS = 256, 24 * 3600
_NEWS = ("changed", "blocked", "held", "withheld", "refused", "unanswered")


@dataclass
class _Ended:
    """The encoded messages of one mount that has ended."""

    opening: bytes
    manifest: bytes
    """The `fetched` messages. They go first, being large and needed by no finding."""
    rest: bytes
    has_news: bool


class EndedMounts:
    """The messages of each ended mount, within bounds. Those with nothing to report go first."""

    def __init__(self) -> None:
        self.forgotten = 0
        """How many mounts were dropped before a daemon had taken them."""
        self._mounts: dict[int, _Ended] = {}
        self._bytes = 0

    def keep(self, number: int, messages: list[Message]) -> None:
        opening, *rest = messages
        ended = self._mounts[number] = _Ended(
            lines([opening]),
            lines(message for message in rest if message["type"] == "fetched"),
            lines(message for message in rest if message["type"] != "fetched"),
            any(message["type"] in _NEWS for message in rest),
        )
        self._bytes += len(ended.manifest) + len(ended.rest)
        self._make_room()

    def taken(self, number: int) -> None:
        if ended := self._mounts.pop(number, None):
            self._bytes -= len(ended.manifest) + len(ended.rest)

    def replay(self) -> bytes:
        return b"".join(e.opening + e.manifest + e.rest for e in self._mounts.values())

    def _make_room(self) -> None:
        mounts = self._mounts
        for ended in mounts.values():
            if self._bytes <= MAX_BYTES:
                break
            self._bytes -= len(ended.manifest)
            ended.manifest = b""
        while self._bytes > MAX_BYTES or len(mounts) > MAX_MOUNTS:
            self.forgotten += 1
            self.taken(min(mounts, key=lambda number: mounts[number].has_news))


class StoppedLogs:
    """The logs of the last work items. They need no receipt, as a daemon knows a repeat."""

    def __init__(self) -> None:
        self._logs: deque[tuple[list[Message], int]] = deque()
        """The messages of each work item, and their size in bytes."""
        self._bytes = 0

    def keep(self, messages: list[Message]) -> None:
        self._logs.append((messages, size := len(lines(messages))))
        self._bytes += size
        while self._bytes > MAX_BYTES or len(self._logs) > MAX_LOGS:
            self._bytes -= self._logs.popleft()[1]

    def replay(self) -> Iterator[Message]:
        for messages, _ in self._logs:
            if messages[-1]["report"]["time"] > time.time() - LOG_SECONDS:
                yield from messages
