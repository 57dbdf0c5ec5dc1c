"""Requests that are small on the wire, or within the size limit, and costly to take apart."""

import gzip
import os

from harness import spans
from sidewatch.otlp.messages import JSON, PROTOBUF

MIB = 1024 * 1024
IDS = b"\x0a\x10" + b"t" * 16 + b"\x12\x08" + b"s" * 8


def field(number, data):
    size, head = len(data), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + data


def in_scope(data):
    return field(1, field(2, data))


def in_span(data):
    return in_scope(field(2, IDS + data))


def in_value(data):
    return in_span(field(9, field(1, b"key") + field(2, data)))


def in_json_span(text):
    return b'{"resourceSpans":[{"scopeSpans":[{"spans":[' + text + b"]}]}]}"


def _protobuf(wrap, unit):
    return lambda size: (wrap(unit * ((size - 100) // len(unit))), PROTOBUF, "identity")


def _json(before, unit, after):
    def make(size):
        return in_json_span(before + unit * ((size - 200) // len(unit)) + after), JSON, "identity"

    return make


def _gzip(make):
    return lambda size: (make(size), PROTOBUF, "gzip")


_EMPTY = gzip.compress(b"")

REFUSED = {
    "empty envelopes": _protobuf(bytes, b"\x0a\x00"),
    "empty envelopes with padded tags": _protobuf(bytes, b"\x8a\x00\x00"),
    "empty spans": _protobuf(in_scope, b"\x12\x00"),
    "empty attributes": _protobuf(in_span, b"\x4a\x00"),
    "empty events": _protobuf(in_span, b"\x5a\x00"),
    "empty array items": _protobuf(lambda data: in_value(field(5, data)), b"\x0a\x00"),
    "one value set over and over": _protobuf(in_value, b"\x2a\x00\x32\x00"),
    "unknown fields": _protobuf(in_span, b"\x30\x01\xf8\x01\x00"),
    "JSON empty spans": _json(b"", b"{},", b"{}"),
    "JSON unknown arrays": _json(b'{"x":[', b"[],", b"0]}"),
    "JSON strings": _json(b'{"x":[', b'"ab",', b"0]}"),
    "JSON open brackets": _json(b"", b"[", b""),
    "JSON endless string": _json(b'"', b'\\",', b""),
    "gzip of empty spans": _gzip(lambda n: gzip.compress(in_scope(b"\x12\x00" * (n // 2 - 9)), 1)),
    "gzip of zeroes": _gzip(lambda size: gzip.compress(bytes(size), 1) * 16),
    "gzip of empty members": _gzip(lambda size: _EMPTY * (size // len(_EMPTY))),
    "gzip with padding": _gzip(lambda size: _EMPTY + bytes(size - 100)),
}
"""Each takes a size, and gives a body, its type and its encoding."""


def _bare_runs(count):
    return [spans.span("agent.run") for _ in range(count)]


def _deep_chain(count):
    chain = [spans.span("agent.run")]
    for _ in range(count // 2):
        chain.append(spans.span("step", chain[-1]))
    return chain + [spans.span("agent.tool_call", chain[-1]) for _ in range(count // 2 - 1)]


def _parent_loop(count):
    first = spans.span("step")
    second = spans.span("step", first)
    first.parent_span_id = second.span_id
    return [first, second, *(spans.span("agent.plan", first) for _ in range(count - 2))]


def _roots_among_orphans(count):
    top, made = spans.span("lost"), []
    for number in range(count // 2):
        top.span_id = os.urandom(8)
        made.append(spans.span("invoke_agent", top, start=number + 1))
        made.append(spans.span("execute_tool", top, start=number + 1.5))
    return made


TANGLED = {
    "runs that break every rule": _bare_runs,
    "a deep chain": _deep_chain,
    "parents in a loop": _parent_loop,
    "roots among orphans": _roots_among_orphans,
}
"""Each takes a number of spans, and gives spans that are within every limit."""
