"""A Filter as SQL for the journal. What depends on a link is left to `archive`."""

import json
import sqlite3
from fnmatch import fnmatchcase

import msgspec

from sidewatch.journal import tables
from sidewatch.journal.queries import RUN_NAMES, VERSIONS, Filter, Kind, Records, is_glob

Conditions = dict[str, object]
HOST = "coalesce(json_extract(body, '$.host'), own_host())"
TIME = {
    "runs": "ended",
    "findings": "time",
    "changes": "time",
    "mounts": "json_extract(body, '$.started')",
}
_STORE_ID = "json_extract(body, '$.store_id')"
_WORK = "json_extract(body, '$.work_id')"
_SESSION = "json_extract(body, '$.session_id')"


class FilterSql:
    """Turns a Filter into SQL conditions for each table, and looks up the names that it has."""

    def __init__(
        self, records: Records, spans: sqlite3.Connection, memory: sqlite3.Connection
    ) -> None:
        self._records, self._spans, self._memory = records, spans, memory

    def on_runs(self, wanted: Filter) -> Conditions:
        conditions = on_outcome(wanted) | self._in_session("session_id", wanted)
        conditions |= {"ended >= ?": wanted.since, "ended < ?": wanted.until}
        conditions[_lists("tools", "matches(?, value)")] = wanted.tool
        conditions[tables.starts_with("trace_id")] = wanted.trace
        conditions[tables.starts_with("run_id")] = wanted.id
        if task := wanted.task:
            by_task = named("task_id", task)
            is_task = is_glob(task) or _has(self._spans, "runs", "task_id = ?", task)
            # No index has work ids, so they are looked for only where the name may be one.
            conditions |= by_task if is_task or "work" not in task else named(_WORK, task)
        if wanted.rule or wanted.store:
            flagged = self._records.findings(Filter(rule=wanted.rule, store=wanted.store))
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
            lists = {"keys": [*keys], "sessions": [*sessions], "ids": [*ids]}
            conditions[" OR ".join(tests)] = json.dumps(lists)
        return conditions

    def on_findings(self, wanted: Filter) -> Conditions:
        conditions = self.on_stores(wanted, "findings") | {"rule = ?": wanted.rule}
        conditions[f"{field('withdrawn')} IS NULL"] = True
        if wanted.trace:
            ids: set[str] = set()
            query = f"SELECT id FROM findings WHERE {tables.starts_with('trace_id')}"
            for db in (self._spans, self._memory):
                ids.update(each for [each] in db.execute(query, [wanted.trace] * 2))
            if changes := self._records.changes_in(wanted.trace):
                near = Filter(since=changes[-1].time - 60, until=changes[0].time + 60)
                made = {change.id for change in changes}
                found = self._records.findings(near)
                ids.update(finding.id for finding in found if finding.change_id in made)
            conditions["id IN (SELECT value FROM json_each(?))"] = json.dumps([*ids])
        return conditions

    def on_stores(self, wanted: Filter, table: Kind) -> Conditions:
        conditions: Conditions = {"time >= ?": wanted.since, "time < ?": wanted.until}
        conditions[tables.starts_with("id")] = wanted.id
        if store := wanted.store:
            exact = f"store = ? OR {_STORE_ID} = ?"
            if is_glob(store):
                conditions[f"matches(?, store) OR matches(?, {_STORE_ID})"] = store
            elif any(_has(self._memory, each, exact, store) for each in ("mounts", table)):
                conditions[exact] = store
            else:
                conditions[f"store = ? COLLATE NOCASE OR {tables.starts_with(_STORE_ID)}"] = store
        return conditions

    def in_trace(self, column: str, trace: str | None) -> Conditions:
        if not trace:
            return {}
        query = (
            f"SELECT json_group_array(change_id) FROM links WHERE {tables.starts_with('trace_id')}"
        )
        [ids] = self._spans.execute(query, (trace, trace)).fetchone()
        return {f"{column} IN (SELECT value FROM json_each(?))": ids}

    def session(self, name: str | None) -> str | None:
        """The name itself if it is a session's, or else a glob for those that start with it."""
        linked = "json_extract(body, '$.calls[0].session_id') = ?"
        known = (
            not name
            or is_glob(name)
            or _has(self._spans, "runs", "session_id = ?", name)
            or _has(self._memory, "mounts", f"{_SESSION} = ?", name)
            or _has(self._spans, "links", linked, name)
            or _has(self._memory, "changes", f"{_SESSION} = ?", name)
        )
        return name if known else f"{name}*"

    def _in_session(self, column: str, wanted: Filter) -> Conditions:
        name = self.session(wanted.session)
        return {
            f"{column} {'GLOB' if is_glob(name or '') else '='} ?": name
            and name.replace("[!", "[^")
        }

    def on_mounts(self, wanted: Filter) -> Conditions:
        timeless = msgspec.structs.replace(wanted, since=None, until=None)
        conditions = self.on_stores(timeless, "mounts") | self._in_session(_SESSION, wanted)
        lasted = {
            "ended IS NULL OR ended >= ?": wanted.since,
            f"{TIME['mounts']} < ?": wanted.until,
        }
        return conditions | lasted

    def on_changes(self, wanted: Filter) -> Conditions:
        return self.on_stores(wanted, "changes") | self.in_trace("id", wanted.trace)

    def _mounted(self, store: str) -> tuple[set[str], set[str]]:
        """The sessions that had a store, and its ids. A run with one of either had the store."""
        groups = self._records.tally("mounts", Filter(store=store), by=("session_id", "store_id"))
        sessions, ids = ({group.key[at] for group in groups} - {None} for at in (0, 1))
        return sessions, ids | {store}


def matches(pattern: str, name: str | None) -> bool:
    if name is None or name == pattern:
        return name is not None
    return fnmatchcase(name.lower(), pattern.lower())


def named(column: str, pattern: str | None) -> Conditions:
    if pattern is None:
        return {}
    return {f"matches(?, {column})" if is_glob(pattern) else f"{column} = ?": pattern}


def _has(db: sqlite3.Connection, table: str, test: str, value: str) -> bool:
    where, values = tables.where({test: value})
    return bool(db.execute(f"SELECT 1 FROM {table} WHERE {where} LIMIT 1", values).fetchone())


def field(name: str) -> str:
    assert name.isidentifier()
    return {"status": name, "host": HOST}.get(name, f"json_extract(body, '$.{name}')")


def _lists(field: str, test: str) -> str:
    return f"EXISTS (SELECT 1 FROM json_each(body, '$.{field}') WHERE {test})"


def on_outcome(wanted: Filter) -> Conditions:
    conditions: Conditions = {
        f"matches(?, {field(name)})": pattern
        for name in RUN_NAMES
        if (pattern := getattr(wanted, name))
    }
    if wanted.version:
        conditions[" OR ".join(f"matches(?, {field(name)})" for name in VERSIONS)] = wanted.version
    if wanted.model:
        conditions[_lists("models", "matches(?, value)")] = wanted.model
    if isinstance(wanted.status, tuple):  # Written out, so that the index of failures is used.
        conditions[f"status IN ({', '.join(map(repr, wanted.status))})"] = True
    elif wanted.status:
        conditions["status = ?"] = wanted.status
    return conditions
