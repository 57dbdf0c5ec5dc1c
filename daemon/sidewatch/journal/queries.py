"""The questions that commands ask, of one host's journal and of a fleet's database alike."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from sidewatch.findings.records import Change, Finding
from sidewatch.stores.mounts import MountRecord
from sidewatch.traces.runs import Run

MIN_TRACE_PREFIX = 6
FAILED = ("failure", "abandoned")

Kind = Literal["runs", "findings", "changes", "mounts"]


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    """A run matches `rule` and `store` through its findings, and a finding the rest by its run.

    Names may be globs. A store's id or a session that names nothing is taken as the start of one.
    """

    since: float | None = None
    until: float | None = None
    """A run is in the period if it ended in it, and a mount if it lasted into it."""
    status: str | tuple[str, ...] | None = None
    failure_class: str | None = None
    task_kind: str | None = None
    tool: str | None = None
    rule: str | None = None
    store: str | None = None
    """By folder or id."""
    session: str | None = None
    task: str | None = None
    trace: str | None = None
    """The start of a trace id. A change is in each trace that has a candidate for it."""
    id: str | None = None
    """The start of the id of a finding, a change or a mount."""


class Slots(NamedTuple):
    """Time cut into equal parts, which are numbered from 0."""

    start: float
    seconds: float


class Tally(NamedTuple):
    key: tuple[Any, ...]
    """The values of the fields that were grouped by; None for one that is at its default."""
    records: int
    sums: tuple[float, ...]
    latest: float


class Records(ABC):
    """Whatever it lists comes newest first, linked to its tool call, from the chosen hosts only."""

    place: str
    """For messages: "the journal", or "the fleet's database"."""

    @abstractmethod
    def runs(self, wanted: Filter) -> Iterator[Run]: ...

    @abstractmethod
    def findings(self, wanted: Filter) -> Iterator[Finding]: ...

    @abstractmethod
    def changes(self, wanted: Filter) -> Iterator[Change]: ...

    @abstractmethod
    def mounts(self, wanted: Filter) -> Iterator[MountRecord]:
        """By when they started."""

    @abstractmethod
    def latest_mounts(self) -> list[MountRecord]:
        """The last mount of each store."""

    @abstractmethod
    def tally(
        self, kind: Kind, wanted: Filter, by: Sequence[str | Slots] = (), sums: Sequence[str] = ()
    ) -> list[Tally]:
        """Count records and add up fields, in groups, without fetching them.

        `by` names fields that hold text or a number.
        """

    @abstractmethod
    def content(self, sha256: str | None) -> bytes | None:
        """The copy of a file, if one is kept."""

    @abstractmethod
    def growth(self, store: str, hours: int) -> list[tuple[int, int, int]]:
        """The hour, files and bytes of each sample, by a mount's `history_key`."""

    @abstractmethod
    def payloads(self, *trace_ids: bytes) -> Iterator[bytes]:
        """OTLP requests, oldest first, that hold these traces' spans and perhaps others'."""

    @abstractmethod
    def open_traces(self) -> list[bytes]:
        """The ids of the traces that have not closed, oldest first."""

    @abstractmethod
    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        """Inside it, counts and lists agree with each other while records go on arriving."""

    @abstractmethod
    def close(self) -> None: ...

    def runs_named(self, name: str) -> list[Run]:
        """By task id or session id, or else by the start of a trace id."""
        named = {
            (run.trace_id, run.run_id): run
            for run in (*self.runs(Filter(task=name)), *self.runs(Filter(session=name)))
        }
        runs = sorted(named.values(), key=lambda run: -run.ended)
        runs = [run for run in runs if name in (run.task_id, run.session_id)] or runs
        if runs or len(name) < MIN_TRACE_PREFIX:
            return runs
        return list(self.runs(Filter(trace=name.lower())))

    def failed_runs(self, since: float | None = None) -> Iterator[Run]:
        return self.runs(Filter(status=FAILED, since=since))

    def findings_named(self, id_start: str) -> list[Finding]:
        return list(self.findings(Filter(id=id_start.strip().lower())))

    def changes_named(self, id_start: str) -> list[Change]:
        return list(self.changes(Filter(id=id_start.strip().lower())))

    def findings_in(self, trace_id: str) -> list[Finding]:
        """Those about its spans, and those about what its tool calls did to a store."""
        return list(self.findings(Filter(trace=trace_id)))

    def changes_in(self, trace_id: str) -> list[Change]:
        return list(self.changes(Filter(trace=trace_id)))


def is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")
