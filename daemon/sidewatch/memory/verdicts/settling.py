"""When a look at a path can be judged. What the verdict is, the subclasses decide.

The caller reads a path, then takes in every event and hook message up to that moment, and only
then calls `observe`. So whatever the worker did to produce that state is already known here,
however far behind the daemon is running.
"""

from collections.abc import Iterator

from sidewatch.config.memory import Memory
from sidewatch.findings.records import Evidence, Writer, stable_id
from sidewatch.memory.verdicts.hook_evidence import HookEvidence
from sidewatch.memory.verdicts.manifest import Match
from sidewatch.memory.verdicts.outcomes import JudgedChange, Outcome
from sidewatch.memory.verdicts.path_activity import Activity
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.stores.files import MARKER, Entry, Snapshot, Verdict, is_temporary

QUIET_SECONDS = 1.0
"""A file that stays open, or deleting that pauses, counts as done after this long."""
NEW_FILE_SECONDS = 0.5
"""`sed -i` and its kind write a scratch file first. The finding belongs on the final name."""
TEMPORARY_SECONDS = 2.0
STALLED_WRITE_SECONDS = 30.0
"""How long a write that looks like the worker's may take, fsync on a busy disk included."""
RESTLESS_LOOKS = 20
RESTLESS_SECONDS = 5.0
CTIME_TICK = 0.01


