"""The short cut for attributes that begin like an earlier one, held against the stock parser."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from sidewatch.otlp.attributes import Attributes
from sidewatch.otlp.messages import key_value, to_value

EDGES = [0, -1, *(2**bits + step for bits in (7, 14, 21, 28, 35) for step in (-1, 0, 1))]
LONG = [*range(240, 260), 4096, *range(16_375, 16_390)]


def encoded(key, value):
    return key_value(key, value).SerializeToString()


def check(attributes, data):
    stock, alone = KeyValue.FromString(data), Attributes(frozenset())[data]
    assert (alone.key, alone.value) == (stock.key, to_value(stock.value))
    assert attributes[data] == alone


@given(
    key=st.sampled_from(["", "k", "k" * 118, "k" * 126, "k" * 200]),
    values=st.lists(st.integers(-5, 2**29) | st.text(max_size=3), max_size=30),
)
@example(key="k", values=EDGES)
@example(key="k", values=[letter * size for size in range(115, 130) for letter in "ab"])
@example(key="k", values=[letter * size for size in LONG for letter in "aé"])
@example(
    key="k" * 126, values=[letter * size for size in (300, *range(120, 132)) for letter in "ab"]
)
@example(key="k" * 200, values=["a" * 300, "b" * 300])
def test_an_attribute_reads_the_same_whatever_came_before(key, values):
    attributes = Attributes(frozenset())
    for value in values:
        check(attributes, encoded(key, value))


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("abcd", b"\n\x01k\x12\x06\n\x02ab\x18\x07"),  # Text and then a number, which wins.
        ("abcd", b"\n\x01k\x12\x06\n\x04wxyz\n\x01j"),  # A second key.
        (2**14, b"\n\x01k\x12\x04\x18\x01\x18\x02"),  # Two numbers.
        (2**14, b"\n\x01k\x12\x04\x18\x85\x80\x00"),  # A padded number.
        (2**14, b"\n\x01k\x12\x04\x18\x80\x80\x00"),  # A padded zero.
        ("a" * 300, encoded("k", "b" * 300) + b"\n\x01j"),  # A second key behind a long text.
        ("a" * 300, encoded("k", "b" * 300) + b"\x12\x02\x18\x07"),  # A second value.
        ("a" * 300, KeyValue(key="k", value={"bytes_value": b"b" * 300}).SerializeToString()),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_an_odd_encoding_behind_a_known_head_is_read_as_protobuf_reads_it(usual, odd):
    for order in ([encoded("k", usual), odd], [odd, encoded("k", usual)]):
        attributes = Attributes(frozenset())
        for data in order:
            check(attributes, data)
