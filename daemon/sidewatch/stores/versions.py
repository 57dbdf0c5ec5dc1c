"""Which versions of which files a mount held and its session read, with no name and no text.

A version is a short hash of its path followed by the start of its content's SHA-256.
"""

import hashlib

import msgspec

PLACE_BYTES, CONTENT_BYTES = 4, 6
VERSION_BYTES = PLACE_BYTES + CONTENT_BYTES
UNKNOWN_CONTENT = bytes(CONTENT_BYTES)

MAX_VERSIONS = 256
MAX_FLAGGED = 50
MAX_FINDINGS_OF_A_VERSION = 12
MAX_READS = 100
MAX_VERSIONS_READ = 500


class Read(msgspec.Struct, frozen=True):
    """One tool call, and the versions of memories that it showed to the agent."""

    tool: str
    tool_call_id: str
    time: float
    versions: bytes
    """The versions that no earlier call had shown, end to end."""


class Holdings(msgspec.Struct, frozen=True, omit_defaults=True):
    """The versions that one mount has held, and which of them were flagged or read."""

    versions: bytes = b""
    """End to end. Of a large store: the flagged ones, and those that this host saw last."""
    all_versions: bool = False
    has_unchecked: bool = False
    """True if a version was not checked, so that one which is not flagged may have a match."""
    flagged: dict[str, tuple[str, ...]] = {}
    """The content findings of each of `versions` that has any, by that version in hex."""
    reads: tuple[Read, ...] = ()
    all_reads: bool = False
    """True if `reads` is complete: no other call can have read a file."""


def version(path: str, sha256: bytes | None) -> bytes:
    """Return the short hash of a path, spelt as in a record, followed by that of its content."""
    place = hashlib.blake2b(path.encode(errors="replace"), digest_size=PLACE_BYTES).digest()
    return place + (sha256[:CONTENT_BYTES] if sha256 else UNKNOWN_CONTENT)


def place_of(version: bytes) -> bytes:
    return version[:PLACE_BYTES]


def content_of(version: bytes) -> bytes:
    return version[PLACE_BYTES:]


def short(sha256: str) -> bytes:
    """A record's hash, as `content_of` gives it."""
    return bytes.fromhex(sha256)[:CONTENT_BYTES]


def split(versions: bytes) -> list[bytes]:
    return [versions[at : at + VERSION_BYTES] for at in range(0, len(versions), VERSION_BYTES)]
