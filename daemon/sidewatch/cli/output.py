"""Printing. Text from spans and files goes through here, so it cannot act on a terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

import click
import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sidewatch.text import printable, shorten

T = TypeVar("T")

MAX_CELL = 400
_NUMBERS = {"CYCLES", "TOOK", "FILES", "SIZE", "FILL", "BYTES", "GROWTH", "DAYS LEFT"}
_PROSE = {"MESSAGE", "WHERE", "TOOLS", "TOOL CALL", "PATH", "RISK"}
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
    """For a person, and so kept out of what a pipe gets."""
    click.echo(printable(text), err=True)


def record(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value)))  # ASCII, so it too is safe on a terminal.


def latest(records: Iterable[T], limit: int, noun: str) -> list[T]:
    """Takes the newest first, and returns them in the order of time, as a log would show them."""
    found = list(islice(records, limit + 1) if limit else records)
    if limit and len(found) > limit:
        found.pop()
        note(f"Showing the latest {limit:,} {noun}; --limit 0 shows all.")
    return found[::-1]


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column with nothing in it is left out."""
    cells = [
        ["" if c is None else shorten(printable(str(c)), MAX_CELL) for c in row] for row in rows
    ]
    used = [i for i in range(len(heads)) if any(row[i] for row in cells)]
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for i in used:
        justify: Any = "right" if heads[i] in _NUMBERS else "left"
        grid.add_column(heads[i], justify=justify, no_wrap=heads[i] not in _PROSE, overflow="fold")
    for row in cells:
        grid.add_row(*(Text(row[i], _STYLES.get(row[i], "")) for i in used))
    # Ids must stay whole to be copied, so only prose wraps, and only where there is room for it.
    widths = {heads[i]: max(len(heads[i]), *(len(row[i]) for row in cells)) for i in used}
    needed = sum(
        2 + (min(width, 30) if head in _PROSE else width) for head, width in widths.items()
    )
    console = Console(highlight=False)
    console.width = max(console.width, needed) if sys.stdout.isatty() else 10_000
    with console.capture() as captured:
        console.print(grid)
    click.echo("\n".join(each.rstrip() for each in captured.get().splitlines()))


def fields(pairs: dict[str, object]) -> None:
    given = {name: value for name, value in pairs.items() if value not in (None, "")}
    width = max(map(len, given))
    for name, value in given.items():
        line(f"  {name:{width}}  {value}")
