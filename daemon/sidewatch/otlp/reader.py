"""Turn valid protobuf into Spans, and write repairs back.

Agents send the same few patterns over and over. So each distinct attribute is decoded once, and
the convention is run once for each distinct pattern of name, status and attributes.
"""

from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from sidewatch.otlp.messages import STATUS_ERROR, SlimRequest, key_value, spans_of, to_value
from sidewatch.otlp.refusals import TooLarge
from sidewatch.traces import dialects
from sidewatch.traces.convention import Convention
from sidewatch.traces.spans import Shape, Span, Value

MAX_ATTRIBUTES = 1024
MAX_SPANS_PER_REQUEST = 100_000
VIOLATIONS_KEY = "sidewatch.violations"

_MAX_CACHED_ATTRIBUTES, _MAX_CACHED_ATTRIBUTE_BYTES = 20_000, 256
_MAX_CACHED_SHAPES, _MAX_CACHED_SHAPE_BYTES = 5000, 4096
_ZERO_TRACE, _ZERO_SPAN = bytes(16), bytes(8)


class Batch(NamedTuple):
    request: Any
    spans: list[Span]
    """In the order of the request."""
    invalid: dict[int, str]
    """Why the span at a position cannot be used."""

    @property
    def usable(self) -> list[Span]:
        return [span for position, span in enumerate(self.spans) if position not in self.invalid]


class _Attribute(msgspec.Struct, gc=False):
    key: str
    value: Value
    pattern: bytes | str
    """Equal for two attributes that lead to the same shape."""
    brief: Value
    """The value, cut to what a span may keep in memory while its run is open."""


class _Attributes(dict[bytes, _Attribute]):
    def __init__(self, value_keys: frozenset[str]) -> None:
        self._value_keys = value_keys

    def __missing__(self, encoded: bytes) -> _Attribute:
        message = KeyValue.FromString(encoded)
        key = message.key
        value: Value = message.value.string_value or to_value(message.value)
        pattern: bytes | str = encoded
        if key not in self._value_keys and value and type(value) in (str, int):
            pattern = ("s" if type(value) is str else "i") + key
        attribute = _Attribute(key, value, pattern, value)
        if len(encoded) <= _MAX_CACHED_ATTRIBUTE_BYTES:
            if len(self) >= _MAX_CACHED_ATTRIBUTES:
                self.clear()
            self[encoded] = attribute
        else:
            attribute.brief = value[:256] if type(value) is str else None
        return attribute


_Known = tuple[Shape, tuple[tuple[str, int], ...]]
"""A shape, and the position of the attribute for each field of `Span.own`."""
_UNUSABLE = Shape(name="")


class Reader:
    def __init__(self, convention: Convention) -> None:
        self.convention = convention
        self._attributes = _Attributes(dialects.value_keys(convention))
        self._shapes: dict[tuple[Any, ...], _Known] = {}

    def read(self, payload: bytes) -> Batch:
        batch = Batch(SlimRequest.FromString(payload), [], {})
        for resource in batch.request.resource_spans:
            for scope in resource.scope_spans:
                if len(batch.spans) + len(scope.spans) > MAX_SPANS_PER_REQUEST:
                    raise TooLarge(MAX_SPANS_PER_REQUEST, "spans")
                self._read_spans(scope.spans[:], batch)
        return batch

    def read_trace(self, payload: bytes, trace_id: bytes) -> list[Span]:
        """The usable spans of one trace."""
        request = SlimRequest.FromString(payload)
        return self.read_encoded([s for s in spans_of(request) if s.trace_id == trace_id])

    def read_encoded(self, encoded_spans: list[Any]) -> list[Span]:
        """The usable ones among spans of a SlimRequest."""
        batch = Batch(None, [], {})
        self._read_spans(encoded_spans, batch)
        return batch.usable

    def _read_spans(self, encoded_spans: list[Any], batch: Batch) -> None:
        """The hot loop of the daemon; `make bench` shows what a change here costs."""
        spans, shapes = batch.spans, self._shapes
        attribute_of, pattern_of = self._attributes.__getitem__, attrgetter("pattern")
        for encoded in encoded_spans:
            trace_id, span_id = encoded.trace_id, encoded.span_id
            parent_id, pairs = encoded.parent_span_id, encoded.attributes
            if len(pairs) > MAX_ATTRIBUTES:
                batch.invalid[len(spans)] = "too_many_attributes"
                spans.append(Span(trace_id, span_id, parent_id, 0, 0, _UNUSABLE, None))
                continue
            ids_fit = len(trace_id) == 16 and len(span_id) == 8 and len(parent_id) in (0, 8)
            if not ids_fit or span_id == _ZERO_SPAN or trace_id == _ZERO_TRACE:
                batch.invalid[len(spans)] = "invalid_id"
            attributes = [*map(attribute_of, pairs[:])]
            key = (
                encoded.name,
                encoded.status.code,
                encoded.dropped_attributes_count,
                *map(pattern_of, attributes),
            )
            shape, picks = shapes.get(key) or self._learn(key, attributes)
            own = None
            if picks:
                own = {}
                for field, position in picks:
                    own[field] = attributes[position].brief
            if parent_id == _ZERO_SPAN:
                parent_id = b""
            start, end = encoded.start_time_unix_nano, encoded.end_time_unix_nano
            spans.append(Span(trace_id, span_id, parent_id, start, end, shape, own))

    def _learn(self, key: tuple[Any, ...], attributes: list[_Attribute]) -> _Known:
        name, status, dropped, *patterns = key
        values = {attribute.key: attribute.value for attribute in attributes}
        shape = dialects.shape_of(name, status == STATUS_ERROR, values, dropped, self.convention)
        positions = {attribute.key: position for position, attribute in enumerate(attributes)}
        known = shape, tuple((field, positions[k]) for field, k in shape.own_keys.items())
        if len(name) + sum(map(len, patterns)) <= _MAX_CACHED_SHAPE_BYTES:
            if len(self._shapes) >= _MAX_CACHED_SHAPES:
                self._shapes.clear()
            self._shapes[key] = known
        return known

    def repair(self, batch: Batch) -> bytes:
        """The request with each span's safe fixes made, and its broken rules listed."""
        for encoded, span in zip(spans_of(batch.request), batch.spans, strict=True):
            shape = span.shape
            if not needs_repair(shape):
                continue
            given = [(self._attributes[pair], pair) for pair in encoded.attributes]
            values = {attribute.key: attribute.value for attribute, _ in given}
            changes = {key: values[alias] for key, alias in shape.copies.items()} | shape.fixes
            if shape.violations:
                changes[VIOLATIONS_KEY] = tuple(map(str, shape.violations))
            encoded.attributes[:] = [
                *(pair for attribute, pair in given if attribute.key not in changes),
                *(key_value(key, value).SerializeToString() for key, value in changes.items()),
            ]
        return bytes(batch.request.SerializeToString())


def needs_repair(shape: Shape) -> bool:
    return bool(shape.violations or shape.copies or shape.fixes)
