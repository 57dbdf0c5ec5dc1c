"""A Filter as SQL for the fleet's database. Users' text is only ever a literal in it."""

import fnmatch
import re
from collections.abc import Callable
from typing import Any

from psycopg.sql import Literal

from sidewatch.findings.rules.spans import WITHDRAWABLE
from sidewatch.journal.queries import RUN_NAMES, VERSIONS, Filter, Kind, is_glob

NAME_LENGTH = 300
"""The longest text in a column that the SQL function `sidewatch.name` fills."""
_AFTER_ALL = "\U0010ffff"


def literal(value: object) -> str:
    if isinstance(value, str):  # No record holds NUL, or an argument's bytes that are not UTF-8.
        value = value.replace("\0", "\ufffd").encode(errors="backslashreplace").decode()
    return Literal(value).as_string()


def named(column: str, pattern: str) -> str:
    return matches(column, pattern) if is_glob(pattern) else equals(column, pattern)


def equals(column: str, name: str) -> str:
    return f"{column} = left({literal(name)}, {NAME_LENGTH})"


def matches(column: str, glob: str, any_case: bool = True) -> str:
    test = "~*" if any_case else "~"
    return f"({column} = {literal(glob)} OR {column} {test} {literal(_regex(glob))})"


def starts(column: str, start: str) -> str:
    return f"({column} >= {literal(start)} AND {column} < {literal(start + _AFTER_ALL)})"


def _regex(glob: str) -> str:
    """Translate a glob for PostgreSQL, which lacks the syntax that fnmatch uses for a star."""
    parts = re.findall(r"(?s)\[!?\]?[^\]]*\]|.", glob)
    inner = (".*" if p == "*" else fnmatch.translate(p)[len("(?s:") : -len(r")\Z")] for p in parts)
    return f"^{''.join(inner)}$"


def _any(field: str, test: str) -> str:
    """Whether `test` holds for an `item` of a list."""
    return f"EXISTS (SELECT FROM jsonb_path_query(body, 'lax $.{field}') found WHERE {test})"


_ITEM = "(found #>> '{}')"


