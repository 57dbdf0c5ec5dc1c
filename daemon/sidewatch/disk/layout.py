"""How a worker lays out a store's folder. Paths are spelt as the API does: `/notes/a.md`."""

import re

MARKER = "/.anthropic-memory-store"
"""The file that a worker writes first. It holds the store's id."""
WHOLE_STORE = "/"
WORKERS_MODE = 0o600
PAGE_BYTES = 4096
"""A write that is under way, or that a full disk cut short, shows a multiple of this size."""

_TEMPORARY = re.compile(r"/(\.secure-fs-tmp-[0-9a-f]{16}|\.fs-[0-9a-f]{16}\.tmp)\Z")
_MARKER_TEXT = re.compile(rb"version \d+\n([\w-]{1,128})\s*")


def is_temporary(path: str) -> bool:
    """Whether this is a name that workers write to before a rename. A shell can use it too."""
    return _TEMPORARY.search(path) is not None


def is_plain(path: str) -> bool:
    """Whether a path from the API or a hook names something inside the store."""
    names = path.split("/")
    return not names[0] and "\0" not in path and not {"", ".", ".."} & set(names[1:])


def parent_of(path: str) -> str:
    """The folder that holds a path. The store's own folder is the empty path."""
    return path.rpartition("/")[0]


def store_id_in(marker: bytes) -> str | None:
    match = _MARKER_TEXT.fullmatch(marker)
    return match[1].decode() if match else None
