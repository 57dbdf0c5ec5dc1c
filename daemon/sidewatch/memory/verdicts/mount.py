"""One store's folder during one work item: its two observers, and the judge between them."""

from collections.abc import Collection

import msgspec

from sidewatch.config.memory import Memory
from sidewatch.content.patterns import Patterns
from sidewatch.disk.folder import GONE, File
from sidewatch.disk.layout import MARKER, WHOLE_STORE, is_temporary
from sidewatch.disk.manifest import Manifest
from sidewatch.findings.records import Finding, Writer
from sidewatch.memory.hook import wire
from sidewatch.memory.verdicts import judge, masks, messages, settle
from sidewatch.memory.verdicts.folder_observer import FolderObserver
from sidewatch.memory.verdicts.hook_observer import (
    FIRST_WORD_SECONDS,
    HookObserver,
    digest,
)
from sidewatch.memory.verdicts.judge import Available, Hook, Observation, Ruling
from sidewatch.memory.verdicts.outcomes import (
    Copy,
    FilesLeft,
    FilesRead,
    Moment,
    Outcome,
    Report,
    SecretsHeld,
    VersionSeen,
)
from sidewatch.memory.verdicts.trail import Trail
from sidewatch.memory.verdicts.view import View
from sidewatch.memory.verdicts.withheld import Breaches
from sidewatch.stores import limits
from sidewatch.stores.files import UNREAD, Entry, PathHistory
from sidewatch.stores.mounts import Guards, MountRecord
from sidewatch.stores.versions import MAX_VERSIONS_READ
from sidewatch.text import from_path


