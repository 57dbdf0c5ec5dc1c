"""What a change did to a file, from the journal's copies."""

import difflib
from typing import NamedTuple, Protocol

from sidewatch.findings.records import Finding

MAX_LINES = 5000
"""Longer files get one plain hunk, since difflib's time can grow with the square."""


class Diff(NamedTuple):
    lines: list[str]
    """In unified form, without line ends."""
    note: str = ""
    """Why there are no lines, or what they leave out."""


class Copies(Protocol):
    def content(self, sha256: str | None) -> bytes | None: ...


def diff(finding: Finding, copies: Copies) -> Diff:
    hashes = finding.before_sha256, finding.after_sha256
    if not finding.operation or finding.operation == "rename" or finding.path == "/":
        return Diff([])
    if not any(hashes):
        return Diff(
            [], "There is no diff: it is not a regular file, or was gone before it was read."
        )
    before, after = (copies.content(sha256) if sha256 else b"" for sha256 in hashes)
    if after is None or (before is None and not after):
        why = "it was purged, or is outside memory.keep_content_bytes"
        return Diff([], f"There is no diff, as the journal has no copy: {why}.")
    if not hashes[1] and finding.operation != "delete":
        why = "what took the file's place is not a regular file, or was gone before it was read"
        return Diff([], f"There is no diff: {why}.")
    try:
        old, new = (_lines(data or b"") for data in (before, after))
    except UnicodeDecodeError:
        return Diff([], f"There is no diff, as it is not UTF-8 text. It has {len(after):,} bytes.")
    lines = _unified(old, new, finding.path or "")
    if finding.operation == "modify" and not (hashes[0] and before is not None):
        return Diff(lines, "The journal has no copy from before, so this is the whole file.")
    return Diff(lines)


def _lines(data: bytes) -> list[str]:
    *whole, last = data.decode().split("\n")
    return [line + "\n" for line in whole] + [last] * bool(last)


def _unified(old: list[str], new: list[str], path: str) -> list[str]:
    if max(len(old), len(new)) <= MAX_LINES:
        lines = list(difflib.unified_diff(old, new, path, path))
    else:
        lines = [f"--- {path}\n", f"+++ {path}\n", *_one_hunk(old, new)]
    marked = (
        line[:-1] if line.endswith("\n") else f"{line}\n\\ No newline at end of file"
        for line in lines
    )
    return [part for line in marked for part in line.split("\n")]


def _one_hunk(old: list[str], new: list[str]) -> list[str]:
    """All from the first difference to the last."""
    shorter = min(len(old), len(new))
    head = next((i for i in range(shorter) if old[i] != new[i]), shorter)
    tail = next((i for i in range(shorter - head) if old[-1 - i] != new[-1 - i]), shorter - head)
    removed, added = old[head : len(old) - tail], new[head : len(new) - tail]
    header = f"@@ -{head + bool(removed)},{len(removed)} +{head + bool(added)},{len(added)} @@\n"
    return [header, *("-" + line for line in removed), *("+" + line for line in added)]
