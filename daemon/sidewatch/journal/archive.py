"""Questions to the journal, across both databases. They work whether or not the daemon runs."""

import contextlib
import fcntl
import heapq
import json
import socket
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from sidewatch.findings.records import Change, Finding, Linkable
from sidewatch.journal import acks, shortfall, tables
from sidewatch.journal.acks import Ack
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.queries import (
    MIN_TRACE_PREFIX,
    RUN_NAMES,
    Filter,
    Host,
    Kind,
    Records,
    Slots,
    Tally,
    is_glob,
)
from sidewatch.journal.spans import SpanReader
from sidewatch.stores.mounts import MountRecord
from sidewatch.traces.runs import Run

__all__ = ["MIN_TRACE_PREFIX", "Archive", "Filter", "daemon_runs"]

Conditions = dict[str, object]
_TIME = {"runs": "ended", "findings": "time", "changes": "time", "mounts": "started"}
_STORE_ID = "json_extract(body, '$.store_id')"
_WORK = "json_extract(body, '$.work_id')"
_SESSION = "json_extract(body, '$.session_id')"


def daemon_runs(state_dir: Path) -> bool | None:
    """None if this user may not look."""
    try:
        with (state_dir / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except PermissionError:
        return None
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class Archive(Records):
    place = "the journal"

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
            db.create_function("matches", 2, _matches, deterministic=True)
            db.create_function("own_host", 0, lambda: own_host, deterministic=True)
        self._on_host = _named("coalesce(json_extract(body, '$.host'), own_host())", hosts)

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
        return self._select(self.spans.db, Run, "runs", self._on_runs(wanted), "ended DESC")

    def findings(self, wanted: Filter) -> Iterator[Finding]:
        conditions = self._on_findings(wanted)
        both = [self._select(db, Finding, "findings", conditions) for db in self._databases]
        merged = heapq.merge(*both, key=attrgetter("time"), reverse=True)
        linked = (finding.linked(self.spans.link(finding.change_id)) for finding in merged)
        session, of_run = self._session(wanted.session), _on_outcome(wanted)
        return (
            finding
            for finding in linked
            if _has_call(finding, wanted.tool, session)
            and (not of_run or self._has_run(finding, of_run))
        )

    def changes(self, wanted: Filter) -> Iterator[Change]:
        conditions = self._on_stores(wanted, "changes") | self._in_trace("id", wanted.trace)
        changes = self._select(self.memory.db, Change, "changes", conditions)
        linked = (change.linked(self.spans.link(change.id)) for change in changes)
        session = self._session(wanted.session)
        return (change for change in linked if _has_call(change, wanted.tool, session))

    def mounts(self, wanted: Filter) -> Iterator[MountRecord]:
        started = "json_extract(body, '$.started')"
        timeless = msgspec.structs.replace(wanted, since=None, until=None)
        conditions = self._on_stores(timeless, "mounts")
        conditions |= {"ended IS NULL OR ended >= ?": wanted.since, f"{started} < ?": wanted.until}
        conditions |= _named(_SESSION, self._session(wanted.session))
        return self._select(self.memory.db, MountRecord, "mounts", conditions, f"{started} DESC")

    def latest_mounts(self) -> list[MountRecord]:
        where, values = tables.where(self._on_host)
        latest = f"SELECT body, max(updated) FROM mounts WHERE {where} GROUP BY store"
        query = f"SELECT body FROM ({latest})"
        return list(tables.records(self.memory.db, MountRecord, query, *values))

    def tally(
        self, kind: Kind, wanted: Filter, by: Sequence[str | Slots] = (), sums: Sequence[str] = ()
    ) -> list[Tally]:
        if kind != "runs":  # Their links are in the other database, out of the reach of SQL.
            return _tally(getattr(self, kind)(wanted), _TIME[kind], by, sums)
        keys = [
            f"CAST((ended - {each.start!r}) / {float(each.seconds)!r} AS INTEGER)"
            if isinstance(each, Slots)
            else _of_run(each)
            for each in by
        ]
        totals = [f"total({_of_run(name)})" for name in sums]
        where, values = tables.where(self._on_runs(wanted) | self._on_host)
        rows = self.spans.db.execute(
            f"SELECT {', '.join(['count(*)', 'max(ended)', *keys, *totals])} FROM runs"
            f" WHERE {where} GROUP BY {', '.join(keys) or 'NULL'}",
            values,
        )
        return [Tally(row[2 : 2 + len(by)], row[0], row[2 + len(by) :], row[1]) for row in rows]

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
            shortfall=shortfall.read(self._state_dir) or shortfall.Shortfall(),
        )
        return [own] if _matches(self._hosts or "*", own.name) else []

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

    def _on_runs(self, wanted: Filter) -> Conditions:
        conditions = _on_outcome(wanted) | _named("session_id", self._session(wanted.session))
        conditions |= {"ended >= ?": wanted.since, "ended < ?": wanted.until}
        conditions[_lists("tools", "matches(?, value)")] = wanted.tool
        conditions[tables.starts_with("trace_id")] = wanted.trace
        conditions[tables.starts_with("run_id")] = wanted.id
        if task := wanted.task:
            by_task = _named("task_id", task)
            is_task = is_glob(task) or _has(self.spans.db, "runs", "task_id = ?", task)
            # No index has work ids, so they are looked for only where the name may be one.
            conditions |= by_task if is_task or "work" not in task else _named(_WORK, task)
        if wanted.rule or wanted.store:
            flagged = self.findings(Filter(rule=wanted.rule, store=wanted.store))
            keys = {f.trace_id + (f.run_id or "") for f in flagged if f.trace_id}
            sessions, ids = ((), ()) if wanted.rule else self._mounted(wanted.store or "")
            tests = [
                f"{column} IN (SELECT value FROM json_each(?, '$.{name}'))"
                for column, name in (
                    ("trace_id", "keys"),
                    ("trace_id || run_id", "keys"),
                    ("session_id", "sessions"),
                    ("value", "ids"),
                )
            ]
            tests[-1] = _lists("store_ids", tests[-1])
            named = {"keys": [*keys], "sessions": [*sessions], "ids": [*ids]}
            conditions[" OR ".join(tests)] = json.dumps(named)
        return conditions

    def _on_findings(self, wanted: Filter) -> Conditions:
        conditions = self._on_stores(wanted, "findings") | {"rule = ?": wanted.rule}
        if wanted.trace:
            ids: set[str] = set()
            query = f"SELECT id FROM findings WHERE {tables.starts_with('trace_id')}"
            for db in self._databases:
                ids.update(each for [each] in db.execute(query, [wanted.trace] * 2))
            if changes := self.changes_in(wanted.trace):
                near = {"time >= ?": changes[-1].time - 60, "time <= ?": changes[0].time + 60}
                made = {change.id for change in changes}
                found = self._select(self.memory.db, Finding, "findings", dict(near))
                ids.update(finding.id for finding in found if finding.change_id in made)
            conditions["id IN (SELECT value FROM json_each(?))"] = json.dumps([*ids])
        return conditions

    def _on_stores(self, wanted: Filter, table: Kind) -> Conditions:
        conditions: Conditions = {"time >= ?": wanted.since, "time < ?": wanted.until}
        conditions[tables.starts_with("id")] = wanted.id
        if store := wanted.store:
            exact = f"store = ? OR {_STORE_ID} = ?"
            if is_glob(store):
                conditions[f"matches(?, store) OR matches(?, {_STORE_ID})"] = store
            elif any(_has(self.memory.db, each, exact, store) for each in ("mounts", table)):
                conditions[exact] = store
            else:
                conditions[f"store = ? COLLATE NOCASE OR {tables.starts_with(_STORE_ID)}"] = store
        return conditions

    def _in_trace(self, column: str, trace: str | None) -> Conditions:
        if not trace:
            return {}
        query = (
            f"SELECT json_group_array(change_id) FROM links WHERE {tables.starts_with('trace_id')}"
        )
        [ids] = self.spans.db.execute(query, (trace, trace)).fetchone()
        return {f"{column} IN (SELECT value FROM json_each(?))": ids}

    def _session(self, name: str | None) -> str | None:
        """The name itself if it is a session's, or else a glob for those that start with it."""
        linked = "json_extract(body, '$.calls[0].session_id') = ?"
        known = (
            not name
            or is_glob(name)
            or _has(self.spans.db, "runs", "session_id = ?", name)
            or _has(self.memory.db, "mounts", f"{_SESSION} = ?", name)
            or _has(self.spans.db, "links", linked, name)
            or _has(self.memory.db, "changes", f"{_SESSION} = ?", name)
        )
        return name if known else f"{name}*"

    def _has_run(self, finding: Finding, conditions: Conditions) -> bool:
        own = {"trace_id = ?": finding.trace_id or "", "run_id = ?": finding.run_id}
        where, values = tables.where(conditions | own)
        return bool(self.spans.db.execute(f"SELECT 1 FROM runs WHERE {where}", values).fetchone())


