"""A mount whose folder sidewatch does not have, so that the hook's word is all there is."""

import time

import msgspec

from sidewatch.config.settings import Settings
from sidewatch.findings.records import stable_id
from sidewatch.memory.hook import wire
from sidewatch.memory.verdicts.floods import Floods
from sidewatch.memory.verdicts.hook_evidence import HookEvidence
from sidewatch.memory.verdicts.outcomes import FileNotice, Outcome
from sidewatch.memory.verdicts.read_only import ReadOnly
from sidewatch.memory.verdicts.settling import Settling
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.memory.verdicts.writable import Writable
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import StoreJournal

CLOCK_SLACK_SECONDS = 3600.0
MAX_PATHS = 50_000


class MissedMount:
    """It may be one that sidewatch saw a part of, before a stop or while the hook was away."""

    def __init__(
        self,
        attach: wire.Attach,
        claimed: MountRecord,
        hook: HookEvidence,
        settings: Settings,
        journal: StoreJournal,
    ) -> None:
        began = attach.began if isinstance(attach, wire.Ended) else 0
        recent = journal.mounts_since(claimed.store, began - CLOCK_SLACK_SECONDS)
        known = max(
            (r for r in recent if claimed.is_of_same_hook_mount(r)), key=_started, default=None
        )
        self.was_seen = known is not None
        self.record = known or msgspec.structs.replace(
            claimed,
            id=stable_id(claimed.token_sha256, attach.mount, attach.session_id),
            started=began or time.time(),
        )
        self.floods = Floods()
        kind: type[Settling] = ReadOnly if attach.access == "read_only" else Writable
        state = StoreState(0, MAX_PATHS, time.monotonic())
        self.verdicts = kind(state, f"{self.record.id} {time.time_ns()}", settings.memory)
        self.verdicts.hook = hook
        if known and isinstance(self.verdicts, ReadOnly):
            for change in journal.changes_since(known.store, known.started):
                if change.session_id == known.session_id and change.verdict != "unverified":
                    self.verdicts.recall(change)

    def note_end(self) -> None:
        if isinstance(self.verdicts, Writable) and not self.was_seen:
            self.verdicts.outcomes += [
                FileNotice("upload_refused", path, None, "refused", why)
                for path, (_, why) in self.verdicts.hook.refused.items()
                if not self.verdicts.settings.expects(path)
            ]

    def take_outcomes(self) -> list[Outcome]:
        found, self.verdicts.outcomes = self.verdicts.outcomes, []
        return self.floods.add(found, 0) + self.floods.release(float("inf"), busy=False)


def _started(record: MountRecord) -> float:
    return record.started
