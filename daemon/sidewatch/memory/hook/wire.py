"""The messages that a hook sends: one JSON object a line. docs/hook.md describes them.

Unknown fields and unknown types are ignored, so that a newer hook works with an older daemon.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from sidewatch.stores.sessions import SessionReport

VERSION = 1
MAX_LINE_BYTES = 1024 * 1024

Name = Annotated[str, Meta(max_length=1024)]
Path = Annotated[str, Meta(max_length=4096, pattern="^/")]
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}\Z")]
Number = Annotated[str, Meta(pattern=r"^[0-9]{1,20}\Z")]
"""A 64-bit number, which JavaScript cannot write as JSON."""
Size = Annotated[int, Meta(ge=0, le=2**31)]


class Garbled(Exception):
    pass


class _Tagged(msgspec.Struct, tag=str.lower, frozen=True):
    pass


class Hello(_Tagged, frozen=True):
    version: int
    token: Annotated[str, Meta(min_length=16, max_length=256)]
    receipts: bool = False
    """The hook keeps what it knows of an ended mount until the daemon answers `taken`."""
    forgotten: Size = 0
    """How many ended mounts it has had to drop, since it started, that it could never send."""


class Ready(_Tagged, frozen=True):
    """All that the hook knew has been repeated, and from here on nothing is late."""


class Session(_Tagged, frozen=True):
    """Sent whenever the report changes, and again on each connection."""

    report: SessionReport


class Output(_Tagged, frozen=True):
    """What a tool's result held, in a session that has a mount. See `content/passages.py`."""

    session_id: Name
    tool: Name
    tool_call_id: Name
    time: float
    hashes: bytes


class About(_Tagged, frozen=True):
    mount: int
    """The hook's own number for one store in one work item."""


class Attach(About, frozen=True):
    session_id: Name
    store_id: Name
    access: Literal["read_only", "read_write"]
    folder: Name
    device: Number
    inode: Number
    name: Name | None = None
    instructions: Size = 0
    stores: Size = 1


class Ended(Attach, frozen=True):
    """In place of `attach`, for a mount that is over and was not taken. Its folder is gone."""

    began: float = 0
    ended: float = 0
    incomplete: bool = False
    """The hook lost track of this mount, so its silence proves nothing."""


class Guards(About, frozen=True):
    confine: Name | None = None
    """The mechanism that the probe proved, or `failed`. Absent if it was not asked for."""
    undo: bool = False
    hold_secrets: bool = False
    claimed: bool = False
    """If the worker leaves the folder behind, the next session puts it aside."""


class Changed(About, frozen=True):
    """The hook found a path of a read_only store to differ from what the server gave."""

    number: int
    """Counts up within a mount, so that a repeat is known."""
    path: Path
    """A slash alone is the store's own folder. To delete that is to wipe the store."""
    operation: Literal["create", "modify", "delete", "rename"]
    window: tuple[float, float]
    """The change happened between these two times of day."""
    renamed_to: Path | None = None
    sha256: Sha256 | None = None
    """Of a regular file that is there now."""
    content: bytes | None = None
    """Only from undo, which leaves the daemon no time to read the file."""
    undoing: bool = False
    """An `undone` follows."""
    mode: int | None = None
    """Only from undo: the permissions of a file or folder, where nothing else differs."""
    omitted: Size = 0
    """How many more changes were found with this one, and get no message of their own."""


class Undone(About, frozen=True):
    """All that was reported as `undoing` is back, except the paths listed with their reasons."""

    failed: list[tuple[Path, Name]] = []


class Blocked(About, frozen=True):
    """The result of a confined call shows a refused write to this store."""

    tool: Name
    tool_call_id: Name
    time: float
    path: Path | None = None


class Read(About, frozen=True):
    """A call of `read` or `grep` showed the agent these versions."""

    tool: Name
    tool_call_id: Name
    time: float
    files: list[tuple[Path, Sha256 | None]] = []
    """No hash where the file's content is not known."""
    unknown: bool = False
    """The call may have read anything, as `bash` may. Sent for the first such call only."""


class Fetched(About, frozen=True):
    files: list[tuple[Path, Sha256 | None]]


class Listed(About, frozen=True):
    pass


class Uploaded(About, frozen=True):
    path: Path
    sha256: Sha256


class Unanswered(About, frozen=True):
    """An upload that the server may have taken. No hash means that it turned out not to."""

    path: Path
    sha256: Sha256 | None = None


class Refused(About, frozen=True):
    path: Path
    sha256: Sha256
    reason: Name


class Held(About, frozen=True):
    """The hook masked secrets in a file before the server got it."""

    path: Path
    secrets: list[tuple[Name, Size, Name]]
    """The kind, line and fingerprint (with no key) of each. Line 0 is the file's name."""
    tool: Name | None = None
    tool_call_id: Name | None = None
    """The call of `write` or `edit` that wrote them."""


class Result(About, frozen=True):
    missing: list[Path] = []
    wiped: bool = False
    compared: bool = False
    """Every file was just compared with what the server gave, and each difference told."""


class End(About, frozen=True):
    checked: bool = False
    """No tool ran, or every path of this read_only store was compared after the last one."""
    time: float = 0


Message = (
    (Hello | Ready | Attach | Ended | End | Fetched | Listed | Result)
    | (Uploaded | Unanswered | Refused | Held)
    | (Guards | Changed | Undone | Blocked)
    | (Session | Output | Read)
)


class _Any(msgspec.Struct):
    type: str


_decoder: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)
_TYPES = {kind.__name__.lower() for kind in Message.__args__}


def decode(line: bytes) -> Message | None:
    try:
        if line.strip() and msgspec.json.decode(line, type=_Any).type in _TYPES:
            return _decoder.decode(line)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise Garbled(str(error)) from error
    return None
