"""Decode attributes. Most repeat whole, and the rest differ from an earlier one only at the end."""

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from sidewatch.otlp.messages import key_value, to_value
from sidewatch.traces.spans import Value

_MAX_CACHED, _MAX_CACHED_BYTES = 8000, 256
_BRIEF_CHARACTERS = 256
_ONE_BYTE_LENGTH, _TWO_BYTE_LENGTH = 127, 16_383
_CONTINUED = 0x80808080
"""The bits by which the bytes of a varint of up to 28 bits say that another follows."""


class Attribute(msgspec.Struct, gc=False):
    key: str
    value: Value
    pattern: bytes | str
    """Equal for two attributes that lead to the same shape."""
    brief: Value
    """The value, cut to what a span may keep in memory while its run is open."""


_Head = tuple[str, str, int, int | None]
"""The key, the pattern, the encoded size, and for a number its bits of `_CONTINUED`."""


class Attributes(dict[bytes, Attribute]):
    """By their encoding, which must be valid.

    Ids and token counts never repeat, but their first bytes do: the key, the size and the type.
    Once the stock parser has read such a head, what follows it is read here, for much less.
    Of a long text, such as a prompt, only the key repeats.
    """

    def __init__(self, value_keys: frozenset[str]) -> None:
        self._value_keys = value_keys
        self._heads: dict[bytes, _Head] = {}
        self._text_heads: dict[bytes, tuple[str, str]] = {}

    def __missing__(self, encoded: bytes) -> Attribute:
        # 0a SIZE key 12 SIZE, and then either 0a SIZE text or 18 varint.
        at = encoded[1] + 5 if encoded else 0
        if head := self._heads.get(encoded[:at]):
            key, pattern, size, continued = head
            value: str | int = 0
            if len(encoded) != size:
                pass
            elif continued is None:
                if encoded[at] == size - at - 1:
                    value = encoded[at + 1 :].decode()
            elif (bits := int.from_bytes(encoded[at:], "little")) & _CONTINUED == continued:
                value = bits & 0x7F | bits >> 1 & 0x3F80 | bits >> 2 & 0x1FC000 | bits >> 24 << 21
            if value:
                return Attribute(key, value, pattern, value)
        elif (
            len(encoded) > _MAX_CACHED_BYTES
            and (text_head := self._text_heads.get(encoded[: at - 2]))
            and encoded[at - 2 : at + 3] == _text_sizes(len(encoded) - at)
        ):
            value = encoded[at + 3 :].decode()
            return Attribute(text_head[0], value, text_head[1], value[:_BRIEF_CHARACTERS])
        return self._parse(encoded, at)

    def _parse(self, encoded: bytes, at: int) -> Attribute:
        message = KeyValue.FromString(encoded)
        key, size = message.key, len(encoded)
        value: Value = message.value.string_value or to_value(message.value)
        attribute = Attribute(key, value, encoded, value)
        if key not in self._value_keys and value and type(value) in (str, int):
            attribute.pattern = pattern = ("s" if type(value) is str else "i") + key
            short = size <= _ONE_BYTE_LENGTH and (type(value) is str or size <= at + 4)
            if short and key and key_value(key, value).SerializeToString() == encoded:
                bits = int.from_bytes(encoded[at:], "little") & _CONTINUED
                self._heads[encoded[:at]] = key, pattern, size, bits if type(value) is int else None
            elif type(value) is str and size > _MAX_CACHED_BYTES:
                self._learn_text_head(key, pattern)
        if size > _MAX_CACHED_BYTES:
            attribute.brief = value[:_BRIEF_CHARACTERS] if type(value) is str else None
            return attribute
        if len(self) >= _MAX_CACHED:
            self.clear()
            self._heads.clear()
        self[encoded] = attribute
        return attribute

    def _learn_text_head(self, key: str, pattern: str) -> None:
        if len(self._text_heads) >= _MAX_CACHED:
            self._text_heads.clear()
        if len(name := key.encode()) <= _ONE_BYTE_LENGTH:
            self._text_heads[b"\x0a%c%b\x12" % (len(name), name)] = key, pattern


def _text_sizes(size: int) -> bytes | None:
    """How a value of this size begins if it is one string, and both sizes take two bytes."""
    text = size - 3
    if text <= _ONE_BYTE_LENGTH or size > _TWO_BYTE_LENGTH:
        return None
    return bytes((size & 127 | 128, size >> 7, 0x0A, text & 127 | 128, text >> 7))
