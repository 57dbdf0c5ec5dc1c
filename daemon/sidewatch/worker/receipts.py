"""What the hook knows of mounts that are over, until a daemon says that it has saved them."""

from dataclasses import dataclass

from sidewatch.worker.messages import Message, lines

MAX_MOUNTS = 1024
MAX_BYTES = 8 * 1024 * 1024
_NEWS = ("changed", "blocked", "refused", "unanswered")


@dataclass
class _Ended:
    opening: bytes
    manifest: bytes
    """The bulk, and the part that no finding depends on."""
    rest: bytes
    has_news: bool
    was_sent: bool


class EndedMounts:
    def __init__(self) -> None:
        self.forgotten = 0
        """Mounts that were dropped before any daemon could hear of their end."""
        self._mounts: dict[int, _Ended] = {}
        self._bytes = 0

    def keep(self, number: int, messages: list[Message], was_sent: bool) -> None:
        opening, *rest = messages
        ended = self._mounts[number] = _Ended(
            lines([opening]),
            lines(message for message in rest if message["type"] == "fetched"),
            lines(message for message in rest if message["type"] != "fetched"),
            any(message["type"] in _NEWS for message in rest),
            was_sent,
        )
        self._bytes += len(ended.manifest) + len(ended.rest)
        self._make_room()

    def taken(self, number: int) -> None:
        if ended := self._mounts.pop(number, None):
            self._bytes -= len(ended.manifest) + len(ended.rest)

    def replay(self) -> bytes:
        return b"".join(e.opening + e.manifest + e.rest for e in self._mounts.values())

    def all_sent(self) -> None:
        for ended in self._mounts.values():
            ended.was_sent = True

    def _make_room(self) -> None:
        mounts = self._mounts
        for ended in mounts.values():
            if self._bytes <= MAX_BYTES:
                break
            self._bytes -= len(ended.manifest)
            ended.manifest = b""
        while self._bytes > MAX_BYTES or len(mounts) > MAX_MOUNTS:
            # A daemon that gives no receipts has most likely taken what it was sent.
            number = min(mounts, key=lambda n: (not mounts[n].was_sent, mounts[n].has_news))
            self.forgotten += not mounts[number].was_sent
            self.taken(number)
