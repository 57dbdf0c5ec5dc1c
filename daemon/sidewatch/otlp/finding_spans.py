"""Findings as spans, so that they outlive this host's journal in a trace back end."""

import hashlib
import socket
from collections.abc import Iterator

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from sidewatch import __version__
from sidewatch.findings.records import Finding
from sidewatch.otlp.messages import STATUS_ERROR, Request, key_value


def encode(findings: list[Finding]) -> bytes:
    request = Request()
    resource = request.resource_spans.add()
    identity = {"service.name": "sidewatch", "host.name": socket.gethostname()}
    resource.resource.attributes.extend(key_value(*item) for item in identity.items())
    scope = resource.scope_spans.add()
    scope.scope.name, scope.scope.version = "sidewatch", __version__
    scope.spans.extend(map(_span, findings))
    return request.SerializeToString()


def _span(finding: Finding) -> Span:
    own_trace = hashlib.blake2b(finding.id.encode(), digest_size=16).digest()
    return Span(
        trace_id=bytes.fromhex(finding.trace_id) if finding.trace_id else own_trace,
        span_id=bytes.fromhex(finding.id),
        parent_span_id=bytes.fromhex(finding.span_id or ""),
        name=f"sidewatch.finding {finding.rule}",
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
    for name, value in fields.items():
        if name not in ("time", "trace_id", "span_id"):
            yield key_value(f"sidewatch.finding.{name}", value)
