"""Seeded properties: arrival order plays no part, and the fast and stock decoders agree."""

import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from fuzz import targets
from harness.spans import request, run, span, to_json
from sidewatch.otlp import json_codec, messages, size_guard
from sidewatch.otlp.messages import Request, key_value, spans_of
from sidewatch.otlp.refusals import TooLarge
from spans.pipeline import Pipeline

KEYS = st.sampled_from(
    [
        *("task.id", "task.kind", "result.status", "result.failure_class", "failure_class"),
        *("run.cycle_count", "cycle.index", "cycle.action_type", "cycle.terminated", "tool.name"),
        *("gen_ai.tool.name", "gen_ai.operation.name", "gen_ai.usage.input_tokens", "error.type"),
        *("agent.policy", "agent.tools_available", "plan.context", "session.id", "other"),
    ]
)
WORDS = st.sampled_from(["", "2", "true", "failure", "Success", "timeout", "chat", "invoke_agent"])
VALUES = st.one_of(
    WORDS,
    st.integers(-1, 4),
    st.booleans(),
    st.sampled_from([2.0, 2.5, float("inf"), 2**63 - 1, "é\u2028😀"]),
    st.lists(WORDS, max_size=2).map(tuple),
)
NAMES = st.sampled_from(
    [
        *("agent.run", "agent.cycle", "agent.plan", "agent.tool_call", "agent.observe", "GET /"),
        *("anthropic.environment.work", "anthropic.tool_use bash", "execute_tool x", "chat"),
    ]
)
ATTRIBUTES = st.dictionaries(KEYS, VALUES, max_size=5)


@st.composite
def traces(draw):
    """A run with some spans lost, and some added that no convention foresaw."""
    failure = draw(st.sampled_from([None, "timeout"]))
    spans = run(cycles=draw(st.integers(0, 4)), failure=failure, root=draw(ATTRIBUTES), start=1000)
    for _ in range(draw(st.integers(0, 5))):
        parent, start = draw(st.sampled_from(spans)), draw(st.integers(1000, 1004))
        error = draw(st.booleans())
        spans.append(span(draw(NAMES), parent, draw(ATTRIBUTES), error=error, start=start))
    ids = {b"": b""} | {s.span_id: (n + 1).to_bytes(8) for n, s in enumerate(spans)}
    for each in spans:
        each.trace_id = b"t" * 16
        each.span_id, each.parent_span_id = ids[each.span_id], ids[each.parent_span_id]
    lost = draw(st.sets(st.sampled_from(range(len(spans))), max_size=2))
    return [each for position, each in enumerate(spans) if position not in lost] or spans


def outcome(requests, restart_before=None):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, Pipeline(Path(folder)) as pipeline:
        for number, spans in enumerate(requests):
            if number == restart_before:
                pipeline.restart()
            pipeline.send(spans)
            pipeline.after(0)
        runs = sorted(pipeline.abandon(), key=lambda each: each.run_id)
        findings = [msgspec.structs.replace(each, time=0) for each in pipeline.findings]
        assert pipeline.value("runs_total") == len(runs)
        forwarded = sorted(each.SerializeToString() for each in pipeline.spans_downstream())
        return runs, sorted(findings, key=lambda each: each.id), forwarded


@settings(max_examples=100)
@given(traces(), st.randoms(use_true_random=True), st.none() | st.integers(1, 3))
@pytest.mark.slow
def test_any_order_split_repeat_or_restart_gives_the_same_outcome(spans, random, restart_before):
    mixed = spans + random.choices(spans, k=random.randint(0, len(spans)))
    random.shuffle(mixed)
    cuts = sorted(random.choices(range(len(mixed)), k=random.randint(0, 5)))
    requests = [mixed[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    assert outcome(requests, restart_before) == outcome([spans])


SPANS = st.builds(
    Span,
    trace_id=st.sampled_from([b"t" * 16, b"u" * 16, bytes(16), b"t"]),
    span_id=st.binary(min_size=8, max_size=8),
    parent_span_id=st.sampled_from([b"", bytes(8), b"p" * 8]),
    name=NAMES,
    start_time_unix_nano=st.integers(0, 2**64 - 1),
    end_time_unix_nano=st.integers(0, 2**64 - 1),
    attributes=st.lists(st.builds(key_value, KEYS, VALUES), max_size=6),
    dropped_attributes_count=st.integers(0, 1),
    status=st.fixed_dictionaries({"code": st.integers(0, 3), "message": st.text(max_size=3)}),
)
REQUESTS = st.lists(st.lists(SPANS, max_size=4), max_size=3).map(
    lambda lists: b"".join(request(spans).SerializeToString() for spans in lists)
)


@settings(max_examples=80)
@given(REQUESTS)
def test_the_fast_decoder_agrees_with_the_stock_classes(data):
    assert targets.held_against_stock(data) == len(list(spans_of(Request.FromString(data))))


@settings(max_examples=40)
@given(REQUESTS)
def test_json_gives_the_same_request_as_protobuf(data):
    assert json_codec.to_protobuf(to_json(Request.FromString(data))) == data


@settings(max_examples=40)
@given(REQUESTS, st.sets(st.integers(0, 11)))
def test_a_selection_keeps_its_spans_and_no_empty_envelope(data, wanted):
    spans = list(spans_of(Request.FromString(data)))
    selected = Request.FromString(messages.select(data, wanted.__contains__))

    assert list(spans_of(selected)) == [s for at, s in enumerate(spans) if at in wanted]
    assert all(r.scope_spans and r.scope_spans[0].spans for r in selected.resource_spans)


def list_items(message):
    children = [
        (child, field.is_repeated)
        for field, value in message.ListFields()
        if field.message_type
        for child in (value if field.is_repeated else [value])
    ]
    return sum(listed + list_items(child) for child, listed in children)


@settings(max_examples=40)
@given(REQUESTS.filter(bool))
def test_the_census_counts_exactly_the_list_items(data):
    items = list_items(Request.FromString(data))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(size_guard, "MAX_ITEMS", items)
        size_guard.check_protobuf(data)
        patch.setattr(size_guard, "MAX_ITEMS", items - 1)
        with pytest.raises(TooLarge):
            size_guard.check_protobuf(data)
