"""The records of one session or one store, for a report that goes to someone outside."""

import contextlib
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Change, Finding, LinkedCall
from sidewatch.journal.acks import Ack
from sidewatch.journal.queries import Filter, Host, Kind, Records, Slots, Tally, by_key
from sidewatch.review.stories import TEARDOWN_SECONDS
from sidewatch.stores.mounts import MountRecord, latest_of_each_store
from sidewatch.traces.runs import Run

Linked = TypeVar("Linked", Finding, Change)
_TIME_FIELDS = {"runs": "ended", "findings": "time", "changes": "time", "mounts": "started"}


class Narrowed(Records):
    """Answers each question as if the journal or the fleet held one subject's records alone.

    A Filter is not enough for that. It takes prefixes and globs, follows a trace to other
    sessions' runs, and would have to be remembered by every part of the report.
    """

    title: str
    """Names the subject, as "session sesn_01"."""
    started: float
    """The time of its first record."""

    def __init__(self, whole: Records, own: Sequence[Run | Finding | MountRecord]) -> None:
        self.whole, self.place = whole, whole.place
        self.is_fleet, self.kept_since = whole.is_fleet, whole.kept_since
        self._mounts = [each for each in own if isinstance(each, MountRecord)]
        self._hosts = {each.host for each in own}
        times = (each.time if isinstance(each, Finding) else each.started for each in own)
        self.started = min(filter(None, times), default=0)

    @abstractmethod
    def may_quote(self, record: Run | Finding) -> bool:
        """Whether the prompts, arguments and errors behind a record are the subject's alone."""

    @abstractmethod
    def _narrow(self, wanted: Filter, kind: Kind) -> Filter:
        """Return a filter that spares the database most of the other records."""

    @abstractmethod
    def _own_run(self, run: Run) -> Run | None:
        """Return the run without what it says of others, or None if it is not the subject's."""

    @abstractmethod
    def _owns(self, record: Finding | Change | MountRecord) -> bool: ...

    @abstractmethod
    def _owns_call(self, call: LinkedCall) -> bool: ...

    def runs(self, wanted: Filter) -> Iterator[Run]:
        return filter(None, map(self._own_run, self.whole.runs(self._narrow(wanted, "runs"))))

    def findings(self, wanted: Filter) -> Iterator[Finding]:
        return self._own(self.whole.findings(self._narrow(wanted, "findings")))

    def changes(self, wanted: Filter) -> Iterator[Change]:
        return self._own(self.whole.changes(self._narrow(wanted, "changes")))

    def mounts(self, wanted: Filter) -> Iterator[MountRecord]:
        return filter(self._owns, self.whole.mounts(self._narrow(wanted, "mounts")))

    def latest_mounts(self) -> list[MountRecord]:
        return latest_of_each_store(self._mounts)

    def tally(
        self, kind: Kind, wanted: Filter, by: Sequence[str | Slots] = (), sums: Sequence[str] = ()
    ) -> list[Tally]:
        groups: defaultdict[tuple[Any, ...], list[Any]] = defaultdict(list)
        for record in getattr(self, kind)(wanted):
            time = getattr(record, _TIME_FIELDS[kind])
            key = tuple(
                int((time - each.start) / each.seconds)
                if isinstance(each, Slots)
                else getattr(record, each)
                for each in by
            )
            groups[key].append((time, *(getattr(record, name) or 0 for name in sums)))
        tallies = []
        for key, rows in groups.items():
            times, *columns = zip(*rows, strict=True)
            tallies.append(Tally(key, len(rows), tuple(map(sum, columns)), max(times)))
        return sorted(tallies, key=by_key)

    def is_hub(self) -> bool:
        return self.whole.is_hub()

    def hosts(self) -> list[Host]:
        return [h for h in self.whole.hosts() if h.name in self._hosts or not self.is_fleet]

    def open_traces(self) -> list[bytes]:
        """Return none, as an open trace does not yet say whose it is."""
        return []

    # The rest is asked for by an id or a hash out of the subject's own records.

    def content(self, sha256: str | None) -> bytes | None:
        return self.whole.content(sha256)

    def growth(self, store: str, hours: int) -> list[tuple[int, int, int]]:
        return self.whole.growth(store, hours)

    def payloads(self, *trace_ids: bytes) -> Iterator[bytes]:
        return self.whole.payloads(*trace_ids)

    def acks(self) -> dict[str, Ack]:
        return self.whole.acks()

    def acknowledge(self, seen: list[Ack]) -> None:
        self.whole.acknowledge(seen)

    def arrivals(self) -> Iterator[list[str]]:
        for ids in self.whole.arrivals():
            yield [each for each in ids if self.findings_named(each)]

    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        return self.whole.snapshot()

    def close(self) -> None:
        self.whole.close()

    def _own(self, records: Iterator[Linked]) -> Iterator[Linked]:
        """Yield the subject's records, without others' calls that ran at the same moment."""
        for record in filter(self._owns, records):
            yield replace(record, candidates=tuple(filter(self._owns_call, record.candidates)))


