"""What became of a worker's uploads to one store."""

import time
from dataclasses import dataclass

from sidewatch.worker.bounds import drop_oldest
from sidewatch.worker.messages import Message, short

MAX_PATHS = 20_000
MAX_UNANSWERED = 16
"""The most versions of one path whose uploads are still open."""


@dataclass
class _Unanswered:
    """The uploads to one path that got no answer."""

    hashes: list[str]
    time: float
    is_open: bool = True
    """True until a listing shows that the server lacks it. It may still get there later."""


class Uploads:
    """The outcomes of the uploads to each path. Each method returns the message for it."""

    def __init__(self) -> None:
        self._taken: dict[tuple[str, str], None] = {}
        """The path and hash of each upload that the server took, oldest first."""
        self._refused: dict[str, Message] = {}
        self._unanswered: dict[str, _Unanswered] = {}

    def known(self, told: list[Message]) -> list[Message]:
        """Return each path's last outcome, and the earlier uploads of the changes in `told`.

        Without those, a saved edit that a pull has replaced since would look lost.
        """
        needed = {(each.get("path"), each.get("sha256")) for each in told}
        needed.update(dict(self._taken.keys()).items())
        open_ones = [(path, u.hashes[-1]) for path, u in self._unanswered.items() if u.is_open]
        return [
            *(_message("uploaded", *each) for each in self._taken if each in needed),
            *(_message("unanswered", *each) for each in open_ones),
            *self._refused.values(),
        ]

    def uploaded(self, path: str, sha256: str) -> Message:
        self._taken.pop((path, sha256), None)
        self._taken[path, sha256] = None
        drop_oldest(self._taken, MAX_PATHS)
        self._refused.pop(path, None)
        self._unanswered.pop(path, None)
        return _message("uploaded", path, sha256)

    def refused(self, path: str, sha256: str, reason: str) -> Message:
        message = _message("refused", path, sha256) | {"reason": short(reason)}
        self._refused[path] = message
        drop_oldest(self._refused, MAX_PATHS)
        return message

    def unanswered(self, path: str, sha256: str) -> Message:
        earlier = self._unanswered.pop(path, None)
        hashes = [each for each in earlier.hashes if each != sha256] if earlier else []
        self._unanswered[path] = _Unanswered([*hashes, sha256][-MAX_UNANSWERED:], time.monotonic())
        drop_oldest(self._unanswered, MAX_PATHS)
        return _message("unanswered", path, sha256)

    def listed(self, path: str, sha256: str) -> list[Message]:
        """Note that a listing shows this version, which confirms an unanswered upload of it."""
        sent = self._unanswered.get(path)
        if sent is None or sha256 not in sent.hashes:
            return []
        refusal = self._refused.get(path)
        messages = [self.uploaded(path, sha256)]
        if sha256 != sent.hashes[-1]:
            messages.append(self.unanswered(path, sent.hashes[-1]))
        if refusal and refusal["sha256"] != sha256:  # Of a later version, so it still stands.
            messages.append(self._refused.setdefault(path, refusal))
        return messages

    def all_listed(self, began: float) -> list[Message]:
        """Report as lost the unanswered uploads that a whole listing, begun later, did not show."""
        lost = [(p, u) for p, u in self._unanswered.items() if u.is_open and u.time < began]
        for _, unanswered in lost:
            unanswered.is_open = False
        return [_message("unanswered", path, None) for path, _ in lost]


def _message(kind: str, path: str, sha256: str | None) -> Message:
    return {"type": kind, "path": path, "sha256": sha256}
