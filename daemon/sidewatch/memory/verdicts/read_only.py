"""Verdicts on a read_only store: the worker's sync, a bypass, or unverified.

Any one kind of evidence can prove a bypass. What none of them settles is unverified.
"""

from typing import NamedTuple

from sidewatch.findings.records import Evidence, Writer
from sidewatch.memory.verdicts.manifest import Match
from sidewatch.memory.verdicts.path_activity import Activity
from sidewatch.memory.verdicts.settling import (
    NEW_FILE_SECONDS,
    QUIET_SECONDS,
    STALLED_WRITE_SECONDS,
    Settling,
    JudgedChange,
    Overwritten,
)
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.stores import limits
from sidewatch.stores.files import MARKER, WHOLE_STORE, Entry, Verdict, is_temporary

MARKER_SECONDS = 2.0
BURST = 8
"""More unverified creates or deletes than this at once are one finding for the store."""


class _Ruling(NamedTuple):
    verdict: Verdict
    evidence: Evidence
    why: str


_UNANNOUNCED = _Ruling("bypass", "manifest", "the server did not announce this")
_OTHER_PROCESS = _Ruling("bypass", "writer", "a process other than the worker did it")
_EDITED = _Ruling("bypass", "shape", "it was edited in place, which no worker does")
_REFUSABLE = _Ruling("bypass", "shape", "the server could not have sent such a file")
_MARKER = _Ruling("bypass", "shape", "no worker does this to the store's marker")
_UNMANAGED = _Ruling("bypass", "shape", "the folder has no marker, so no worker syncs it")
_UNSETTLED = _Ruling("unverified", "shape", "the worker's own sync would look the same")
_CUT_SHORT = _Ruling("unverified", "manifest", "it may be a download that was cut short")
_MOVED = _Ruling("unverified", "shape", "the folder was moved away or mounted over")


