"""The messages that a hook sends: one JSON object a line. docs/hook.md describes them.

Unknown fields and unknown types are ignored, so that a newer hook works with an older daemon.
"""

from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta

from sidewatch.stores.sessions import SessionReport, TraceId

VERSION = 2
MAX_LINE_BYTES = 1024 * 1024

Name = Annotated[str, Meta(max_length=1024)]
Path = Annotated[str, Meta(max_length=4096, pattern="^/")]
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**53)]


class Garbled(Exception):
    """A line that is no message."""


class RunningCall(msgspec.Struct, frozen=True):
    """A tool call that the worker has been given and has not answered yet."""

    tool: Name
    tool_call_id: Name
    time: float
    is_guarded: bool = False
    """It is one of the worker's file tools, which refuse to write to a read_only store."""
    cycle_index: Count | None = None
    trace_id: TraceId | None = None
    """Of its work item's run."""


Calls = Annotated[list[RunningCall], Meta(max_length=64)]


class _Tagged(msgspec.Struct, tag=str.lower, frozen=True):
    pass


class Hello(_Tagged, frozen=True):
    """The first message. The token is the same on each connection of one hook."""

    version: int
    token: Annotated[str, Meta(min_length=16, max_length=256)]
    forgotten: Count = 0
    """How many ended mounts it has had to drop, since it started, that it could never send."""


class Ready(_Tagged, frozen=True):
    """All that the hook knew has been repeated, and from here on nothing is late."""


class Session(_Tagged, frozen=True):
    """How a work item is going. Sent whenever that changes, and again on each connection."""

    report: SessionReport


class Running(_Tagged, frozen=True):
    """The tool calls that are under way in a session that has a mount."""

    session_id: Name
    calls: Calls


class Output(_Tagged, frozen=True):
    """What a tool's result held, in a session that has a mount. See `content/passages.py`."""

    session_id: Name
    tool: Name
    tool_call_id: Name
    time: float
    hashes: bytes


class About(_Tagged, frozen=True):
    """A message about one mount."""

    mount: int
    """The hook's own number for it."""


class Attach(About, frozen=True):
    """A store has a folder. All that the server gave for it follows."""

    identity: Annotated[str, Meta(pattern=r"^[0-9]{1,20}:[0-9]{1,20}:[0-9]{1,24}\Z")]
    """The folder's device, inode number and time of birth, as `disk/folder.py` gives them."""
    root_identity: Annotated[str, Meta(pattern=r"^[0-9]{1,20}:[0-9]{1,20}\Z")]
    """The device and inode number of the folder's parent."""
    folder: Path
    """Where the worker has it."""
    session_id: Name
    store_id: Name
    access: Literal["read_only", "read_write"]
    began: float
    compares: bool = False
    """The hook reads the files, and so reports every change."""
    name: Name | None = None
    instructions: Count = 0
    stores: Count = 1


class Pattern(NamedTuple):
    """What a write rule never lets be saved."""

    name: Name
    pattern: Annotated[str, Meta(max_length=2000)]
    check: Name


RuleNames = Annotated[tuple[Name, ...], Meta(max_length=200)]


class Guards(About, frozen=True):
    """The guards that hold for this mount."""

    confine: Name | None = None
    """The mechanism that the probe proved, or `failed`. Absent if it was not asked for."""
    undo: bool = False
    hold_secrets: bool = False
    write_rules: RuleNames = ()
    reporting_rules: RuleNames = ()
    """The write rules that only report."""
    patterns: Annotated[tuple[Pattern, ...], Meta(max_length=200)] = ()
    claimed: bool = False
    """If the worker leaves the folder behind, the next session puts it aside."""


class Fetched(About, frozen=True):
    """The server has given the worker these versions. No hash means that a memory is gone."""

    files: list[tuple[Path, Sha256 | None]]


class Changed(About, frozen=True):
    """A path holds something else than at the hook's last look. A `compared` follows."""

    path: Path
    """A slash alone, with no `mode`, means that the whole store is gone."""
    window: tuple[float, float]
    """The change happened between these two times of day."""
    sha256: Sha256 | None = None
    """Of what is there now. Absent if nothing is."""
    before: Sha256 | None = None
    kind: Literal["file", "link", "special"] = "file"
    size: Count = 0
    is_text: bool = True
    mode: int | None = None
    """Only from undo: the permissions of a file or folder, where nothing else differs."""
    served: bool = False
    """It is no change, but the end of one: the path holds what the server gave."""
    contents: list[bytes] = []
    """The file as it is and as it was, if undo has replaced it or the daemon has asked."""
    undone: bool = False
    undo_failure: Name | None = None


