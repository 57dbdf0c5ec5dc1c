"""The prompts, arguments, results and exceptions in a span, with secrets masked."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from sidewatch.content import Scanner
from sidewatch.otlp.messages import to_value
from sidewatch.otlp.reader import Reader, event_pairs
from sidewatch.traces import dialects, hook_spans
from sidewatch.traces.run_rules import is_session_call
from sidewatch.traces.spans import Role, Span

_FIELDS = {Role.MODEL: ("context", "response"), Role.TOOL: ("arguments", "result")}


class Content(NamedTuple):
    sent: str | None
    received: str | None
    exception: str | None
    stacktrace: str | None


class CallContents:
    """The content of the calls that a hook reported, whose own spans hold none.

    It is in the excerpt spans below them, or whole in a worker's span of the same call.
    """

    def __init__(self, reader: Reader, scanner: Scanner) -> None:
        self._scanner, self._reader = scanner, ContentReader(reader, scanner)
        self._excerpts: defaultdict[bytes, dict[str, str]] = defaultdict(dict)
        self._exported: dict[str | None, tuple[Span, Any]] = {}

    def add(self, spans: Iterable[Span], encoded: Mapping[bytes, Any]) -> None:
        """Take in spans. `encoded` has each as `by_trace` gives it, by its id."""
        for span in spans:
            if span.shape.name == hook_spans.EXCERPT:
                for pair in map(KeyValue.FromString, encoded[span.span_id].attributes[:]):
                    self._excerpts[span.parent_id][pair.key] = pair.value.string_value
            elif is_session_call(span) and (call_id := span.text("call_id")):
                self._exported[call_id] = span, encoded[span.span_id]

    def of(self, span_id: bytes, call_id: str | None) -> Content:
        pieces = {key: self._scanner.mask(text) for key, text in self._excerpts[span_id].items()}
        whole = Content(None, None, None, None)
        if call_id in self._exported:
            whole = self._reader.read(*self._exported[call_id])
        return whole._replace(
            sent=whole.sent or pieces.get(hook_spans.ARGUMENTS),
            exception=pieces.get(hook_spans.ERROR) or whole.exception,
        )


class ContentReader:
    """Reads the content of stored spans, in whichever attributes their dialect has it."""

    def __init__(self, reader: Reader, scanner: Scanner) -> None:
        self._dialects = {dialect.name: dialect for dialect in dialects.of(reader.convention)}
        self._events, self._scanner = reader.vocabulary.events, scanner

    def read(self, span: Span, encoded: Any) -> Content:
        """Return a span's content. `encoded` is the same span as `by_trace` gives it."""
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
