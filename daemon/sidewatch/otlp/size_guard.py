"""Refuse a request of too many parts before a parser makes an object of each.

An empty span is 2 bytes on the wire and over 100 once parsed, so a limit on bytes is no limit on
memory. Requests of ordinary size cannot hold too many, and are not looked at.
"""

import re

from google.protobuf.descriptor import Descriptor

from sidewatch.otlp.messages import Request
from sidewatch.otlp.refusals import TooLarge

MAX_ITEMS = 500_000
"""The most resources, scopes, spans, events, links, attributes and array items in a request."""
MAX_FIELDS = 2_000_000
MAX_JSON_VALUES = 1_000_000
MAX_WIDE_JSON_BYTES = 32 * 1024 * 1024
"""The limit on JSON with wide characters. One emoji makes Python use four bytes for each."""

_SMALLEST_FIELD = 2
_STRIDE = 64 * 1024
_DEEPER_THAN_THE_PARSER = 110
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_WIDE_CHARACTER = re.compile(rb"[\xf0-\xf4]|\\u[dD][89abAB]")
_JSON_STRING = re.compile(rb'"[^"]*"?')

_Layout = dict[int, tuple[bool, "_Layout | None"]]
"""By tag: whether the field is a list, and the layout of its message."""


def _layout(message: Descriptor, known: dict[str, _Layout]) -> _Layout:
    if message.full_name not in known:
        layout = known[message.full_name] = {}
        for field in message.fields:
            inner = _layout(field.message_type, known) if field.message_type else None
            layout[field.number << 3 | _DELIMITED] = field.is_repeated, inner
    return known[message.full_name]


_LAYOUTS: dict[str, _Layout] = {}
_REQUEST = _layout(Request.DESCRIPTOR, _LAYOUTS)
_LIST_TAGS = {tag for each in _LAYOUTS.values() for tag, (is_list, _) in each.items() if is_list}
_STARTS_NO_ITEM = bytes(b for b in range(256) if b & 127 not in {t & 127 for t in _LIST_TAGS})


def check_protobuf(data: bytes) -> None:
    most_fields = len(data) // _SMALLEST_FIELD
    if most_fields <= MAX_ITEMS:
        return
    if most_fields > MAX_FIELDS or _may_hold_too_many(data):
        _Count(data).walk(0, len(data), _REQUEST, 0)


def _may_hold_too_many(data: bytes) -> bool:
    """Counts the bytes that could start an item, until the rest is too short to matter."""
    starts = 0
    for at in range(0, len(data), _STRIDE):
        if starts + (len(data) - at) // _SMALLEST_FIELD <= MAX_ITEMS:
            return False
        starts += len(data[at : at + _STRIDE].translate(None, _STARTS_NO_ITEM))
    return starts > MAX_ITEMS


def check_json(data: bytes) -> None:
    if len(data) > MAX_WIDE_JSON_BYTES and _WIDE_CHARACTER.search(data):
        raise TooLarge(MAX_WIDE_JSON_BYTES, "bytes of JSON that has a character beyond U+FFFF")
    if len(data) <= MAX_JSON_VALUES or _separators(data) <= MAX_JSON_VALUES:
        return
    # Those inside strings separate nothing. Each value has at most a key and a string.
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    values = start = 0
    for strings, string in enumerate(_JSON_STRING.finditer(data)):
        values += _separators(data[start : string.start()])
        start = string.end()
        if values > MAX_JSON_VALUES or strings > 2 * values + 2:
            break
    if values + _separators(data[start:]) > MAX_JSON_VALUES:
        raise TooLarge(MAX_JSON_VALUES, "JSON values")


def _separators(text: bytes) -> int:
    return text.count(b",") + text.count(b"{") + text.count(b"[")


class _Count:
    """Counts the items in encoded protobuf. What is malformed is left to the parser."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.items = self.fields = 0

    def walk(self, at: int, end: int, layout: _Layout, depth: int) -> None:
        data = self._data
        while at + 1 < end:
            self.fields += 1
            if self.fields > MAX_FIELDS:
                raise TooLarge(MAX_FIELDS, "protobuf fields")
            tag, at = (data[at], at + 1) if data[at] < 128 else self._varint(at)
            kind = tag & 7
            if kind in (_FIXED64, _FIXED32):
                at += 8 if kind == _FIXED64 else 4
            elif kind in (_VARINT, _DELIMITED) and at < end:
                size, at = (data[at], at + 1) if data[at] < 128 else self._varint(at)
                if kind == _VARINT:
                    continue
                is_list, inner = layout.get(tag, (False, None))
                self.items += is_list
                if self.items > MAX_ITEMS:
                    raise TooLarge(MAX_ITEMS, "spans, attributes, events and other list items")
                if inner and size and depth < _DEEPER_THAN_THE_PARSER:
                    self.walk(at, min(at + size, end), inner, depth + 1)
                at += size

    def _varint(self, at: int) -> tuple[int, int]:
        value = length = 0
        for length, byte in enumerate(self._data[at : at + 10]):
            value |= (byte & 127) << 7 * length
            if byte < 128:
                break
        return value, at + length + 1