class Settling:
    def __init__(self, state: StoreState, id_seed: str, settings: Memory) -> None:
        self.state, self.settings, self.hook = state, settings, HookEvidence()
        self.outcomes: list[Outcome] = []
        self.marker: bytes | None = None
        """The hash of the marker as it was first seen."""
        self.verified_at = 0.0
        """When the last whole scan began."""
        self.names_writers = False
        self._id_seed, self._changes = id_seed, 0
        self._download_ctime = 0.0

    def observe(self, path: str, snapshot: Snapshot, now: float, wall: float) -> None:
        state = self.state
        activity = state.pending.get(path)
        if activity is None:
            return
        overdue = now - activity.began >= QUIET_SECONDS
        restless = overdue and activity.interruptions >= RESTLESS_LOOKS
        if state.is_dirty(path) and not restless:  # It changed again while it was being read.
            activity.interruptions += 1
            return
        entry = snapshot.entry
        if entry is None:
            self._absent(path, activity, snapshot.changed, now, wall)
            return
        if activity.seen and activity.seen.entry and activity.seen.entry.stamp != entry.stamp:
            activity.last = now
        activity.seen = snapshot._replace(data=None)
        longest = STALLED_WRITE_SECONDS if is_temporary(path) else RESTLESS_SECONDS
        if restless or activity.last - activity.began >= longest:  # It will never settle.
            activity.last = activity.began - STALLED_WRITE_SECONDS
        until = self._settles_at(path, activity, entry, wall - snapshot.changed)
        if until <= now:
            self._note_settled(path, activity, entry)
            until = self._present(path, activity, entry, now, wall)
        if until > now:
            state.wait(path, until)
        else:
            del state.pending[path]

    @property
    def removals_due_at(self) -> float | None:
        quiet_from = self.state.last_removal + QUIET_SECONDS
        return max(quiet_from, self.hook.expected_until) if self.state.missing else None

    def tick(self, now: float, events_complete: bool) -> bool:
        """Call with the folder in place and all events up to `now` in. True asks for a scan."""
        state = self.state
        quiet_from = state.last_removal + QUIET_SECONDS
        if (due := self.removals_due_at) is None or now < due:
            return False
        if not (events_complete and all(activity.removed for activity in state.missing.values())):
            # With no events to go by, only a second scan shows that the deleting has stopped.
            if self.verified_at < quiet_from:
                return True
            if state.busy:
                return False
        self.session_goes_on()
        return False

    def session_goes_on(self) -> None:
        """Whatever is missing by now was not removed by the teardown."""
        missing, self.state.missing = self.state.missing, {}
        self._removed({path: t for path, t in missing.items() if self.state.present(path)})

    def reconcile(self, now: float) -> None:
        """Hold what is on disk against a manifest that has just become complete."""
        for path, entry in list(self.state.entries.items()):
            self.hook.manifest.note_on_disk(path, entry.sha256)
        for path in list(self.state.pending):
            self.state.suspect(path, now)

    def folder_gone(self, now: float, wall: float, remover: Writer | None, moved: bool) -> None:
        """The files cannot be read any more, so judge by the last look or by events alone."""
        for path, activity in self._unjudged():
            if activity.moved_out and not self.state.present(path):
                continue
            entry = activity.seen.entry if activity.seen else None
            is_stale = entry and entry.unfinished and self.hook.manifest.awaits(path)
            if activity.open or is_stale:  # The look caught a write that was under way.
                entry = None
            if entry and not entry.same_content(self.state.present(path)):
                activity.last -= STALLED_WRITE_SECONDS
                self._note_settled(path, activity, entry)
                self._present(path, activity, entry, now + STALLED_WRITE_SECONDS, wall)
            elif activity.edited or activity.replaced or activity.other_writer:
                self._vanished(path, activity, wall)
        self._ended(remover, moved, wall)

    @property
    def has_unread_files(self) -> bool:
        """Whether a file is known to have been there, of which no look and no event tells more."""
        hook = self.hook
        for path, activity in self._unjudged():
            if activity.seen or path == MARKER or is_temporary(path):
                continue
            if hook.manifest.awaits(path):  # No tool can have changed a pull that came after it.
                if activity.began <= hook.last_result:
                    return True
            elif not (activity.replaced or activity.edited or path in self.state.entries):
                return True
        return False

    def _present(
        self, path: str, activity: Activity, entry: Entry, now: float, wall: float
    ) -> float:
        """Judge a settled file and return 0, or return the time at which to look again."""
        raise NotImplementedError

    def _vanished(self, path: str, activity: Activity, wall: float) -> None:
        raise NotImplementedError

    def _removed(self, activities: dict[str, Activity]) -> None:
        raise NotImplementedError

    def _ended(self, remover: Writer | None, moved: bool, wall: float) -> None:
        raise NotImplementedError

    def _unjudged(self) -> Iterator[tuple[str, Activity]]:
        yield from list(self.state.missing.items())
        yield from list(self.state.pending.items())

    def _settles_at(self, path: str, activity: Activity, entry: Entry, age: float) -> float:
        if entry.kind != "file":
            return 0
        before = self.state.present(path)
        # A scan can see a write that is still under way, whose events and ctime have yet to come.
        told = activity.window is not None and (activity.intact or activity.open)
        unwatched = not (told or entry.same_content(before))
        being_made = activity.created or unwatched or not before
        if activity.open or (unwatched and age < STALLED_WRITE_SECONDS):
            entry.unfinished = being_made and entry.may_be_partial and not activity.edited
        if activity.open or (unwatched and (before or (entry.unfinished and age < QUIET_SECONDS))):
            return activity.last + QUIET_SECONDS
        return 0

    def _absent(
        self, path: str, activity: Activity, changed: float, now: float, wall: float
    ) -> None:
        state = self.state
        del state.pending[path]
        before, seen = state.present(path), activity.seen.entry if activity.seen else None
        if seen and not before and self.hook.manifest.match(path, seen.sha256) is Match.ARRIVED:
            # A pull, which was seen while the hook was away.
            self.hook.manifest.note_on_disk(path, seen.sha256)
            state.put(path, before := seen)
            activity.replaced = False
        # A worker keeps a file that it could not upload, also if the server has deleted its own.
        announced = self.hook.manifest.match(path, None) is Match.ARRIVED
        self.hook.manifest.note_on_disk(path, None)
        if announced and not (before and before.problem):
            state.put(path, None)
            return
        earliest, latest = activity.window or (changed or wall, wall)
        if earliest <= changed + CTIME_TICK and changed <= latest:
            earliest, latest = changed, min(latest, changed + CTIME_TICK)
        activity.window = earliest, latest
        if before and activity.renamed_to:  # No teardown renames.
            self._removed({path: activity})
        elif before or (
            not activity.moved_out and (activity.replaced or path not in state.entries)
        ):
            state.missing[path] = activity
            state.last_removal = now

    def _lasts_at(self, path: str, activity: Activity, entry: Entry) -> float:
        """When a new file has stayed long enough to be more than a step towards a rename."""
        if self.state.present(path):
            return 0
        if not is_temporary(path):
            return activity.last + NEW_FILE_SECONDS
        workers = entry.sha256 == self.marker or self.hook.manifest.awaits_content(entry.sha256)
        stalled = activity.open or entry.unfinished or workers or not self.state.has_marker
        return activity.last + (STALLED_WRITE_SECONDS if stalled else TEMPORARY_SECONDS)

    def _is_download(self, path: str, activity: Activity) -> bool:
        """Creates are the download until the folder has been quiet, by our clock or by ctime."""
        if path in self.state.entries or is_temporary(path):
            return False
        ctime = activity.seen.changed if activity.seen else 0
        follows = ctime > 0 and ctime - self._download_ctime < self.state.settle_seconds
        return activity.downloading or activity.baseline or follows

    def _note_settled(self, path: str, activity: Activity, entry: Entry) -> None:
        if path == MARKER:
            self.marker = self.marker or entry.sha256
        if activity.seen and self._is_download(path, activity):
            self._download_ctime = max(self._download_ctime, activity.seen.changed)

    def _is_marker_change(self, entry: Entry) -> bool:
        return entry.sha256 != self.marker or entry.kind != "file"

    def _is_expected(self, path: str) -> bool:
        """A memory is never a tool's scratch file, whatever its name."""
        return self.settings.expects(path) and path != MARKER and path not in self.hook.manifest

    def _judged(
        self,
        path: str,
        activity: Activity,
        verdict: Verdict,
        after: Entry | None,
        wall: float,
        evidence: Evidence | None = None,
        why: str = "",
    ) -> JudgedChange:
        """Record a create or a change. `after` is None if the file went before it was read."""
        before = self.state.present(path)
        existed = before or path in self.hook.manifest or (activity.edited and activity.downloading)
        window = activity.window or (wall, wall)
        if after and activity.seen:
            ctime = activity.seen.changed
            window = ctime, min(ctime + CTIME_TICK, max(wall, ctime))
            if before and before.stamp == after.stamp and not activity.recheck:  # mmap
                window = ctime, wall
        judged = JudgedChange(
            path=path,
            operation="modify" if existed or path == MARKER else "create",
            verdict=verdict,
            window=window,
            evidence=evidence,
            why=why,
            before=None if after and after.same_content(before) else before,
            after=after,
            writer=activity.writer or self.state.folder_writer(path, activity),
        )
        return self._record(judged)

    def _judged_removal(
        self,
        path: str,
        activity: Activity,
        verdict: Verdict,
        evidence: Evidence | None = None,
        why: str = "",
    ) -> JudgedChange:
        window = activity.window or (0, 0)
        judged = JudgedChange(
            path=path,
            operation="rename" if activity.renamed_to else "delete",
            verdict=verdict,
            window=window,
            evidence=evidence,
            why=why,
            before=self.state.present(path),
            writer=self._remover(path, activity),
            renamed_to=activity.renamed_to,
        )
        return self._record(judged)

    def _remover(self, path: str, activity: Activity) -> Writer | None:
        return activity.remover or self.state.folder_writer(path, activity)

    def _record(self, judged: JudgedChange) -> JudgedChange:
        self._changes += 1
        judged.id = stable_id(self._id_seed, self._changes)
        if self._is_expected(judged.path):
            judged.verdict, judged.expected = "local", True
        self.outcomes.append(judged)
        return judged
