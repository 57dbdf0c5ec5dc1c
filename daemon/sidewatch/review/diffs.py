"""What a change did to a file, from the journal's copies."""

import difflib
import re
from typing import NamedTuple

from sidewatch.content import Scanner
from sidewatch.findings.records import Change, Finding
from sidewatch.journal.archive import Archive
from sidewatch.journal.queries import Records

MAX_LINES = 5000
"""Longer files get one plain hunk, since difflib's time can grow with the square."""
CONTEXT_LINES = 2
_FINGERPRINT = re.compile(r"(\[redacted:[\w-]+):[0-9a-f]+\]")


class Diff(NamedTuple):
    lines: list[str]
    """The lines of a unified diff, without line ends."""
    note: str = ""
    """Why there are no lines, or what they leave out."""


def diff(
    record: Finding | Change, copies: Records, scanner: Scanner | None = None, reveal: bool = False
) -> Diff:
    """Return what a record's change did. For a match with no change, the lines around it."""
    masking = None if reveal else scanner or Scanner()
    hashes = record.before_sha256, record.after_sha256
    if isinstance(record, Finding) and record.line and not record.operation:
        return excerpt(record, copies, masking)
    if not record.operation or record.operation == "rename" or record.path == "/":
        return Diff([])
    if not any(hashes):
        return Diff(
            [], "There is no diff: it is not a regular file, or was gone before it was read."
        )
    before, after = (copies.content(sha256) if sha256 else b"" for sha256 in hashes)
    if after is None or (before is None and not after):
        return Diff([], f"There is no diff, as {no_copy(copies)}.")
    if not hashes[1] and record.operation != "delete":
        why = "what took the file's place is not a regular file, or was gone before it was read"
        return Diff([], f"There is no diff: {why}.")
    try:
        old, new = (before or b"").decode(), after.decode()
    except UnicodeDecodeError:
        return Diff([], f"There is no diff, as it is not UTF-8 text. It has {len(after):,} bytes.")
    lines = unified(old, new, record.path or "", record.path or "", masking)
    if record.operation == "modify" and not (hashes[0] and before is not None):
        return Diff(lines, "There is no copy from before, so this is the whole file.")
    return Diff(lines)


def no_copy(records: Records) -> str:
    """Why a file's copy is missing, as the end of a sentence."""
    if records.is_fleet:
        return (
            "the fleet's database has no copy: a host sends them only with fleet.content = true,"
            " and only of UTF-8 text up to 1 MiB"
        )
    if isinstance(records, Archive) and records.memory.shell_can_read():
        return (
            "the journal has no copy. The agent's shell can read this journal, so once a mount has"
            " ended it keeps only what a finding names. To keep copies from now on, run the daemon"
            " as a user of its own beside a worker that is not root, or for a trial set"
            " journal.keep_notes = true. With that set, the copy was purged or is outside"
            " memory.keep_content_bytes or journal.max_age_days"
        )
    return (
        "the journal has no copy: it was purged, was over 8 MiB, or is outside"
        " memory.keep_content_bytes or journal.max_age_days"
    )


def unified(
    old: str, new: str, old_path: str, new_path: str, masking: Scanner | None = None
) -> list[str]:
    """Return the unified diff of two texts, masked if there is a scanner.

    A line whose secret changed is shown as changed, although both sides read the same.
    """
    if masking:
        # Mask both as one text, so that a value known on one side is masked on both.
        both = masking.mask(f"{old}\n{new}", key=b"never shown").split("\n")
        end = old.count("\n") + 1
        old, new = "\n".join(both[:end]), "\n".join(both[end:])
    old_lines, new_lines = _lines(old), _lines(new)
    if max(len(old_lines), len(new_lines)) <= MAX_LINES:
        lines = list(difflib.unified_diff(old_lines, new_lines, old_path, new_path))
    else:
        lines = [f"--- {old_path}\n", f"+++ {new_path}\n", *_one_hunk(old_lines, new_lines)]
    marked = (
        line[:-1] if line.endswith("\n") else f"{line}\n\\ No newline at end of file"
        for line in lines
    )
    parts = [part for line in marked for part in line.split("\n")]
    return [_FINGERPRINT.sub(r"\1]", part) for part in parts] if masking else parts


def excerpt(finding: Finding, copies: Records, masking: Scanner | None) -> Diff:
    """The lines around a match, with their numbers."""
    if not ((line := finding.line) and finding.after_sha256):
        return Diff([])
    if (data := copies.content(finding.after_sha256)) is None:
        return Diff([], f"There is no diff, as {no_copy(copies)}.")
    text = data.decode(errors="replace")
    lines = (masking.mask(text) if masking else text).removesuffix("\n").split("\n")
    shown = range(max(1, line - CONTEXT_LINES), min(len(lines), line + CONTEXT_LINES) + 1)
    return Diff([f"{'>' if n == line else ' '}{n:5} {lines[n - 1]}" for n in shown])


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    return [line + "\n" for line in whole] + [last] * bool(last)


def _one_hunk(old: list[str], new: list[str]) -> list[str]:
    """Return a diff with one hunk, from the first difference to the last."""
    shorter = min(len(old), len(new))
    head = next((i for i in range(shorter) if old[i] != new[i]), shorter)
    tail = next((i for i in range(shorter - head) if old[-1 - i] != new[-1 - i]), shorter - head)
    removed, added = old[head : len(old) - tail], new[head : len(new) - tail]
    header = f"@@ -{head + bool(removed)},{len(removed)} +{head + bool(added)},{len(added)} @@\n"
    return [header, *("-" + line for line in removed), *("+" + line for line in added)]
