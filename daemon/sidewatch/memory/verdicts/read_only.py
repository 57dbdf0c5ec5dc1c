"""Verdicts on a read_only store: the worker's sync, a bypass, or unverified.

Any one kind of evidence can prove a bypass. What none of them settles is unverified.
"""

from typing import NamedTuple

from sidewatch.findings.records import Evidence, Writer
from sidewatch.memory.verdicts.manifest import Match
from sidewatch.memory.verdicts.path_activity import Trail
from sidewatch.memory.verdicts.settling import (
    NEW_FILE_SECONDS,
    QUIET_SECONDS,
    STALLED_WRITE_SECONDS,
    Judge,
    Judgement,
    Overwritten,
)
from sidewatch.memory.verdicts.store_state import Ledger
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
_STRANGER = _Ruling("bypass", "writer", "a process other than the worker did it")
_EDITED = _Ruling("bypass", "shape", "it was edited in place, which no worker does")
_REFUSABLE = _Ruling("bypass", "shape", "the server could not have sent such a file")
_MARKER = _Ruling("bypass", "shape", "no worker does this to the store's marker")
_UNMANAGED = _Ruling("bypass", "shape", "the folder has no marker, so no worker syncs it")
_UNSETTLED = _Ruling("unverified", "shape", "the worker's own sync would look the same")
_CUT_SHORT = _Ruling("unverified", "manifest", "it may be a download that was cut short")
_MOVED = _Ruling("unverified", "shape", "the folder was moved away or mounted over")


