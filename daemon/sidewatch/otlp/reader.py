"""Turn valid protobuf into Spans, and write repairs back.

Agents send the same few patterns over and over. So each distinct attribute is decoded once, and
a shape is worked out once for each distinct pattern of name, status and attributes.
"""

import functools
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress, repeat
from operator import attrgetter, itemgetter
from typing import Any, Literal, NamedTuple

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from sidewatch.findings import failure_classes
from sidewatch.otlp.attributes import Attribute, Attributes
from sidewatch.otlp.messages import STATUS_ERROR, SlimRequest, key_value, spans_of, to_value
from sidewatch.otlp.refusals import TooLarge
from sidewatch.traces import own_values, shapes
from sidewatch.traces.convention import Convention
from sidewatch.traces.shapes import SpanStatus
from sidewatch.traces.spans import MAX_TEXT, Service, Shape, Span
from sidewatch.traces.vocabulary import VIOLATIONS_KEY, Vocabulary

MAX_ATTRIBUTES = 1024
MAX_SPANS_PER_REQUEST = 100_000
MAX_EVENTS_READ = 16
"""How many of a span's last events are read."""
MAX_CLOCK_LEAD_NS = 15 * 60 * 10**9
MAX_DURATION_NS = 365 * 86_400 * 10**9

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
    "status",
    "attributes",
)
_as_list, _meaning = itemgetter(slice(None)), attrgetter("meaning")


class Batch(NamedTuple):
    """The spans that were read from one request, and which of them are invalid or flawed."""

    request: Any
    spans: list[Span]
    """All spans, in the order of the request."""
    invalid: dict[int, str]
    """Why the span at a position cannot be used."""
    flawed: list[Shape]
    """The shape of each span that needs repair."""

    @property
    def usable(self) -> list[Span]:
        return [span for position, span in enumerate(self.spans) if position not in self.invalid]


_Key = tuple[str, bytes | SpanStatus, tuple[Any, ...]]
"""A span's name, its status, encoded if it has no message, and the meaning of each attribute."""
_Known = tuple[Shape, tuple[tuple[str, int], ...], bool]
"""A shape, where its attribute for each field of `Span.own` is, and whether that is all to do."""


class Reader:
    """Reads requests into Spans by one convention. It works out each shape once, and keeps it."""

    def __init__(self, convention: Convention) -> None:
        self.convention, self.vocabulary = convention, Vocabulary(convention)
        self._attributes = Attributes(self.vocabulary)
        self._shapes: dict[_Key, _Known] = {}

    def read(self, payload: bytes) -> Batch:
        request = SlimRequest.FromString(payload)
        encoded_spans: list[Any] = []
        services: list[Service] = []
        for resource in request.resource_spans[:]:
            service = service_of(resource)
            for scope in resource.scope_spans[:]:
                spans = scope.spans
                if len(encoded_spans) + len(spans) > MAX_SPANS_PER_REQUEST:
                    raise TooLarge(MAX_SPANS_PER_REQUEST, "spans")
                encoded_spans += spans[:]
                services += [service] * len(spans)
        return self._read_spans(request, encoded_spans, services)

    def read_encoded(self, pairs: list[tuple[Service, Any]]) -> list[Span]:
        """The usable ones among what `by_trace` gives for a trace."""
        services = [service for service, _ in pairs]
        return self._read_spans(None, [encoded for _, encoded in pairs], services).usable

    def _read_spans(self, request: Any, encoded_spans: list[Any], services: list[Service]) -> Batch:
        batch = Batch(request, [], {}, [])
        for start in range(0, len(encoded_spans), _SPANS_AT_ONCE):
            some = slice(start, start + _SPANS_AT_ONCE)
            self._read_columns(encoded_spans[some], services[some], batch)
        return batch

    def _read_columns(
        self, encoded_spans: list[Any], services: list[Service], batch: Batch
    ) -> None:
        """The daemon's hottest code. It goes by field, not by span, so that its loops run in C."""
        columns = zip(*map(_FIELDS, encoded_spans), strict=True)
        trace_ids, span_ids, parent_ids, starts, ends, names, statuses, pairs = columns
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

        # The attributes of all spans lie end to end, and `offsets` says where each span's begin.
        encoded = chain.from_iterable(map(_as_list, compress(pairs, counts)))
        attributes = self._attributes.read(list(encoded))
        offsets = list(accumulate(counts, initial=0))
        meanings = map(
            tuple(map(_meaning, attributes)).__getitem__, map(slice, offsets, offsets[1:])
        )
        keys = zip(names, statuses, meanings, strict=True)
        found: list[Shape] = []
        owns, known = [], self._shapes.get
        for offset, key in zip(offsets, keys, strict=False):
            shape, picks, plain = known(key) or self._learn(key, attributes, offset)
            own: dict[str, Any] | None = None
            if not plain:
                given = attributes[offset : offset + len(key[2])]
                shape, own = self._read_closely(encoded_spans[len(found)], key, given, shape, picks)
                if needs_repair(shape):
                    batch.flawed.append(shape)
            elif picks:
                own = {}
                for field, position in picks:
                    own[field] = own_values.brief(attributes[offset + position].value)
            found.append(shape)
            owns.append(own)
        latest = time.time_ns() + MAX_CLOCK_LEAD_NS
        if _time_fault(min(starts), max(ends), latest):
            found = list(
                map(_with_time_fault, found, map(_time_fault, starts, ends, repeat(latest)))
            )
        batch.spans.extend(
            map(Span, trace_ids, span_ids, parent_ids, starts, ends, found, owns, services)
        )

    def _read_closely(
        self,
        encoded: Any,
        key: _Key,
        attributes: list[Attribute],
        shape: Shape,
        picks: tuple[tuple[str, int], ...],
    ) -> tuple[Shape, dict[str, Any] | None]:
        """Return the shape and own values of a span that the quick path cannot read.

        Its events say more, its values need work, or it lacks attributes.
        """
        if shape.needs_events and (events := encoded.events) and (more := self._in_events(events)):
            attributes += more
            key = *key[:2], key[2] + tuple(map(_meaning, more))
            shape, picks, _ = self._shapes.get(key) or self._learn(key, attributes, 0)
        if (shape.violations or shape.advice) and encoded.dropped_attributes_count:
            key = *key[:2], (*key[2], "dropped")
            shape, picks, _ = self._shapes.get(key) or self._learn(key, attributes, 0, dropped=True)
        values = {field: attributes[position].value for field, position in picks}
        return shape, own_values.tidy(shape, values) or None

    def _in_events(self, events: Any) -> list[Attribute]:
        wanted = self.vocabulary.keys
        pairs = event_pairs(events[-MAX_EVENTS_READ:], self.vocabulary.events)
        last = {key: value for key, value in pairs if key in wanted}
        return [self._attributes.of(key, to_value(value)) for key, value in last.items()]

    def _learn(
        self, key: _Key, attributes: list[Attribute], offset: int, dropped: bool = False
    ) -> _Known:
        name, status, meanings = key
        if isinstance(status, bytes):
            status, has_message = _status(status)
            # Messages differ from span to span, and what they mean does not.
            if has_message and (known := self._shapes.get(key := (name, status, meanings))):
                return known
        given = attributes[offset : offset + len(meanings)]
        values = {attribute.key: attribute.value for attribute in given if attribute.key}
        shape = shapes.shape_of(name, status, values, dropped, self.convention)
        positions = {attribute.key: position for position, attribute in enumerate(given)}
        picks = tuple((field, positions[k]) for field, k in shape.own_keys.items())
        is_flawed = needs_repair(shape) or shape.advice
        known = shape, picks, not (shape.needs_events or shape.needs_tidying or is_flawed)
        size = len(name) + len(key[1]) + len(meanings) + sum(map(len, meanings))
        if size <= _MAX_CACHED_SHAPE_BYTES:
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
            before = encoded.attributes[:]
            given = list(zip(self._attributes.read(before), before, strict=True))
            pairs = {attribute.key: pair for attribute, pair in given}
            copies = {key: KeyValue.FromString(pairs[alias]) for key, alias in shape.copies.items()}
            changes = {key: to_value(pair.value) for key, pair in copies.items()} | shape.fixes
            if shape.violations:
                changes[VIOLATIONS_KEY] = tuple(map(str, shape.violations))
            encoded.attributes[:] = [
                *(pair for attribute, pair in given if attribute.key not in changes),
                *(key_value(key, value).SerializeToString() for key, value in changes.items()),
            ]
        return bytes(batch.request.SerializeToString())


