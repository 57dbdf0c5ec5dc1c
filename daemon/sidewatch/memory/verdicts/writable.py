"""A store that may be written: keep a trail of its changes, and warn of files that cannot sync."""

from sidewatch.config.memory import Memory
from sidewatch.findings.records import Writer
from sidewatch.memory.verdicts.manifest import MAX_PENDING_VERSIONS, Match
from sidewatch.memory.verdicts.outcomes import FileNotice, Uploaded
from sidewatch.memory.verdicts.path_activity import Activity
from sidewatch.memory.verdicts.settling import Settling
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.stores import limits
from sidewatch.stores.files import MARKER, Entry, Problem, is_temporary


class Writable(Settling):
    def __init__(self, state: StoreState, id_seed: str, settings: Memory) -> None:
        super().__init__(state, id_seed, settings)
        self._unsent: dict[str, dict[bytes, Entry]] = {}
        """The local versions of each path that the server does not have, oldest first."""

    def hook_saw_upload(self, path: str, sha256: bytes) -> None:
        """Any version that was never seen here is newer than all that were."""
        versions = self._unsent.pop(path, {})
        if entry := versions.get(sha256):
            newer = list(versions)[list(versions).index(sha256) + 1 :]
            self._unsent |= {path: {each: versions[each] for each in newer}} if newer else {}
        elif (entry := self.state.present(path)) and entry.sha256 != sha256:
            entry = None
        if entry and entry.finding_id:
            self.outcomes.append(Uploaded(entry.finding_id))

    def _present(
        self, path: str, activity: Activity, entry: Entry, now: float, wall: float
    ) -> float:
        state, hook = self.state, self.hook
        before = state.present(path)
        if path == MARKER:
            entry.verdict = "local" if self._is_marker_change(entry) else None
            state.put(path, entry)
            return 0
        changed = not entry.same_content(before)
        match = hook.manifest.match(path, entry.sha256)
        local = changed and match is not Match.ARRIVED and self._is_local(path, activity, entry)
        hook.manifest.note_on_disk(path, entry.sha256)
        on_server = match is not Match.NONE or hook.uploaded.get(path) == entry.sha256
        if on_server:
            self._replaced(path, activity, entry, pulled=match is Match.ARRIVED)
        elif not self._is_expected(path):
            is_new = not before and not (
                activity.baseline or (hook.complete and path in hook.manifest)
            )
            entry.problem = self._problem(path, entry, is_new)
            if local and hook.complete:
                self._note_unsent(path, entry)
        # What the server took is no scratch file, however soon it is edited again.
        may_be_scratch = (local or entry.problem) and not on_server
        if may_be_scratch and (until := self._lasts_at(path, activity, entry)) > now:
            return until
        change_id = None
        if local:
            judged = self._judged(path, activity, "local", entry, wall)
            change_id, judged.uploaded = judged.id, on_server or (False if hook.complete else None)
        refusal = self._refusal(path, activity, entry)
        entry.finding_id = change_id or (before.finding_id if before and not changed else None)
        if entry.problem and entry.problem != (before and before.problem):
            notice = FileNotice("file_unsyncable", path, entry, entry.problem, refusal, change_id)
            self.outcomes.append(notice)
        elif local and (before.size if before else 0) < self._near <= entry.size <= self._largest:
            self.outcomes.append(FileNotice("near_limit", path, entry))
        state.put(path, entry)
        return 0

    def _note_unsent(self, path: str, entry: Entry) -> None:
        versions = self._unsent.setdefault(path, {})
        versions.pop(entry.sha256, None)
        versions[entry.sha256] = entry
        if len(versions) > MAX_PENDING_VERSIONS:
            del versions[next(iter(versions))]

    def _replaced(self, path: str, activity: Activity, entry: Entry, pulled: bool) -> None:
        """The path holds what the server has. A pull over an edit that it lacks loses the edit."""
        unsent = [*self._unsent.pop(path, {}).values()]
        if not (pulled and self.hook.complete) or path in self.hook.unanswered:
            return
        if unsent and not entry.same_content(lost := unsent[-1]):
            self.outcomes.append(
                FileNotice("file_lost", path, lost, "conflict", "", lost.finding_id)
            )
        elif not unsent and activity.was_edited_and_replaced and not activity.uploaded:
            self.outcomes.append(FileNotice("file_lost", path, None, "conflict"))

    @property
    def _largest(self) -> int:
        return self.settings.max_file_bytes

    @property
    def _near(self) -> float:
        return self._largest * limits.NEAR

    def _is_local(self, path: str, activity: Activity, entry: Entry) -> bool:
        """Without a hook, a pull after the download cannot be told from a local change."""
        if self.hook.complete and not activity.baseline:
            return not (entry.unfinished and self.hook.manifest.awaits(path))
        odd = not activity.baseline and limits.problem(path, entry, self._largest)
        return bool(activity.edited or odd or not self._is_download(path, activity))

    def _problem(self, path: str, entry: Entry, is_new: bool) -> Problem | None:
        state, before = self.state, self.state.present(path)
        if problem := limits.problem(path, entry, self._largest):
            return None if problem == "not_utf8" and entry.unfinished else problem
        if before and before.problem and entry.same_content(before):
            return before.problem  # The worker does not offer the same content again.
        unsynced = sum(state.problems.values()) - state.problems["not_regular"]
        if before and before.problem != "store_full":
            is_new = False
        elif before:
            is_new = True
        if is_new and state.files - unsynced - len(state.missing) >= self.settings.max_files:
            return "store_full"
        return self._refused(path, entry)

    def _refused(self, path: str, entry: Entry) -> Problem | None:
        sha256, _ = self.hook.refused.get(path, (None, ""))
        return "refused" if sha256 == entry.sha256 else None

    def _refusal(self, path: str, activity: Activity, entry: Entry | None) -> str:
        """The server's reason. `write` asks before it writes, so there may be no such file."""
        sha256, reason = self.hook.refused.pop(path, (None, ""))
        if self._is_expected(path):
            return ""
        if sha256 and not (entry and entry.sha256 == sha256) and not (entry and entry.problem):
            self.outcomes.append(FileNotice("upload_refused", path, None, "refused", reason))
            return ""
        return reason

    def _absent(
        self, path: str, activity: Activity, changed: float, now: float, wall: float
    ) -> None:
        if not (activity.removed or activity.replaced):
            self._refusal(path, activity, None)
        super()._absent(path, activity, changed, now, wall)

    def _vanished(self, path: str, activity: Activity, wall: float) -> None:
        hook = self.hook
        if is_temporary(path) or path == MARKER or hook.manifest.awaits(path):
            return
        if activity.edited or hook.complete or not self._is_download(path, activity):
            after = Entry("file", sha256=hook.uploaded[path]) if path in hook.uploaded else None
            activity.seen = None
            self._judged(path, activity, "local", after, wall).uploaded = True if after else None

    def _removed(self, activities: dict[str, Activity]) -> None:
        for path, activity in activities.items():
            self._unsent.pop(path, None)
            if self.hook.manifest.match(path, None) is Match.ARRIVED:  # Heard of only now.
                self.hook.manifest.note_on_disk(path, None)
            elif path != MARKER:
                self._judged_removal(path, activity, "local")
            self.state.put(path, Entry("removed", verdict="local") if path == MARKER else None)

    def _ended(self, remover: Writer | None, moved: bool, wall: float) -> None:
        if moved:
            return
        unread = {
            path
            for path, activity in self._unjudged()
            if activity.replaced
            or activity.edited
            or (activity.uploaded and path not in self._unsent)
        }
        for path, entry in self.state.entries.items():
            problem = entry.problem = entry.problem or self._refused(path, entry)
            # Its uploads failed for some passing reason, up to and with the final sync.
            is_latest = entry.finding_id and path not in unread and path not in self.hook.refused
            if is_latest and self.hook.complete and not self.hook.is_on_server(path, entry.sha256):
                problem = problem or "not_uploaded"
            if problem == "not_uploaded" and self.hook.unanswered.get(path) == entry.sha256:
                self.outcomes.append(
                    FileNotice("unconfirmed", path, entry, change_id=entry.finding_id)
                )
            elif problem and not self._is_expected(path):
                self.outcomes.append(
                    FileNotice("file_lost", path, entry, problem, "", entry.finding_id)
                )
        for path, (_, reason) in self.hook.refused.items():
            known, on_disk = self.state.present(path), path in unread
            if (known and known.problem) or self._is_expected(path):
                continue
            if on_disk:
                self.outcomes.append(FileNotice("file_lost", path, None, "refused", reason))
            else:
                self.outcomes.append(FileNotice("upload_refused", path, None, "refused", reason))
