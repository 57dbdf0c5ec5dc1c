"""The records that the span half and the memory half have in common."""

import hashlib
from typing import Literal, Self

import msgspec

Severity = Literal["critical", "warning"]
Operation = Literal["create", "modify", "delete", "rename"]
Evidence = Literal["manifest", "writer", "shape"]


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The base of records stored as JSON. A field may be added with a default, never renamed."""


class Writer(Record, frozen=True):
    """The process that wrote a file."""

    pid: int
    command: str | None = None
    started: float | None = None
    """When the process began. Absent for the worker's direct children, which outlive calls."""


class LinkedCall(Record, frozen=True):
    """One tool call, as a finding or a link names it."""

    tool: str
    trace_id: str
    span_id: str
    tool_call_id: str | None = None
    session_id: str | None = None
    cycle_index: int | None = None


class Link(Record, frozen=True):
    """The tool calls that a change may belong to. Only `tool_call` names exactly one."""

    kind: Literal["tool_call", "overlap", "background"]
    calls: tuple[LinkedCall, ...]

    @property
    def only_call_id(self) -> str | None:
        return self.calls[0].tool_call_id if self.kind == "tool_call" else None


Lines = tuple[tuple[int, int], ...]
"""The first and the last line of each run, counted from 1."""


class Origin(Record, frozen=True):
    """An earlier call in the same session, whose result these lines repeat."""

    tool: str
    tool_call_id: str
    lines: Lines


class Linkable(Record, frozen=True, kw_only=True):
    """The fields that tie a finding or a change to its host, session and tool call."""

    host: str | None = None
    session_id: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    tool: str | None = None
    tool_call_id: str | None = None
    cycle_index: int | None = None
    link: str | None = None
    candidates: tuple[LinkedCall, ...] = ()

    def linked(self, link: Link | None) -> Self:
        """Return this record with a link's fields. A call that the hook has named stands."""
        if link is None or self.tool_call_id not in (None, link.only_call_id):
            return self
        return msgspec.structs.replace(self, **self.link_fields(link))

    def link_fields(self, link: Link) -> dict[str, object]:
        """What a link settles: the call itself, or just what all of its candidates share."""
        fields: dict[str, object] = {"link": link.kind}
        if link.kind == "tool_call":
            shared = LinkedCall.__struct_fields__
        else:
            shared, fields["candidates"] = ("session_id", "trace_id"), link.calls
        for name in shared:
            values = {getattr(call, name) for call in link.calls}
            if len(values) == 1 and None not in values:
                fields[name] = values.pop()
        return fields


class Change(Linkable, frozen=True, kw_only=True):
    """One local change to a store, whether or not it was allowed."""

    id: str
    time: float
    store: str
    path: str
    operation: Operation
    verdict: Literal["local", "unverified", "bypass"]
    window: tuple[float, float]
    """The change happened between these two times."""
    store_id: str | None = None
    sha256: str | None = None
    size: int | None = None
    writer: Writer | None = None
    before_sha256: str | None = None
    renamed_to: str | None = None
    finding_id: str | None = None
    """The finding that reports it, perhaps among many."""
    expected: bool = False
    """`memory.expected` names its path, so it gives no finding."""
    uploaded: bool | None = None
    """Whether the server took it. Known only with the hook."""
    added: Lines | None = None
    """The lines whose text is new to the file. None if the two versions were not compared."""
    kept: tuple[tuple[int, int, int], ...] | None = None
    """Each run of lines that stayed: its first line before, its first line now, and its length."""
    origins: tuple[Origin, ...] = ()
    new_addresses: tuple[tuple[int, int], ...] = ()
    """Of each address that is new to the store, the line and its place among those on that line."""

    @property
    def after_sha256(self) -> str | None:
        """The hash of the new content, under the name that a finding has for it."""
        return self.sha256


class Finding(Linkable, frozen=True, kw_only=True):
    """One case of a rule: what is wrong, where, and the evidence for it."""

    id: str
    time: float
    rule: str
    severity: Severity
    message: str
    attribute: str | None = None
    run_id: str | None = None
    store: str | None = None
    store_id: str | None = None
    path: str | None = None
    operation: Operation | None = None
    evidence: Evidence | None = None
    writer: Writer | None = None
    reason: str | None = None
    renamed_to: str | None = None
    change_id: str | None = None
    before_sha256: str | None = None
    after_sha256: str | None = None
    overwritten_at: float | None = None
    undone: bool | None = None
    """False if undo tried and failed."""
    files: int | None = None
    paths: tuple[str, ...] = ()
    """The first few, of a finding that stands for many files."""
    held: bool | None = None
    kind: str | None = None
    line: int | None = None
    fingerprint: str | None = None
    origin_tool: str | None = None
    origin_call_id: str | None = None
    """The earlier call whose result the line repeats."""
    withdrawn: bool | None = None
    """True if a span that came late has disproved it. No command lists it then."""


def numbers(lines: Lines) -> set[int]:
    return {number for first, last in lines for number in range(first, last + 1)}


def stable_id(*parts: object) -> str:
    """The same facts give the same id, so a repeat can be recognised."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
