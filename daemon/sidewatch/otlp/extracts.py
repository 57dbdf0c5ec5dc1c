"""Copies of spans for places that should not hold everything: one trace each, with less in it."""

from collections.abc import Callable, Iterator
from typing import Any

from sidewatch.otlp.messages import Request
from sidewatch.otlp.reader import Reader
from sidewatch.traces.spans import Role
from sidewatch.traces.vocabulary import Vocabulary

_OF_RESOURCE = ("service.name", "service.version", "host.name")
_NO_RUN = (Role.FOREIGN, Role.POLL)


def by_trace(payload: bytes, reader: Reader, content: bool) -> Iterator[tuple[bytes, Request]]:
    """One request for each trace that may hold a run. Secrets are the caller's to mask.

    One at a time, since even the smallest takes kilobytes and a batch can have 100,000.
    """
    found: dict[bytes, list[tuple[Any, Any]]] = {
        span.trace_id: []
        for span in reader.read(payload).usable
        if span.parent_id or span.shape.role not in _NO_RUN
    }
    for resource in Request.FromString(payload).resource_spans:
        if not content:
            _keep(resource.resource.attributes, lambda pair: pair.key in _OF_RESOURCE)
        for span in (s for scope in resource.scope_spans for s in scope.spans):
            if span.trace_id in found:
                found[span.trace_id].append((resource, span))
    for trace_id, spans in found.items():
        request, last = Request(), None
        for resource, span in spans:
            if resource is not last:
                copy = request.resource_spans.add(resource=resource.resource).scope_spans.add()
                last = resource
            if not content:
                strip_content(span, reader.vocabulary)
            copy.spans.append(span)
        spans.clear()
        yield trace_id, request


def strip_content(span: Any, vocabulary: Vocabulary) -> None:
    """Leave in a span of the stock class only what its place in a run is worked out from.

    No prompt, argument, result, exception text or status message stays.
    """
    span.status.ClearField("message")
    span.ClearField("links")
    span.ClearField("trace_state")
    _strip(span.attributes, "", vocabulary)
    for event in span.events:
        _strip(event.attributes, f"{event.name}/", vocabulary)
    _keep(span.events, lambda event: bool(event.attributes))


def _strip(pairs: Any, prefix: str, vocabulary: Vocabulary) -> None:
    for pair in pairs:
        if excerpt := vocabulary.excerpts.get(prefix + pair.key):
            pair.value.string_value = excerpt(pair.value.string_value)
    _keep(pairs, lambda pair: prefix + pair.key in vocabulary.without_content)


def _keep(items: Any, wanted: Callable[[Any], bool]) -> None:
    for position in reversed(range(len(items))):
        if not wanted(items[position]):
            del items[position]
