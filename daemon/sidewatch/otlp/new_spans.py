"""Encode the spans that sidewatch makes itself, and keep their content from a back end."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from sidewatch import __version__
from sidewatch.otlp import messages
from sidewatch.otlp.messages import STATUS_ERROR, Request, SlimRequest, key_value
from sidewatch.traces.hook_spans import EXCERPT, NewSpan

SERVICE = "anthropic-worker"
"""The `service.name` of a worker that has no OTEL_SERVICE_NAME."""


def encode(spans: Iterable[tuple[str | None, NewSpan]], host: str) -> bytes:
    """Return a request with these spans, each of which comes with the name of its service."""
    request = Request()
    for service, some in groupby(spans, itemgetter(0)):
        resource = request.resource_spans.add()
        identity = {"service.name": service or SERVICE, "host.name": host}
        resource.resource.attributes.extend(key_value(*item) for item in identity.items())
        scope = resource.scope_spans.add()
        scope.scope.name, scope.scope.version = "sidewatch", __version__
        scope.spans.extend(_encoded(span) for _, span in some)
    return request.SerializeToString()


def without_excerpts(payload: bytes, spans: int) -> tuple[bytes, int]:
    """Return a request of this many spans without those that hold excerpts, and how many stay."""
    if EXCERPT.encode() not in payload:
        return payload, spans
    stays = [span.name != EXCERPT for span in messages.spans_of(SlimRequest.FromString(payload))]
    return messages.select(payload, stays.__getitem__), sum(stays)


def _encoded(span: NewSpan) -> Span:
    return Span(
        trace_id=bytes.fromhex(span.trace_id),
        span_id=bytes.fromhex(span.span_id),
        parent_span_id=bytes.fromhex(span.parent_id),
        name=span.name,
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=int(span.started * 1e9),
        end_time_unix_nano=int(span.ended * 1e9),
        attributes=[key_value(*item) for item in span.attributes.items() if item[1] is not None],
        status=Status(code=STATUS_ERROR) if span.failed else None,
    )
