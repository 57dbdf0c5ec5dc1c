"""The prompts, arguments, results and exceptions in a span, with secrets masked."""

from typing import Any, NamedTuple

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from sidewatch.content import Scanner
from sidewatch.otlp.messages import to_value
from sidewatch.otlp.reader import Reader, event_pairs
from sidewatch.traces import dialects
from sidewatch.traces.spans import Role, Span

_FIELDS = {Role.MODEL: ("context", "response"), Role.TOOL: ("arguments", "result")}


class Content(NamedTuple):
    sent: str | None
    received: str | None
    exception: str | None
    stacktrace: str | None


class ContentReader:
    def __init__(self, reader: Reader, scanner: Scanner) -> None:
        self._dialects = {dialect.name: dialect for dialect in dialects.of(reader.convention)}
        self._events, self._scanner = reader.vocabulary.events, scanner

    def read(self, span: Span, encoded: Any) -> Content:
        """`encoded` is the same span as `by_trace` gives it."""
        shape, dialect = span.shape, self._dialects.get(span.shape.dialect or "")
        given = dict(event_pairs(encoded.events[:], self._events))
        sent = received = None
        if fields := _FIELDS.get(shape.role):
            given |= {p.key: p.value for p in map(KeyValue.FromString, encoded.attributes[:])}
            sent, received = (_text(given, *dialects.keys(dialect, field)) for field in fields)
        parts = (_text(given, f"exception/exception.{part}") for part in ("type", "message"))
        status = trace_pb2.Status.FromString(encoded.status).message if shape.failed else None
        exception = ": ".join(filter(None, parts)) or status
        texts = sent, received, exception, _text(given, "exception/exception.stacktrace")
        return Content(*(self._scanner.mask(text) if text else None for text in texts))


def _text(given: dict[str, Any], *keys: str) -> str | None:
    for key in keys:
        if key in given and (value := to_value(given[key])):
            return value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return None