class OneSession(Narrowed):
    """A session's runs and mounts, and the findings and changes that name it or its runs."""

    def __init__(self, whole: Records, name: str) -> None:
        """`name` is the session's id, or a start that only it has."""
        wanted = Filter(session=name)
        runs, mounts = list(whole.runs(wanted)), list(whole.mounts(wanted))
        own: list[Run | Finding | MountRecord] = [*runs, *mounts, *whole.findings(wanted)]
        self._id = _only({each.session_id or "" for each in own}, "session", name, whole)
        self.title = f"session {self._id}"
        super().__init__(whole, own)
        self._runs = {(run.trace_id, run.run_id) for run in runs}
        self._traces = {
            trace_id
            for trace_id in {run.trace_id for run in runs}
            if {run.session_id for run in whole.runs(Filter(trace=trace_id))} <= {self._id, None}
        }
        """Those in which no other session has a run."""
        ends = (each.time if isinstance(each, Finding) else each.ended or math.inf for each in own)
        self._ended = max(ends)

    def may_quote(self, record: Run | Finding) -> bool:
        return True

    def _narrow(self, wanted: Filter, kind: Kind) -> Filter:
        if kind == "mounts":
            return replace(wanted, session=self._id)
        # Not by session, since a sub-agent's run and a finding about a span may not name theirs.
        until = min(wanted.until or math.inf, self._ended + TEARDOWN_SECONDS)
        since = max(wanted.since or 0, self.started)
        return replace(wanted, since=since, until=None if until == math.inf else until)

    def _own_run(self, run: Run) -> Run | None:
        return run if self._is_own(run.session_id, run.trace_id) else None

    def _owns(self, record: Finding | Change | MountRecord) -> bool:
        if isinstance(record, MountRecord):
            return record.session_id == self._id
        if isinstance(record, Finding) and (record.trace_id, record.run_id) in self._runs:
            return record.session_id in (None, self._id)
        return self._is_own(record.session_id, record.trace_id)

    def _owns_call(self, call: LinkedCall) -> bool:
        return self._is_own(call.session_id, call.trace_id)

    def _is_own(self, session_id: str | None, trace_id: str | None) -> bool:
        return session_id == self._id if session_id else trace_id in self._traces


class OneStore(Narrowed):
    """A store's mounts, findings and changes, and the runs that had it."""

    def __init__(self, whole: Records, name: str) -> None:
        """`name` is the store's id, or a folder that only it has had."""
        wanted = Filter(store=name)
        found: list[Finding | MountRecord] = [*whole.mounts(wanted), *whole.findings(wanted)]
        ids = {each.store: each.store_id for each in found if each.store_id}
        keys = {each.store_id or ids.get(each.store) or each.store or "" for each in found}
        self._key = _only(keys, "store", name, whole)
        folders = {each.store for each in found if each.store}
        self.title = f"store {min(folders, default=self._key)}"
        self._folders = {folder for folder in folders if self._ids_in(folder, whole) <= {self._key}}
        """Those that no other store has had, so that a record with no id is this store's."""
        self._best_name = min(folders) if len(folders) == 1 else self._key
        """A folder also finds the records from before the id was known."""
        own = [each for each in found if self._owns(each)]
        super().__init__(whole, own)
        self._sessions = {each.session_id for each in own if each.session_id}
        self._traces = {each.trace_id for each in own if isinstance(each, Finding)}

    def is_named(self, folder: str | None, store_id: str | None) -> bool:
        """Whether a record with this folder and id is about the store."""
        return store_id == self._key if store_id else folder in self._folders

    def may_quote(self, record: Run | Finding) -> bool:
        """True only where the session is known to have had no other store to read from."""
        if not record.session_id:
            return False
        wanted = Filter(session=record.session_id)
        listed = {each for run in self.whole.runs(wanted) for each in run.store_ids}
        mounts = list(self.whole.mounts(wanted))
        return bool(mounts or listed) and listed <= {self._key} and all(map(self._owns, mounts))

    def _narrow(self, wanted: Filter, kind: Kind) -> Filter:
        return replace(wanted, store=self._key if kind == "runs" else self._best_name)

    def _own_run(self, run: Run) -> Run | None:
        by_finding = not run.session_id and run.trace_id in self._traces
        if self._key in run.store_ids or run.session_id in self._sessions or by_finding:
            store_ids = tuple({self._key}.intersection(run.store_ids))
            return replace(run, store_ids=store_ids)
        return None

    def _owns(self, record: Finding | Change | MountRecord) -> bool:
        return self.is_named(record.store, record.store_id)

    def _owns_call(self, call: LinkedCall) -> bool:
        if call.session_id:
            return call.session_id in self._sessions
        return call.trace_id in self._traces

    @staticmethod
    def _ids_in(folder: str, whole: Records) -> set[str]:
        wanted, by = Filter(store=folder), ("store_id",)
        groups = whole.tally("mounts", wanted, by) + whole.tally("findings", wanted, by)
        return {group.key[0] for group in groups} - {None}


def may_quote(records: Records, record: Run | Finding) -> bool:
    """Whether a report on these records may show the prompts and arguments behind one of them."""
    return not isinstance(records, Narrowed) or records.may_quote(record)


def _only(ids: set[str], noun: str, name: str, records: Records) -> str:
    match sorted(ids):
        case [only]:
            return only
        case [first, second, *_]:
            raise SidewatchError(
                f"{name} names {len(ids):,} {noun}s, such as {first} and {second}; give the id of"
                " one, so that the report holds nothing of the others"
            )
    listing = "runs" if noun == "session" else "stores"
    raise SidewatchError(f"{records.place} has no {noun} {name}; `sidewatch {listing}` lists them")