def _matches(pattern: str, name: str | None) -> bool:
    if name is None or name == pattern:
        return name is not None
    return fnmatchcase(name.lower(), pattern.lower())


def _named(column: str, pattern: str | None) -> Conditions:
    if pattern is None:
        return {}
    return {f"matches(?, {column})" if is_glob(pattern) else f"{column} = ?": pattern}


def _has(db: sqlite3.Connection, table: str, test: str, value: str) -> bool:
    where, values = tables.where({test: value})
    return bool(db.execute(f"SELECT 1 FROM {table} WHERE {where} LIMIT 1", values).fetchone())


def _of_run(field: str) -> str:
    assert field.isidentifier()
    return field if field == "status" else f"json_extract(body, '$.{field}')"


def _lists(field: str, test: str) -> str:
    return f"EXISTS (SELECT 1 FROM json_each(body, '$.{field}') WHERE {test})"


def _on_outcome(wanted: Filter) -> Conditions:
    conditions: Conditions = {
        f"matches(?, {_of_run(name)})": pattern
        for name in RUN_NAMES
        if (pattern := getattr(wanted, name))
    }
    if wanted.model:
        conditions[_lists("models", "matches(?, value)")] = wanted.model
    if isinstance(wanted.status, tuple):  # Written out, so that the index of failures is used.
        conditions[f"status IN ({', '.join(map(repr, wanted.status))})"] = True
    elif wanted.status:
        conditions["status = ?"] = wanted.status
    return conditions


def _has_call(record: Linkable, tool: str | None, session: str | None) -> bool:
    tools = record.tool, *(call.tool for call in record.candidates)
    if tool and not any(_matches(tool, each) for each in tools):
        return False
    return not session or _matches(session, record.session_id)


def _tally(
    records: Iterable[Any], time_field: str, by: Sequence[str | Slots], sums: Sequence[str]
) -> list[Tally]:
    groups: dict[tuple[Any, ...], Tally] = {}
    for record in records:
        time = getattr(record, time_field)
        key = tuple(
            int((time - each.start) / each.seconds)
            if isinstance(each, Slots)
            else getattr(record, each)
            for each in by
        )
        _, count, totals, latest = groups.get(key) or Tally(key, 0, (0,) * len(sums), time)
        added = (total + (getattr(record, n) or 0) for total, n in zip(totals, sums, strict=True))
        groups[key] = Tally(key, count + 1, tuple(added), latest)
    return list(groups.values())