class Compared(About, frozen=True):
    """The `changed` messages before this one were all that one comparison found."""

    number: int
    """Counts up within a mount, so that a repeat is known."""
    calls: Calls = []
    """The calls that may have made those changes."""
    before_result: bool = False
    """A tool result is about to be posted, so the teardown has not begun. Never repeated."""
    omitted: Count = 0
    """How many more changes were found, and got no message of their own."""


class Size(About, frozen=True):
    """The size of the store on the server, as far as the worker knows."""

    files: Count
    bytes: Count
    largest: Count


class Blocked(About, frozen=True):
    """The result of a confined call shows a refused write to this store."""

    tool: Name
    tool_call_id: Name
    time: float
    path: Path | None = None
    cycle_index: Count | None = None
    trace_id: TraceId | None = None


class Read(About, frozen=True):
    """A call of `read` or `grep` showed the agent these versions."""

    tool: Name
    tool_call_id: Name
    time: float
    files: list[tuple[Path, Sha256 | None]] = []
    """No hash where the file's content is not known."""
    unknown: bool = False
    """The call may have read anything, as `bash` may. Sent for the first such call only."""


class Uploaded(About, frozen=True):
    """The server took this version."""

    path: Path
    sha256: Sha256


class Unanswered(About, frozen=True):
    """An upload that the server may have taken. No hash means that it turned out not to."""

    path: Path
    sha256: Sha256 | None = None


class Refused(About, frozen=True):
    """The server refused this version."""

    path: Path
    sha256: Sha256
    reason: Name


class Held(About, frozen=True):
    """The hook masked secrets in a file before the server got it."""

    path: Path
    secrets: list[tuple[Name, Count, Name]]
    """The kind, line and fingerprint (with no key) of each. Line 0 is the file's name."""
    tool: Name | None = None
    tool_call_id: Name | None = None
    """The call that wrote them."""
    cycle_index: Count | None = None
    trace_id: TraceId | None = None


class Withheld(About, frozen=True):
    """A write broke one of the user's write rules."""

    rule: Name
    condition: Literal["protect", "append_only", "copied_from", "pattern"]
    path: Path
    operation: Literal["create", "modify", "delete", "rename"]
    found: float
    """When the hook came upon it."""
    renamed_to: Path | None = None
    report_only: bool = False
    lines: Annotated[list[Count], Meta(max_length=100)] = []
    """The first that break the rule. Line 0 is the file's name."""
    sha256: Sha256 | None = None
    """Of the file as it was written, if the hook has taken that away."""
    before: bytes | None = None
    refused: bytes | None = None
    """The memory as it was, and as it was written. What a pattern matches is masked in both."""
    tool: Name | None = None
    tool_call_id: Name | None = None
    cycle_index: Count | None = None
    trace_id: TraceId | None = None
    origin_tool: Name | None = None
    origin_call_id: Name | None = None
    """The call whose result the first of the lines repeats."""


class Lost(About, frozen=True):
    """The hook could not follow the worker in this mount. Its manifest may lack a version."""


class End(About, frozen=True):
    """The work item is over, or the store has another folder."""

    checked: bool = False
    """No tool ran, or every path was compared after the last one."""


Message = (
    (Hello | Ready | Session | Running | Output)
    | (Attach | Guards | Fetched | Changed | Compared | Size | Lost | End)
    | (Uploaded | Unanswered | Refused | Held | Withheld | Blocked | Read)
)


class _Any(msgspec.Struct):
    type: str


_decoder: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)
_TYPES = {kind.__name__.lower() for kind in Message.__args__}


def decode(line: bytes) -> Message | None:
    """The message on a line. None if the line is blank, or of a type from a later version."""
    try:
        if line.strip() and msgspec.json.decode(line, type=_Any).type in _TYPES:
            return _decoder.decode(line)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise Garbled(str(error)) from error
    return None