class Conditions:
    """Builds the WHERE clause for a Filter. `_on_KIND` has the tests of each kind of record."""

    def __init__(self, hosts: str | None, rows: Callable[[str], list[Any]]) -> None:
        """`rows` runs a query."""
        self._rows = rows
        self.on_host = self._host(hosts) if hosts else "true"
        self._one_host_each = not hosts

    def _host(self, name: str) -> str:
        """Return the test for a host's name in any case, using the index where it can."""
        if is_glob(name):
            return matches("host", name)
        spelt = self._rows(
            f"SELECT DISTINCT host FROM sidewatch.hosts WHERE {matches('host', name)}"
        )
        return f"({' OR '.join(equals('host', each) for [each] in spelt or [[name]])})"

    def where(self, kind: Kind, wanted: Filter) -> str:
        tests = [self.on_host, *self._common(kind, wanted), *getattr(self, f"_on_{kind}")(wanted)]
        return " AND ".join(f"({test})" for test in tests if test)

    def _common(self, kind: Kind, wanted: Filter) -> list[str | None]:
        since, until = wanted.since, wanted.until
        # A mount is in a period if it lasted into it.
        end = "coalesce((body ->> 'ended')::float8, 'infinity')" if kind == "mounts" else "time"
        return [
            None if since is None else f"{end} >= {literal(since)}",
            None if until is None else f"time < {literal(until)}",
            wanted.id and starts("id", wanted.id),
            wanted.session and self._session(wanted.session),
        ]

    def _on_runs(self, wanted: Filter) -> list[str | None]:
        task = wanted.task
        return [
            *_on_outcome(wanted),
            wanted.tool and _any("tools[*]", matches(_ITEM, wanted.tool)),
            wanted.trace and starts("trace_id", wanted.trace),
            task and f"{named('task_id', task)} OR {equals('work_id', task)}",
            (wanted.rule or wanted.store) and self._flagged_or_mounted(wanted),
        ]

    def _flagged_or_mounted(self, wanted: Filter) -> str:
        flagged = self.where("findings", Filter(rule=wanted.rule, store=wanted.store))
        traces = f"SELECT trace_id, body ->> 'run_id' run FROM sidewatch.findings WHERE {flagged}"
        runs = "SELECT runs.trace_id, runs.id FROM sidewatch.runs"
        ways = [f"{runs} JOIN ({traces}) f USING (trace_id) WHERE coalesce(run = id, true)"]
        if wanted.store and not wanted.rule:
            mounts = f"sidewatch.mounts WHERE {self.where('mounts', Filter(store=wanted.store))}"
            ids = f"ARRAY(SELECT store_id FROM {mounts} UNION SELECT {literal(wanted.store)})"
            ways += [
                f"{runs} WHERE session_id = ANY (ARRAY(SELECT session_id FROM {mounts}))",
                f"{runs} WHERE body ? 'store_ids' AND body -> 'store_ids' ?| {ids}",
            ]
        return f"(trace_id, id) IN ({' UNION '.join(ways)})"

    def _on_findings(self, wanted: Filter) -> list[str | None]:
        own_run = (
            "EXISTS (SELECT FROM sidewatch.runs WHERE runs.trace_id = findings.trace_id"
            " AND runs.id = coalesce(findings.body ->> 'run_id', runs.id) AND {})"
        )
        # Hosts that share content.key_file give one secret one id. The first sighting stands.
        first = (
            "NOT EXISTS (SELECT FROM sidewatch.findings other WHERE other.id = findings.id"
            " AND (other.time, other.host) < (findings.time, findings.host))"
        )
        # Only these rules' findings can be withdrawn, so that no writer can hide a bypass.
        withdrawable = ", ".join(f"'{rule.name}'" for rule in WITHDRAWABLE)
        outcome = " AND ".join(_on_outcome(wanted))
        return [
            *self._on_changes(wanted, "findings"),
            f"(body -> 'withdrawn' IS NULL OR rule NOT IN ({withdrawable}))",
            wanted.rule and equals("rule", wanted.rule),
            outcome and own_run.format(outcome),
            first if self._one_host_each else None,
        ]

    def _on_changes(self, wanted: Filter, kind: Kind = "changes") -> list[str | None]:
        tests = [wanted.store and self._store(kind, wanted.store)]
        if tool := wanted.tool:
            candidate = _any("candidates[*].tool", matches(_ITEM, tool))
            tests.append(matches("(body ->> 'tool')", tool) + f" OR {candidate}")
        if trace := wanted.trace:
            among = f"jsonb_build_array(jsonb_build_object('trace_id', {literal(trace)}))"
            shared = f"trace_id IS NULL AND body ? 'candidates' AND body -> 'candidates' @> {among}"
            tests.append(f"{starts('trace_id', trace)} OR ({shared})")
        return tests

    def _on_mounts(self, wanted: Filter) -> list[str | None]:
        return [wanted.store and self._store("mounts", wanted.store)]

    def _store(self, kind: Kind, name: str) -> str:
        """Return the test for a store, on one column if it can: that index is in time order."""
        names = (
            "WITH RECURSIVE names AS (SELECT min({0}) AS name FROM sidewatch.{1} UNION ALL"
            " SELECT (SELECT min({0}) FROM sidewatch.{1} WHERE {0} > name) FROM names"
            " WHERE name IS NOT NULL) SELECT name FROM names WHERE {2}"
        )

        def among(column: str) -> str:
            return f"{column} = ANY (ARRAY({names.format(column, kind, matches('name', name))}))"

        if is_glob(name):
            return f"{among('store')} OR {among('store_id')}"
        exact = [equals(column, name) for column in ("store", "store_id")]
        used = [test for test in exact if self._has(test, "mounts", kind)]
        return " OR ".join(used or [among("store"), starts("store_id", name)])

    def _session(self, name: str) -> str:
        if is_glob(name):  # The index serves the part before the first wildcard.
            start = starts("session_id", re.split(r"[*?[]", name)[0])
            return f"{start} AND {matches('session_id', name, any_case=False)}"
        exact = equals("session_id", name)
        known = self._has(exact, "runs", "mounts", "changes", "findings")
        return exact if known else starts("session_id", name)

    def _has(self, test: str, *kinds: Kind) -> bool:
        queries = (f"SELECT EXISTS (SELECT FROM sidewatch.{kind} WHERE {test})" for kind in kinds)
        return any(self._rows(query)[0][0] for query in queries)


def _on_outcome(wanted: Filter) -> list[str]:
    tests = [
        matches(f"(body ->> '{name}')", pattern)
        for name in RUN_NAMES
        if (pattern := getattr(wanted, name))
    ]
    if version := wanted.version:
        either = " OR ".join(matches(f"(body ->> '{name}')", version) for name in VERSIONS)
        tests.append(f"({either})")
    if wanted.model:
        tests.append(_any("models[*]", matches(_ITEM, wanted.model)))
    if status := wanted.status:
        statuses = (status,) if isinstance(status, str) else status
        tests.append(f"status IN ({', '.join(map(literal, statuses))})")
    return tests