class ReadOnly(Settling):
    def __init__(self, state: StoreState, mount_id: str, max_files: int, max_file_bytes: int) -> None:
        super().__init__(state, mount_id, max_files, max_file_bytes)
        self.opened = state.last_removal
        self.wiped = False
        self._renamed: dict[str, tuple[Entry, JudgedChange]] = {}
        self._new_files: set[str] = set()
        self._burst_until = 0.0

    def wants_copy(self, path: str, entry: Entry) -> bool:
        return True

    def reconcile(self, now: float) -> None:
        for path, entry in list(self.state.entries.items()):
            unknown = self.hook.manifest.match(path, entry.sha256) is Match.NONE
            if (
                entry.kind != "removed"
                and path != MARKER
                and unknown != (entry.verdict == "bypass")
            ):
                self.state.suspect(path, now).recheck = True

    def hook_saw_missing(self, paths: list[str], everything: bool, now: float, wall: float) -> None:
        state = self.state
        if everything:
            paths = [
                *paths,
                *(p for p in {*state.entries, *state.pending} if p in self.hook.manifest),
            ]
        activities = {}
        for path in paths:
            entry = state.entries.get(path)
            if not (entry and entry.kind == "removed" and entry.verdict == "bypass"):
                activity = state.missing.pop(path, None) or state.pending.get(path)
                activities[path] = activity or Activity(now, now, intact=False)
                activities[path].window = activities[path].window or (wall, wall)
        if everything or MARKER in activities:  # What went with it is the same change.
            activities |= {path: t for path, t in state.missing.items() if state.present(path)}
            state.missing.clear()
        self._removed(activities, _UNANNOUNCED, everything)

    def store_gone_mid_session(self, wall: float) -> None:
        activities = [*self.state.missing.values(), *self.state.pending.values()]
        if not self.wiped:
            self._wipe(
                activities[0] if activities else Activity(0, 0, False, window=(wall, wall)), _UNANNOUNCED
            )

    def _present(self, path: str, activity: Activity, entry: Entry, now: float, wall: float) -> float:
        state, last = self.state, self.state.entries.get(path)
        if path == MARKER:
            match = Match.NONE if self._is_marker_change(entry) else Match.CURRENT
            if last is None and activity.edited:  # The first look came after the edit.
                match, self.marker = Match.NONE, None
        else:
            match = self.hook.manifest.match(path, entry.sha256)
        if match is not Match.NONE:
            self._synced(path, activity, entry, match, wall)
        elif last and entry.same_content(last) and (last.verdict == "bypass" or not activity.recheck):
            entry.verdict, entry.finding_id = last.verdict, last.finding_id
        elif (
            (origin := self._renamed.pop(path, None)) and not last and entry.same_content(origin[0])
        ):
            entry.verdict, entry.finding_id = origin[1].verdict, origin[1].id
        elif ruling := self._decide(path, activity, entry, now):
            if (until := self._patience(path, activity, entry, ruling)) > now:
                return until
            self._report(path, activity, entry, ruling, now, wall)
        self._new_files.discard(path)
        state.put(path, entry)
        return 0

    def _synced(self, path: str, activity: Activity, entry: Entry, match: Match, wall: float) -> None:
        last = self.state.entries.get(path)
        overwritten = last.finding_id if last else None
        self._is_download(path, activity)
        if match is Match.ARRIVED:
            self.wiped = False
            if activity.edited and activity.replaced and last and not entry.same_content(last):
                overwritten = self._judged(path, activity, "bypass", None, wall, *_EDITED[1:]).id
        if overwritten:
            self.outcomes.append(Overwritten(overwritten))

    def _decide(self, path: str, activity: Activity, entry: Entry, now: float) -> _Ruling | None:
        """None means that it is the download, or was there from the start."""
        state = self.state
        if path == MARKER:
            return _MARKER
        if self.hook.complete:
            return _CUT_SHORT if self._may_be_arriving(path, activity, entry) else _UNANNOUNCED
        if activity.writer or state.folder_writer(path, activity):
            return _OTHER_PROCESS
        if activity.edited:
            return _EDITED
        # The limit that the server has, should the setting be lower.
        problem = limits.problem(path, entry, max(self.max_file_bytes, limits.MAX_FILE_BYTES))
        if state.has_marker and problem not in (None, "temporary_name") and not entry.unfinished:
            return _REFUSABLE
        if self.names_writers:
            self._allow_late_download(path, activity)
        if self._is_download(path, activity):
            return None
        return _UNSETTLED if state.has_marker else _UNMANAGED

    def _allow_late_download(self, path: str, activity: Activity) -> None:
        """A busy worker can be slow to write its first memory. Those that follow are the rest."""
        is_first = self.state.has_marker and self.state.entries.keys() <= {MARKER}
        in_time = activity.began - self.opened < STALLED_WRITE_SECONDS
        if is_first and in_time and activity.seen and not is_temporary(path):
            self._download_ctime = activity.seen.changed

    def _may_be_arriving(self, path: str, activity: Activity, entry: Entry) -> bool:
        being_made = activity.created or not self.state.present(path)
        unfinished = entry.may_be_partial and being_made and not (activity.edited or activity.writer)
        return unfinished and self.hook.manifest.awaits(path)

    def _patience(self, path: str, activity: Activity, entry: Entry, ruling: _Ruling) -> float:
        until = self._lasts_at(path, activity, entry)
        if ruling is _CUT_SHORT:
            return activity.last + STALLED_WRITE_SECONDS
        if ruling is _UNMANAGED:
            return max(until, self.opened + MARKER_SECONDS)
        if ruling is _UNSETTLED:
            if not self.state.present(path) and not is_temporary(path):
                self._new_files.add(path)
            return max(until, self.hook.expected_until)
        if ruling is _UNANNOUNCED and not activity.edited and self.hook.manifest.awaits(path):
            return max(until, activity.last + QUIET_SECONDS)
        return until

    def _report(
        self, path: str, activity: Activity, entry: Entry, ruling: _Ruling, now: float, wall: float
    ) -> None:
        entry.verdict = ruling.verdict
        if ruling is _UNSETTLED and path in self._new_files:
            self._allow_late_download(path, activity)
            self._new_files &= (
                self.state.pending.keys() if now >= self._burst_until else self._new_files
            )
            in_burst = now < self._burst_until
            if in_burst or len(self._new_files) > BURST:
                self._burst_until = now + max(self.state.settle_seconds, 2 * NEW_FILE_SECONDS)
                if not in_burst:
                    summary = self._judged(path, activity, "unverified", None, wall, *ruling[1:])
                    summary.path, summary.files = WHOLE_STORE, len(self._new_files)
                return
        entry.finding_id = self._judged(path, activity, ruling.verdict, entry, wall, *ruling[1:]).id

    def _vanished(self, path: str, activity: Activity, wall: float) -> None:
        hook, ruling = self.hook, None
        if path in self._renamed or not (activity.other_writer or activity.edited or self.state.has_marker):
            return
        if activity.other_writer:
            ruling = _OTHER_PROCESS
        elif activity.edited:
            ruling = _EDITED
        elif is_temporary(path) or path == MARKER or hook.manifest.awaits(path):
            return
        elif hook.complete:
            ruling = _UNANNOUNCED
        elif not self._is_download(path, activity) and len(self.outcomes) < BURST:
            ruling = _UNSETTLED
        if ruling:
            self._judged(path, activity, ruling.verdict, None, wall, *ruling[1:])
            activity.remover = None

    def _removed(
        self, activities: dict[str, Activity], proof: _Ruling | None = None, everything: bool = False
    ) -> None:
        state, hook = self.state, self.hook
        if hook.complete:  # Removing what the server never had makes the store right again.
            for path in [p for p in activities if p != MARKER and p not in hook.manifest]:
                state.put(path, None)
                del activities[path]
        if not activities:
            return
        rulings = {
            path: proof or self._decide_removal(path, activity, alone=len(activities) == 1)
            for path, activity in activities.items()
        }
        memories = len(activities) - (MARKER in activities)
        everything |= len(activities) > 1 and memories >= state.files
        unsettled = sum(ruling is _UNSETTLED for ruling in rulings.values())
        summary = None
        if everything or unsettled > BURST:
            path = min(activities, key=lambda path: rulings[path].verdict != "bypass")
            summary = self._wipe(activities[path], rulings[path], memories)
        for path, activity in activities.items():
            verdict, evidence, why = rulings[path]
            judged = summary or self._judged_removal(path, activity, verdict, evidence, why)
            if activity.renamed_to and judged.before:
                self._renamed[activity.renamed_to] = judged.before, judged
            state.put(path, Entry("removed", verdict=judged.verdict, finding_id=judged.id))

    def _decide_removal(self, path: str, activity: Activity, alone: bool) -> _Ruling:
        if self.hook.complete and not self.hook.ended:
            return _UNANNOUNCED
        if self._remover(path, activity):
            return _OTHER_PROCESS
        if not self.state.has_marker:
            return _UNMANAGED
        # With other files, it may be a TypeScript teardown that was killed half-way.
        return _MARKER if path == MARKER and alone else _UNSETTLED

    def _wipe(self, activity: Activity, ruling: _Ruling, files: int | None = None) -> JudgedChange:
        self.wiped = ruling.verdict == "bypass"
        judged = self._judged_removal(WHOLE_STORE, activity, *ruling)
        judged.operation, judged.renamed_to = "delete", None
        judged.files = self.state.files if files is None else files
        return judged

    def _ended(self, remover: Writer | None, moved: bool, wall: float) -> None:
        marker = self.state.entries.get(MARKER)
        if self.wiped or (remover and (self.hook.ended or (marker and marker.verdict))):
            return  # Someone is clearing away a folder that no worker would remove.
        whole = Activity(0, 0, False, remover=remover, window=(wall - QUIET_SECONDS, wall))
        activities = dict(self._unjudged())
        if remover:
            whole.window = next((t.window for t in activities.values() if t.window), whole.window)
            self._wipe(whole, _OTHER_PROCESS)
        elif moved and not (self.hook.complete and not self.hook.ended):
            self._wipe(whole, _MOVED)
        else:
            present = self.state.present
            self._removed({p: t for p, t in activities.items() if t.remover and present(p)}, _OTHER_PROCESS)
