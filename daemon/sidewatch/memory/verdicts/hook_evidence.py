"""What the worker's hook has said about one mount."""

from typing import NamedTuple

import msgspec

from sidewatch.findings.records import Operation
from sidewatch.memory.verdicts.manifest import Manifest
from sidewatch.stores.files import Entry

MAX_NEWS = MAX_EARLIER_UPLOADS = 10_000
"""In place of the server's reason, for an upload that the hook itself refused."""


class Reading(NamedTuple):
    tool: str
    tool_call_id: str
    time: float
    files: list[tuple[str, bytes | None]]


class Held(NamedTuple):
    path: str
    secrets: list[tuple[str, int, str]]
    """The kind, line and digest of each."""
    tool: str | None
    tool_call_id: str | None


class Upload(NamedTuple):
    path: str
    sha256: bytes


class HookEvidence(msgspec.Struct):
    manifest: Manifest = msgspec.field(default_factory=Manifest)
    complete: bool = False
    """No announcement can have been missed."""
    ended: bool = False
    expected_until: float = 0
    """A hook that is not connected may be back by this time."""
    last_result: float = 0
    """When a tool result was last heard of."""
    last_compared: float = 0
    """When the hook was last heard to have compared every file with the server's."""
    uploaded: dict[str, bytes] = {}
    earlier_uploads: dict[tuple[str, bytes], None] = {}
    """The last look at a file may be older than its last upload."""
    unanswered: dict[str, bytes] = {}
    refused: dict[str, tuple[bytes, str]] = {}
    news: list[Reading | Held | Upload] = []
    """For the content checks, which take it away."""
    tells_all_reads: bool = False

    def add_news(self, news: Reading | Held | Upload) -> None:
        """It piles up only while there is no folder to go with it."""
        if len(self.news) < MAX_NEWS:
            self.news.append(news)
        else:
            self.tells_all_reads = False

    def note_upload(self, path: str, sha256: bytes) -> None:
        if earlier := self.uploaded.get(path):
            self.earlier_uploads[path, earlier] = None
            if len(self.earlier_uploads) > MAX_EARLIER_UPLOADS:
                del self.earlier_uploads[next(iter(self.earlier_uploads))]
        self.uploaded[path] = sha256

    @property
    def paths(self) -> int:
        return len(self.manifest) + len(self.uploaded) + len(self.unanswered) + len(self.refused)

    def is_on_server(self, path: str, sha256: bytes) -> bool:
        """Or in its history."""
        is_uploaded = self.uploaded.get(path) == sha256 or (path, sha256) in self.earlier_uploads
        return is_uploaded or self.manifest.has(path, sha256)


class Difference(NamedTuple):
    """The hook found a path of a read_only store to be other than the server gave it."""

    path: str
    operation: Operation
    window: tuple[float, float]
    after: Entry | None = None
    """None if the path is gone, or if only its permissions differ. Its hash may be empty."""
    renamed_to: str | None = None
    undoing: bool = False

    @property
    def is_removal(self) -> bool:
        return self.operation in ("delete", "rename")

    def left(self, version: bytes | None) -> bool:
        """Whether this left that hash. None is no file, and empty is one that was not hashed."""
        if self.is_removal or version is None:
            return self.is_removal and version is None
        if self.after is None:
            return False
        return version == self.after.sha256 or not (version and self.after.sha256)
