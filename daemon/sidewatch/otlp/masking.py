"""Mask secrets, and what users' rules match, in every text of a request."""

from collections.abc import Iterable
from typing import Any

from sidewatch.content import Scanner

_SEPARATOR = ": "


def mask_request(request: Any, scanner: Scanner) -> bool:
    """Changes a stock request in place, and returns whether it did."""
    masker = _Masker(scanner)
    for resource in request.resource_spans:
        masker.attributes(resource.resource.attributes)
        for scope in resource.scope_spans:
            masker.attributes(scope.scope.attributes)
            for span in scope.spans:
                masker.span(span)
    return masker.changed


class _Masker:
    def __init__(self, scanner: Scanner) -> None:
        self.changed = False
        self._scanner = scanner
        self._clean: set[bytes] = set()
        """Most attributes of a request are repeats, and encoding one is cheaper than a scan."""
        self._clean_texts = {""}

    def span(self, span: Any) -> None:
        self._text(span, "name")
        self._text(span, "trace_state")
        self._text(span.status, "message")
        self.attributes(span.attributes)
        for event in span.events:
            self._text(event, "name")
            self.attributes(event.attributes)
        for link in span.links:
            self.attributes(link.attributes)

    def attributes(self, attributes: Iterable[Any]) -> None:
        for attribute in attributes:
            if (encoded := attribute.SerializeToString()) not in self._clean:
                self._text(attribute, "key")
                self._value(attribute.value, attribute.key)
                if attribute.SerializeToString() == encoded:
                    self._clean.add(encoded)

    def _value(self, value: Any, key: str) -> None:
        match value.WhichOneof("value"):
            case "string_value":
                self._set(value, "string_value", self._under(key, value.string_value))
            case "bytes_value":
                self._set(value, "bytes_value", self._scanner.mask(value.bytes_value))
            case "array_value":
                for each in value.array_value.values:
                    self._value(each, key)
            case "kvlist_value":
                self.attributes(value.kvlist_value.values)

    def _under(self, key: str, text: str) -> str:
        """The key may be all that gives a value away, as `db.password` does."""
        label = key + _SEPARATOR
        masked = self._scanner.mask(label + text)
        return masked[len(label) :] if masked.startswith(label) else self._scanner.mask(text)

    def _text(self, message: Any, field: str) -> None:
        if (text := getattr(message, field)) not in self._clean_texts:
            self._set(message, field, masked := self._scanner.mask(text))
            self._clean_texts.add(masked)

    def _set(self, message: Any, field: str, masked: str | bytes) -> None:
        if masked != getattr(message, field):
            setattr(message, field, masked)
            self.changed = True
