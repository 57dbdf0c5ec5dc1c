"""Which lines a change added, and where it left the others. The order of lines plays no part."""

from collections.abc import Iterable
from typing import NamedTuple

from sidewatch.findings.records import Lines

MAX_RUNS = 100
MAX_CONTAINMENT_TESTS = 10_000


class LineChanges(NamedTuple):
    added: dict[int, bytes]
    """By number. A blank line is never among them."""
    moved: dict[int, int]
    """From the number before to the number now."""
    new_text: dict[int, bytes]
    """As `added`, but of a line that was lengthened only the new part."""

    @property
    def kept(self) -> tuple[tuple[int, int, int], ...] | None:
        found: list[tuple[int, int, int]] = []
        for old, new in sorted(self.moved.items()):
            if found and found[-1][1] - found[-1][0] == new - old and sum(found[-1][::2]) == old:
                found[-1] = (*found[-1][:2], found[-1][2] + 1)
            else:
                found.append((old, new, 1))
        return tuple(found) if len(found) <= MAX_RUNS else None


def compare(before: bytes, after: bytes) -> LineChanges:
    old, new = ([b" ".join(line.split()) for line in data.split(b"\n")] for data in (before, after))
    first_place = {line: number for number, line in reversed([*enumerate(new, 1)])}
    old_lines = {*old, b""}
    added = {number: line for number, line in enumerate(new, 1) if line not in old_lines}
    moved: dict[int, int] = {}
    lost = []
    for number, line in enumerate(old, 1):
        # A line that is there twice, as a blank one is, goes on with the run if it can.
        following = moved.get(number - 1, 0) + 1
        if new[following - 1 : following] == [line]:
            moved[number] = following
        elif line and line in first_place:
            moved[number] = first_place[line]
        elif line:
            lost.append(number)
    new_text = dict(added)
    if len(lost) * len(added) <= MAX_CONTAINMENT_TESTS:
        for number in lost:
            if longer := next((n for n, line in added.items() if old[number - 1] in line), None):
                moved[number] = longer
                new_text[longer] = new_text[longer].replace(old[number - 1], b" ", 1)
    return LineChanges(added, moved, new_text)


def runs(numbers: Iterable[int]) -> Lines:
    """Past `MAX_RUNS`, the last run takes in all the rest."""
    found: list[tuple[int, int]] = []
    for number in sorted(numbers):
        if found and (found[-1][1] + 1 == number or len(found) == MAX_RUNS):
            found[-1] = found[-1][0], number
        else:
            found.append((number, number))
    return tuple(found)