class Mount:
    """A mount with a folder, a hook or both. It lasts until neither has any more to say.

    Its methods come in three groups: what the daemon sees of the folder, what the hook says, and
    the passing of time. Each ends in `_record`, and `take_outcomes` hands out the result.
    """

    def __init__(
        self, record: MountRecord, settings: Memory, saved: dict[str, PathHistory] | None = None
    ) -> None:
        self.record, self.manifest, self.hook = record, Manifest(), HookObserver()
        self.trail = Trail(record, settings, self.manifest, saved or {})
        self.folder: FolderObserver | None = None
        self.names_writers, self.worker_alive = False, True
        self.awaits_folder = False
        """It had a folder before the daemon's restart, and that has not been looked for yet."""
        self.unseen: str | None = "behind"
        """Why the daemon has not seen the folder whole, which is a gap unless the hook vouches."""
        self.found_late: str | None = None
        """Why the folder's first state is unknown, which is a gap unless a hook turns up."""
        self._heard_to_the_end = record.hook_ended
        self._size: wire.Size | None = None
        self.patterns, self._breaches = Patterns(), Breaches()
        self._last_files: dict[str, Entry] = {}
        """What the folder held before its teardown."""
        self.configure(settings)

    @property
    def is_read_only(self) -> bool:
        return self.record.access == "read_only"

    @property
    def has_comparing_hook(self) -> bool:
        """Whether a hook is reading the files too, so that no change depends on the daemon."""
        return self.hook.state is Hook.FOLLOWING and self.record.hook_compares

    @property
    def has_lost_hook(self) -> bool:
        """Whether it has had a hook that is not following it now, and has not ended it."""
        is_open = bool(self.record.token_sha256) and not self.record.hook_ended
        return is_open and self.hook.state is not Hook.FOLLOWING

    @property
    def hears_all_reads(self) -> bool:
        is_heard = self._heard_to_the_end or self.hook.state is Hook.FOLLOWING
        return is_heard and self.record.hook_compares and self.hook.tells_all_reads

    @property
    def was_read(self) -> bool:
        """Whether either observer has been through all of its files."""
        return self.record.hook_compares or (self.record.had_folder and self.record.scanned)

    @property
    def paths_told(self) -> int:
        """How many paths its hook has made it keep track of."""
        uploads = len(self.trail.audit.refused) + len(self.trail.audit.unanswered)
        return len(self.manifest.versions) + len(self.trail.ledger.paths) + uploads

    def configure(self, settings: Memory) -> None:
        """Apply the settings, and whatever is known by now of the store's access and evidence."""
        record, self.trail.settings = self.record, settings
        is_named = record.is_canary or record.identity.is_named(settings.read_only)
        by_name = record.attached_as == "unknown" and is_named
        record.access = "read_only" if by_name else record.attached_as
        if self.folder:
            self.folder.view.download.settle_seconds = settings.settle_seconds
            self.folder.manifest_is_whole = self.is_read_only and self.hook.state is Hook.FOLLOWING

    # What the daemon sees of the folder.

    def see_folder(self, view: View) -> None:
        marker = bytes.fromhex(self.record.marker_sha256 or "") or None
        self.folder = FolderObserver(view, self.manifest, marker)
        self.awaits_folder, self.unseen = False, None
        self.configure(self.trail.settings)
        self.offer_files()

    def give_up_folder(self, now: float) -> None:
        """The folder from before a restart is gone. A hook that knows more will soon say so."""
        self.awaits_folder = False
        if self.hook.state is Hook.AWAY and self.hook.expected_until != settle.NEVER:
            self.expect_hook(now + FIRST_WORD_SECONDS)

    def offer_files(self) -> None:
        """Hand out every version that is on disk once more, for the content checks."""
        entries = self.folder.view.entries if self.folder else {}
        for path, entry in entries.items():
            standing = self.trail.ledger.standing(path)
            is_uploaded = standing and (standing.on_server or not self.record.guards.hold_secrets)
            is_saved = not standing or bool(is_uploaded and standing.verdict == "local")
            if entry.kind == "file":
                self.trail.outcomes.append(VersionSeen(path, entry.sha256, on_server=is_saved))

    def look(self, path: str, file: File, at: Moment) -> None:
        """Judge one look. Call it with every event and hook message since the look taken in."""
        assert self.folder
        view, known = self.folder.view, self.folder.view.entries.get(path)
        is_copied = known and (known.stamp, known.sha256) == (file.stamp, file.sha256)
        if file.data is not None and not is_copied:
            self.trail.outcomes.append(Copy(file.sha256, file.data))
        for seen in self.folder.look(path, file, at):
            ruling = self._judge(seen)
            if ruling is judge.UNDECIDED:
                view.pending[path].seen = None
            elif ruling.is_change and (until := self._counts_from(seen, ruling)) > at.now:
                view.wait(path, until)
            else:
                self._record_look(seen, ruling, at)
        if path in view.missing and self._is_delete_explained(path):
            self._judge_missing([path], at)

    def lose_folder(self, at: Moment, remover: Writer | None, moved: bool) -> None:
        """The folder has left its root. Judge what is left of it, and who took it away."""
        assert self.folder
        folder, record = self.folder, self.record
        self._measure()
        for seen in folder.last_looks():
            if seen.after is UNREAD and self.has_comparing_hook and not seen.mid_pull:
                self.unseen = self.unseen or "behind"
            self._record(seen, self._judge(seen), at, self.hook.running)
        if not self.is_read_only or record.stuck or record.hook_ended or folder.has_broken_marker:
            pass  # Nothing is judged of a folder that may be written, or that no session is using.
        elif remover or (moved and self.hook.state is not Hook.FOLLOWING):
            recent = at.wall - settle.QUIET_SECONDS, at.wall
            windows = (each.window for each in folder.view.missing.values() if each.window)
            seen = Observation(path=WHOLE_STORE, after=None, window=next(windows, recent))
            seen.writer = remover
            if (ruling := self._judge(seen)).is_change:
                self.trail.add_wipe(seen, ruling, folder.view.entries, self.hook.running, at)
        else:
            gone = folder.view.missing | folder.view.pending
            folder.view.missing = {path: each for path, each in gone.items() if each.remover}
            self._judge_missing(folder.view.missing, at)
        self._heard_to_the_end |= self.hook.state is Hook.FOLLOWING
        self.folder, self._last_files = None, folder.view.entries
        if self.unseen and self.is_read_only and not record.token_sha256:
            self.expect_hook(at.now + FIRST_WORD_SECONDS)

    # What the hook says.

    def expect_hook(self, until: float) -> None:
        """Wait for a hook that is not connected, or has yet to repeat all that it knows."""
        if not self.record.hook_ended:
            self.hook.expect(until)
            self.configure(self.trail.settings)

    def attach(self, at: Moment) -> None:
        """Its hook has named the mount, and will announce all that the server gave."""
        record, self.found_late, self.hook.lost_track = self.record, None, False
        self.manifest.clear()
        self.expect_hook(settle.NEVER)
        is_named = record.identity.is_named(self.trail.settings.read_only)
        if is_named and not self.is_read_only and not record.mismatch_reported:
            record.mismatch_reported = True
            self.report(messages.mismatch_finding(record, at.wall))

    def follow(self, at: Moment) -> None:
        """Its hook has said all that it knew, and from here on nothing that it says is late."""
        self._enter(Hook.FOLLOWING, at)

    def give_up_hook(self, at: Moment) -> None:
        """Judge by the other evidence from here on."""
        self._enter(Hook.NONE, at)
        if self.found_late:
            self.report(messages.gap_finding(self.record, self.found_late, at.wall))
            self.found_late = None

    def hear(self, message: wire.About, at: Moment) -> None:
        record, hook, trail = self.record, self.hook, self.trail
        match message:
            case wire.Fetched():
                for path, sha256 in message.files:
                    self.manifest.announce(path, digest(sha256))
                if self.folder:
                    self.folder.settle_marker()
            case wire.Changed():
                hook.add(message)
            case wire.Compared():
                self._take_comparison(message, at)
            case wire.Size():
                self._size = message
            case wire.Uploaded():
                trail.note_upload(message.path, digest(message.sha256))
                if self.folder:
                    self.folder.drop_older_look(message.path, digest(message.sha256), at.now)
            case wire.Unanswered(sha256=None):
                trail.audit.unanswered.pop(message.path, None)
            case wire.Unanswered():
                trail.audit.unanswered[message.path] = digest(message.sha256)
            case wire.Refused():
                call = messages.naming(hook.running[0]) if len(hook.running) == 1 else {}
                trail.audit.refused[message.path] = digest(message.sha256), message.reason, call
            case wire.Held():
                call = messages.naming(message)
                trail.outcomes.append(SecretsHeld(message.path, message.secrets, call))
            case wire.Withheld():
                trail.outcomes += self._breaches.take(record, message, at.wall)
            case wire.Read():
                hook.tells_all_reads &= not message.unknown
                shown = [(p, digest(h) or None) for p, h in message.files[: MAX_VERSIONS_READ + 1]]
                read = FilesRead(message.tool, message.tool_call_id, message.time, shown)
                trail.outcomes.append(read)
            case wire.Guards():
                record.guards = msgspec.convert(message, Guards, from_attributes=True)
                self.patterns = masks.compiled(message.patterns)
                if message.confine == "failed" and self.is_read_only:
                    self.report(messages.unconfined_finding(record, at.wall))
            case wire.Blocked() if self.is_read_only:
                self.report(messages.blocked_finding(record, message, at.wall))
            case wire.Lost():
                hook.lost_track = True
                self.give_up_hook(at)
            case wire.End():
                record.hook_ended, record.hook_vouched = True, message.checked
                self._heard_to_the_end = True

    # The passing of time.

    def tick(self, at: Moment, events_complete: bool = True) -> bool:
        """Do what is due. Call it with all events up to now taken in. True asks for a scan."""
        if self._gives_up_hook_at() <= at.now:
            self.give_up_hook(at)
        if not self.folder:
            return False
        view = self.folder.view
        if view.download.quiet_at <= at.now and view.is_caught_up:
            view.download.end()
        if at.now < self._judges_missing_at():
            return False
        if not (events_complete and all(each.removed for each in view.missing.values())):
            # With no events to go by, only a second scan shows that the deleting has stopped.
            if view.verified_at < view.last_removal + settle.QUIET_SECONDS:
                return True
            if view.busy:
                return False
        self._judge_missing(view.missing, at)
        return False

    @property
    def is_over(self) -> bool:
        has_hook = self.hook.state is not Hook.NONE and not self.record.hook_ended
        return not (self.folder or self.awaits_folder or has_hook)

    def end(self, at: Moment) -> None:
        """Name what the teardown has cost, and say so if a change may have gone unseen."""
        record, trail = self.record, self.trail
        trail.add_problems(trail.audit.take_refusals(lambda _: False), at)
        losses = trail.audit.losses(self._heard_to_the_end, record.hook_compares)
        trail.add_problems((each for each in losses if not self._breaches.explain(each)), at)
        # The daemon may have read only some of what the worker was given.
        given = [(path, sha256) for path, sha256 in self.manifest.history() if sha256]
        trail.outcomes += [VersionSeen(path, sha256, on_server=True) for path, sha256 in given]
        if trail.ledger.paths and not self.is_read_only:
            trail.outcomes.append(FilesLeft(self._files_left()))
        is_watched = self.is_read_only and not (record.is_canary or record.stuck)
        if self.unseen and is_watched and not record.hook_vouched:
            self.report(messages.gap_finding(record, self.unseen, at.wall))
        self._measure()
        record.ended = record.ended or at.wall

    def due_at(self) -> float:
        """When `tick` or `take_outcomes` next has work, if no event or message comes first."""
        batch_due = self.trail.batch.due_at(self._expects_more())
        quiet_at = self.folder.view.download.quiet_at if self.folder else settle.NEVER
        return min(batch_due, quiet_at, self._gives_up_hook_at(), self._judges_missing_at())

    def take_outcomes(self, at: Moment, everything: bool = False) -> list[Outcome]:
        trail, pending = self.trail, self.folder.view.pending if self.folder else {}
        if trail.audit.refused and not self.hook.running:
            trail.add_problems(trail.audit.take_refusals(pending.__contains__), at)
        self._measure()
        if expects_more := self._expects_more():
            trail.grouper.go_on(at.now)
        if trail.batch and (everything or trail.batch.due_at(expects_more) <= at.now):
            trail.release(at)
        outcomes, trail.outcomes = trail.outcomes, []
        return outcomes

    def report(self, finding: Finding) -> None:
        self.trail.outcomes.append(Report(finding=finding))

    def _files_left(self) -> dict[str, str]:
        """The hash at each path, from whichever observer there was."""
        files = {path: self.manifest.newest(path) for path in self.manifest.versions}
        files |= {from_path(path): entry.sha256 for path, entry in self._last_files.items()}
        for path in self.trail.ledger.paths:
            if standing := self.trail.ledger.standing(path):
                files[path] = standing.sha256
        return {path: sha256.hex() for path, sha256 in files.items() if sha256 and path != MARKER}

    def _judge(self, seen: Observation) -> Ruling:
        largest = self.trail.settings.max_file_bytes
        has_marker = not self.folder or self.folder.view.has_marker
        available = Available(self.hook.state, self.names_writers, has_marker, largest)
        if self.is_read_only:
            # The limit that the server has, should the setting be lower.
            largest = max(largest, limits.MAX_FILE_BYTES)
            return judge.judge(seen, available._replace(max_file_bytes=largest))
        return judge.SYNC if seen.path == MARKER else judge.judge_writable(seen, available)

    def _record(
        self, seen: Observation, ruling: Ruling, at: Moment, calls: wire.Calls
    ) -> str | None:
        """Write one ruling down. Returns the id of its change, if it is one."""
        if ruling is judge.SYNC:
            self.trail.add_sync(seen, self.hook.state is Hook.FOLLOWING or seen.by_hook, at)
        # What the hook has read counts for more than what events suggest.
        is_told = self.has_comparing_hook or self.trail.ledger.is_hook_ahead(seen.path)
        if not ruling.is_change or (seen.after is UNREAD and is_told):
            return None
        pulled = self.manifest.take_missed_pull(seen.path) if ruling is judge.LOCAL else None
        if pulled not in (None, seen.before and seen.before.sha256) and not seen.by_hook:
            seen.before = Entry("file", sha256=pulled) if pulled else None
        view = self.folder.view if self.folder else None
        self.trail.files = view.files - len(view.missing) if view else self.record.files
        return self.trail.add_change(seen, ruling, calls, at)

    def _record_look(self, seen: Observation, ruling: Ruling, at: Moment) -> None:
        assert self.folder and seen.after
        view = self.folder.view
        if ruling.is_change and not seen.before and (twin := view.missing_with(seen.after.sha256)):
            self._judge_missing([twin], at, reappeared=True)
        if ruling is judge.UNSETTLED and view.entries.keys() <= {MARKER}:
            # A busy worker can be slow to write its first memory. Those that follow are the rest.
            is_in_time = at.now - view.opened < settle.STALLED_SECONDS
            if is_in_time and not is_temporary(seen.path):
                view.resume_download(at.now)
        self._record(seen, ruling, at, self.hook.running)
        self.folder.accept(seen)

    def _counts_from(self, seen: Observation, ruling: Ruling) -> float:
        """When a change has lasted too long to be a scratch file, or a folder before its marker."""
        assert self.folder and seen.after
        view = self.folder.view
        until = view.opened + settle.NEXT_STEP_SECONDS if ruling is judge.UNMANAGED else 0
        # What the server took is no scratch file, however soon it is edited again.
        if seen.before or self.trail.audit.is_on_server(seen.path, seen.after.sha256):
            return until
        may_be_workers = seen.looks_downloaded and ruling.evidence != "manifest"
        activity = view.pending[seen.path]
        return max(until, settle.lasts(seen.path, activity, seen.after, may_be_workers))

    def _is_delete_explained(self, path: str) -> bool:
        """Whether the server or the hook accounts for a missing path, so that it need not wait."""
        assert self.folder
        standing = self.trail.ledger.standing(path)
        if self.manifest.is_pull(path, GONE):  # A worker keeps a file that it could not upload.
            return not (standing and standing.problem)
        if self.hook.state is not Hook.FOLLOWING or path not in self.folder.view.entries:
            return False
        if standing:
            return standing.sha256 == GONE  # The hook has told of the delete.
        return self.manifest.allows(path, GONE) and path != MARKER

    def _judge_missing(self, paths: Collection[str], at: Moment, reappeared: bool = False) -> None:
        assert self.folder
        folder, gone = self.folder, self.folder.take_missing(paths, reappeared)
        known = [] if reappeared else folder.view.entries
        self._record_removals(gone, known, at, self.hook.running)
        for seen in gone:
            folder.accept(seen)

    def _record_removals(
        self, gone: list[Observation], known: Collection[str], at: Moment, calls: wire.Calls
    ) -> list[str | None]:
        """Record files that are gone. If those are all the `known` ones, they are one wipe."""
        rulings = [self._judge(seen) for seen in gone]
        wrong = [(s, r) for s, r in zip(gone, rulings, strict=True) if r.is_change]
        is_all = len(wrong) > 1 and 0 < len(known) <= len(gone) + 1
        if self.is_read_only and is_all and {*known} <= {MARKER, *(seen.path for seen in gone)}:
            paths = [seen.path for seen, _ in wrong]
            seen, ruling = min(wrong, key=lambda pair: pair[1].verdict != "bypass")
            return [self.trail.add_wipe(seen, ruling, paths, calls, at)] * len(gone)
        return [self._record(s, r, at, calls) for s, r in zip(gone, rulings, strict=True)]

    def _take_comparison(self, message: wire.Compared, at: Moment) -> None:
        record, trail, told = self.record, self.trail, self.hook.take()
        if message.number > record.comparisons_told:  # Or it is a repeat.
            record.comparisons_told = message.number
            trail.omitted = message.omitted
            self._record_told(told, message.calls, at)
        if message.before_result:
            self.hook.last_result = at.now
            for path, change_id in [*trail.awaiting_undo.items()]:
                trail.note_undo(change_id, [path], None)
            if self.folder and self.hook.state is Hook.FOLLOWING:
                self._judge_missing(self.folder.view.missing, at)

    def _record_told(
        self, told: list[tuple[wire.Changed, Observation]], calls: wire.Calls, at: Moment
    ) -> None:
        trail, manifest = self.trail, self.manifest
        for change, seen in told:
            trail.outcomes += [Copy.of(data) for data in change.contents]
            if self.folder and seen.path != WHOLE_STORE:
                seen.writer = self.folder.writer_of(seen.path)
                self.folder.view.suspect(seen.path, at.now).seen = None  # That look is older.
        writes = [pair for pair in told if pair[1].after]
        gone = [pair for pair in told if not pair[1].after]
        memories = [path for path in manifest.versions if manifest.newest(path)] if gone else []
        if gone and gone[0][1].path == WHOLE_STORE:
            wipe = trail.add_wipe(gone[0][1], self._judge(gone[0][1]), memories, calls, at)
            ids = [wipe] * len(gone)
        else:
            ids = self._record_removals([s for _, s in gone], [] if writes else memories, at, calls)
        ids += [self._record(seen, self._judge(seen), at, calls) for _, seen in writes]
        for (change, _), change_id in zip([*gone, *writes], ids, strict=True):
            if change_id and (change.undone or change.undo_failure):
                paths = [change.path, *(memories if change.path == WHOLE_STORE else ())]
                trail.note_undo(change_id, paths, change.undo_failure)

    def _enter(self, state: Hook, at: Moment) -> None:
        self.hook.state = state
        self.configure(self.trail.settings)
        if self.folder:
            self.folder.look_again(at.now, has_manifest=state is Hook.FOLLOWING)

    def _gives_up_hook_at(self) -> float:
        is_expected = self.hook.state is Hook.AWAY and not self.record.hook_ended
        if not is_expected:
            return settle.NEVER
        # A hook that is connected is expected for good, and may have last words in the socket.
        is_dead = self.hook.expected_until != settle.NEVER and not self.worker_alive
        return 0 if is_dead else self.hook.expected_until

    def _judges_missing_at(self) -> float:
        """With no hook, only a pause in the deleting tells a delete from the teardown."""
        view = self.folder.view if self.folder and self.hook.state is Hook.NONE else None
        if view is None or not view.missing:
            return settle.NEVER
        # A new file that is still settling may be the same one under another name.
        pause = settle.RESTLESS_SECONDS if view.pending else settle.QUIET_SECONDS
        return view.last_removal + pause

    def _expects_more(self) -> bool:
        """Whether the action that made the batch's changes may not have been seen to its end."""
        if self.trail.awaiting_undo and not self.record.hook_ended:
            return True
        view = self.folder.view if self.folder else None
        awaits_deletes = self._judges_missing_at() != settle.NEVER
        return bool(view and (view.pending or view.has_new_folders or awaits_deletes))

    def _measure(self) -> None:
        """Bring the record up to date. The hook gives the size where the daemon cannot read it."""
        record, folder = self.record, self.folder
        if folder:
            record.has_marker = folder.view.has_marker
            record.marker_sha256 = folder.marker.hex() if folder.marker else None
        if folder and (folder.view.is_readable or not self._size):
            record.files, record.bytes = folder.view.files, folder.view.bytes
            record.largest = folder.view.largest
        elif size := self._size:
            record.files, record.bytes, record.largest = size.files, size.bytes, size.largest
            record.scanned = True
        has_manifest = self.hook.state is Hook.FOLLOWING or self._heard_to_the_end
        record.evidence = (
            "manifest" if has_manifest else "writer" if self.names_writers else "shape"
        )
