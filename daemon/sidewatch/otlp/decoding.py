"""From a request body as it came to valid, redacted protobuf."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError

from sidewatch.otlp import json_codec, size_guard
from sidewatch.otlp.masking import Masker
from sidewatch.otlp.messages import LenientRequest, Request
from sidewatch.otlp.refusals import TooLarge, Undecodable

MAX_GZIP_MEMBERS = 16


class Body(NamedTuple):
    """A request's bytes as they came, and how they are encoded."""

    data: bytes
    is_json: bool = False
    is_gzip: bool = False
    """True for gzip, and for deflate, which is the same stream under another header."""
    make_room: Callable[[int], None] | None = None
    """Called with the inflated size before the body is parsed. It may wait, or raise a Refusal."""


class Decoded(NamedTuple):
    payload: bytes
    """The bytes that came, unless something had to change."""
    strings_repaired: int


def decode(
    body: Body,
    limit: int,
    redacted: Callable[[str], object] | None = None,
    masker: Masker | None = None,
) -> Decoded:
    data = _inflate(body.data, limit) if body.is_gzip else body.data
    if body.make_room:
        body.make_room(len(data))
    if body.is_json:
        data = json_codec.to_protobuf(data)
    size_guard.check_protobuf(data)
    request, data, repaired = _valid(data, limit)
    if redacted and _redact(request, redacted):
        data = request.SerializeToString()
    del request  # It is as large as the payload, and masking parses that again.
    if masker and (masked := masker.mask(data)) is not data:
        _, data, _ = _valid(masked, limit)  # A user's rule can end in the middle of a character.
    return Decoded(data, repaired)


def _valid(data: bytes, limit: int) -> tuple[Any, bytes, int]:
    """Parse a request. Returns it, its valid encoding, and how many strings needed repair."""
    try:
        return Request.FromString(data), data, 0
    except DecodeError:
        data, repaired = _repair_strings(data, limit)
        return _parse(Request, data), data, repaired


def _inflate(data: bytes, limit: int) -> bytes:
    # The gzip module reads headers and padding a byte at a time, for as long as they go on.
    members: list[bytes] = []
    room = limit
    while data:
        if len(members) == MAX_GZIP_MEMBERS:
            raise TooLarge(MAX_GZIP_MEMBERS, "gzip members")
        stream = zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)
        try:
            members.append(stream.decompress(data, room + 1))
        except zlib.error as error:
            raise Undecodable(f"the body is not valid gzip or deflate: {error}") from error
        room -= len(members[-1])
        if room < 0:
            raise TooLarge(limit)
        if not stream.eof:
            raise Undecodable("the body is not valid gzip or deflate: it ends too soon")
        data = stream.unused_data
    return b"".join(members)


def _parse(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError as error:
        message = "not an OTLP trace request in protobuf, or nested over 100 messages deep"
        raise Undecodable(message) from error


def _repair_strings(data: bytes, limit: int) -> tuple[bytes, int]:
    """Replace the bytes that are not UTF-8 in a request's strings, and count those strings.

    SDKs cut long values in mid-character. That should spoil the value, not the batch.
    """
    request = _parse(LenientRequest, data)
    repaired, size = 0, len(data)

    def mended(text: bytes) -> bytes:
        nonlocal repaired, size
        valid = text.decode(errors="replace").encode()
        repaired += valid != text
        size += len(valid) - len(text)  # A bad byte becomes three.
        if size > limit:
            raise TooLarge(limit)
        return valid

    def mend(message: Any, descriptor: Descriptor) -> None:
        for lenient, value in message.ListFields():
            field = descriptor.fields_by_number[lenient.number]
            if field.message_type:
                for child in value if field.is_repeated else [value]:
                    mend(child, field.message_type)
            elif field.type == FieldDescriptor.TYPE_STRING and field.is_repeated:
                value[:] = [mended(text) for text in value]
            elif field.type == FieldDescriptor.TYPE_STRING:
                setattr(message, field.name, mended(value))

    mend(request, Request.DESCRIPTOR)
    return request.SerializeToString(), repaired


def _redact(request: Any, redacted: Callable[[str], object]) -> bool:
    holders = []
    for resource in request.resource_spans:
        holders.append(resource.resource)
        for scope in resource.scope_spans:
            holders.append(scope.scope)
            for span in scope.spans:
                holders += (span, *span.events, *span.links)
    changed = False
    for holder in holders:
        kept = [attribute for attribute in holder.attributes if not redacted(attribute.key)]
        if len(kept) < len(holder.attributes):
            del holder.attributes[:]
            holder.attributes.extend(kept)
            changed = True
    return changed
