"""The SQL functions with which format 3 moves each file's verdict from its entry to a history.

The entries are in MessagePack, which SQLite cannot read by itself.
"""

import os
from collections.abc import Callable
from typing import Any, get_args

import msgspec

from sidewatch.stores.files import Entry, PathHistory, Problem, Verdict, Written
from sidewatch.text import from_path


class _Entry2(Entry, gc=False):
    """An entry of formats 1 and 2. Its kind is `removed` for a delete that was reported."""

    verdict: Verdict | None = None
    change_id: str | None = None
    problem: str | None = None


_decode = msgspec.msgpack.Decoder(_Entry2).decode


def _history(saved: bytes) -> bytes | None:
    """The history of a file that has diverged or cannot sync. None for any other."""
    entry = _decode(saved)
    problem = next((each for each in get_args(Problem) if each == entry.problem), None)
    if not problem and entry.verdict in (None, "local"):
        return None
    written = Written(
        entry.sha256,
        by_folder=1,
        change_id=entry.change_id or "",
        verdict=entry.verdict or "local",
        is_file=entry.kind == "file",
        size=entry.size,
        problem=problem,
    )
    return msgspec.msgpack.encode(PathHistory({entry.sha256: written}, standing=entry.sha256))


FUNCTIONS: dict[str, Callable[[bytes], Any]] = {
    "entry_history": _history,
    "entry_kind": lambda saved: _decode(saved).kind,
    "path_as_text": lambda path: from_path(os.fsdecode(path)),
}
