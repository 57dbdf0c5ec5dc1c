"""What file events say has happened to a path, and when it has been still for long enough.

Times here are on the monotonic clock, and the caller passes them in.
"""

import math
from enum import Enum, auto

import msgspec

from sidewatch.disk.layout import is_temporary
from sidewatch.findings.records import Writer
from sidewatch.stores.files import Entry

QUIET_SECONDS = 1.0
"""A file that stays open, or deleting that pauses, counts as done after this long."""
SCRATCH_SECONDS = 0.5
"""How long a new file must last. `sed -i` writes a scratch file first, which is no change."""
NEXT_STEP_SECONDS = 2.0
"""How long a tool gets to rename a temporary file, and the worker to write a folder's marker."""
RESTLESS_SECONDS = 5.0
"""A file that never stops changing is looked at after this long."""
STALLED_SECONDS = 30.0
"""How long a write that looks like the worker's may take, fsync on a busy disk included."""
RESTLESS_LOOKS = 20
"""After this many void looks at a path that keeps changing, the next one counts."""
NEVER = math.inf


class Event(Enum):
    CREATED = auto()
    MOVED_IN = auto()
    WRITTEN = auto()
    CLOSED = auto()
    DELETED = auto()
    MOVED_OUT = auto()
    TOUCHED = auto()


class Activity(msgspec.Struct, gc=False):
    """What has happened to one path since it was last judged."""

    began: float
    last: float
    """When the path was last seen to change."""
    intact: bool
    """The file is complete, so that a write to it now would be an edit in place."""
    in_download: bool = False
    may_be_download: bool = False
    """It was found before the daemon had seen the download end."""
    window: tuple[float, float] | None = None
    """The times of day between which the last event happened. None if only a scan saw it."""
    open: bool = False
    created: bool = False
    edited: bool = False
    replaced: bool = False
    """A file was created at the path, or moved to it."""
    removed: bool = False
    moved_out: bool = False
    from_temporary: bool = False
    by_worker: bool = False
    other_writer: Writer | None = None
    """A process other than the worker that wrote here."""
    remover: Writer | None = None
    closer: Writer | None = None
    seen: Entry | None = None
    """What the last look found, in case the file is gone by the next."""
    interruptions: int = 0
    """How many looks were void because the path changed again while it was being read."""

    def note(self, event: Event) -> None:
        match event:
            case Event.CREATED | Event.MOVED_IN:
                self.open = self.created = event is Event.CREATED
                self.intact = not self.open
                self.replaced, self.removed = True, False
                self.moved_out = self.from_temporary = False
            case Event.WRITTEN:
                self.edited |= self.intact
                self.open = True
                if not (self.intact or self.replaced):  # A scan has seen this file half written.
                    self.seen = None
            case Event.CLOSED:
                self.open, self.intact = False, not self.removed
            case Event.DELETED | Event.MOVED_OUT:
                self.removed, self.intact = True, False
                self.moved_out = event is Event.MOVED_OUT

    @property
    def is_closed(self) -> bool:
        """Whether events show that the file has been written to its end."""
        return self.window is not None and self.intact

    @property
    def writer(self) -> Writer | None:
        """The process other than the worker that wrote the file, if there was one."""
        # A child that the worker spawned can be the last to close the worker's own new file.
        # So a close alone names a writer only where no file was made, as with mmap.
        return self.other_writer or (None if self.replaced or self.by_worker else self.closer)

    def is_restless(self, now: float) -> bool:
        """Whether the path changes so often that a void look must do."""
        return self.interruptions >= RESTLESS_LOOKS and now - self.began >= QUIET_SECONDS


def settle(activity: Activity, found: Entry, before: Entry | None) -> float:
    """The time from which the file that a look has found counts as written to its end."""
    if found.kind != "file":
        return 0
    # A scan can see a write that is still under way, whose events have yet to come.
    is_whole = activity.is_closed or found.same_content(before)
    may_be_open = not is_whole and (before or found.unfinished)
    if activity.open or may_be_open:
        return min(activity.last + QUIET_SECONDS, activity.began + RESTLESS_SECONDS)
    return 0


def lasts(path: str, activity: Activity, found: Entry, may_be_workers: bool) -> float:
    """The time from which a new file is more than a step towards a rename."""
    if not is_temporary(path):
        return min(activity.last + SCRATCH_SECONDS, activity.began + RESTLESS_SECONDS)
    longest = activity.began + STALLED_SECONDS
    may_be_stalled = may_be_workers or activity.open or found.unfinished
    return longest if may_be_stalled else min(longest, activity.last + NEXT_STEP_SECONDS)
