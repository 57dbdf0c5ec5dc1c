"""Questions to the journal, across both databases. They work whether or not the daemon runs."""

import fcntl
import heapq
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

import msgspec

from sidewatch.findings.records import Change, Finding
from sidewatch.journal import tables
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.spans import SpanReader
from sidewatch.traces.runs import Run

MIN_TRACE_PREFIX = 6
_STORE = "store = ? OR json_extract(body, '$.store_id') = ?"


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    """A run matches `rule` and `store` through its findings, and a finding the rest by its run."""

    since: float | None = None
    until: float | None = None
    status: str | None = None
    failure_class: str | None = None
    task_kind: str | None = None
    tool: str | None = None
    rule: str | None = None
    store: str | None = None

    def on_runs(self) -> dict[str, object]:
        return {
            "status = ?": self.status,
            "json_extract(body, '$.failure_class') = ? COLLATE NOCASE": self.failure_class,
            "json_extract(body, '$.task_kind') = ? COLLATE NOCASE": self.task_kind,
        }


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


class Archive:
    """Whatever it lists comes newest first."""

    def __init__(self, state_dir: str | Path) -> None:
        self.spans = SpanReader.open(Path(state_dir))
        self.memory = MemoryReader.open(Path(state_dir))

    def close(self) -> None:
        self.spans.db.close()
        self.memory.db.close()

    def runs(self, wanted: Filter) -> Iterator[Run]:
        tool = "EXISTS (SELECT 1 FROM json_each(body, '$.tools') WHERE value = ?)"
        times = {"ended >= ?": wanted.since, "ended < ?": wanted.until}
        runs = self._runs(wanted.on_runs() | times | {tool: wanted.tool})
        if not (wanted.rule or wanted.store):
            return runs
        flagged = self.findings(Filter(rule=wanted.rule, store=wanted.store))
        keys = {(finding.trace_id, finding.run_id) for finding in flagged}
        return (r for r in runs if (r.trace_id, r.run_id) in keys or (r.trace_id, None) in keys)

    def runs_named(self, name: str) -> list[Run]:
        """By task id or session id, or else by the start of a trace id."""
        runs = list(self._runs({"task_id = ? OR session_id = ?": name}))
        if runs or len(name) < MIN_TRACE_PREFIX:
            return runs
        return list(self._runs({tables.starts_with("trace_id"): name.lower()}))

    def failed_runs(self, since: float | None = None) -> Iterator[Run]:
        return self._runs({"status IN ('failure', 'abandoned')": True, "ended >= ?": since})

    def findings(self, wanted: Filter) -> Iterator[Finding]:
        times = {"time >= ?": wanted.since, "time < ?": wanted.until}
        findings = self._findings(times | {"rule = ?": wanted.rule, _STORE: wanted.store})
        if wanted.tool:
            findings = (
                f for f in findings if wanted.tool in (f.tool, *(c.tool for c in f.candidates))
            )
        if any((on_runs := wanted.on_runs()).values()):
            findings = (f for f in findings if self._has_run(f, on_runs))
        return findings

    def findings_named(self, id_start: str) -> list[Finding]:
        return list(self._findings({tables.starts_with("id"): id_start.strip().lower()}))

    def findings_in(self, trace_id: str) -> list[Finding]:
        """Those about its spans, and those about what its tool calls did to a store."""
        found = list(self._findings({"trace_id = ?": trace_id}))
        if changes := self.changes_in(trace_id):
            ids = {change.id for change in changes}
            near: dict[str, object] = {
                "time >= ?": changes[-1].time - 60,
                "time <= ?": changes[0].time + 60,
            }
            found += [f for f in self._findings(near) if f.change_id in ids]
        return found

    def changes(self, wanted: Filter) -> Iterator[Change]:
        times = {"time >= ?": wanted.since, "time < ?": wanted.until}
        changes = self._changes(times | {_STORE: wanted.store})
        return (change for change in changes if wanted.tool in (None, change.tool))

    def changes_in(self, trace_id: str) -> list[Change]:
        linked = "SELECT json_group_array(change_id) FROM links WHERE trace_id = ?"
        [ids] = self.spans.db.execute(linked, (trace_id,)).fetchone()
        return list(self._changes({"id IN (SELECT value FROM json_each(?))": ids}))

    def _runs(self, conditions: dict[str, object]) -> Iterator[Run]:
        where, values = tables.where(conditions)
        query = f"SELECT body FROM runs WHERE {where} ORDER BY ended DESC"
        return tables.records(self.spans.db, Run, query, *values)

    def _has_run(self, finding: Finding, conditions: dict[str, object]) -> bool:
        own = {"trace_id = ?": finding.trace_id or "", "run_id = ?": finding.run_id}
        return next(self._runs(conditions | own), None) is not None

    def _findings(self, conditions: dict[str, object]) -> Iterator[Finding]:
        where, values = tables.where(conditions)
        query = f"SELECT body FROM findings WHERE {where} ORDER BY time DESC, seq DESC"
        both = [
            tables.records(db, Finding, query, *values) for db in (self.spans.db, self.memory.db)
        ]
        merged = heapq.merge(*both, key=attrgetter("time"), reverse=True)
        return (finding.linked(self.spans.link(finding.change_id)) for finding in merged)

    def _changes(self, conditions: dict[str, object]) -> Iterator[Change]:
        where, values = tables.where(conditions)
        query = f"SELECT body FROM changes WHERE {where} ORDER BY time DESC, seq DESC"
        changes = tables.records(self.memory.db, Change, query, *values)
        return (change.linked(self.spans.link(change.id)) for change in changes)
