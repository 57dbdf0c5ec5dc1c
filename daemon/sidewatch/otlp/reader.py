"""Turn valid protobuf into Spans, and write repairs back.

Agents send the same few patterns over and over. So each distinct attribute is decoded once, and
the convention is run once for each distinct pattern of name, status and attributes.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from sidewatch.otlp.attributes import Attribute, Attributes
from sidewatch.otlp.messages import STATUS_ERROR, SlimRequest, key_value, spans_of
from sidewatch.otlp.refusals import TooLarge
from sidewatch.traces import dialects
from sidewatch.traces.convention import Convention
from sidewatch.traces.spans import Shape, Span, Value

MAX_ATTRIBUTES = 1024
MAX_SPANS_PER_REQUEST = 100_000
VIOLATIONS_KEY = "sidewatch.violations"

_MAX_CACHED_SHAPES, _MAX_CACHED_SHAPE_BYTES = 5000, 4096
_ZERO_TRACE, _ZERO_SPAN = bytes(16), bytes(8)
_SPANS_AT_ONCE = 256
_FIELDS = attrgetter(
    "trace_id",
    "span_id",
    "parent_span_id",
    "start_time_unix_nano",
    "end_time_unix_nano",
    "name",
    "status.code",
    "dropped_attributes_count",
    "attributes",
)
_as_list, _pattern = itemgetter(slice(None)), attrgetter("pattern")


class Batch(NamedTuple):
    request: Any
    spans: list[Span]
    """In the order of the request."""
    invalid: dict[int, str]
    """Why the span at a position cannot be used."""

    @property
    def usable(self) -> list[Span]:
        return [span for position, span in enumerate(self.spans) if position not in self.invalid]


_Known = tuple[Shape, tuple[tuple[str, int], ...]]
"""A shape, and the position of the attribute for each field of `Span.own`."""


class Reader:
    def __init__(self, convention: Convention) -> None:
        self.convention = convention
        self._attributes = Attributes(dialects.value_keys(convention))
        self._shapes: dict[tuple[Any, ...], _Known] = {}

    def read(self, payload: bytes) -> Batch:
        batch = Batch(SlimRequest.FromString(payload), [], {})
        for resource in batch.request.resource_spans:
            for scope in resource.scope_spans:
                if len(batch.spans) + len(scope.spans) > MAX_SPANS_PER_REQUEST:
                    raise TooLarge(MAX_SPANS_PER_REQUEST, "spans")
                self._read_spans(scope.spans[:], batch)
        return batch

    def read_encoded(self, encoded_spans: list[Any]) -> list[Span]:
        """The usable ones among spans of a SlimRequest."""
        batch = Batch(None, [], {})
        self._read_spans(encoded_spans, batch)
        return batch.usable

    def _read_spans(self, encoded_spans: list[Any], batch: Batch) -> None:
        for start in range(0, len(encoded_spans), _SPANS_AT_ONCE):
            self._read_columns(encoded_spans[start : start + _SPANS_AT_ONCE], batch)

    def _read_columns(self, encoded_spans: list[Any], batch: Batch) -> None:
        """The daemon's hottest code. It goes by field, not by span, so that its loops run in C."""
        columns = zip(*map(_FIELDS, encoded_spans), strict=True)
        trace_ids, span_ids, parent_ids, starts, ends, names, codes, dropped, pairs = columns
        first, counts = len(batch.spans), list(map(len, pairs))
        if not _ids_fit(trace_ids, span_ids, parent_ids):
            for position, ids in enumerate(
                zip(trace_ids, span_ids, parent_ids, strict=True), first
            ):
                if not _ids_fit(*zip(ids)):
                    batch.invalid[position] = "invalid_id"
        if max(counts) > MAX_ATTRIBUTES:
            crowded = [position for position, n in enumerate(counts, first) if n > MAX_ATTRIBUTES]
            batch.invalid.update(dict.fromkeys(crowded, "too_many_attributes"))
            pairs = tuple(each if len(each) <= MAX_ATTRIBUTES else () for each in pairs)
            counts = list(map(len, pairs))
        if _ZERO_SPAN in parent_ids:
            parent_ids = tuple(b"" if each == _ZERO_SPAN else each for each in parent_ids)

        # The attributes of all spans lie end to end, and `places` says which are each span's.
        encoded = chain.from_iterable(map(_as_list, filter(None, pairs)))
        attributes = list(map(self._attributes.__getitem__, encoded))
        offsets = list(accumulate(counts, initial=0))
        places = list(map(slice, offsets, offsets[1:]))
        patterns = map(tuple(map(_pattern, attributes)).__getitem__, places)
        shapes, owns, known = [], [], self._shapes.get
        for place, key in zip(
            places, zip(names, codes, dropped, patterns, strict=True), strict=True
        ):
            shape, picks = known(key) or self._learn(key, attributes[place])
            own: dict[str, Value] | None = None
            if picks:
                own, offset = {}, place.start
                for field, position in picks:
                    own[field] = attributes[offset + position].brief
            shapes.append(shape)
            owns.append(own)
        batch.spans.extend(map(Span, trace_ids, span_ids, parent_ids, starts, ends, shapes, owns))

    def _learn(self, key: tuple[Any, ...], attributes: list[Attribute]) -> _Known:
        name, status, dropped, patterns = key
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


def _ids_fit(
    trace_ids: Sequence[bytes], span_ids: Sequence[bytes], parent_ids: Sequence[bytes]
) -> bool:
    return (
        set(map(len, trace_ids)) == {16}
        and set(map(len, span_ids)) == {8}
        and set(map(len, parent_ids)) <= {0, 8}
        and _ZERO_TRACE not in trace_ids
        and _ZERO_SPAN not in span_ids
    )


def needs_repair(shape: Shape) -> bool:
    return bool(shape.violations or shape.copies or shape.fixes)
