"""The daemon as an observer: turn looks at a folder, and its file events, into observations."""

from collections.abc import Iterable

from sidewatch.disk.folder import GONE, File
from sidewatch.disk.layout import MARKER, PAGE_BYTES, WORKERS_MODE, is_temporary
from sidewatch.disk.manifest import Manifest
from sidewatch.findings.records import Writer
from sidewatch.memory.verdicts.judge import Observation
from sidewatch.memory.verdicts.outcomes import Moment
from sidewatch.memory.verdicts.settle import Activity, settle
from sidewatch.memory.verdicts.view import View
from sidewatch.stores.files import UNREAD, Entry

CTIME_TICK = 0.01
"""How much later than its ctime a file may really have changed, in seconds."""


class FolderObserver:
    """Says what each look at a folder shows, together with what the events before it did.

    The caller reads a path, then takes in every event and hook message up to that moment, and only
    then calls `look`. So whatever the worker announced before that write is known here, however
    far behind the daemon is running.
    """

    def __init__(self, view: View, manifest: Manifest, marker: bytes | None) -> None:
        self.view, self._manifest = view, manifest
        self.marker = marker
        """The hash of the marker as it was first seen."""
        self.manifest_is_whole = False
        """The store must hold what the manifest allows and nothing else."""

    @property
    def has_broken_marker(self) -> bool:
        """Whether the marker was changed or removed, after which no worker syncs the folder."""
        entry = self.view.entries.get(MARKER)
        if entry is None:
            return self.marker is not None
        return not self._is_served(MARKER, entry.sha256)

    def look(self, path: str, file: File, at: Moment) -> list[Observation]:
        """What a look shows. Nothing, if the look is void or the file must be looked at again.

        A path that is gone goes to `view.missing`. Any other stays pending until `accept`.
        """
        view = self.view
        if (activity := view.pending.get(path)) is None:
            return []
        is_void = view.is_dirty(path)
        if is_void and not activity.is_restless(at.now):
            activity.interruptions += 1
            return []
        if file.sha256 == GONE:
            self._note_gone(path, activity, file.changed, at)
            return []
        before, found = view.entries.get(path), Entry.of(file)
        came = max([file.changed, *view.arrivals_above(path)])
        if not before:
            view.download.note_written(activity, came, at)
        is_whole = activity.is_closed or activity.edited or found.same_content(before)
        found.unfinished = _may_be_partial(found) and not is_whole
        if activity.seen and activity.seen.stamp != found.stamp:
            activity.last = at.now
        if not activity.open:
            activity.seen = found
        if (until := settle(activity, found, before)) > at.now and not is_void:
            view.wait(path, until)
            return []
        seen = self._observation(path, activity, found, is_void)
        seen.mode = file.mode
        if before and before.stamp == found.stamp:  # Only mmap writes and leaves the times alone.
            seen.window = file.changed, at.wall
        else:
            seen.window = came, min(came + CTIME_TICK, max(at.wall, came))
        was_overwritten = activity.edited and activity.replaced and not activity.created
        if was_overwritten and seen.served and before and not seen.unchanged:
            return [self._observation(path, activity, UNREAD), seen]
        return [seen]

    def accept(self, seen: Observation) -> None:
        """Make what was observed the known state of its path."""
        if seen.after is UNREAD:
            return
        if seen.after and seen.mid_pull:
            seen.after.unfinished = True
        self.view.pending.pop(seen.path, None)
        self.view.put(seen.path, seen.after)
        self._manifest.note_on_disk(seen.path, seen.after.sha256 if seen.after else GONE)

    def take_missing(self, paths: Iterable[str], reappeared: bool) -> list[Observation]:
        """The observations that these missing paths are gone, for those that were ever read."""
        view = self.view
        gone = {path: view.missing.pop(path) for path in list(paths)}
        gone = {path: activity for path, activity in gone.items() if path in view.entries}
        marker_stays = MARKER not in gone
        return [
            Observation(
                path=path,
                after=None,
                before=view.entries[path],
                window=activity.window or (0, 0),
                served=self._is_served(path, GONE),
                writer=activity.remover or self._folder_writer(path, activity),
                by_worker=activity.by_worker and not activity.moved_out and marker_stays,
                with_others=len(gone) > 1,
                reappeared=reappeared,
            )
            for path, activity in gone.items()
        ]

    def last_looks(self) -> list[Observation]:
        """The unjudged writes to a folder that is gone, from the last looks or events alone."""
        view, found = self.view, []
        for path, activity in (view.missing | view.pending).items():
            before, last = view.entries.get(path), activity.seen
            is_touched = activity.edited or activity.other_writer
            if activity.moved_out and not before:
                continue
            if last and not last.same_content(before):
                found.append(self._observation(path, activity, last))
            elif is_touched or (activity.replaced and view.has_marker and path != MARKER):
                found.append(self._observation(path, activity, UNREAD))
        return found

    def look_again(self, now: float, has_manifest: bool) -> None:
        """Look again at all that waited for the hook, and all that its manifest does not allow."""
        view = self.view
        for path in [*view.pending, *view.missing]:
            activity = view.suspect(path, now)
            if has_manifest:  # It may have been the pull of a version that is no longer listed.
                activity.replaced, activity.seen = False, None
        for path, entry in list(view.entries.items()):
            self._manifest.note_on_disk(path, entry.sha256)
            if self.manifest_is_whole and not self._is_served(path, entry.sha256):
                view.suspect(path, now)

    def settle_marker(self) -> None:
        """Count an announced marker as arrived, if a look has already found it.

        A hook announces the marker after the worker has written it, so no event will follow.
        While any path is awaited, a temporary file can pass for its pull.
        """
        if entry := self.view.entries.get(MARKER):
            self._manifest.note_on_disk(MARKER, entry.sha256)

    def drop_older_look(self, path: str, uploaded: bytes, now: float) -> None:
        """Forget an unjudged look at other content than the server took: it was half written."""
        activity = self.view.pending.get(path) or self.view.missing.get(path)
        if activity and activity.seen and activity.seen.sha256 != uploaded:
            self.view.suspect(path, now).seen = None

    def has_unread_files(self, last_result: float) -> bool:
        """Whether some file went unread, with no event to show whether a tool had changed it."""
        for path, activity in (self.view.missing | self.view.pending).items():
            if activity.seen or path == MARKER or is_temporary(path):
                continue
            if path in self._manifest.awaited:  # No tool can have changed a pull that came later.
                if activity.began <= last_result:
                    return True
            elif not (activity.replaced or activity.edited or path in self.view.entries):
                return True
        return False

    def writer_of(self, path: str) -> Writer | None:
        """Who the events name for a change that the hook has observed first."""
        activity = self.view.pending.get(path) or self.view.missing.get(path)
        if activity is None:
            return None
        return activity.writer or activity.remover or self._folder_writer(path, activity)

    def _observation(
        self, path: str, activity: Activity, found: Entry, is_void: bool = False
    ) -> Observation:
        before = self.view.entries.get(path)
        if path == MARKER and self.marker is None and not activity.edited:
            self.marker = found.sha256
        writer = activity.writer or self._folder_writer(path, activity)
        # A scan finds the files of a new folder, whose own events came before its watch.
        in_workers_folder = set(self.view.folder_writers(path, activity)) == {None}
        is_new = activity.created or (not activity.replaced and (not before or before.unfinished))
        may_be_writing = bool(self._manifest.awaited) or not self.manifest_is_whole
        is_partial = may_be_writing and is_new and _may_be_partial(found)
        is_cut = is_partial or is_void or found is UNREAD
        if is_temporary(path):
            may_be_pull = is_cut or self._is_any_version(found.sha256)
        else:
            may_be_pull = is_cut and path in self._manifest.awaited
        return Observation(
            path=path,
            after=found,
            before=before,
            window=activity.window or (0, 0),
            unchanged=found.same_content(before),
            served=self._is_served(path, found.sha256),
            mid_pull=may_be_pull and not (activity.edited or writer),
            writer=writer,
            by_worker=activity.by_worker or in_workers_folder,
            edited=activity.edited,
            created=is_new,
            from_temporary=activity.from_temporary,
            mode=WORKERS_MODE,
            in_download=activity.in_download and not (before or is_temporary(path)),
        )

    def _is_served(self, path: str, sha256: bytes) -> bool:
        manifest = self._manifest
        if path == MARKER:
            return sha256 == (manifest.newest(MARKER) or self.marker)
        allowed = self.manifest_is_whole and manifest.allows(path, sha256)
        return allowed or manifest.is_pull(path, sha256)

    def _is_any_version(self, sha256: bytes) -> bool:
        known = self._manifest.versions.values()
        return sha256 == self.marker or any(sha256 in versions for versions in known)

    def _note_gone(self, path: str, activity: Activity, folder_changed: float, at: Moment) -> None:
        view = self.view
        del view.pending[path]
        earliest, latest = activity.window or (folder_changed or at.wall, at.wall)
        if earliest <= folder_changed + CTIME_TICK and folder_changed <= latest:
            earliest, latest = folder_changed, min(latest, folder_changed + CTIME_TICK)
        activity.window = earliest, latest
        if path in view.entries or not activity.moved_out:
            view.add_missing(path, activity, at.now)

    def _folder_writer(self, path: str, activity: Activity) -> Writer | None:
        if activity.by_worker:
            return None
        return next(filter(None, self.view.folder_writers(path, activity)), None)


def _may_be_partial(entry: Entry) -> bool:
    return entry.kind == "file" and entry.size % PAGE_BYTES == 0
