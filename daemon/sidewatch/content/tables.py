"""The cells of Markdown tables."""

from collections.abc import Iterator
from typing import Any

_AROUND_A_VALUE = b" \t\r`"


def cells_below(head: Any, data: bytes) -> Iterator[tuple[int, int]]:
    """Where each cell's text starts and ends, in the columns whose head matches with its bars."""
    columns: set[int] = set()
    above, position = b"", 0
    for line in data.split(b"\n"):
        if b"|" not in line:
            columns = set()
        elif b"-" in line and not line.strip(b"|-: \t\r"):
            heads = enumerate(above.split(b"|"))
            columns = {place for place, text in heads if head.search(b"|%s|" % text)}
        elif columns:
            at = position
            for place, cell in enumerate(line.split(b"|")):
                if place in columns and (text := cell.strip(_AROUND_A_VALUE)):
                    yield (start := at + cell.index(text)), start + len(text)
                at += len(cell) + 1
        above, position = line, position + len(line) + 1
