"""The messages that a hook sends: one JSON object a line. docs/hook.md describes them.

Unknown fields and unknown types are ignored, so that a newer hook works with an older daemon.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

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


class Ready(_Tagged, frozen=True):
    """All that the hook knew has been repeated, and from here on nothing is late."""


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


class Fetched(About, frozen=True):
    files: list[tuple[Path, Sha256 | None]]


class Listed(About, frozen=True):
    pass


class Uploaded(About, frozen=True):
    path: Path
    sha256: Sha256


class Refused(About, frozen=True):
    path: Path
    sha256: Sha256
    reason: Name


class Result(About, frozen=True):
    missing: list[Path] = []
    wiped: bool = False


class End(About, frozen=True):
    pass


Message = Hello | Ready | Attach | Fetched | Listed | Uploaded | Refused | Result | End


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
