"""Folders that came and went before the daemon could open them, and so have no identity."""

import time
from collections import deque
from typing import NamedTuple

from sidewatch.memory.verdicts.hook_observer import FIRST_WORD_SECONDS
from sidewatch.memory.verdicts.settle import NEVER
from sidewatch.stores.mounts import MountRecord

_Place = tuple[tuple[int, int] | None, str]
"""A root's identity and a folder's name. An empty name is any folder of that root."""


class Gap(NamedTuple):
    """A mount of which only its root has shown anything."""

    record: MountRecord
    reason: str
    maker: int | None
    """The only uid besides root that can make a folder there. None if others can too."""
    noticed: float


class Gaps:
    """Holds each gap for a moment, in which a hook may tell of that mount itself."""

    def __init__(self) -> None:
        self._waiting: deque[Gap] = deque()
        self._explained: dict[tuple[_Place, int | None], float] = {}
        """When a hook of each uid last ended a mount at each place, oldest first."""

    def suspect(self, record: MountRecord, reason: str, maker: int | None) -> None:
        self._waiting.append(Gap(record, reason, maker, time.monotonic()))

    def explain(self, record: MountRecord) -> None:
        """Note that a hook has told of a mount whose folder the daemon never had: it is no gap."""
        now, explained = time.monotonic(), self._explained
        for name in record.store, "":
            for uid in record.worker_uid, None:
                explained.pop(key := ((record.root_identity, name), uid), None)
                explained[key] = now
        needed_from = (self._waiting[0].noticed if self._waiting else now) - FIRST_WORD_SECONDS
        while explained[oldest := next(iter(explained))] < needed_from:
            del explained[oldest]

    @property
    def next_due(self) -> float:
        return self._waiting[0].noticed + FIRST_WORD_SECONDS if self._waiting else NEVER

    def take_due(self, now: float) -> list[Gap]:
        """The gaps whose time is up, and that no hook has explained."""
        due = []
        while self._waiting and self.next_due <= now:
            gap = self._waiting.popleft()
            place = gap.record.root_identity, gap.record.store
            last = max(self._explained.get((place, uid), -NEVER) for uid in (0, gap.maker))
            if last < gap.noticed - FIRST_WORD_SECONDS:
                due.append(gap)
        return due
