"""Printing. Text from spans and files goes through here, so it cannot act on a terminal."""

import json
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

import click
import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sidewatch.text import masked, printable, shorten

T = TypeVar("T")

MAX_CELL = 400
_NUMBERS = {"CYCLES", "TOOK", "FILES", "SIZE", "FILL", "BYTES", "GROWTH", "DAYS LEFT"}
_NUMBERS |= {"COST", "NOW", "BEFORE", "MEAN", "CALLS", "FAILED", "INPUT", "CACHED", "OUTPUT"}
_PROSE = {"MESSAGE", "CLASS", "WHERE", "TRACE", "TOOLS", "TOKENS", "SESSION", "TOOL CALL", "RISK"}
DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}
_STYLES = {
    "failure": "red",
    "failed": "red",
    "bypass": "bold red",
    "bypass_write": "bold red",
    "access_mismatch": "bold red",
    "abandoned": "yellow",
    "unverified": "yellow",
    "success": "green",
}


def line(text: str = "", **style: Any) -> None:
    click.secho(printable(text, "\t"), **style)


def note(text: str) -> None:
    """Print a line for a person on standard error, where a pipe does not get it."""
    click.echo(printable(text), err=True)


def record(value: object) -> None:
    """Print one line of JSON. It is ASCII, so it too is safe on a terminal."""
    fields = msgspec.to_builtins(value)
    if isinstance(fields, dict):  # Ids are the one kind of name that is stored as it came.
        fields |= {k: masked(v) for k, v in fields.items() if k.endswith("_id") and type(v) is str}
    click.echo(json.dumps(fields))


def latest(records: Iterable[T], limit: int, noun: str) -> list[T]:
    """Return the first `limit` of records that come newest first, in the order of time."""
    found = list(islice(records, limit + 1) if limit else records)
    if limit and len(found) > limit:
        found.pop()
        note(f"Showing the latest {limit:,} {noun}; --limit 0 shows all.")
    return found[::-1]


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows in columns. A column with nothing in it is left out."""
    cells = [
        ["" if c is None else shorten(printable(str(c)), MAX_CELL) for c in row] for row in rows
    ]
    used = [i for i in range(len(heads)) if any(row[i] for row in cells)]
    widths = {i: max(len(heads[i]), *(len(row[i]) for row in cells)) for i in used}
    room = Console().width if sys.stdout.isatty() else sys.maxsize
    # Ids must stay whole to be copied. Where a row is too wide, its prose goes below it.
    below = (
        [i for i in used[1:] if heads[i] in _PROSE]
        if sum(widths.values()) + 2 * len(used) > room
        else []
    )
    head, *lines = _aligned(
        [heads[i] for i in used if i not in below],
        [[row[i] for i in used if i not in below] for row in cells],
    )
    click.echo(head)
    for text, row in zip(lines, cells, strict=True):
        click.echo(text)
        if prose := "  ".join(filter(None, (row[i] for i in below))):
            click.echo(textwrap.fill(prose, room, initial_indent="    ", subsequent_indent="    "))


def _aligned(heads: list[str], rows: list[list[str]]) -> list[str]:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for head in heads:
        grid.add_column(head, justify="right" if head in _NUMBERS else "left", no_wrap=True)
    for row in rows:
        grid.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in row))
    console = Console(highlight=False, width=10_000)
    with console.capture() as captured:
        console.print(grid)
    return [each.rstrip() for each in captured.get().splitlines()]


def diff(lines: Sequence[str], remark: str) -> None:
    if lines or remark:
        line()
    if remark:
        line(remark)
    for each in lines:
        line(each, fg=DIFF_COLORS.get(each[:1]))


def fields(pairs: dict[str, object]) -> None:
    given = {name: value for name, value in pairs.items() if value not in (None, "")}
    width = max(map(len, given))
    for name, value in given.items():
        line(f"  {name:{width}}  {value}")
