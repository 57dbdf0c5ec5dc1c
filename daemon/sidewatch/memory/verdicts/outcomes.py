"""The immutable records that a mount hands out: to the journal, and to the content checks."""

import hashlib
from typing import Any, NamedTuple

from sidewatch.findings.records import Change, Finding


class Moment(NamedTuple):
    """The present, as the caller's two clocks give it."""

    now: float
    """On the monotonic clock. Every wait is measured on this one."""
    wall: float
    """The time of day. It is only ever written into records."""


class Report(NamedTuple):
    """A change, a finding, or both. Its ids may be in the journal already, as after a restart."""

    change: Change | None = None
    finding: Finding | None = None
    group_id: str | None = None
    """The finding that reports this one among many. This one is then only counted."""


class Amendment(NamedTuple):
    """Fields that became known later, of a change and of the finding that reports it."""

    change_id: str
    of_change: dict[str, object] = {}
    of_finding: dict[str, object] = {}


class Notice(NamedTuple):
    """A warning that belongs in the log, and is no finding."""

    event: str
    message: str
    path: str | None = None
    keep_sha256: str | None = None
    """The copy that the message tells the operator to ask for."""


class Copy(NamedTuple):
    """The content of a file, as an observer read it."""

    sha256: bytes
    data: bytes

    @classmethod
    def of(cls, data: bytes) -> "Copy":
        return cls(hashlib.sha256(data).digest(), data)


class VersionSeen(NamedTuple):
    """The mount has held this version of a file."""

    path: str
    sha256: bytes
    change: Change | None = None
    """The change that wrote it. None if the server sent it, or it was there before sidewatch."""
    on_server: bool = False
    """The server is known to hold it, or to have held it."""
    is_upload: bool = False
    """It was seen before, and has now reached the server."""


class SecretsHeld(NamedTuple):
    """The hook kept secrets in this file from the server."""

    path: str
    secrets: list[tuple[str, int, str]]
    """The kind, line and digest of each."""
    call: dict[str, Any]
    """The fields that name the call that wrote them."""


class FilesRead(NamedTuple):
    """A tool call showed the agent these files, each with its hash if that is known."""

    tool: str
    tool_call_id: str
    time: float
    files: list[tuple[str, bytes | None]]


class FilesLeft(NamedTuple):
    """A mount that was written to has ended, with these hashes at its paths."""

    files: dict[str, str]


Outcome = Report | Amendment | Notice | Copy | VersionSeen | SecretsHeld | FilesRead | FilesLeft
