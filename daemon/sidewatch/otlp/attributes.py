"""Decode attributes. Most repeat whole, so each is parsed once and then found by its bytes."""

from collections.abc import Hashable

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from sidewatch.otlp.messages import to_value
from sidewatch.traces.own_values import brief
from sidewatch.traces.spans import MAX_TEXT, Value
from sidewatch.traces.vocabulary import AGENT_PREFIXES, Vocabulary

_MAX_CACHED, _MAX_CACHED_BYTES = 4000, MAX_TEXT
_MAX_DECODED_BYTES = 2**20
"""Of a longer text it is only ever asked whether it is the same as another."""
_parse = KeyValue.FromString


class Attribute(msgspec.Struct, gc=False):
    key: str
    value: Value
    meaning: Hashable
    """Equal for two attributes that lead to the same shape."""
    brief: Value
    """The value, cut to what a span may keep in memory while its run is open."""


# The value of an attribute that nothing reads is never decoded, and its key is not kept.
_UNREAD = Attribute("", None, "", None)
_UNREAD_OF_AN_AGENT = Attribute(AGENT_PREFIXES[0], None, "?", None)


class Attributes(dict[bytes, Attribute]):
    """By their encoding, which must be valid."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._by_type = {
            key: (vocabulary.meaning(key, "text"), vocabulary.meaning(key, 1))
            for key in vocabulary.keys - vocabulary.by_value - vocabulary.rules.keys()
        }
        """What any text, and any positive count, means under these keys."""

    def __missing__(self, encoded: bytes) -> Attribute:
        message = _parse(encoded)
        key = message.key
        # Ids, counts and prompts seldom repeat, so they take the shortest way and are not kept.
        if meanings := self._by_type.get(key):
            given = message.value
            if len(encoded) > _MAX_DECODED_BYTES and given.HasField("string_value"):
                stand_in = f"text {hash(encoded):x}"
                return Attribute(key, stand_in, meanings[0], stand_in)
            if text := given.string_value:
                return Attribute(key, text, meanings[0], text[:MAX_TEXT])
            if (count := given.int_value) > 0:
                return Attribute(key, count, meanings[1], count)
        if key in self._vocabulary.keys:
            attribute = self.of(key, to_value(message.value))
        else:
            attribute = _UNREAD_OF_AN_AGENT if key.startswith(AGENT_PREFIXES) else _UNREAD
        if len(encoded) <= _MAX_CACHED_BYTES:
            if len(self) >= _MAX_CACHED:
                self.clear()
            self[encoded] = attribute
        return attribute

    def of(self, key: str, value: Value) -> Attribute:
        if excerpt := self._vocabulary.excerpts.get(key):
            value = excerpt(value) if isinstance(value, str) else None
        return Attribute(key, value, self._vocabulary.meaning(key, value), brief(value))
