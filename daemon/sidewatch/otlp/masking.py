"""Mask secrets, and what users' rules and write rules match, in every text of a request.

Nearly all requests hold no secret, and most of their texts repeat. So the texts that are new are
searched first, and a request is taken apart and rewritten only if one of them needs masking.
"""

import functools
import re
from collections.abc import Container, Iterator
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from sidewatch.config.content import Content
from sidewatch.content import Scanner
from sidewatch.content.patterns import Patterns
from sidewatch.otlp.messages import LenientKeyValue, LenientRequest, MergedRequest, Request

MAX_REMEMBERED = 4000
"""The most attributes and names that are remembered as clean."""
SHORT_BYTES = 512
"""An attribute or name up to this size is remembered, and searched in one pass with the others."""
HUGE_BYTES = 1024 * 1024
"""A text over this size is searched without its key, and not cached, to spare copies of it."""

_NO_PATTERNS = Patterns()
_IDENTIFIER = re.compile(
    rb"(agent|anthropic|cycle|gen_ai|service|session)\.(.*[._])?(id|model|name|type|version)"
)
"""The keys by which spans are grouped. A pattern that was written for notes leaves them alone."""


class Masker:
    """Masks one request after another, on one thread, and remembers which parts were clean."""

    def __init__(self, settings: Content, patterns: Patterns = _NO_PATTERNS) -> None:
        """`patterns` are those of write rules. They apply to values and to status messages."""
        self._scanner, self.patterns = settings.scanner(), patterns
        # Our rules find a text as well among other lines. A user's may be tied to its start or end.
        self._joined_bytes = 0 if settings.rules or patterns else SHORT_BYTES
        self._clean: set[str | bytes] = set()

    def mask(self, payload: bytes) -> bytes:
        """Return a valid request with its secrets masked, or `payload` itself if it has none."""
        if len(self._clean) > MAX_REMEMBERED:
            self._clean.clear()
        if self._is_clean(payload):
            return payload
        return _masked(payload, self._scanner, self._clean, self.patterns)

    def _is_clean(self, payload: bytes) -> bool:
        """Tell whether a request needs no masking, and remember short parts that need none."""
        parts = _parts(MergedRequest.FromString(payload)) - self._clean
        short = [part for part in parts if len(part) <= SHORT_BYTES]
        joined = [part for part in short if len(part) <= self._joined_bytes]
        parts.difference_update(joined)
        search = self._scanner.to_mask
        if joined and search(b"\n".join([text for part in joined for text in _texts(part)])):
            self._clean.update(part for part in joined if not any(map(search, _texts(part))))
            return False
        while parts:  # Each is let go once it has been searched.
            part = parts.pop()
            if any(map(search, _texts(part))) or self._matches_a_pattern(part):
                return False
        self._clean.update(short)
        return True

    def _matches_a_pattern(self, part: str | bytes) -> bool:
        if not self.patterns:
            return False
        if isinstance(part, str):
            return bool(self.patterns.places(part.encode()))
        attribute = LenientKeyValue.FromString(part)
        if _IDENTIFIER.fullmatch(attribute.key):
            return False
        return any(self.patterns.places(text) for _, text in _values(b"", attribute.value))


def _parts(merged: Message) -> set[str | bytes]:
    """Collect the distinct texts, and encoded attributes, in a part of a `MergedRequest`."""
    parts: set[str | bytes] = set()
    for field, value in merged.ListFields():
        if field.message_type:
            parts |= _parts(value)
        elif field.name == "attributes" or field.type == FieldDescriptor.TYPE_STRING:
            parts.update(value[:])
    return parts


def _texts(part: str | bytes) -> list[bytes]:
    """List the texts in a name or an encoded attribute, as they are to be searched."""
    if isinstance(part, str):
        return [part.encode()]
    attribute = LenientKeyValue.FromString(part)
    key, value = attribute.key, attribute.value
    if 0 < len(text := value.string_value) <= HUGE_BYTES:  # The usual case, in one text.
        return [_label(key, text) + text]
    if value.int_value:  # Counts seldom repeat, so they come here often.
        return [key]
    return [key, text] if text else [key, *_texts_below(key, value)]


def _texts_below(key: bytes, value: Any) -> Iterator[bytes]:
    for own_key, text in _values(key, value):
        yield _label(own_key, text) + text if own_key is not None else text


def _values(key: bytes, value: Any) -> Iterator[tuple[bytes | None, bytes]]:
    """Yield each text in a value, with its key. A key inside the value is a text that has none."""
    if text := value.string_value or value.bytes_value:
        yield key, text
    elif (kind := value.WhichOneof("value")) == "array_value":
        for each in value.array_value.values:
            yield from _values(key, each)
    elif kind == "kvlist_value":
        for attribute in value.kvlist_value.values:
            yield None, attribute.key
            yield from _values(attribute.key, attribute.value)


def _label(key: bytes, text: bytes) -> bytes:
    """Return what to put before a value: its key may give it away, as `db.password` does."""
    return key[-SHORT_BYTES:] + b": " if len(text) <= HUGE_BYTES else b""


def mask_request(request: Message, scanner: Scanner) -> None:
    """Mask each text of a parsed request in place."""
    request.ParseFromString(_masked(request.SerializeToString(), scanner))


def _masked(
    payload: bytes,
    scanner: Scanner,
    clean: Container[str | bytes] = (),
    patterns: Patterns = _NO_PATTERNS,
) -> bytes:
    """Rewrite a request with each of its texts masked. Ids are no texts, and stay as they are.

    Attributes whose encoding is in `clean` are passed over.
    """
    cached = functools.lru_cache(256)(scanner.mask)

    def mask(text: bytes, label: bytes = b"") -> bytes:
        masked: bytes = (cached if len(text) <= HUGE_BYTES else scanner.mask)(label + text)
        return masked[len(label) :] if masked.startswith(label) else mask(text)

    def walk(message: Any, stock: Descriptor, key: bytes) -> None:
        """`key` is that of the attribute that the message is a part of."""
        key = message.key if stock is KeyValue.DESCRIPTOR else key
        for lenient, value in message.ListFields():
            field = stock.fields_by_number[lenient.number]
            if field.name == "attributes":
                for attribute in value:
                    if attribute.SerializeToString() not in clean:
                        walk(attribute, KeyValue.DESCRIPTOR, key)
            elif field.message_type:
                for child in value if field.is_repeated else [value]:
                    walk(child, field.message_type, key)
            elif field.name in ("string_value", "bytes_value"):
                masked = mask(value, _label(key, value))
                if patterns and not _IDENTIFIER.fullmatch(key):
                    masked = patterns.mask(masked)
                _update(message, field.name, value, masked)
            elif stock is Status.DESCRIPTOR and field.name == "message":
                _update(message, field.name, value, patterns.mask(mask(value)))
            elif field.type == FieldDescriptor.TYPE_STRING and field.is_repeated:
                value[:] = map(mask, value[:])
            elif field.type == FieldDescriptor.TYPE_STRING:
                _update(message, field.name, value, mask(value))

    request = LenientRequest.FromString(payload)
    walk(request, Request.DESCRIPTOR, b"")
    return bytes(request.SerializeToString())


def _update(message: Message, field: str, old: bytes, new: bytes) -> None:
    """Set a field only if it changed, as a message keeps the memory of every value it has had."""
    if new != old:
        setattr(message, field, new)
