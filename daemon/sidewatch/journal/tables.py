"""What the two databases have in common: JSON bodies, filters, and the findings table."""

import functools
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import msgspec

from sidewatch.findings.records import Finding

T = TypeVar("T")

TRIM_ROWS = 5000
_ROWS_PER_STATEMENT = 32


def body(record: msgspec.Struct) -> str:
    return msgspec.json.encode(record).decode()


def records(db: sqlite3.Connection, kind: type[T], query: str, *values: object) -> Iterator[T]:
    decoder = msgspec.json.Decoder(kind)
    return (decoder.decode(text) for [text] in db.execute(query, values))


def where(conditions: dict[str, Any]) -> tuple[str, list[Any]]:
    """Join the conditions that were given a value. Each `?` in one stands for that value."""
    given = {test: value for test, value in conditions.items() if value is not None}
    values = [value for test, value in given.items() for _ in range(test.count("?"))]
    return " AND ".join(f"({test})" for test in given) or "1", values


def starts_with(column: str) -> str:
    """A prefix match that can use an index."""
    return f"{column} >= ? AND {column} < ? || x'ff'"


def insert(db: sqlite3.Connection, verb_and_table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    with_rows(db, f"{verb_and_table} VALUES {{}}", rows)


def with_rows(db: sqlite3.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Run a statement with rows in place of its `{}`, and return what it selects.

    Many rows go to one statement, as `executemany` gives up the interpreter lock for each.
    """
    selected = []
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        query = _filled(statement, len(some), len(some[0]))
        selected += db.execute(query, [*chain(*some)]).fetchall()
    return selected


@functools.cache
def _filled(statement: str, rows: int, columns: int) -> str:
    return statement.format(",".join([f"({','.join('?' * columns)})"] * rows))


def add_finding(db: sqlite3.Connection, finding: Finding) -> bool:
    """Save a finding, and return whether it is new."""
    row = finding.id, finding.time, finding.rule, finding.store, finding.trace_id, body(finding)
    columns = "id, time, rule, store, trace_id, body"
    return (
        db.execute(f"INSERT OR IGNORE INTO findings ({columns}) VALUES (?,?,?,?,?,?)", row).rowcount
        == 1
    )


def trim(db: sqlite3.Connection, table: str, column: str, before: float, max_rows: int) -> int:
    """Delete a few of the oldest rows that are too old or too many. Returns how many."""
    return db.execute(
        f"DELETE FROM {table} WHERE seq IN (SELECT seq FROM {table} ORDER BY seq LIMIT ?)"
        f" AND ({column} < ? OR seq <= (SELECT max(seq) FROM {table}) - ?)",
        (TRIM_ROWS, before, max_rows),
    ).rowcount
