"""A three-way merge of texts, line by line, on difflib's comparison (no I/O).

Unlike diff3 and git, it merges changes to lines that are next to each other. Agents mostly append,
so the line to take out usually stands right above one to keep.
"""

import io
from difflib import SequenceMatcher
from typing import NamedTuple

BOM = "\ufeff"


class _Edit(NamedTuple):
    """Puts `lines` in place of the base's lines from `start` up to `end`."""

    start: int
    end: int
    lines: list[str]


def merge(base: str, ours: str, theirs: str) -> str | None:
    """The text with the changes that both sides made to `base`, or None if they conflict.

    They conflict if both changed one line in different ways. Where both added lines at one place,
    ours come first. A line whose only change is its line end counts as unchanged, and keeps it.
    """
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    old = _lines(base)
    our_edits, our_kept = _compare(old, _lines(ours))
    their_edits, their_kept = _compare(old, _lines(theirs))
    edits = list(their_edits)
    for edit in our_edits:
        touching = [e for e in their_edits if e.start <= edit.end and edit.start <= e.end]
        if any(e[:2] == edit[:2] and _bare(e.lines) == _bare(edit.lines) for e in touching):
            continue
        if any(_conflict(edit, other) for other in touching):
            return None
        edits.insert(0, edit)

    added: dict[int, list[str]] = {}
    for edit in sorted(edits, key=lambda edit: edit.end):
        added.setdefault(edit.start, []).extend(edit.lines)
    merged: list[str] = []
    for number, line in enumerate(old):
        merged += added.get(number, ())
        if number in our_kept and number in their_kept:
            merged.append(_changed(line, our_kept[number], their_kept[number]))
    merged += added.get(len(old), ())

    line_end = "\r\n" if "\r\n" in theirs else "\n"
    ended = [line if line.endswith("\n") else line + line_end for line in merged[:-1]]
    bom = _changed(*(BOM if text.startswith(BOM) else "" for text in (base, ours, theirs)))
    return "".join([bom, *ended, *merged[-1:]])


def telling_lines(text: str | None) -> list[str]:
    """The lines that say something, stripped. Blank ones and rules are in every note."""
    lines = (text or "").removeprefix(BOM).splitlines()
    return [line.strip() for line in lines if any(map(str.isalnum, line))]


def _compare(old: list[str], new: list[str]) -> tuple[list[_Edit], dict[int, str]]:
    """The edits that make `new` of `old`, and the lines that stay, by their number in `old`."""
    edits = []
    kept: dict[int, str] = {}
    for tag, start, end, first, last in SequenceMatcher(None, _bare(old), _bare(new)).get_opcodes():
        if tag == "equal":
            kept.update(enumerate(new[first:last], start))
        else:
            edits.append(_Edit(start, end, new[first:last]))
    return edits, kept


def _conflict(one: _Edit, other: _Edit) -> bool:
    """Whether two different edits, which touch or overlap, cannot both be made."""
    if max(one.start, other.start) < min(one.end, other.end):
        return bool(one.lines or other.lines)  # Both may delete a line.
    # With both edits made, a line that each of them adds would stand twice.
    these, those = (set(telling_lines("".join(edit.lines))) for edit in (one, other))
    return not these.isdisjoint(those)


def _changed(base: str, ours: str, theirs: str) -> str:
    """The side that differs from the base. If both do, theirs."""
    return ours if theirs == base else theirs


def _lines(text: str) -> list[str]:
    return io.StringIO(text.removeprefix(BOM), newline="\n").readlines()


def _bare(lines: list[str]) -> list[str]:
    return [line.rstrip("\r\n") for line in lines]
