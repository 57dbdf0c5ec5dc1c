"""The state of one store folder: what was last judged, and what is waiting to be."""

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from sidewatch.findings.records import Writer
from sidewatch.memory.verdicts.path_activity import Activity, Event
from sidewatch.stores.files import MARKER, Entry, Problem

FOLDER_MEMORY_SECONDS = 10


class StoreState:
    def __init__(self, settle_seconds: float, max_paths: int, now: float) -> None:
        self.entries: dict[str, Entry] = {}
        self.unsaved: set[str] = set()
        self.files = self.bytes = self.diverged = 0
        self.problems: Counter[Problem] = Counter()

        self.pending: dict[str, Activity] = {}
        self.missing: dict[str, Activity] = {}
        """Paths that are gone, held until it is clear whether this is the teardown."""
        self.last_removal = now
        self.settle_seconds, self.max_paths = settle_seconds, max_paths
        self.download_until = now + settle_seconds
        self.has_marker = False
        """Whether the folder has ever had one."""
        self.events_trusted = True
        self.overflowed = False
        """Some paths were left out for `max_paths`."""

        self._urgent: dict[str, None] = {}
        self._dirty: dict[str, None] = {}
        self._waiting: list[tuple[float, str]] = []
        self._folder_writers: dict[str, tuple[float, Writer | None]] = {}
        self._largest: int | None = 0

    def present(self, path: str) -> Entry | None:
        entry = self.entries.get(path)
        return entry if entry and entry.kind != "removed" else None

    def put(self, path: str, entry: Entry | None) -> None:
        if old := self.entries.get(path):
            self._tally(path, old, -1)
        if entry:
            self.entries[path] = entry
            self._tally(path, entry, +1)
        elif old:
            del self.entries[path]
        self.unsaved.add(path)

    @property
    def largest(self) -> int:
        if self._largest is None:
            sizes = (entry.size for path, entry in self.entries.items() if path != MARKER)
            self._largest = max(sizes, default=0)
        return self._largest

    def _tally(self, path: str, entry: Entry, sign: int) -> None:
        self.diverged += sign * (entry.verdict == "bypass")
        if entry.problem:
            self.problems[entry.problem] += sign
        if entry.kind == "file" and path != MARKER:
            self.files += sign
            self.bytes += sign * entry.size
            if self._largest is not None and entry.size >= self._largest:
                self._largest = entry.size if sign > 0 else None

    def suspect(self, path: str, now: float) -> Activity:
        """Have the path looked at."""
        activity = self.pending.get(path) or self.missing.pop(path, None)
        entry = self.entries.get(path)
        if activity is None:
            intact = entry is not None and entry.kind == "file" and not entry.unfinished
            activity = Activity(now, now, intact and self.events_trusted)
            self.has_marker |= path == MARKER
            if entry is None and now < self.download_until:
                activity.downloading, self.download_until = True, now + self.settle_seconds
            if entry is None and max(len(self.entries), len(self.pending)) >= self.max_paths:
                self.overflowed = True
                return activity
        self.pending[path] = activity
        # Known paths go first, so that a flood of new files cannot delay an edit's verdict.
        (self._urgent if entry else self._dirty)[path] = None
        return activity

    def note(self, path: str, event: Event, now: float, window: tuple[float, float]) -> None:
        activity = self.suspect(path, now)
        activity.note(event)
        if event is not Event.TOUCHED:
            activity.last = now
            if not (activity.removed and activity.window and activity.replaced):
                activity.window = window
        if activity.removed:
            self.last_removal = now

    def note_folder_writer(self, folder: str, writer: Writer | None, now: float) -> None:
        """Files in a folder that was just made or moved have no events. None is the worker."""
        if len(self._folder_writers) >= 1000:
            self._folder_writers.pop(next(iter(self._folder_writers)))
        self._folder_writers[folder] = now, writer

    def folder_writer(self, path: str, activity: Activity) -> Writer | None:
        return (
            None if activity.by_worker else next(filter(None, self._makers(path, activity)), None)
        )

    def is_in_workers_new_folder(self, path: str, activity: Activity) -> bool:
        return set(self._makers(path, activity)) == {None}

    def _makers(self, path: str, activity: Activity) -> Iterator[Writer | None]:
        while self._folder_writers and path:
            path = path.rpartition("/")[0]
            made = self._folder_writers.get(path)
            if made and activity.began - made[0] < FOLDER_MEMORY_SECONDS:
                yield made[1]

    def lose_events(self) -> None:
        """Until a rescan, a write may belong to a create that was never seen."""
        self.events_trusted = False
        for activity in self.pending.values():
            activity.intact = False

    def wait(self, path: str, until: float) -> None:
        heapq.heappush(self._waiting, (until, path))

    def take_due(self, now: float, limit: int) -> list[str]:
        while self._waiting and self._waiting[0][0] <= now:
            if (path := heapq.heappop(self._waiting)[1]) in self.pending:
                self.suspect(path, now)
        due = list(dict.fromkeys(islice(chain(self._urgent, self._dirty), limit)))
        for path in due:
            self._urgent.pop(path, None)
            self._dirty.pop(path, None)
        return [path for path in due if path in self.pending]

    def is_dirty(self, path: str) -> bool:
        return path in self._urgent or path in self._dirty

    @property
    def busy(self) -> bool:
        return bool(self._urgent or self._dirty)

    @property
    def unsettled(self) -> bool:
        return bool(self.pending or self.missing)

    @property
    def next_due(self) -> float | None:
        return self._waiting[0][0] if self._waiting else None
