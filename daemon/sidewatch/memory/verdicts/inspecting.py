"""Verdicts on a read_only store from its files and events: the sync, a bypass, or unverified.

Any one kind of evidence can prove a bypass. What none of them settles is unverified.
"""

from sidewatch.config.memory import Memory
from sidewatch.findings.records import Writer
from sidewatch.memory.verdicts import rulings
from sidewatch.memory.verdicts.manifest import Match
from sidewatch.memory.verdicts.outcomes import JudgedChange, Overwritten
from sidewatch.memory.verdicts.path_activity import Activity
from sidewatch.memory.verdicts.rulings import Ruling
from sidewatch.memory.verdicts.settling import QUIET_SECONDS, STALLED_WRITE_SECONDS, Settling
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.stores import limits
from sidewatch.stores.files import MARKER, WHOLE_STORE, WORKERS_MODE, Entry, is_temporary

MARKER_SECONDS = 2.0


class Inspecting(Settling):
    def __init__(self, state: StoreState, id_seed: str, settings: Memory) -> None:
        super().__init__(state, id_seed, settings)
        self.opened = state.last_removal
        self.wipe_reported = False
        """Until the store has a memory again."""
        self._renamed: dict[str, JudgedChange] = {}

    def reconcile(self, now: float) -> None:
        super().reconcile(now)
        for path, entry in list(self.state.entries.items()):
            unknown = self.hook.manifest.match(path, entry.sha256) is Match.NONE
            is_memory = entry.kind != "removed" and path != MARKER and entry.verdict != "local"
            if is_memory and unknown != (entry.verdict == "bypass"):
                self.state.suspect(path, now).recheck = True

    def session_goes_on(self) -> None:
        for path, activity in self.state.missing.items() if self.hook.complete else ():
            came_and_went = activity.replaced and activity.removed and not self.state.present(path)
            if came_and_went and self.hook.manifest.must_exist(path):
                judged = self._judged_removal(path, activity, *rulings.GONE_UNREAD)
                self.state.put(path, Entry("removed", verdict=judged.verdict, finding_id=judged.id))
        super().session_goes_on()

    def _is_expected(self, path: str) -> bool:
        known = self.state.present(path)
        downloaded = known is not None and known.verdict is None
        return path != WHOLE_STORE and not downloaded and super()._is_expected(path)

    def _present(
        self, path: str, activity: Activity, entry: Entry, now: float, wall: float
    ) -> float:
        state, last = self.state, self.state.entries.get(path)
        if path == MARKER:
            match = Match.NONE if self._is_marker_change(entry) else Match.CURRENT
            if last is None and activity.edited:  # The first look came after the edit.
                match, self.marker = Match.NONE, None
        else:
            match = self.hook.manifest.match(path, entry.sha256)
            self.hook.manifest.note_on_disk(path, entry.sha256)
        origin = self._renamed.pop(path, None)
        if match is not Match.NONE:
            self._synced(path, activity, entry, match, wall)
        elif last and _is_same(entry, last) and (last.verdict == "bypass" or not activity.recheck):
            entry.verdict, entry.finding_id = last.verdict, last.finding_id
        elif origin and not last and entry.same_content(origin.before):
            entry.verdict, entry.finding_id = origin.verdict, origin.id
        elif ruling := self._decide(path, activity, entry):
            if (until := self._patience(path, activity, entry, ruling)) > now:
                return until
            if ruling is rulings.UNSETTLED:
                self._allow_late_download(path, activity)
            judged = self._judged(path, activity, ruling.verdict, entry, wall, *ruling[1:])
            entry.verdict, entry.finding_id = judged.verdict, judged.id
        else:
            self._synced(path, activity, entry, match, wall)
        state.put(path, entry)
        return 0

    def _synced(
        self, path: str, activity: Activity, entry: Entry, match: Match, wall: float
    ) -> None:
        last = self.state.entries.get(path)
        overwritten = last.finding_id if last else None
        if path != MARKER and not entry.same_content(last):
            self.wipe_reported = False
        edit_was_replaced = activity.edited and activity.replaced and not entry.same_content(last)
        if match is Match.ARRIVED and last and edit_was_replaced:
            overwritten = self._judged(path, activity, "bypass", None, wall, *rulings.EDITED[1:]).id
        if overwritten:
            self.outcomes.append(Overwritten(overwritten))

    def _decide(self, path: str, activity: Activity, entry: Entry) -> Ruling | None:
        """None means that the worker's sync wrote it, or that it was there from the start."""
        state = self.state
        if path == MARKER:
            return rulings.MARKER_TOUCHED
        if self.hook.complete:
            arriving = self._may_be_arriving(path, activity, entry)
            return rulings.CUT_SHORT if arriving else rulings.UNANNOUNCED
        if activity.writer or state.folder_writer(path, activity):
            return rulings.OTHER_PROCESS
        if activity.edited:
            return rulings.EDITED
        # The limit that the server has, should the setting be lower.
        largest = max(self.settings.max_file_bytes, limits.MAX_FILE_BYTES)
        problem = limits.problem(path, entry, largest)
        if state.has_marker and problem not in (None, "temporary_name") and not entry.unfinished:
            return rulings.REFUSABLE
        if self._is_download(path, activity) or self._is_workers_pull(path, activity):
            return None
        return rulings.UNSETTLED if state.has_marker else rulings.UNMANAGED

    def _is_workers_pull(self, path: str, activity: Activity) -> bool:
        """A tool inside the worker has its pid too, but neither its temporary name nor its mode."""
        by_worker = activity.by_worker or self.state.is_in_workers_new_folder(path, activity)
        if not (self.names_writers and by_worker) or is_temporary(path):
            return False
        if activity.renamed_from:
            return is_temporary(activity.renamed_from)
        is_private = activity.seen is not None and activity.seen.mode == WORKERS_MODE
        known = self.state.present(path)
        is_made = activity.created or not activity.replaced
        return is_private and is_made and (activity.created or not known or known.unfinished)

    def _allow_late_download(self, path: str, activity: Activity) -> None:
        """A busy worker can be slow to write its first memory. Those that follow are the rest."""
        is_first = self.state.has_marker and self.state.entries.keys() <= {MARKER}
        in_time = activity.began - self.opened < STALLED_WRITE_SECONDS
        if is_first and in_time and activity.seen and not is_temporary(path):
            self._download_ctime = activity.seen.changed

    def _may_be_arriving(self, path: str, activity: Activity, entry: Entry) -> bool:
        being_made = activity.created or not self.state.present(path)
        touched = activity.edited or activity.writer
        unfinished = entry.may_be_partial and being_made and not touched
        return unfinished and self.hook.manifest.awaits(path)

    def _patience(self, path: str, activity: Activity, entry: Entry, ruling: Ruling) -> float:
        until = self._lasts_at(path, activity, entry)
        if ruling is rulings.CUT_SHORT:
            return activity.last + STALLED_WRITE_SECONDS
        if ruling is rulings.UNMANAGED:
            return max(until, self.opened + MARKER_SECONDS)
        if ruling is rulings.UNSETTLED:
            return max(until, self.hook.expected_until)
        if (
            ruling is rulings.UNANNOUNCED
            and not activity.edited
            and self.hook.manifest.awaits(path)
        ):
            return max(until, activity.last + QUIET_SECONDS)
        return until

    def _vanished(self, path: str, activity: Activity, wall: float) -> None:
        hook, touched = self.hook, activity.other_writer or activity.edited
        if path in self._renamed or not (touched or self.state.has_marker):
            return
        if hook.complete and activity.began <= hook.last_compared and not activity.other_writer:
            return  # The hook has read the file since, which counts for more than events.
        if touched:
            ruling = rulings.OTHER_PROCESS if activity.other_writer else rulings.EDITED
        elif is_temporary(path) or path == MARKER or hook.manifest.awaits(path):
            return
        elif hook.complete:
            ruling = rulings.UNANNOUNCED
        elif self._is_download(path, activity) or self._is_workers_pull(path, activity):
            return
        else:
            ruling = rulings.UNSETTLED
        self._judged(path, activity, ruling.verdict, None, wall, *ruling[1:])
        activity.remover = None

    def _removed(
        self, activities: dict[str, Activity], proof: Ruling | None = None, everything: bool = False
    ) -> None:
        state = self.state
        marker_stays = MARKER not in activities
        for path, activity in list(activities.items()):
            if not proof and path != MARKER and self._is_synced_away(path, activity, marker_stays):
                self.hook.manifest.note_on_disk(path, None)
                state.put(path, None)
                del activities[path]
        if not activities:
            return
        ruled = {
            path: proof or self._decide_removal(path, activity, alone=len(activities) == 1)
            for path, activity in activities.items()
        }
        memories = len(activities) - (MARKER in activities)
        wipe = None
        if everything or (len(activities) > 1 and memories >= state.files):
            path = min(activities, key=lambda path: ruled[path].verdict != "bypass")
            wipe = self._wiped(activities[path], ruled[path], memories)
        for path, activity in activities.items():
            judged = wipe or self._judged_removal(path, activity, *ruled[path])
            if judged.renamed_to and judged.before and not judged.expected:
                self._renamed[judged.renamed_to] = judged
            removed = Entry("removed", verdict=judged.verdict, finding_id=judged.id)
            state.put(path, None if judged.expected else removed)

    def _is_synced_away(self, path: str, activity: Activity, marker_stays: bool) -> bool:
        """Whether the store is right without this file, or it is for the hook to say."""
        manifest, remover = self.hook.manifest, self._remover(path, activity)
        if manifest.match(path, None) is Match.ARRIVED:
            return True
        if self.hook.complete:
            # A hook that was away repeats a memory's versions, but not that it was gone for a time.
            on_its_way = manifest.awaits(path) and not (remover or activity.renamed_to)
            return on_its_way or path not in manifest
        unlinked = activity.by_worker and activity.removed and not (remover or activity.moved_out)
        return self.names_writers and unlinked and marker_stays

    def _decide_removal(self, path: str, activity: Activity, alone: bool) -> Ruling:
        if self.hook.complete and not self.hook.ended:
            return rulings.UNANNOUNCED
        if self._remover(path, activity):
            return rulings.OTHER_PROCESS
        if not self.state.has_marker:
            return rulings.UNMANAGED
        # With other files, it may be a TypeScript teardown that was killed half-way.
        return rulings.MARKER_TOUCHED if path == MARKER and alone else rulings.UNSETTLED

    def _wiped(self, activity: Activity, ruling: Ruling, files: int | None = None) -> JudgedChange:
        judged = self._judged_removal(WHOLE_STORE, activity, *ruling)
        judged.operation, judged.renamed_to = "delete", None
        judged.files = self.state.files if files is None else files
        self.wipe_reported = ruling.verdict == "bypass"
        return judged

    def _ended(self, remover: Writer | None, moved: bool, wall: float) -> None:
        marker = self.state.entries.get(MARKER)
        if self.wipe_reported or (remover and (self.hook.ended or (marker and marker.verdict))):
            return  # Someone is clearing away a folder that no worker would remove.
        whole = Activity(0, 0, False, remover=remover, window=(wall - QUIET_SECONDS, wall))
        activities = dict(self._unjudged())
        if remover:
            whole.window = next((a.window for a in activities.values() if a.window), whole.window)
            self._wiped(whole, rulings.OTHER_PROCESS)
        elif moved and not (self.hook.complete and not self.hook.ended):
            self._wiped(whole, rulings.MOVED)
        else:
            removed = {p: a for p, a in activities.items() if a.remover and self.state.present(p)}
            if self.hook.complete:
                removed = {
                    p: a for p, a in removed.items() if p in self.hook.manifest or p == MARKER
                }
            self._removed(removed, rulings.OTHER_PROCESS)


def _is_same(entry: Entry, last: Entry) -> bool:
    """A hook gives no hash for a link, a special file or a very large one."""
    return entry.same_content(last) or (last.kind != "removed" and not last.sha256)
