"""Findings as spans, so that they outlive this host's journal in a trace back end."""

import contextlib
import hashlib
import socket
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from sidewatch import __version__
from sidewatch.findings.records import Finding
from sidewatch.findings.rules import RULES
from sidewatch.otlp.messages import STATUS_ERROR, Request, key_value, to_value

NAME = "sidewatch.finding"
_WHOLE_CANDIDATES = "candidate_calls"
"""The attribute with the candidate calls as JSON. `candidates` has their ids, for a search."""


def encode(findings: list[Finding]) -> bytes:
    request = Request()
    for host, some in groupby(findings, lambda finding: finding.host or socket.gethostname()):
        resource = request.resource_spans.add()
        identity = {"service.name": "sidewatch", "host.name": host}
        resource.resource.attributes.extend(key_value(*item) for item in identity.items())
        scope = resource.scope_spans.add()
        scope.scope.name, scope.scope.version = "sidewatch", __version__
        scope.spans.extend(map(_span, some))
    return request.SerializeToString()


def decode(payload: bytes, now: float) -> Iterator[Finding]:
    """The findings that another sidewatch forwarded. A span that is not one stays a mere span."""
    for resource in Request.FromString(payload).resource_spans:
        names = (pair for pair in resource.resource.attributes if pair.key == "host.name")
        host = next((pair.value.string_value for pair in names), None)
        for scope in resource.scope_spans:
            for span in scope.spans:
                if span.name.startswith(f"{NAME} "):
                    with contextlib.suppress(msgspec.MsgspecError):
                        finding = msgspec.convert({"host": host} | _fields(span, now), Finding)
                        if finding.rule in RULES:
                            yield finding


def _own_trace(finding_id: str) -> bytes:
    return hashlib.blake2b(finding_id.encode(), digest_size=16).digest()


def _span(finding: Finding) -> Span:
    return Span(
        trace_id=bytes.fromhex(finding.trace_id) if finding.trace_id else _own_trace(finding.id),
        span_id=bytes.fromhex(finding.id),
        parent_span_id=bytes.fromhex(finding.span_id or ""),
        name=f"{NAME} {finding.rule}",
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=int(finding.time * 1e9),
        end_time_unix_nano=int(finding.time * 1e9),
        attributes=_attributes(finding),
        status=Status(code=STATUS_ERROR, message=finding.message),
    )


def _attributes(finding: Finding) -> Iterator[KeyValue]:
    fields = msgspec.to_builtins(finding)
    fields |= {f"writer.{name}": value for name, value in fields.pop("writer", {}).items()}
    if finding.candidates:
        fields["candidates"] = tuple(c.tool_call_id or c.span_id for c in finding.candidates)
        fields[_WHOLE_CANDIDATES] = msgspec.json.encode(finding.candidates).decode()
    for name, value in fields.items():
        if name not in ("time", "trace_id", "span_id"):
            yield key_value(f"{NAME}.{name}", value)


def _fields(span: Span, now: float) -> dict[str, Any]:
    own = (pair for pair in span.attributes if pair.key.startswith(f"{NAME}."))
    fields: dict[str, Any] = {p.key.removeprefix(f"{NAME}."): to_value(p.value) for p in own}
    writer = {key[7:]: value for key, value in fields.items() if key.startswith("writer.")}
    finding_id = span.span_id.hex()
    return fields | {
        "id": finding_id,
        "time": min(span.start_time_unix_nano / 1e9, now),
        "trace_id": None if span.trace_id == _own_trace(finding_id) else span.trace_id.hex(),
        "span_id": span.parent_span_id.hex() or None,
        "writer": writer or None,
        "candidates": msgspec.json.decode(str(fields.get(_WHOLE_CANDIDATES, "[]"))),
    }
