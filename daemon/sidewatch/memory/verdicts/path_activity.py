"""What file events say has happened to a path since it was last judged."""

from enum import Enum, auto

import msgspec

from sidewatch.findings.records import Writer
from sidewatch.stores.files import Snapshot


class Event(Enum):
    CREATED = auto()
    MOVED_IN = auto()
    WRITTEN = auto()
    CLOSED = auto()
    DELETED = auto()
    MOVED_OUT = auto()
    TOUCHED = auto()


class Activity(msgspec.Struct, gc=False):
    began: float
    last: float
    """When the path was last seen to change."""
    intact: bool
    """The file is complete, so that a write to it now would be an edit in place."""
    downloading: bool = False
    baseline: bool = False
    """It was there before sidewatch was."""
    recheck: bool = False
    """Judge it again even if it has not changed."""
    window: tuple[float, float] | None = None
    """The times of day between which the last event happened. None if only a scan saw it."""
    open: bool = False
    created: bool = False
    edited: bool = False
    replaced: bool = False
    removed: bool = False
    moved_out: bool = False
    renamed_to: str | None = None
    renamed_from: str | None = None
    uploaded: bool = False
    by_worker: bool = False
    other_writer: Writer | None = None
    """A process other than the worker that wrote here."""
    remover: Writer | None = None
    closer: Writer | None = None
    seen: Snapshot | None = None
    """The last look, in case the file is gone by the next."""
    interruptions: int = 0

    def note(self, event: Event) -> None:
        match event:
            case Event.CREATED | Event.MOVED_IN:
                self.open = self.created = event is Event.CREATED
                self.intact = not self.open
                self.replaced, self.removed, self.moved_out = True, False, False
                self.baseline, self.renamed_to, self.renamed_from = False, None, None
            case Event.WRITTEN:
                self.edited |= self.intact
                self.open = True
            case Event.CLOSED:
                self.open, self.intact = False, not self.removed
            case Event.DELETED | Event.MOVED_OUT:
                self.removed, self.intact = True, False
                self.moved_out = event is Event.MOVED_OUT

    def explain(self) -> None:
        """The events so far have been reported, and must not be again."""
        self.edited = self.replaced = self.removed = self.created = False
        self.other_writer = self.remover = self.closer = self.seen = self.renamed_to = None

    @property
    def was_edited_and_replaced(self) -> bool:
        """In that order. A pull makes a file in place only where there was none."""
        return self.edited and self.replaced and not self.created

    @property
    def writer(self) -> Writer | None:
        # A child that the worker spawned can be the last to close the worker's own new file.
        # So a close alone names a writer only where no file was made, as with mmap.
        return self.other_writer or (None if self.replaced or self.by_worker else self.closer)
