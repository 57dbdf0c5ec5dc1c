"""The questions that commands ask, of one host's journal and of a fleet's database alike."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import msgspec

from sidewatch.findings.records import Change, Finding
from sidewatch.journal.acks import Ack
from sidewatch.journal.shortfall import Shortfall
from sidewatch.stores.mounts import MountRecord
from sidewatch.traces.runs import Run

MIN_TRACE_PREFIX = 6
FAILED = ("failure", "abandoned")
RUN_NAMES = ("failure_class", "task_kind", "service", "agent")
"""The fields of a Filter that name the same field of a run."""
VERSIONS = ("agent_version", "service_version")
"""The fields of a run, of which one must match a Filter's `version`."""

Kind = Literal["runs", "findings", "changes", "mounts"]


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    """Which records a query wants. A field that is None matches all.

    A run matches `rule` through its findings, and `store` through those or its mounts. A finding
    matches what it does not have itself through its run.

    Names may be globs, and but for a session's are in any case. A store's id or a session that
    names nothing is taken as the start of one.
    """

    since: float | None = None
    until: float | None = None
    """The end of the period. A run is in it if it ended in it, and a mount if it lasted into it."""
    status: str | tuple[str, ...] | None = None
    failure_class: str | None = None
    task_kind: str | None = None
    service: str | None = None
    agent: str | None = None
    version: str | None = None
    model: str | None = None
    tool: str | None = None
    rule: str | None = None
    store: str | None = None
    """A store's folder or id."""
    session: str | None = None
    task: str | None = None
    """A task id or a work id."""
    trace: str | None = None
    """The start of a trace id. A change is in each trace that has a candidate for it."""
    id: str | None = None
    """The start of the id of a finding, a change, a mount or a run."""


class Slots(NamedTuple):
    """Time cut into equal parts, which are numbered from 0."""

    start: float
    seconds: float


class Tally(NamedTuple):
    """One group of records: how many they are, their sums, and the time of the latest."""

    key: tuple[Any, ...]
    """The values of the fields that were grouped by; None for one that is at its default."""
    records: int
    sums: tuple[float, ...]
    latest: float


class Host(msgspec.Struct, frozen=True, kw_only=True):
    """One journal that records have come from. A pod that is made anew has another."""

    name: str
    state: Literal["running", "stopped", "silent"]
    """Whether its daemon runs. `silent` means that it ended without a clean stop."""
    retired: bool = False
    """True if it is silent, and someone has confirmed that it is gone."""
    first_seen: float | None = None
    last_seen: float | None = None
    unsent: int = 0
    """Records that it had yet to send to the fleet's database when it was last seen."""
    shortfall: Shortfall = Shortfall()


class Records(ABC):
    """The source of the records that commands show: a journal, or a fleet's database.

    Whatever it lists comes newest first, linked to its tool call, from the chosen hosts only.
    """

    place: str
    """For messages: "the journal", or "the fleet's database"."""
    is_fleet = False
    kept_since: float = 0
    """The time before which retention has removed the records."""
    unreadable = 0
    """How many records were left out so far, as this version cannot read them."""

    def is_hub(self) -> bool:
        """Whether this is a journal that sandboxes send to."""
        return False

    @abstractmethod
    def runs(self, wanted: Filter) -> Iterator[Run]: ...

    @abstractmethod
    def findings(self, wanted: Filter) -> Iterator[Finding]: ...

    @abstractmethod
    def changes(self, wanted: Filter) -> Iterator[Change]: ...

    @abstractmethod
    def mounts(self, wanted: Filter) -> Iterator[MountRecord]:
        """Yield the mounts that match, in the order of their start, the latest first."""

    @abstractmethod
    def latest_mounts(self) -> list[MountRecord]:
        """The last mount of each store."""

    @abstractmethod
    def tally(
        self, kind: Kind, wanted: Filter, by: Sequence[str | Slots] = (), sums: Sequence[str] = ()
    ) -> list[Tally]:
        """Count records and add up fields, in groups, without fetching them.

        `by` names fields that hold text or a number. The groups are in the order of `by_key`.
        """

    @abstractmethod
    def content(self, sha256: str | None) -> bytes | None:
        """The copy of a file, if one is kept. The start of the hash is enough."""

    @abstractmethod
    def growth(self, store: str, hours: int) -> list[tuple[int, int, int]]:
        """The hour, files and bytes of each sample, by a store's `identity.key`."""

    @abstractmethod
    def payloads(self, *trace_ids: bytes) -> Iterator[bytes]:
        """OTLP requests, oldest first, that hold these traces' spans and perhaps others'."""

    @abstractmethod
    def open_traces(self) -> list[bytes]:
        """The ids of the traces that have not closed, oldest first."""

    @abstractmethod
    def hosts(self) -> list[Host]: ...

    @abstractmethod
    def acks(self) -> dict[str, Ack]:
        """Return the acknowledgements, by the id of their finding."""

    @abstractmethod
    def acknowledge(self, seen: list[Ack]) -> None: ...

    @abstractmethod
    def arrivals(self) -> Iterator[list[str]]:
        """Yield, without end, the ids of the findings that came since the last yield."""

    @abstractmethod
    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which counts and lists agree, while records go on arriving."""

    @abstractmethod
    def close(self) -> None: ...

    def runs_named(self, name: str) -> list[Run]:
        """Return the runs with this task, work or session id, or with an id that starts so."""
        by_task, by_session = list(self.runs(Filter(task=name))), self.runs(Filter(session=name))
        if by_task or len(name) < MIN_TRACE_PREFIX:  # Then the name is not the start of one.
            by_session = takewhile(lambda run: run.session_id == name, by_session)
        named = {(run.trace_id, run.run_id): run for run in (*by_task, *by_session)}
        runs = sorted(named.values(), key=lambda run: -run.ended)
        if runs or len(name) < MIN_TRACE_PREFIX:
            return runs
        start = name.lower()
        return list(self.runs(Filter(trace=start))) or list(self.runs(Filter(id=start)))

    def failed_runs(self, since: float | None = None) -> Iterator[Run]:
        """Yield the runs that failed or were abandoned, except those with no known time."""
        return (run for run in self.runs(Filter(status=FAILED, since=since)) if run.ended)

    def findings_named(self, id_start: str) -> list[Finding]:
        return list(self.findings(Filter(id=id_start.strip().lower())))

    def changes_named(self, id_start: str) -> list[Change]:
        return list(self.changes(Filter(id=id_start.strip().lower())))

    def findings_in(self, trace_id: str) -> list[Finding]:
        """Return the findings about a trace's spans, and about what its calls did to stores."""
        return list(self.findings(Filter(trace=trace_id)))

    def changes_in(self, trace_id: str) -> list[Change]:
        return list(self.changes(Filter(trace=trace_id)))


def by_key(tally: Tally) -> str:
    return repr(tally.key)


def is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")
