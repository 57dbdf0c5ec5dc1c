"""Questions to the journal, across both databases. They work whether or not the daemon runs."""

import contextlib
import fcntl
import heapq
import socket
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from operator import add, attrgetter
from pathlib import Path
from typing import Any

from sidewatch.findings.records import Change, Finding, Linkable
from sidewatch.journal import acks, database, shortfall, tables
from sidewatch.journal.acks import Ack
from sidewatch.journal.filtering import (
    HOST,
    TIME,
    Conditions,
    FilterSql,
    field,
    matches,
    on_outcome,
)
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.queries import (
    MIN_TRACE_PREFIX,
    Filter,
    Host,
    Kind,
    Records,
    Slots,
    Tally,
    by_key,
)
from sidewatch.journal.spans import SpanReader
from sidewatch.stores.mounts import MountRecord
from sidewatch.traces.runs import Run

__all__ = ["MIN_TRACE_PREFIX", "Archive", "Filter", "daemon_runs"]

_LINKED = set(Linkable.__struct_fields__) - {"host"}


def daemon_runs(state_dir: Path) -> bool | None:
    """Whether a daemon holds this journal's lock, or None if this user may not look."""
    try:
        with (state_dir / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except PermissionError:
        return None
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class Archive(Records):
    """One host's journal, opened for reading: it answers `Records` from both databases."""

    def __init__(
        self,
        state_dir: str | Path,
        hosts: str | None = None,
        own_host: str = "",
        kept_since: float = 0,
    ) -> None:
        """`hosts` is a glob. A record that names no host is `own_host`'s."""
        self.spans = SpanReader.open(Path(state_dir))
        self.memory = MemoryReader.open(Path(state_dir))
        self._databases = self.spans.db, self.memory.db
        self._own_host = own_host = own_host or socket.gethostname()
        self._state_dir, self._hosts, self.kept_since = Path(state_dir), hosts, kept_since
        for db in self._databases:
            db.create_function("matches", 2, matches, deterministic=True)
            db.create_function("own_host", 0, lambda: own_host, deterministic=True)
        self.place = "the journal" + (f", for host {hosts}," if hosts else "")
        self._on_host: Conditions = {f"matches(?, {HOST})": hosts}
        self._filtering = FilterSql(self, *self._databases)

    def close(self) -> None:
        for db in self._databases:
            db.close()

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for db in self._databases:
                db.execute("BEGIN")
                stack.callback(db.rollback)
            yield

    def runs(self, wanted: Filter) -> Iterator[Run]:
        return self._select(
            self.spans.db, Run, "runs", self._filtering.on_runs(wanted), "ended DESC"
        )

    def findings(self, wanted: Filter) -> Iterator[Finding]:
        conditions = self._filtering.on_findings(wanted)
        both = [self._select(db, Finding, "findings", conditions) for db in self._databases]
        merged = heapq.merge(*both, key=attrgetter("time"), reverse=True)
        linked = (finding.linked(self.spans.link(finding.change_id)) for finding in merged)
        session, of_run = self._filtering.session(wanted.session), on_outcome(wanted)
        return (
            finding
            for finding in linked
            if _has_call(finding, wanted.tool, session)
            and (not of_run or self._has_run(finding, of_run))
        )

    def changes(self, wanted: Filter) -> Iterator[Change]:
        conditions = self._filtering.on_changes(wanted)
        changes = self._select(self.memory.db, Change, "changes", conditions)
        linked = (change.linked(self.spans.link(change.id)) for change in changes)
        session = self._filtering.session(wanted.session)
        return (change for change in linked if _has_call(change, wanted.tool, session))

    def mounts(self, wanted: Filter) -> Iterator[MountRecord]:
        conditions, order = self._filtering.on_mounts(wanted), f"{TIME['mounts']} DESC"
        return self._select(self.memory.db, MountRecord, "mounts", conditions, order)

    def latest_mounts(self) -> list[MountRecord]:
        where, values = tables.where(self._on_host)
        return self.memory.latest_mounts(where, *values)

    def tally(
        self, kind: Kind, wanted: Filter, by: Sequence[str | Slots] = (), sums: Sequence[str] = ()
    ) -> list[Tally]:
        by_link = wanted.tool or wanted.session or on_outcome(wanted) or _LINKED.intersection(by)
        if by_link and kind in ("findings", "changes"):  # Links are in the other database.
            return _added_up(_tally_of(each, by, sums) for each in getattr(self, kind)(wanted))
        keys = [
            f"CAST(({TIME[kind]} - {each.start!r}) / {float(each.seconds)!r} AS INTEGER)"
            if isinstance(each, Slots)
            else field(each)
            for each in by
        ]
        columns = ["count(*)", f"max({TIME[kind]})", *keys, *(f"total({field(n)})" for n in sums)]
        where, values = tables.where(getattr(self._filtering, f"on_{kind}")(wanted) | self._on_host)
        groups = ", ".join(keys) or "NULL"
        query = f"SELECT {', '.join(columns)} FROM {kind} WHERE {where} GROUP BY {groups}"
        holders = {"runs": [self.spans.db], "findings": self._databases}.get(kind, [self.memory.db])
        return _added_up(
            Tally(row[2 : 2 + len(by)], row[0], row[2 + len(by) :], row[1])
            for db in holders
            for row in db.execute(query, values)
        )

    def content(self, sha256: str | None) -> bytes | None:
        return self.memory.content(sha256)

    def growth(self, store: str, hours: int) -> list[tuple[int, int, int]]:
        return self.memory.growth(store, hours)

    def payloads(self, *trace_ids: bytes) -> Iterator[bytes]:
        batches = sorted({batch for each in trace_ids for batch in self.spans.batches_of(each)})
        return filter(None, map(self.spans.payload, batches))

    def open_traces(self) -> list[bytes]:
        return [trace_id for _, trace_id in sorted(self.spans.open_traces())]

    def hosts(self) -> list[Host]:
        own = Host(
            name=self._own_host,
            state="running" if daemon_runs(self._state_dir) else "stopped",
            first_seen=database.first_claimed(self._state_dir),
            shortfall=shortfall.read(self._state_dir) or shortfall.Shortfall(),
        )
        # A hub answers for its sandboxes, and reports a silent one as a finding.
        query = "SELECT 1 FROM mounts WHERE matches(?, json_extract(body, '$.host')) AND {} LIMIT 1"
        of_sender = query.format("json_extract(body, '$.hub') IS NOT NULL")
        is_covered = (
            matches(self._hosts or "*", own.name)
            or self.memory.db.execute(of_sender, (self._hosts,)).fetchall()
        )
        return [own] if is_covered else []

    def is_hub(self) -> bool:
        return self.memory.has_sandboxes()

    def acks(self) -> dict[str, Ack]:
        return acks.read(self._state_dir)

    def acknowledge(self, seen: list[Ack]) -> None:
        acks.add(self._state_dir, seen, self.kept_since)

    def arrivals(self) -> Iterator[list[str]]:
        newest = "SELECT coalesce(max(seq), 0) FROM findings"
        marks = {db: db.execute(newest).fetchone()[0] for db in self._databases}
        ids: list[str] = []
        while True:
            yield ids
            ids, query = [], "SELECT seq, id FROM findings WHERE seq > ? ORDER BY seq"
            for db in self._databases:
                for seq, finding_id in db.execute(query, (marks[db],)):
                    marks[db] = seq
                    ids.append(finding_id)

    def _select(
        self,
        db: sqlite3.Connection,
        record: type[tables.T],
        table: Kind,
        conditions: Conditions,
        order: str = "time DESC, seq DESC",
    ) -> Iterator[tables.T]:
        where, values = tables.where(conditions | self._on_host)
        query = f"SELECT body FROM {table} WHERE {where} ORDER BY {order}"
        return tables.records(db, record, query, *values)

    def _has_run(self, finding: Finding, conditions: Conditions) -> bool:
        own = {"trace_id = ?": finding.trace_id or "", "run_id = ?": finding.run_id}
        where, values = tables.where(conditions | own)
        return bool(self.spans.db.execute(f"SELECT 1 FROM runs WHERE {where}", values).fetchone())


def _has_call(record: Linkable, tool: str | None, session: str | None) -> bool:
    tools = record.tool, *(call.tool for call in record.candidates)
    if tool and not any(matches(tool, each) for each in tools):
        return False
    return not session or bool(record.session_id and fnmatchcase(record.session_id, session))


def _tally_of(record: Finding | Change, by: Sequence[str | Slots], sums: Sequence[str]) -> Tally:
    key = tuple(
        int((record.time - each.start) / each.seconds)
        if isinstance(each, Slots)
        else getattr(record, each)
        for each in by
    )
    return Tally(key, 1, tuple(getattr(record, name) or 0 for name in sums), record.time)


def _added_up(tallies: Iterable[Tally]) -> list[Tally]:
    groups: dict[tuple[Any, ...], Tally] = {}
    for new in tallies:
        if old := groups.get(new.key):
            totals = tuple(map(add, old.sums, new.sums))
            new = Tally(new.key, old.records + new.records, totals, max(old.latest, new.latest))
        groups[new.key] = new
    return sorted(groups.values(), key=by_key)
