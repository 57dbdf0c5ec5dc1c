"""What the daemon knows of a store's folder: its files as last judged, and what awaits a look."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice

from sidewatch.disk.layout import MARKER, is_temporary, parent_of
from sidewatch.findings.records import Writer
from sidewatch.memory.verdicts.download import Download
from sidewatch.memory.verdicts.settle import NEVER, STALLED_SECONDS, Activity, Event
from sidewatch.stores.files import Entry

MAX_FOLDER_WRITERS = 1000


class View:
    """The files of one folder, and a queue of the paths that events or scans have pointed at."""

    def __init__(
        self, known: dict[str, Entry], settle_seconds: float, max_paths: int, now: float
    ) -> None:
        self.entries: dict[str, Entry] = {}
        self.files = self.bytes = 0
        self.unsaved: set[str] = set()
        self.pending: dict[str, Activity] = {}
        self.missing: dict[str, Activity] = {}
        """Paths that are gone, held until it is clear whether this is the teardown."""
        self.arrivals: dict[str, float] = {}
        """The ctime of each folder that was lately moved in. Its files keep their older one."""
        self.opened = self.last_removal = now
        self.download, self.max_paths = Download(settle_seconds, now), max_paths
        self.has_marker = False
        """Whether the folder has ever had one."""
        self.events_trusted = True
        self.has_new_folders = False
        """Folders have appeared that a scan has yet to list."""
        self.is_readable = True
        self.verified_at = 0.0
        """When the last whole scan began."""
        self.overflowed = False
        """Some paths were left out for `max_paths`."""
        self._urgent: dict[str, None] = {}
        self._dirty: dict[str, None] = {}
        self._waiting: list[tuple[float, str]] = []
        self._folder_writers: dict[str, tuple[float, Writer | None]] = {}
        self._move = 0, ""
        self._missing_by_hash: defaultdict[bytes, list[str]] = defaultdict(list)
        self._largest: int | None = 0
        for path, entry in known.items():
            self.put(path, entry)
        self.unsaved.clear()

    def put(self, path: str, entry: Entry | None) -> None:
        if old := self.entries.get(path):
            self._count(path, old, -1)
        if entry:
            self.entries[path] = entry
            self._count(path, entry, +1)
        elif old:
            del self.entries[path]
        self.unsaved.add(path)

    @property
    def largest(self) -> int:
        if self._largest is None:
            sizes = (entry.size for path, entry in self.entries.items() if path != MARKER)
            self._largest = max(sizes, default=0)
        return self._largest

    def suspect(self, path: str, now: float) -> Activity:
        """Have the path looked at. A look at it that is under way is void."""
        activity = self.pending.get(path) or self.missing.pop(path, None)
        entry = self.entries.get(path)
        if activity is None:
            intact = entry is not None and entry.kind == "file" and not entry.unfinished
            activity = Activity(now, now, intact and self.events_trusted)
            self.has_marker |= path == MARKER
            if entry is None:
                self.download.note_new_path(activity, now)
            if entry is None and max(len(self.entries), len(self.pending)) >= self.max_paths:
                self.overflowed = True
                return activity
        self.pending[path] = activity
        # Known paths go first, so that a flood of new files cannot delay an edit's verdict.
        (self._urgent if entry else self._dirty)[path] = None
        return activity

    def note(
        self, path: str, event: Event, now: float, window: tuple[float, float], cookie: int = 0
    ) -> None:
        """Take in one file event. The two events of a rename have the same cookie."""
        activity = self.suspect(path, now)
        activity.note(event)
        if event is Event.MOVED_OUT:
            self._move = cookie, path
        elif event is Event.MOVED_IN:
            activity.from_temporary = cookie == self._move[0] and is_temporary(self._move[1])
        if event is not Event.TOUCHED:
            activity.last = now
            if not (activity.removed and activity.window and activity.replaced):
                activity.window = window
        if activity.removed:
            self.last_removal = now

    def note_folder_moved_out(self, folder: str, now: float, window: tuple[float, float]) -> None:
        """Take in the move of a folder, whose files make no events of their own."""
        for path in [path for path in self.entries if path.startswith(f"{folder}/")]:
            self.note(path, Event.MOVED_OUT, now, window)

    def add_missing(self, path: str, activity: Activity, now: float) -> None:
        if not self.missing:
            self._missing_by_hash.clear()
        entry, self.last_removal = self.entries.get(path), now
        if entry or len(self.missing) < self.max_paths:  # Scratch files can go without end.
            self.missing[path] = activity
        if entry:
            self._missing_by_hash[entry.sha256].append(path)

    def missing_with(self, sha256: bytes) -> str | None:
        """A missing path that held this content. Each is returned once."""
        paths = self._missing_by_hash.get(sha256, [])
        while paths:
            if (path := paths.pop()) in self.missing:
                return path
        return None

    def resume_download(self, now: float) -> None:
        """Take the new files that follow for the rest of a download that began late."""
        self.download.resume(now)
        for activity in self.pending.values():
            activity.in_download = True

    def arrivals_above(self, path: str) -> list[float]:
        return [at for folder, at in self.arrivals.items() if path.startswith(f"{folder}/")]

    def note_folder_writer(self, folder: str, writer: Writer | None, now: float) -> None:
        """Note who made or moved a folder, since its files have no events. None is the worker."""
        if len(self._folder_writers) >= MAX_FOLDER_WRITERS:
            del self._folder_writers[next(iter(self._folder_writers))]
        self._folder_writers[folder] = now, writer

    def folder_writers(self, path: str, activity: Activity) -> Iterator[Writer | None]:
        """Who made or moved each folder above a path, shortly before that path's activity."""
        while self._folder_writers and path:
            made = self._folder_writers.get(path := parent_of(path))
            if made and activity.began - made[0] < STALLED_SECONDS:
                yield made[1]

    def lose_events(self) -> None:
        """Take no write for an edit until a rescan, as it may belong to a create that was lost."""
        self.events_trusted = False
        for activity in self.pending.values():
            activity.intact = False

    def wait(self, path: str, until: float) -> None:
        """Have a pending path looked at again at that time, if no event comes first."""
        heapq.heappush(self._waiting, (until, path))

    def take_due(self, now: float, limit: int) -> list[str]:
        """The next paths to read."""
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
    def is_caught_up(self) -> bool:
        """Whether every folder has been listed, and every path that was found has had a look."""
        return bool(self.verified_at) and not (self.has_new_folders or self.busy)

    @property
    def next_due(self) -> float:
        return self._waiting[0][0] if self._waiting else NEVER

    def _count(self, path: str, entry: Entry, sign: int) -> None:
        if entry.kind == "file" and path != MARKER:
            self.files += sign
            self.bytes += sign * entry.size
            if self._largest is not None and entry.size >= self._largest:
                self._largest = entry.size if sign > 0 else None
