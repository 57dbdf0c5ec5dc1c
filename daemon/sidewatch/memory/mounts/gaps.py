"""Mounts that sidewatch did not see whole, held until a hook has had time to speak for them."""

import time
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from sidewatch.stores.mounts import MountRecord

WAIT_SECONDS = 5.0


class Gap(NamedTuple):
    record: MountRecord
    reason: str
    missed: bool
    """Nothing of the mount was seen."""
    noticed: float
    key: Hashable


class Gaps:
    def __init__(self) -> None:
        self._waiting: deque[Gap] = deque()
        self._excused: dict[Hashable, float] = {}
        """When a hook last spoke for each, oldest first."""

    def suspect(self, record: MountRecord, reason: str, missed: bool = False) -> None:
        key = _hooks_key(record) if record.token_sha256 else (record.root_identity, record.store)
        self._waiting.append(Gap(record, reason, missed, time.monotonic(), key))

    def hook_has_place(self, record: MountRecord, ended: bool) -> None:
        """What only a root showed of this store is now a hook's to account for."""
        self._excuse((record.root_identity, record.store))
        if ended:
            self._excuse((record.root_identity, ""))

    def hook_vouches(self, record: MountRecord) -> None:
        self._excuse(_hooks_key(record))

    @property
    def next_due(self) -> float:
        return self._waiting[0].noticed + WAIT_SECONDS if self._waiting else float("inf")

    def take_due(self, now: float) -> list[Gap]:
        due = []
        while self._waiting and self.next_due <= now:
            gap = self._waiting.popleft()
            if self._excused.get(gap.key, -WAIT_SECONDS) < gap.noticed - WAIT_SECONDS:
                due.append(gap)
        return due

    def _excuse(self, key: Hashable) -> None:
        now, excused = time.monotonic(), self._excused
        excused.pop(key, None)
        excused[key] = now
        needed_from = (self._waiting[0].noticed if self._waiting else now) - WAIT_SECONDS
        while excused[oldest := next(iter(excused))] < needed_from:
            del excused[oldest]


def _hooks_key(record: MountRecord) -> Hashable:
    return record.token_sha256, record.session_id, record.store_id, record.hook_number
