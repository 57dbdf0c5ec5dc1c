"""OTLP/JSON, which differs from protobuf's own JSON mapping in that its ids are hex.

https://opentelemetry.io/docs/specs/otlp/#json-protobuf-encoding
"""

import base64
import functools
import json
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from sidewatch.otlp import size_guard
from sidewatch.otlp.messages import Request
from sidewatch.otlp.refusals import Undecodable
from sidewatch.text import shorten

MAX_DEPTH = 100
"""The deepest nesting that is read, as in protobuf's own parser."""


def to_protobuf(data: bytes) -> bytes:
    size_guard.check_json(data)
    try:
        document = json.loads(data.decode("utf-8-sig", "replace"))
    except RecursionError as error:
        raise Undecodable(f"the JSON is nested over {MAX_DEPTH} deep") from error
    except ValueError as error:
        raise Undecodable(f"not valid JSON: {error}") from error
    request = Request()
    _fill(request, document, "the request", 0)
    return request.SerializeToString()


class _Field(NamedTuple):
    name: str
    repeated: bool
    convert: Callable[[Any], Any] | None
    """Converts the field's JSON value. None if the field is a message."""
    expected: str


def _fill(message: Any, document: Any, where: str, depth: int) -> None:
    if type(document) is not dict:
        raise Undecodable(f"{where} must be a JSON object")
    if depth > MAX_DEPTH:
        raise Undecodable(f"the JSON is nested over {MAX_DEPTH} deep")
    fields = _fields(message.DESCRIPTOR)
    for key, value in document.items():
        field = fields.get(key)
        if field is None or value is None:
            continue
        name, repeated, convert, expected = field
        if repeated and type(value) is not list:
            raise Undecodable(f"{key} must be a JSON array")
        if convert is None and repeated:
            add = getattr(message, name).add
            for item in value:
                _fill(add(), item, key, depth + 1)
        elif convert is None:
            child = getattr(message, name)
            child.SetInParent()
            _fill(child, value, key, depth + 1)
        else:
            try:
                if repeated:
                    getattr(message, name).extend([convert(item) for item in value])
                else:
                    setattr(message, name, convert(value))
            except (ValueError, TypeError, KeyError, OverflowError) as error:
                found = shorten(reprlib.repr(value), 60)
                raise Undecodable(f"{key} must be {expected}, not {found}") from error


@functools.cache
def _fields(descriptor: Descriptor) -> dict[str, _Field]:
    # Ignoring snake_case keys as unknown would answer 200 and keep nothing, so they are read too.
    return {
        key: _Field(field.name, field.is_repeated, *_converter(field))
        for field in descriptor.fields
        for key in (field.json_name, field.name)
    }


def _converter(field: FieldDescriptor) -> tuple[Callable[[Any], Any] | None, str]:
    if field.message_type:
        return None, "an object"
    if enum := field.enum_type:
        names = {value.name: value.number for value in enum.values}
        return (
            lambda value: names.get(value) or _integer(0 if value in names else value),
            "a number",
        )
    match field.type:
        case FieldDescriptor.TYPE_STRING:
            return _string, "a string"
        case FieldDescriptor.TYPE_BYTES if field.name.endswith("_id"):
            return bytes.fromhex, "hex digits"
        case FieldDescriptor.TYPE_BYTES:
            return _base64, "base64"
        case FieldDescriptor.TYPE_BOOL:
            return _boolean, "true or false"
        case FieldDescriptor.TYPE_DOUBLE:
            return float, "a number"
    return _integer, "a whole number in range"


def _string(value: Any) -> str | bytes:
    if type(value) is not str:
        raise TypeError
    # JavaScript cuts long values between the halves of a surrogate pair. Protobuf takes bytes too.
    return value if value.isascii() else value.encode(errors="replace")


def _base64(value: Any) -> bytes:
    if type(value) is not str:
        raise TypeError
    return base64.urlsafe_b64decode(value + "==")


def _boolean(value: Any) -> bool:
    if type(value) is not bool:
        raise TypeError
    return value


def _integer(value: Any) -> int:
    if type(value) is bool or (type(value) is float and not value.is_integer()):
        raise TypeError
    return int(value)
