"""What a sandbox sends to a hub, and the checks that it has to pass. Both sides import this.

A parcel is MessagePack, whose lists state their length first, so one that is too long is refused
before it takes memory. Each record in it is JSON of its own, so a bad one costs no other.
"""

import re
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from sidewatch.config.tables import MIB
from sidewatch.findings.records import Finding
from sidewatch.findings.rules import RULES
from sidewatch.otlp.refusals import Undecodable

PATH = "/v1/sandbox"
MEDIA_TYPE = "application/vnd.msgpack"
KEY_HEADER = "sidewatch-sender-key"
"""64 hex digits that a sender makes up and tells only the hub. Its name proves nothing."""

MAX_BYTES = 12 * MIB
MAX_RECORDS = 2000
"""The most records of each kind in one parcel."""
MAX_RECORD_BYTES = 256 * 1024
MAX_SAMPLES = 5000
MAX_OPEN = 1000
"""The most sessions, and the most mounts, that one sender may have open."""
MAX_LINES = 2 * MIB
HEARTBEAT_SECONDS = 10.0
SILENT_SECONDS = 40.0

R = TypeVar("R", bound=msgspec.Struct)

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Records = Annotated[list[bytes], Meta(max_length=MAX_RECORDS)]


class Sample(msgspec.Struct, frozen=True, array_like=True):
    """One series: a gauge's value, or what a counter or a histogram has gained."""

    metric: Name
    labels: Annotated[tuple[Annotated[str, Meta(max_length=256)], ...], Meta(max_length=8)]
    values: Annotated[tuple[Amount, ...], Meta(min_length=1, max_length=32)]


class OpenSession(msgspec.Struct, frozen=True, array_like=True):
    """A work item that has begun and not ended."""

    id: Name
    trace_id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]


class Parcel(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One request. With no records it is a heartbeat."""

    host: Name
    number: Annotated[int, Meta(ge=1, le=2**53)]
    """Counts a sender's parcels. One that is sent again keeps its number and its contents."""
    is_last: bool = False
    sessions: Annotated[list[OpenSession], Meta(max_length=MAX_OPEN)] = []
    findings: Records = []
    changes: Records = []
    mounts: Records = []
    runs: Records = []
    copies: Annotated[dict[Name, bytes], Meta(max_length=4 * MAX_RECORDS)] = {}
    """Masked, each by the hash that the file had."""
    spans: bytes = b""
    """An OTLP request."""
    samples: Annotated[list[Sample], Meta(max_length=MAX_SAMPLES)] = []


class Receipt(msgspec.Struct):
    """The answer, in JSON, once a parcel is on disk."""

    left_out: int
    """How many of its records the hub will never take."""
    why: str = ""


class BadRecord(ValueError):
    """A record that the commands could not show, or the journal not hold."""


def decode(data: bytes) -> Parcel:
    try:
        return msgspec.msgpack.decode(data, type=Parcel)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Undecodable(f"this is not a parcel from `sidewatch wrap --hub`: {error}") from error


def record(data: bytes, kind: type[R]) -> R:
    """Decode and check one of a parcel's records."""
    if len(data) > MAX_RECORD_BYTES:
        raise BadRecord(f"a record is over {MAX_RECORD_BYTES:,} bytes")
    try:
        found = msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRecord(f"a {kind.__name__} cannot be read: {error}") from error
    if isinstance(found, Finding) and found.rule not in RULES:
        raise BadRecord("a finding is of a rule that this hub does not know; upgrade the hub")
    _check("", found)
    return found


_DIGITS = {
    **dict.fromkeys(("id", "change_id", "finding_id", "span_id", "run_id", "parent_run_id"), 16),
    **dict.fromkeys(("trace_id", "call_traces"), 32),
    **dict.fromkeys(("sha256", "before_sha256", "after_sha256"), 64),
}
_TIMES = ("time", "started", "updated", "ended", "window", "overwritten_at")
_LAST_TIME = 2**33
_LINES = ("added", "kept", "lines")
_is_hex = re.compile(r"[0-9a-f]*").fullmatch


def _check(field: str, value: Any) -> None:
    """Hold each id, time and number in a value to what its field's name says that it is."""
    if isinstance(value, str):
        if field in _DIGITS and not (len(value) == _DIGITS[field] and _is_hex(value)):
            raise BadRecord(f"`{field}` must be {_DIGITS[field]} hex digits")
    elif isinstance(value, int | float):
        least, most = (0, _LAST_TIME) if field in _TIMES else (-(2**53), 2**53)
        if not least <= value <= most:
            raise BadRecord(f"`{field}` is out of range")
    elif isinstance(value, msgspec.Struct):
        for name in value.__struct_fields__:
            if (item := getattr(value, name)) is not None and name not in _UNCHECKED:
                _check(name, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if field == "flagged" and (len(key) % 2 or not _is_hex(key)):
                raise BadRecord("`flagged` must name versions in hex")
            _check("finding_id" if field == "flagged" else field, item)
    elif isinstance(value, tuple):
        if field in _LINES and value and isinstance(value[0], tuple):
            _check_lines(field, value)
        for item in value:
            _check(field, item)


_UNCHECKED = ("root_identity",)
"""The fields that are not checked. They mean nothing outside the sandbox, and are dropped."""


def _check_lines(field: str, runs: tuple[tuple[int, ...], ...]) -> None:
    """The commands go through such runs line by line."""
    lengths = [run[2] if field == "kept" else run[1] - run[0] for run in runs]
    if min(lengths) < 0 or sum(lengths) > MAX_LINES:
        raise BadRecord(f"`{field}` must be runs of at most {MAX_LINES:,} lines")
