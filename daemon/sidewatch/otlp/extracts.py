"""Copies of spans for places that should not hold everything: one trace each, with less in it."""

from collections.abc import Callable
from typing import Any

from sidewatch.otlp.messages import Request
from sidewatch.otlp.reader import Reader
from sidewatch.traces.spans import Role
from sidewatch.traces.vocabulary import Vocabulary

_OF_RESOURCE = ("service.name", "service.version", "host.name")
_NO_RUN = (Role.FOREIGN, Role.POLL)


def by_trace(payload: bytes, reader: Reader, content: bool) -> dict[bytes, Request]:
    """One request for each trace that may hold a run. Secrets are the caller's to mask."""
    batch = reader.read(payload)
    wanted = {s.trace_id for s in batch.usable if s.parent_id or s.shape.role not in _NO_RUN}
    requests: dict[bytes, Request] = {}
    for resource in Request.FromString(payload).resource_spans:
        if not content:
            _keep(resource.resource.attributes, lambda pair: pair.key in _OF_RESOURCE)
        copies: dict[bytes, Any] = {}
        for span in (s for scope in resource.scope_spans for s in scope.spans):
            if span.trace_id not in wanted:
                continue
            if span.trace_id not in copies:
                request = requests.setdefault(span.trace_id, Request())
                copy = request.resource_spans.add(resource=resource.resource)
                copies[span.trace_id] = copy.scope_spans.add()
            if not content:
                strip_content(span, reader.vocabulary)
            copies[span.trace_id].spans.append(span)
    return requests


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
