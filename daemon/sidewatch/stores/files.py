"""What is known of one path in a store. Paths are spelt as the API does: `/notes/a.md`."""

import re
from typing import Literal, NamedTuple

import msgspec

MARKER = "/.anthropic-memory-store"
WHOLE_STORE = "/"
PAGE_BYTES = 4096
WORKERS_MODE = 0o600

Verdict = Literal["local", "unverified", "bypass"]
Problem = Literal[
    "too_large",
    "not_utf8",
    "not_regular",
    "bad_path",
    "temporary_name",
    "store_full",
    "refused",
    "not_uploaded",
    "conflict",
    "held",
]

_TEMPORARY = re.compile(r"/(\.secure-fs-tmp-[0-9a-f]{16}|\.fs-[0-9a-f]{16}\.tmp)\Z")
_MARKER_TEXT = re.compile(rb"version \d+\n([\w-]{1,128})\s*")


class Entry(msgspec.Struct, gc=False, array_like=True):
    """Stored by position, so new fields go last."""

    kind: Literal["file", "link", "special", "removed"]
    size: int = 0
    stamp: int = 0
    """Changes when `stat` does."""
    sha256: bytes = b""
    is_text: bool = True
    unfinished: bool = False
    """Whoever created the file may still have it open, so one more write is not an edit."""
    verdict: Verdict | None = None
    finding_id: str | None = None
    """The id of the local change that left this content."""
    problem: Problem | None = None

    def same_content(self, other: "Entry | None") -> bool:
        return other is not None and (self.kind, self.sha256) == (other.kind, other.sha256)

    @property
    def may_be_partial(self) -> bool:
        """A write that is under way shows a whole number of pages."""
        return self.kind == "file" and self.size % PAGE_BYTES == 0


class Snapshot(NamedTuple):
    entry: Entry | None
    """None if nothing is at the path."""
    changed: float
    """The ctime of the file, or of its folder if it is gone. 0 if that is gone too."""
    data: bytes | None = None
    """The content, unless it was too large to read whole."""
    mode: int = 0


def is_temporary(path: str) -> bool:
    """Whether this is a name that workers write to before a rename. A shell can use it too."""
    return _TEMPORARY.search(path) is not None


def store_id_in(marker: bytes) -> str | None:
    match = _MARKER_TEXT.fullmatch(marker)
    return match[1].decode() if match else None