class Guard(Judge):
    def __init__(self, ledger: Ledger, mount_id: str, max_files: int, max_file_bytes: int) -> None:
        super().__init__(ledger, mount_id, max_files, max_file_bytes)
        self.opened = ledger.last_removal
        self.wiped = False
        self._renamed: dict[str, tuple[Entry, Judgement]] = {}
        self._new_files: set[str] = set()
        self._burst_until = 0.0

    def wants_copy(self, path: str, entry: Entry) -> bool:
        return True

    def reconcile(self, now: float) -> None:
        for path, entry in list(self.ledger.entries.items()):
            unknown = self.hook.manifest.match(path, entry.sha256) is Match.NONE
            if (
                entry.kind != "removed"
                and path != MARKER
                and unknown != (entry.verdict == "bypass")
            ):
                self.ledger.suspect(path, now).recheck = True

    def hook_saw_missing(self, paths: list[str], everything: bool, now: float, wall: float) -> None:
        ledger = self.ledger
        if everything:
            paths = [
                *paths,
                *(p for p in {*ledger.entries, *ledger.trails} if p in self.hook.manifest),
            ]
        trails = {}
        for path in paths:
            entry = ledger.entries.get(path)
            if not (entry and entry.kind == "removed" and entry.verdict == "bypass"):
                trail = ledger.missing.pop(path, None) or ledger.trails.get(path)
                trails[path] = trail or Trail(now, now, intact=False)
                trails[path].window = trails[path].window or (wall, wall)
        if everything or MARKER in trails:  # What went with it is the same change.
            trails |= {path: t for path, t in ledger.missing.items() if ledger.present(path)}
            ledger.missing.clear()
        self._removed(trails, _UNANNOUNCED, everything)

    def store_gone_mid_session(self, wall: float) -> None:
        trails = [*self.ledger.missing.values(), *self.ledger.trails.values()]
        if not self.wiped:
            self._wipe(
                trails[0] if trails else Trail(0, 0, False, window=(wall, wall)), _UNANNOUNCED
            )

    def _present(self, path: str, trail: Trail, entry: Entry, now: float, wall: float) -> float:
        ledger, last = self.ledger, self.ledger.entries.get(path)
        if path == MARKER:
            match = Match.NONE if self._is_marker_change(entry) else Match.CURRENT
            if last is None and trail.edited:  # The first look came after the edit.
                match, self.marker = Match.NONE, None
        else:
            match = self.hook.manifest.match(path, entry.sha256)
        if match is not Match.NONE:
            self._synced(path, trail, entry, match, wall)
        elif last and entry.same_content(last) and (last.verdict == "bypass" or not trail.recheck):
            entry.verdict, entry.finding_id = last.verdict, last.finding_id
        elif (
            (origin := self._renamed.pop(path, None)) and not last and entry.same_content(origin[0])
        ):
            entry.verdict, entry.finding_id = origin[1].verdict, origin[1].id
        elif ruling := self._rule(path, trail, entry, now):
            if (until := self._patience(path, trail, entry, ruling)) > now:
                return until
            self._report(path, trail, entry, ruling, now, wall)
        self._new_files.discard(path)
        ledger.put(path, entry)
        return 0

    def _synced(self, path: str, trail: Trail, entry: Entry, match: Match, wall: float) -> None:
        last = self.ledger.entries.get(path)
        overwritten = last.finding_id if last else None
        self._is_download(path, trail)
        if match is Match.ARRIVED:
            self.wiped = False
            if trail.edited and trail.replaced and last and not entry.same_content(last):
                overwritten = self._judged(path, trail, "bypass", None, wall, *_EDITED[1:]).id
        if overwritten:
            self.outcomes.append(Overwritten(overwritten))

    def _rule(self, path: str, trail: Trail, entry: Entry, now: float) -> _Ruling | None:
        """None means that it is the download, or was there from the start."""
        ledger = self.ledger
        if path == MARKER:
            return _MARKER
        if self.hook.complete:
            return _CUT_SHORT if self._may_be_arriving(path, trail, entry) else _UNANNOUNCED
        if trail.writer or ledger.folder_writer(path, trail):
            return _STRANGER
        if trail.edited:
            return _EDITED
        # The limit that the server has, should the setting be lower.
        problem = limits.problem(path, entry, max(self.max_file_bytes, limits.MAX_FILE_BYTES))
        if ledger.has_marker and problem not in (None, "temporary_name") and not entry.unfinished:
            return _REFUSABLE
        if self.names_writers:
            self._allow_late_download(path, trail)
        if self._is_download(path, trail):
            return None
        return _UNSETTLED if ledger.has_marker else _UNMANAGED

    def _allow_late_download(self, path: str, trail: Trail) -> None:
        """A busy worker can be slow to write its first memory. Those that follow are the rest."""
        is_first = self.ledger.has_marker and self.ledger.entries.keys() <= {MARKER}
        in_time = trail.began - self.opened < STALLED_WRITE_SECONDS
        if is_first and in_time and trail.seen and not is_temporary(path):
            self._download_ctime = trail.seen.changed

    def _may_be_arriving(self, path: str, trail: Trail, entry: Entry) -> bool:
        being_made = trail.created or not self.ledger.present(path)
        unfinished = entry.may_be_partial and being_made and not (trail.edited or trail.writer)
        return unfinished and self.hook.manifest.awaits(path)

    def _patience(self, path: str, trail: Trail, entry: Entry, ruling: _Ruling) -> float:
        until = self._lasts_at(path, trail, entry)
        if ruling is _CUT_SHORT:
            return trail.last + STALLED_WRITE_SECONDS
        if ruling is _UNMANAGED:
            return max(until, self.opened + MARKER_SECONDS)
        if ruling is _UNSETTLED:
            if not self.ledger.present(path) and not is_temporary(path):
                self._new_files.add(path)
            return max(until, self.hook.expected_until)
        if ruling is _UNANNOUNCED and not trail.edited and self.hook.manifest.awaits(path):
            return max(until, trail.last + QUIET_SECONDS)
        return until

    def _report(
        self, path: str, trail: Trail, entry: Entry, ruling: _Ruling, now: float, wall: float
    ) -> None:
        entry.verdict = ruling.verdict
        if ruling is _UNSETTLED and path in self._new_files:
            self._allow_late_download(path, trail)
            self._new_files &= (
                self.ledger.trails.keys() if now >= self._burst_until else self._new_files
            )
            in_burst = now < self._burst_until
            if in_burst or len(self._new_files) > BURST:
                self._burst_until = now + max(self.ledger.settle_seconds, 2 * NEW_FILE_SECONDS)
                if not in_burst:
                    summary = self._judged(path, trail, "unverified", None, wall, *ruling[1:])
                    summary.path, summary.files = WHOLE_STORE, len(self._new_files)
                return
        entry.finding_id = self._judged(path, trail, ruling.verdict, entry, wall, *ruling[1:]).id

    def _vanished(self, path: str, trail: Trail, wall: float) -> None:
        hook, ruling = self.hook, None
        if path in self._renamed or not (trail.stranger or trail.edited or self.ledger.has_marker):
            return
        if trail.stranger:
            ruling = _STRANGER
        elif trail.edited:
            ruling = _EDITED
        elif is_temporary(path) or path == MARKER or hook.manifest.awaits(path):
            return
        elif hook.complete:
            ruling = _UNANNOUNCED
        elif not self._is_download(path, trail) and len(self.outcomes) < BURST:
            ruling = _UNSETTLED
        if ruling:
            self._judged(path, trail, ruling.verdict, None, wall, *ruling[1:])
            trail.remover = None

    def _removed(
        self, trails: dict[str, Trail], proof: _Ruling | None = None, everything: bool = False
    ) -> None:
        ledger, hook = self.ledger, self.hook
        if hook.complete:  # Removing what the server never had makes the store right again.
            for path in [p for p in trails if p != MARKER and p not in hook.manifest]:
                ledger.put(path, None)
                del trails[path]
        if not trails:
            return
        rulings = {
            path: proof or self._rule_removal(path, trail, alone=len(trails) == 1)
            for path, trail in trails.items()
        }
        memories = len(trails) - (MARKER in trails)
        everything |= len(trails) > 1 and memories >= ledger.files
        unsettled = sum(ruling is _UNSETTLED for ruling in rulings.values())
        summary = None
        if everything or unsettled > BURST:
            path = min(trails, key=lambda path: rulings[path].verdict != "bypass")
            summary = self._wipe(trails[path], rulings[path], memories)
        for path, trail in trails.items():
            verdict, evidence, why = rulings[path]
            judgement = summary or self._judged_removal(path, trail, verdict, evidence, why)
            if trail.renamed_to and judgement.before:
                self._renamed[trail.renamed_to] = judgement.before, judgement
            ledger.put(path, Entry("removed", verdict=judgement.verdict, finding_id=judgement.id))

    def _rule_removal(self, path: str, trail: Trail, alone: bool) -> _Ruling:
        if self.hook.complete and not self.hook.ended:
            return _UNANNOUNCED
        if self._remover(path, trail):
            return _STRANGER
        if not self.ledger.has_marker:
            return _UNMANAGED
        # With other files, it may be a TypeScript teardown that was killed half-way.
        return _MARKER if path == MARKER and alone else _UNSETTLED

    def _wipe(self, trail: Trail, ruling: _Ruling, files: int | None = None) -> Judgement:
        self.wiped = ruling.verdict == "bypass"
        judgement = self._judged_removal(WHOLE_STORE, trail, *ruling)
        judgement.operation, judgement.renamed_to = "delete", None
        judgement.files = self.ledger.files if files is None else files
        return judgement

    def _ended(self, remover: Writer | None, moved: bool, wall: float) -> None:
        marker = self.ledger.entries.get(MARKER)
        if self.wiped or (remover and (self.hook.ended or (marker and marker.verdict))):
            return  # Someone is clearing away a folder that no worker would remove.
        whole = Trail(0, 0, False, remover=remover, window=(wall - QUIET_SECONDS, wall))
        trails = dict(self._unjudged())
        if remover:
            whole.window = next((t.window for t in trails.values() if t.window), whole.window)
            self._wipe(whole, _STRANGER)
        elif moved and not (self.hook.complete and not self.hook.ended):
            self._wipe(whole, _MOVED)
        else:
            present = self.ledger.present
            self._removed({p: t for p, t in trails.items() if t.remover and present(p)}, _STRANGER)