def _status(encoded: bytes) -> tuple[SpanStatus, bool]:
    given = trace_pb2.Status.FromString(encoded)
    error, message = given.code == STATUS_ERROR, given.message
    return SpanStatus(error, failure_classes.of_status(message) if error else None), bool(message)


def by_trace(payload: bytes) -> dict[bytes, list[tuple[Service, Any]]]:
    """The spans of a request, still encoded, for `Reader.read_encoded`."""
    traces: dict[bytes, list[tuple[Service, Any]]] = {}
    for resource in SlimRequest.FromString(payload).resource_spans:
        service = service_of(resource)
        for scope in resource.scope_spans:
            for span in scope.spans[:]:
                traces.setdefault(span.trace_id, []).append((service, span))
    return traces


def service_of(resource: Any) -> Service:
    return _service(
        tuple([pair for pair in resource.resource.attributes[:] if _names_service(pair)])
    )


def _names_service(pair: bytes) -> bool:
    return b"service." in pair and len(pair) <= 2 * MAX_TEXT


@functools.lru_cache(256)
def _service(pairs: tuple[bytes, ...]) -> Service:
    given = {pair.key: pair.value.string_value for pair in map(KeyValue.FromString, pairs)}
    return Service(given.get("service.name") or None, given.get("service.version") or None)


def event_pairs(events: Iterable[bytes], names: set[str]) -> Iterator[tuple[str, Any]]:
    """The attributes of the events that have these names, under keys of the form `EVENT/KEY`."""
    for event in map(trace_pb2.Span.Event.FromString, events):
        if (name := event.name) in names:
            for pair in event.attributes[:MAX_ATTRIBUTES]:
                yield f"{name}/{pair.key}", pair.value


def _time_fault(start: int, end: int, latest: int) -> Literal["", "future", "start"]:
    if end > latest:
        return "future"
    return "start" if not start or end - start > MAX_DURATION_NS else ""


@functools.lru_cache(1000)
def _with_time_fault(shape: Shape, fault: str) -> Shape:
    return msgspec.structs.replace(shape, bad_time=fault) if fault else shape


def _ids_fit(
    trace_ids: Sequence[bytes], span_ids: Sequence[bytes], parent_ids: Sequence[bytes]
) -> bool:
    traces = set(trace_ids)
    return (
        set(map(len, traces)) == {16}
        and set(map(len, span_ids)) == {8}
        and set(map(len, parent_ids)) <= {0, 8}
        and _ZERO_TRACE not in traces
        and _ZERO_SPAN not in span_ids
    )


def needs_repair(shape: Shape) -> bool:
    return bool(shape.violations or shape.copies or shape.fixes)
