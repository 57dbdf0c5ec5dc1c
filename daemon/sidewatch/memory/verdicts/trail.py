"""Write down the rulings on one mount: as changes, as findings, and as later amendments."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import msgspec

from sidewatch.config.memory import Memory
from sidewatch.disk.folder import GONE
from sidewatch.disk.layout import MARKER, WHOLE_STORE
from sidewatch.disk.manifest import Manifest
from sidewatch.findings.records import Operation
from sidewatch.findings.rules.read_only import BYPASS_WRITE, UNVERIFIED_WRITE
from sidewatch.memory.hook.wire import RunningCall
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.audit import Audit
from sidewatch.memory.verdicts.batch import Batch, FileProblem, JudgedChange
from sidewatch.memory.verdicts.grouping import Grouper
from sidewatch.memory.verdicts.judge import LOCAL, Observation, Ruling
from sidewatch.memory.verdicts.ledger import Ledger
from sidewatch.memory.verdicts.outcomes import Amendment, Moment, Outcome, Report, VersionSeen
from sidewatch.memory.verdicts.settle import NEXT_STEP_SECONDS
from sidewatch.stores import limits
from sidewatch.stores.files import UNREAD, WEIGHT, Entry, PathHistory, Written
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import from_path

MAX_ALONE = 20
"""The most files that one action may touch and still get a finding for each."""
MAX_UNVERIFIED_ALONE = 8
"""The same for unverified changes. It is lower, as an honest sync looks like many."""


class Trail:
    """The record of what has changed in a mount. `outcomes` is what has yet to be passed on."""

    def __init__(
        self,
        record: MountRecord,
        settings: Memory,
        manifest: Manifest,
        saved: dict[str, PathHistory],
    ) -> None:
        self.settings, self._record, self._manifest = settings, record, manifest
        self.ledger, self.batch = Ledger(record.id, saved), Batch()
        self.audit = Audit(self.ledger, manifest)
        self.outcomes: list[Outcome] = []
        self.grouper = Grouper(NEXT_STEP_SECONDS, "`sidewatch changes` lists them.")
        self.omitted = 0
        """How many changes the hook has found beyond those that it has told of."""
        self.files = 0
        """How many files the store has, apart from the one that is being added."""
        self.awaiting_undo: dict[str, str] = {}
        """By path, the id of a bypass that the daemon has seen and undo has yet to come to."""

    def add_sync(self, seen: Observation, hears_uploads: bool, at: Moment) -> None:
        """Note that a path holds what the server gave, which ends any change that stood there."""
        path, after = from_path(seen.path), seen.after
        standing = self.ledger.standing(path)
        is_told = standing and not (after or standing.sha256)
        if seen.mid_pull or (not seen.served and (seen.unchanged or is_told)):
            return
        if standing and standing.verdict == "local":
            if after and hears_uploads and (lost := self.audit.conflict(path, after.sha256)):
                self.batch.add(lost, at.now)
        elif standing and after and not self._record.guards.undo:
            self.outcomes.append(Amendment(standing.change_id, {}, {"overwritten_at": at.wall}))
        self.ledger.stand(path, None)
        if after and after.kind == "file" and not seen.unchanged:
            self.outcomes.append(VersionSeen(seen.path, after.sha256, on_server=True))

    def add_change(
        self, seen: Observation, ruling: Ruling, calls: list[RunningCall], at: Moment
    ) -> str:
        """Record a change, unless the other observer has. Returns its id either way."""
        path, after = from_path(seen.path), seen.after
        standing = self.ledger.standing(path)
        if is_expected := self._is_expected(seen, standing):
            ruling = LOCAL
        sha256 = after.sha256 if after else GONE
        written, is_new = self.ledger.note(path, sha256, seen.by_hook, seen.unchanged)
        if is_new and after and (earlier := self.awaiting_undo.get(path)):
            # A tool call that writes a file in several steps has made one change.
            written.change_id = earlier
            self._add_step(earlier, seen.path, after)
        elif is_new or WEIGHT[ruling.verdict] > WEIGHT[written.verdict]:
            if seen.unchanged or seen.before is None:
                seen.before = self._content_before(path, standing)
            change = JudgedChange(
                id=written.change_id,
                path=path,
                operation=_operation(seen),
                seen=seen,
                ruling=ruling,
                calls=calls,
                expected=is_expected,
            )
            self.batch.add(change, at.now)
        elif seen.by_hook:
            self._name_call(written.change_id, seen, ruling, calls)
        elif messages.sha256_of(after) and written.change_id not in self.batch.changes:
            # The content checks may have had no way to read it when the hook told of it.
            self.outcomes.append(VersionSeen(seen.path, sha256, on_server=written.on_server))
        if is_new and after and not seen.by_hook and self._undoes(ruling):
            self.awaiting_undo[path] = written.change_id
        self._stand(path, written, seen, ruling, is_expected, at)
        return written.change_id

    def add_wipe(
        self,
        seen: Observation,
        ruling: Ruling,
        paths: Collection[str],
        calls: list[RunningCall],
        at: Moment,
    ) -> str | None:
        """Record that all these paths went at once, as one change on the whole store."""
        has_news = not paths
        for path in map(from_path, paths):
            written, is_new = self.ledger.note(path, GONE, seen.by_hook)
            self.ledger.stand(path, written, verdict=ruling.verdict)
            has_news |= is_new
        if not (has_news or self.ledger.written(WHOLE_STORE, GONE)):
            return None
        seen = msgspec.structs.replace(seen, path=WHOLE_STORE, before=None)
        change_id = self.add_change(seen, ruling, calls, at)
        self.ledger.stand(WHOLE_STORE, None)
        if change := self.batch.changes.get(change_id):
            change.files = len(paths) - (MARKER in paths)
        return change_id

    def note_undo(self, change_id: str, paths: Iterable[str], failure: str | None) -> None:
        """Note that undo has put a change back, or why it could not."""
        for path in paths:
            self.awaiting_undo.pop(path, None)
            if not failure:
                self.ledger.stand(path, None)
        if change := self.batch.changes.get(change_id):
            change.undone, change.undo_failure = not failure, failure
        else:
            self.outcomes.append(Amendment(change_id, {}, messages.undo_fields(failure)))

    def note_upload(self, path: str, sha256: bytes) -> None:
        written = self.audit.note_upload(path, sha256)
        if written and written.change_id not in self.batch.changes:
            self.outcomes.append(Amendment(written.change_id, {"uploaded": True}))
            self.outcomes.append(VersionSeen(path, sha256, on_server=True, is_upload=True))

    def add_problems(self, problems: Iterable[FileProblem], at: Moment) -> None:
        for problem in problems:
            if not self.settings.expects(problem.path):
                self.batch.add(problem, at.now)

    def release(self, at: Moment) -> None:
        """Make records of all that waits in the batch."""
        record, (changes, problems) = self._record, self.batch.take()
        reports, versions = [], []
        for judged in changes:
            seen, after = judged.seen, judged.seen.after
            on_server = bool(after and self.audit.is_on_server(seen.path, after.sha256))
            change = messages.change(record, judged, on_server, at.wall)
            is_local = change.verdict == "local"
            if change.tool:
                self._remember_call(seen, messages.calls_named_by(change))
            finding = None if is_local else messages.write_finding(record, judged, change)
            reports.append(Report(None if record.is_canary else change, finding))
            if after and messages.sha256_of(after):
                written_by = None if judged.renamed_to else change
                versions.append(VersionSeen(seen.path, after.sha256, written_by, on_server))
        for found in problems:
            if found.kind == "upload_unconfirmed" and found.written:
                self.outcomes.append(messages.unconfirmed(record, found.path, found.written))
            else:
                reports.append(
                    Report(None, messages.file_finding(record, found, self.settings, at.wall))
                )
        # These may be the rest of a download that stalled.
        is_download = all(judged.seen.looks_downloaded for judged in changes)
        most_unverified = 1 if is_download else MAX_UNVERIFIED_ALONE
        self.outcomes += [*self._grouped(reports, most_unverified, at.now), *versions]

    def _grouped(self, reports: list[Report], most_unverified: int, now: float) -> Iterator[Report]:
        """The reports, with one finding in place of the many of one kind that one action gave."""
        kinds: defaultdict[str, list[Report]] = defaultdict(list)
        for report in reports:
            if report.finding and report.finding.path != WHOLE_STORE:
                kinds[report.finding.rule].append(report)
            else:
                yield report
        bypasses, unverified = kinds[BYPASS_WRITE.name], kinds[UNVERIFIED_WRITE.name]
        # In a new folder, the kernel names the writer of only some of the files.
        is_many = bypasses and len(bypasses) + len(unverified) > MAX_ALONE
        if is_many or self.grouper.has_group(BYPASS_WRITE.name, now):
            bypasses += kinds.pop(UNVERIFIED_WRITE.name)
        for kind, members in kinds.items():
            findings = [each.finding for each in members if each.finding]
            findings.sort(key=lambda finding: finding.undone is not False)  # A failure stands out.
            most = most_unverified if kind == UNVERIFIED_WRITE.name else MAX_ALONE
            if members and (group := self.grouper.add(kind, findings, most, now, self.omitted)):
                yield Report(None, group)
                members = [each._replace(group_id=group.id) for each in members]
            yield from members
        self.omitted = 0
        self.grouper.forget(now, ungrouped=True)

    def _stand(
        self,
        path: str,
        written: Written,
        seen: Observation,
        ruling: Ruling,
        is_expected: bool,
        at: Moment,
    ) -> None:
        """Make a change the one that stands at its path, and warn if its file cannot sync."""
        after, earlier, problem = seen.after, self.ledger.standing(path), None
        had = earlier.problem if earlier else None
        if after and ruling is LOCAL and not is_expected:
            is_full = self._is_one_too_many(seen, had)
            problem = self.audit.problem(seen.path, after, is_full, self.settings)
            if problem and problem != had:
                self.batch.add(FileProblem("file_unsyncable", path, problem, written), at.now)
            elif written is not earlier and self._nears_limit(seen.before, after):
                self.outcomes.append(messages.near_limit(self._record, path, self.settings))
        self.ledger.stand(
            path,
            written,
            verdict=max(ruling.verdict, written.verdict, key=WEIGHT.__getitem__),
            problem=problem,
            size=after.size if after else 0,
            is_file=bool(after and after.kind == "file" and not is_expected),
            on_server=written.on_server or self.audit.is_on_server(path, written.sha256),
        )

    def _add_step(self, change_id: str, path: str, after: Entry) -> None:
        if change := self.batch.changes.get(change_id):
            change.seen.after = after
        elif sha256 := messages.sha256_of(after):
            of_change = {"sha256": sha256, "size": after.size}
            self.outcomes.append(Amendment(change_id, of_change, {"after_sha256": sha256}))
            self.outcomes.append(VersionSeen(path, after.sha256))

    def _name_call(
        self, change_id: str, seen: Observation, ruling: Ruling, calls: list[RunningCall]
    ) -> None:
        if change := self.batch.changes.get(change_id):
            change.calls = calls or change.calls
        elif fields := messages.call_fields(calls, seen, ruling):
            self.outcomes.append(Amendment(change_id, fields, fields))
            self._remember_call(seen, fields)

    def _remember_call(self, seen: Observation, fields: dict[str, Any]) -> None:
        """Keep the call that wrote a version, for the finding if that version is lost."""
        if seen.after and (written := self.ledger.written(seen.path, seen.after.sha256)):
            written.call = fields

    def _undoes(self, ruling: Ruling) -> bool:
        return self._record.guards.undo and ruling.verdict == "bypass"

    def _is_expected(self, seen: Observation, standing: Written | None) -> bool:
        """Whether it is a tool's scratch file. A memory that the server gave never is."""
        path, is_read_only = seen.path, self._record.access == "read_only"
        was_downloaded = is_read_only and seen.before and not standing
        is_memory = path in self._manifest.versions or was_downloaded
        return self.settings.expects(path) and not is_memory and path not in (MARKER, WHOLE_STORE)

    def _content_before(self, path: str, standing: Written | None) -> Entry | None:
        """What a path held before, where its observer does not know."""
        if path in self._manifest.awaited and not self._manifest.newest(path):
            return None  # The server has deleted it.
        sha256 = standing.sha256 if standing else self._manifest.oldest(path)
        return Entry("file", sha256=sha256) if sha256 and sha256 != UNREAD.sha256 else None

    def _is_one_too_many(self, seen: Observation, had: str | None) -> bool:
        problems = self.ledger.problems
        unsynced = problems.total() - problems["not_regular"]
        is_new = seen.before is None or had == "store_full"
        return is_new and self.files - unsynced >= self.settings.max_files

    def _nears_limit(self, before: Entry | None, after: Entry) -> bool:
        largest = self.settings.max_file_bytes
        return (before.size if before else 0) < largest * limits.NEAR <= after.size <= largest


def _operation(seen: Observation) -> Operation:
    if seen.after is None:
        return "delete"
    return "modify" if seen.before or seen.path == MARKER or seen.after.kind == "mode" else "create"
