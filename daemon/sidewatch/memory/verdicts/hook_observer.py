"""The hook as an observer: what it has said of one mount, and its changes as observations."""

import hashlib

from sidewatch.disk.folder import GONE
from sidewatch.disk.layout import WHOLE_STORE, is_plain
from sidewatch.memory.hook import wire
from sidewatch.memory.verdicts.judge import Hook, Observation
from sidewatch.stores.files import Entry

AWAY_SECONDS = 30.0
"""A hook that stays away this long is given up. If it does come back, it is heard again."""
FIRST_WORD_SECONDS = 5.0
"""How long a folder that was not seen whole waits for a hook that may know more of it."""
MAX_CHANGES = 2000
"""The most changes that are taken from one comparison."""


class HookObserver:
    """How a mount stands with its hook, and the changes of a comparison that is being told."""

    def __init__(self) -> None:
        self.state = Hook.NONE
        self.expected_until = 0.0
        """When a hook that is away will be given up."""
        self.lost_track = False
        """The hook could not follow the worker in this mount, so its silence proves nothing."""
        self.running: list[wire.RunningCall] = []
        self.last_result = 0.0
        """When a tool result was last heard of."""
        self.tells_all_reads = True
        self._told: list[wire.Changed] = []

    def expect(self, until: float) -> None:
        self.state, self.expected_until, self.running, self._told = Hook.AWAY, until, [], []

    def add(self, change: wire.Changed) -> None:
        is_inside = change.path == WHOLE_STORE or is_plain(change.path)
        if is_inside and len(self._told) < MAX_CHANGES:
            self._told.append(change)

    def take(self) -> list[tuple[wire.Changed, Observation]]:
        """The changes that were told since the last call, each with its observation."""
        told, self._told = self._told, []
        return [(change, _observation(change)) for change in told]


def digest(sha256: str | None) -> bytes:
    return bytes.fromhex(sha256) if sha256 else GONE


def _observation(change: wire.Changed) -> Observation:
    after = None
    if change.mode is not None:
        after = Entry("mode", sha256=hashlib.sha256(b"mode %d" % change.mode).digest())
    elif change.sha256:
        after = Entry(change.kind, change.size, 0, digest(change.sha256), change.is_text)
    return Observation(
        path=change.path,
        after=after,
        before=Entry("file", sha256=digest(change.before)) if change.before else None,
        window=change.window,
        by_hook=True,
        served=change.served,
    )
