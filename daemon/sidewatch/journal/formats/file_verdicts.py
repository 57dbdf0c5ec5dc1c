"""The SQL functions with which format 3 moves each file's verdict from its entry to a history.

The entries are in MessagePack, which SQLite cannot read by itself.
"""

import os
from typing import get_args

import msgspec

from sidewatch.stores.files import Entry, PathHistory, Problem, Verdict, Written
from sidewatch.text import from_path


class _Entry2(Entry, gc=False):
    """An entry of formats 1 and 2. Its kind is `removed` for a delete that was reported."""

    verdict: Verdict | None = None
    change_id: str | None = None
    problem: str | None = None


_decode = msgspec.msgpack.Decoder(_Entry2).decode


def entry_history(saved: bytes) -> bytes | None:
    """The history of a file that has a verdict or cannot sync. None for any other."""
    entry = _decode(saved)
    problem = next((each for each in get_args(Problem) if each == entry.problem), None)
    if not (problem or entry.verdict):
        return None
    written = Written(
        entry.sha256,
        by_folder=1,
        change_id=entry.change_id or "",
        verdict=entry.verdict or "local",
        is_file=entry.kind == "file" and entry.verdict != "local",  # That was for scratch files.
        size=entry.size,
        problem=problem,
    )
    return msgspec.msgpack.encode(PathHistory({entry.sha256: written}, standing=entry.sha256))


def entry_kind(saved: bytes) -> str:
    return _decode(saved).kind


def path_as_text(path: bytes) -> str:
    return from_path(os.fsdecode(path))


FUNCTIONS = entry_history, entry_kind, path_as_text
