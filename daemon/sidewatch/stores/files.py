"""What the daemon keeps about one path in a store. Paths are spelt as the API does: `/a/b.md`."""

from typing import Literal, Self

import msgspec

from sidewatch.disk.folder import File

Verdict = Literal["local", "unverified", "bypass"]
WEIGHT: dict[str | None, int] = {None: 0, "local": 1, "unverified": 2, "bypass": 3}
"""A change keeps the heaviest verdict that any evidence has given it."""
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
]


class Entry(msgspec.Struct, gc=False, array_like=True):
    """A file as it was last judged. It is stored by position, so new fields go last."""

    kind: str
    """`file`, `link` or `special`. In a change, `mode` means that only the permissions differ."""
    size: int = 0
    stamp: int = 0
    """Changes when `stat` does."""
    sha256: bytes = b""
    is_text: bool = True
    unfinished: bool = False
    """Whoever created the file may still have it open, so one more write is not an edit."""

    @classmethod
    def of(cls, file: File) -> Self:
        return cls(file.kind, file.size, file.stamp, file.sha256, file.is_text)

    def same_content(self, other: "Entry | None") -> bool:
        return other is not None and self.sha256 == other.sha256


UNREAD = Entry("file", sha256=b"unread", unfinished=True)
"""A file that only its events tell of, since it was gone before it could be read."""


class Written(msgspec.Struct, gc=False, omit_defaults=True):
    """One content that changes have left at one path. An empty hash is a delete."""

    sha256: bytes
    by_folder: int = 0
    by_hook: int = 0
    """How many times each observer has seen it come."""
    change_id: str = ""
    """The id of the latest of those changes."""
    verdict: Verdict | None = None
    is_file: bool = False
    """It is a regular file that may be a memory, and no tool's scratch file."""
    size: int = 0
    on_server: bool = False
    problem: Problem | None = None
    call: dict[str, str | int | None] | None = None
    """The fields that name the tool call behind that change."""

    @property
    def is_unsent(self) -> bool:
        return self.is_file and self.verdict == "local" and not self.on_server


class PathHistory(msgspec.Struct):
    """The changes to one path in one mount."""

    contents: dict[bytes, Written] = {}
    """By hash, the latest last."""
    standing: bytes | None = None
    """The hash that the path holds now, unless it holds what the server gave."""
    forgotten: int = 0
    """How many contents were dropped for room. It keeps one that returns from reusing its id."""
