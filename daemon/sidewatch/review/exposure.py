"""The sessions that have had what a change wrote, or what a finding names."""

import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

import msgspec

from sidewatch.disk.layout import WHOLE_STORE
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Change, Finding
from sidewatch.journal.queries import Filter, Records
from sidewatch.review.lineage import Lineage
from sidewatch.stores import versions
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import plural
from sidewatch.traces.runs import Run

LATE_VERDICT_SECONDS = 60.0


class LaterWrite(msgspec.Struct):
    """A change that an exposed session made afterwards."""

    id: str
    time: float
    store: str
    path: str
    operation: str


class ExposedSession(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One session that has had the text: when it mounted it, and whether it read it."""

    session_id: str | None = None
    """Absent if neither a hook nor a span named it."""
    host: str | None = None
    mounted: float
    certain: bool
    """False if it had the store at the right time, in a version that is not known."""
    running: bool
    read: bool | None = None
    read_tool: str | None = None
    read_call_id: str | None = None
    read_at: float | None = None
    wrote: list[LaterWrite]


class Exposure(NamedTuple):
    """Who wrote a text, and which sessions have had it since."""

    author: Change | None
    sessions: dict[str, ExposedSession]
    """The sessions, by id or else by their mount's id. The first to mount comes first."""
    mounts: dict[str, list[MountRecord]]
    """All of the store's, by the same keys."""

    @property
    def summary(self) -> str:
        sessions = self.sessions.values()
        counts = {
            "read it": sum(session.read is True for session in sessions),
            "may have read it": sum(session.read is None for session in sessions),
            "still running": sum(session.running for session in sessions),
        }
        noun = "other session" if self.author else "session"
        if not sessions:
            return f"No {noun} is known to have had this text"
        total = f"{plural(len(sessions), noun)} had this text"
        return ", ".join([total, *(f"{n:,} {what}" for what, n in counts.items() if n)])


def who_had(records: Records, subject: Finding | Change) -> Exposure:
    """Return the sessions that have had a text, except in the mount where it was written."""
    if not subject.store or subject.path in (None, WHOLE_STORE):
        raise SidewatchError(f"{subject.id} is not about one file of a store")
    if subject.operation in ("delete", "rename"):
        raise SidewatchError(f"{subject.id} is a {subject.operation}, which wrote no text")
    lineage = Lineage(records, subject)
    author = lineage.author
    in_store = Filter(
        store=subject.store_id or subject.store, since=author.window[0] if author else None
    )
    mounts = [m for m in records.mounts(in_store) if not (author and _made_in(author, m))][::-1]
    first, last = in_store.since or subject.time, lineage.removed_at
    spread = _may_have_left(subject) and (not author or _may_have_left(author))
    all_named = all(mount.session_id for mount in mounts)
    runs = _WorkerRuns(() if all_named else records.runs(in_store))
    parts: defaultdict[str, list[ExposedSession]] = defaultdict(list)
    by_session: defaultdict[str, list[MountRecord]] = defaultdict(list)
    for mount in mounts:
        session_id = mount.session_id or runs.session_of(mount)
        by_session[session_id or mount.id].append(mount)
        in_time = (mount.ended or first) >= first and (last is None or mount.started < last)
        if session := _judged(mount, lineage, by_time=spread and in_time):
            session.session_id = session_id
            parts[session_id or mount.id].append(session)
    return Exposure(author, {key: _merged(each) for key, each in parts.items()}, by_session)


def add_writes(records: Records, exposure: Exposure) -> None:
    """Fill in what each session changed afterwards, in any store."""
    if not exposure.sessions:
        return
    author = exposure.author
    written = author.time if author else 0
    first_mounted = min(session.mounted for session in exposure.sessions.values())
    later = _LaterChanges(records, max(written, first_mounted))
    for key, session in exposure.sessions.items():
        mounts, since = exposure.mounts[key], max(written, session.mounted)
        until = max(map(_last_verdict, mounts))
        found = later.of_session(session.session_id) if session.session_id else []
        for mount in mounts:
            if not mount.session_id:
                found += later.made_in(mount)
        changes = {change.id: change for change in found if since <= change.time < until}
        session.wrote = [
            LaterWrite(change.id, change.time, change.store, change.path, change.operation)
            for change in sorted(changes.values(), key=lambda change: change.time)
            if change != author
        ]


class _LaterChanges:
    """The changes since a moment, each read once however many sessions are asked about."""

    def __init__(self, records: Records, since: float) -> None:
        self._records, self._since = records, since
        self._by_store: dict[str, list[Change]] = {}
        self._by_session: defaultdict[str | None, list[Change]] = defaultdict(list)
        # A fleet has an index of sessions, and too many changes to read. A journal has neither.
        if not records.is_fleet:
            for change in records.changes(Filter(since=since)):
                self._by_session[change.session_id].append(change)

    def of_session(self, session_id: str) -> list[Change]:
        if self._records.is_fleet:
            return list(self._records.changes(Filter(since=self._since, session=session_id)))
        return list(self._by_session[session_id])

    def made_in(self, mount: MountRecord) -> list[Change]:
        by_time = attrgetter("time")
        if mount.store not in self._by_store:
            found = self._records.changes(Filter(since=self._since, store=mount.store))
            self._by_store[mount.store] = sorted(found, key=by_time)
        changes = self._by_store[mount.store]
        first = bisect_left(changes, mount.started, key=by_time)
        end = bisect_left(changes, _last_verdict(mount), key=by_time)
        return [change for change in changes[first:end] if _made_in(change, mount)]


class _WorkerRuns:
    """Runs in the order of time, to name the session of a mount that no hook spoke for."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs: defaultdict[tuple[str | None, str | None], list[Run]] = defaultdict(list)
        for run in sorted(runs, key=attrgetter("started")):
            for store_id in run.store_ids:
                self._runs[run.host, store_id].append(run)
        self._ended_by = {
            place: list(accumulate((run.ended for run in each), max))
            for place, each in self._runs.items()
        }
        """For each run, the time by which it and all that started before it had ended."""

    def session_of(self, mount: MountRecord) -> str | None:
        """The session of the run that overlaps the mount most, as the worker's own does."""

        def overlap(run: Run) -> float:
            return min(run.ended, mount.ended or run.ended) - max(run.started, mount.started)

        place = mount.host, mount.store_id
        runs = self._runs[place]
        first = bisect_right(self._ended_by.get(place, []), mount.started)
        end = bisect_left(runs, mount.ended, key=attrgetter("started")) if mount.ended else None
        best = max(reversed(runs[first:end]), key=overlap, default=None)
        return best.session_id if best and overlap(best) > 0 else None


def _last_verdict(mount: MountRecord) -> float:
    """The latest time that a change made in this mount can have."""
    return (mount.ended or time.time()) + LATE_VERDICT_SECONDS


def _may_have_left(record: Finding | Change) -> bool:
    """Whether the server may have it, and so other sessions."""
    if isinstance(record, Finding):
        return not record.held
    return record.verdict != "bypass" and record.uploaded is not False


def _made_in(change: Change, mount: MountRecord) -> bool:
    same_session = len({mount.session_id, change.session_id} - {None}) < 2
    during = mount.started <= change.time and change.window[0] <= (mount.ended or change.time)
    return (mount.host, mount.store) == (change.host, change.store) and same_session and during


def _judged(mount: MountRecord, lineage: Lineage, by_time: bool) -> ExposedSession | None:
    holdings = mount.holdings
    listed = versions.split(holdings.versions)
    shown = [(read, each) for read in holdings.reads for each in versions.split(read.versions)]
    had = {each: lineage.holds(each, mount) for each in {*listed, *(each for _, each in shown)}}
    certain = True in had.values()
    unlisted = not holdings.all_versions and lineage.places.isdisjoint(map(versions.place_of, had))
    if not (certain or (by_time and (unlisted or None in had.values()))):
        return None
    session = ExposedSession(
        host=mount.host,
        mounted=mount.started,
        certain=certain,
        running=not (mount.ended or mount.stuck),
        wrote=[],
    )
    if read := next((read for read, each in shown if had[each]), None):
        session.read, session.read_at = True, read.time
        session.read_tool, session.read_call_id = read.tool, read.tool_call_id
    elif holdings.all_reads and all(had[each] is False for _, each in shown):
        session.read = False
    return session


def _merged(parts: list[ExposedSession]) -> ExposedSession:
    """Merge the entries of one session, which mounts its stores again for each work item."""
    telling = max(parts, key=lambda part: (part.read is True, part.read is None))
    return msgspec.structs.replace(
        telling,
        mounted=parts[0].mounted,
        certain=any(part.certain for part in parts),
        running=any(part.running for part in parts),
    )
