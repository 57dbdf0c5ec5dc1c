"""Decode attributes. Most repeat whole, so each is parsed once and then found by its bytes."""

from collections.abc import Hashable
from itertools import compress, count
from operator import not_
from typing import Any

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from sidewatch.otlp.messages import to_value
from sidewatch.traces.spans import MAX_TEXT, Value
from sidewatch.traces.vocabulary import AGENT_PREFIXES, Vocabulary

_MAX_CACHED, _MAX_CACHED_BYTES = 4000, MAX_TEXT
_MAX_DECODED_BYTES = 2**20
"""The longest text that is decoded. A longer one is only ever compared with another."""


class Attribute(msgspec.Struct, gc=False):
    key: str
    value: Value
    meaning: Hashable
    """Equal for two attributes that lead to the same shape."""


# The value of an attribute that nothing reads is never decoded, and its key is not kept.
_UNREAD = Attribute("", None, "")
_UNREAD_OF_AN_AGENT = Attribute(AGENT_PREFIXES[0], None, "?")


class Attributes:
    """Decodes a span's attributes, with a cache of those that it has seen."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._cache: dict[bytes, Attribute] = {}
        self._by_type = {
            key: (vocabulary.meaning(key, "text"), vocabulary.meaning(key, 1))
            for key in vocabulary.keys - vocabulary.by_value - vocabulary.rules.keys()
        }
        """What any text, and any positive count, means under these keys."""

    def read(self, encoded: list[bytes]) -> list[Attribute]:
        """The encodings must be valid."""
        found: list[Any] = list(map(self._cache.get, encoded))
        cache, by_type, reused = self._cache, self._by_type, KeyValue()
        keys, unique = self._vocabulary.keys, self._vocabulary.unique
        for position in compress(count(), map(not_, found)):
            pair = encoded[position]
            if len(pair) > _MAX_CACHED_BYTES:
                found[position] = self._read_long(pair)
                continue
            reused.ParseFromString(pair)  # It frees nothing until it goes, so not for long ones.
            # Most that are not in the cache are counts and ids, so those take the shortest way.
            if (key := reused.key) not in keys:
                attribute = _UNREAD_OF_AN_AGENT if key.startswith(AGENT_PREFIXES) else _UNREAD
            elif not (meanings := by_type.get(key)):
                attribute = cache.get(pair) or self.of(key, to_value(reused.value))
            elif key not in unique and (number := reused.value.int_value) > 0:
                found[position] = Attribute(key, number, meanings[1])
                continue
            elif text := reused.value.string_value:
                attribute = Attribute(key, text, meanings[0])
            else:
                attribute = self.of(key, to_value(reused.value))
            found[position] = attribute
            if key not in unique:
                cache[pair] = attribute
        if len(cache) > _MAX_CACHED:
            cache.clear()
        return found

    def _read_long(self, pair: bytes) -> Attribute:
        message = KeyValue.FromString(pair)
        if meanings := self._by_type.get(key := message.key):
            given = message.value
            if len(pair) > _MAX_DECODED_BYTES and given.HasField("string_value"):
                return self.of(key, f"text {hash(pair):x}")
            if text := given.string_value:
                return Attribute(key, text, meanings[0])
        if key in self._vocabulary.keys:
            return self.of(key, message.value.string_value or to_value(message.value))
        return _UNREAD_OF_AN_AGENT if key.startswith(AGENT_PREFIXES) else _UNREAD

    def of(self, key: str, value: Value) -> Attribute:
        if excerpt := self._vocabulary.excerpts.get(key):
            value = excerpt(value) if isinstance(value, str) else None
        return Attribute(key, value, self._vocabulary.meaning(key, value))
