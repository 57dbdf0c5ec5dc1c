"""The cells of tables: Markdown's, and those with commas."""

from collections.abc import Iterator
from typing import Any

_AROUND_A_VALUE = b' \t\r`"'


def cells_below(head: Any, data: bytes) -> Iterator[tuple[int, int]]:
    """Where each cell's text starts and ends, in the columns whose head matches between bars."""

    def columns_of(line: bytes, between: bytes) -> set[int]:
        names = enumerate(cell.strip(_AROUND_A_VALUE) for cell in line.split(between))
        return {place for place, name in names if head.search(b"|%s|" % name)}

    columns: set[int] = set()
    above, between, position = b"", b"|", 0
    for line in data.split(b"\n"):
        if b"|" in line and b"-" in line and not line.strip(b"|-: \t\r"):
            columns, between = columns_of(above, b"|"), b"|"
        elif columns and between in line:
            at = position
            for place, cell in enumerate(line.split(between)):
                if place in columns and (text := cell.strip(_AROUND_A_VALUE)):
                    yield (start := at + cell.index(text)), start + len(text)
                at += len(cell) + 1
        elif b"," in line and b", " not in line:  # In prose a space follows.
            columns, between = columns_of(line, b","), b","
        else:
            columns = set()
        above, position = line, position + len(line) + 1
