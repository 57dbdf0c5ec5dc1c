"""Verdicts on a read_only store, joined with the differences that the hook finds in it.

Either side may see a change first, or alone. It is one finding all the same.
"""

from collections.abc import Mapping

from sidewatch.config.memory import Memory
from sidewatch.findings.records import Change
from sidewatch.memory.verdicts import rulings
from sidewatch.memory.verdicts.hook_evidence import Difference
from sidewatch.memory.verdicts.inspecting import Inspecting
from sidewatch.memory.verdicts.outcomes import JudgedChange, Undone
from sidewatch.memory.verdicts.path_activity import Activity
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.stores.files import MARKER, WHOLE_STORE, Entry

MAX_UNCONFIRMED_PATHS, MAX_UNCONFIRMED_VERSIONS = 50_000, 16


class ReadOnly(Inspecting):
    def __init__(self, state: StoreState, id_seed: str, settings: Memory) -> None:
        super().__init__(state, id_seed, settings)
        self._unconfirmed: dict[str, dict[str, bytes | None]] = {}
        """By path and id, what was left by each change that the hook has yet to report."""
        self._undoing: list[tuple[str, str]] = []
        """The path and the id of each."""

    def recall(self, change: Change) -> None:
        """Of a mount that is over: this change was reported while it lasted."""
        key, is_removal = change.finding_id or change.id, change.operation in ("delete", "rename")
        version = None if is_removal else bytes.fromhex(change.sha256 or "")
        self._unconfirmed.setdefault(change.path, {})[key] = version
        if change.path == WHOLE_STORE:
            self.wipe_reported |= is_removal
        elif is_removal:
            self.state.put(change.path, Entry("removed", verdict="bypass", finding_id=key))

    def hook_saw(self, differences: list[Difference], now: float, wall: float) -> None:
        known = [(each, self._take_id(each)) for each in differences]
        gone = [each for each, found in known if each.is_removal and not found]
        if wiped := next((each for each in gone if each.path == WHOLE_STORE), None):
            self.wipe_reported &= not wiped.undoing
            self.hook_saw_missing([], True, now, wall, wiped.window)
        elif gone:
            for each in gone:
                activity = self._activity(each.path, each.window, now)
                activity.renamed_to = each.renamed_to or activity.renamed_to
            self.hook_saw_missing([each.path for each in gone], False, now, wall)
        for each, found in known:
            if not (found or each.is_removal):
                found = self._told_of_write(each, now, wall)
            found = found or self._take_id(each) or ""
            if each.undoing:
                self._undoing += [(path, found) for path in (each.path, each.renamed_to) if path]

    def hook_saw_missing(
        self,
        paths: list[str],
        everything: bool,
        now: float,
        wall: float,
        window: tuple[float, float] | None = None,
    ) -> None:
        """The hook found these gone while the session went on."""
        window = window or (0, wall)  # Any call of the session may have done it.
        state, manifest = self.state, self.hook.manifest
        if everything:
            paths = [*paths, *(p for p in {*state.entries, *state.pending} if p in manifest)]
        activities = {}
        for path in paths:
            entry = state.entries.get(path)
            reported = entry and entry.kind == "removed" and entry.verdict == "bypass"
            if not reported and (path == MARKER or path in manifest or not self.hook.complete):
                activities[path] = self._activity(path, window, now)
        if everything or MARKER in activities:  # What went with it is the same change.
            activities |= {path: a for path, a in state.missing.items() if state.present(path)}
            state.missing.clear()
        self._removed(dict(activities), rulings.UNANNOUNCED, everything)
        for activity in activities.values():
            activity.explain()
        if everything:
            self.store_gone_mid_session(wall, window)

    def store_gone_mid_session(
        self, wall: float, window: tuple[float, float] | None = None
    ) -> None:
        if not self.wipe_reported:
            seen = (activity for _, activity in self._unjudged() if activity.window)
            unseen = Activity(0, 0, False, window=window or (wall, wall))
            files = self.state.files or len(self.hook.manifest)
            self._wiped(next(seen, unseen), rulings.UNANNOUNCED, files)

    def hook_undid(self, failures: Mapping[str, str], now: float) -> None:
        """Undo covers the whole store, so also what only sidewatch has reported."""
        state = self.state
        diverged = [(p, e.finding_id or "") for p, e in state.entries.items() if e.verdict]
        passing = [(path, key) for path, keys in self._unconfirmed.items() for key in keys]
        results: dict[str, str | None] = {}
        for path, finding_id in dict.fromkeys([*self._undoing, *diverged, *passing]):
            failure = _failure(path, failures)
            results[finding_id] = results.get(finding_id) or failure
            if failure is None and path != WHOLE_STORE:
                if (entry := state.entries.get(path)) and entry.verdict:
                    state.put(path, None)
                state.suspect(path, now).explain()
        for _, activity in self._unjudged() if not failures else ():
            activity.explain()
        self.outcomes += [Undone(key, failure) for key, failure in results.items() if key]
        self._undoing, self._unconfirmed, self._renamed = [], {}, {}

    def _record(self, judged: JudgedChange) -> JudgedChange:
        if super()._record(judged).verdict != "unverified":
            versions = self._unconfirmed.setdefault(judged.path, {})
            is_removal = judged.operation in ("delete", "rename")
            versions[judged.id] = (
                None if is_removal else judged.after.sha256 if judged.after else b""
            )
            if len(versions) > MAX_UNCONFIRMED_VERSIONS:
                del versions[next(iter(versions))]
            if len(self._unconfirmed) > MAX_UNCONFIRMED_PATHS:
                del self._unconfirmed[next(iter(self._unconfirmed))]
        return judged

    def _take_id(self, difference: Difference) -> str | None:
        """The id under which it has been reported, if it has."""
        versions = self._unconfirmed.get(difference.path, {})
        for known, version in versions.items():
            if difference.left(version):
                del versions[known]
                return known
        entry = self.state.entries.get(difference.path)
        if entry is None or entry.verdict not in ("bypass", "local"):
            return None
        version = None if entry.kind == "removed" else entry.sha256
        return entry.finding_id if difference.left(version) else None

    def _activity(self, path: str, window: tuple[float, float], now: float) -> Activity:
        """Events say more exactly than the hook when it happened, and who did it."""
        activity = self.state.suspect(path, now)
        activity.window = activity.window or window
        return activity

    def _told_of_write(self, difference: Difference, now: float, wall: float) -> str:
        state, path, entry = self.state, difference.path, difference.after
        if entry is None:
            activity = Activity(now, now, False, window=difference.window)
            judged = self._judged(path, activity, "bypass", None, wall, *rulings.PERMISSIONS[1:])
            judged.operation, judged.before = "modify", None
            self._unconfirmed[path].pop(judged.id)
            return judged.id
        activity = self._activity(path, difference.window, now)
        origin = self._renamed.pop(path, None)
        if origin and origin.verdict == "bypass" and entry.same_content(origin.before):
            judged = origin
        else:
            seen = activity.seen.entry if activity.seen else None
            if seen and difference.left(seen.sha256):
                entry = seen
            else:
                activity.seen = None
            judged = self._judged(path, activity, "bypass", entry, wall, *rulings.UNANNOUNCED[1:])
            served = self.marker if path == MARKER else self.hook.manifest.current(path)
            judged.before = judged.before or (Entry("file", sha256=served) if served else None)
            self._unconfirmed[path].pop(judged.id)
        entry.verdict, entry.finding_id = judged.verdict, judged.id
        state.put(path, entry)
        activity.explain()
        return judged.id


def _failure(path: str, failures: Mapping[str, str]) -> str | None:
    """That of the path itself, of a folder above it, or of a path below it."""
    for failed, why in failures.items():
        shorter, longer = sorted((path.rstrip("/") + "/", failed.rstrip("/") + "/"), key=len)
        if longer.startswith(shorter):
            return why if failed == path else f"{failed}: {why}"
    return None
