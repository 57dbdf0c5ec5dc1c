"""What must hold for any bytes at all. Each target has seeds to start from."""

import contextlib
import json

import msgspec

from harness.spans import attributes_of, request, run, span, to_json
from sidewatch.config.spans import Conventions
from sidewatch.findings import failure_classes
from sidewatch.journal import tables
from sidewatch.memory.hook import wire
from sidewatch.otlp import decoding, finding_spans, size_guard
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.messages import STATUS_ERROR, Request, spans_of
from sidewatch.otlp.reader import Reader
from sidewatch.otlp.refusals import Refusal
from sidewatch.pipeline.admission import Admission
from sidewatch.traces import convention, grouping, own_values, run_rules, shapes
from sidewatch.traces.shapes import Status

RULES = convention.load(Conventions())
READER = Reader(RULES)
"""Shared among inputs, so that a wrong hit in its caches shows."""
REDACTED = convention.matcher(["*secret*"])


def held_against_stock(payload):
    """Compare the fast decoder with the plain way, span by span. Returns how many there were."""
    stock, batch = list(spans_of(Request.FromString(payload))), READER.read(payload)
    for position, (plain, fast) in enumerate(zip(stock, batch.spans, strict=True)):
        if position in batch.invalid:
            continue
        values, error = attributes_of(plain), plain.status.code == STATUS_ERROR
        status = Status(error, failure_classes.of_status(plain.status.message) if error else None)
        for key in values.keys() & READER.vocabulary.excerpts.keys():
            values[key] = READER.vocabulary.excerpts[key](str(values[key]))
        shape = shapes.shape_of(plain.name, status, values, plain.dropped_attributes_count, RULES)
        if not (shape.needs_events and plain.events):
            assert repr(msgspec.structs.replace(fast.shape, bad_time="")) == repr(shape)
            own = own_values.tidy(shape, {f: values[k] for f, k in shape.own_keys.items()})
            assert (fast.own or {}) == own
        assert (fast.trace_id, fast.span_id) == (plain.trace_id, plain.span_id)
        assert fast.parent_id == (plain.parent_span_id if any(plain.parent_span_id) else b"")
        assert fast.start_ns == plain.start_time_unix_nano
        assert fast.end_ns == plain.end_time_unix_nano
    return len(stock)


def _take_in(body):
    try:
        payload = decoding.decode(body, 2**20, REDACTED).payload
    except Refusal as refusal:
        str(refusal).encode()
        return
    held_against_stock(payload)
    admission = Admission(READER, "repair", {}, lambda _: {})
    admission.admit(payload).SerializeToString()
    forwarded = list(spans_of(Request.FromString(b"".join(admission.accepted.payloads))))
    assert len(forwarded) == admission.accepted.count
    assert not any(REDACTED(key) for each in forwarded for key in attributes_of(each))
    for spans in admission.fresh.values():
        outcome = run_rules.close(*grouping.group(spans), spans, RULES, now=0)
        finding_spans.encode(outcome.findings)
        for record in (*outcome.runs, *outcome.findings):
            assert msgspec.json.decode(tables.body(record), type=type(record)) == record


def protobuf(data):
    # Small requests never reach it.
    size_guard._Count(data).walk(0, len(data), size_guard._REQUEST, 0)
    _take_in(Body(data, is_gzip=data.startswith(b"\x1f\x8b")))


def otlp_json(data):
    _take_in(Body(data, is_json=True))


def hook(data):
    with contextlib.suppress(wire.Garbled):
        if message := wire.decode(data):
            assert wire.decode(msgspec.json.encode(message)) == message


def _requests():
    work = span("anthropic.environment.work", None, {"anthropic.session.id": "s", "secret": 1.5})
    work.events.add(name="exception").attributes.extend(work.attributes)
    work.attributes.add(key="map").value.kvlist_value.values.add(key="k").value.bytes_value = b"b"
    flaws = {"run.cycle_count": "1", "result.failure_class": None, "failure_class": "timeout"}
    return [
        request(run(cycles=2)),
        request(run(cycles=1, failure="timeout", root=flaws)),
        request([span("anthropic.tool_use bash", work, error=True), work]),
    ]


def _hook_lines():
    about, file = {"mount": 1}, {"mount": 1, "path": "/a.md", "sha256": "a" * 64}
    names = dict.fromkeys(("session_id", "store_id", "folder", "device", "inode"), "1")
    messages = {
        "hello": {"version": 1, "token": "t" * 16},
        "ready": {},
        "attach": about | names | {"access": "read_only"},
        "fetched": about | {"files": [["/a.md", "a" * 64], ["/b.md", None]]},
        "refused": file | {"reason": "too large"},
        "result": about | {"missing": ["/a.md"], "wiped": True},
    }
    return [json.dumps({"type": kind, **fields}).encode() for kind, fields in messages.items()]


TARGETS = {
    "protobuf": (protobuf, lambda: [each.SerializeToString() for each in _requests()]),
    "json": (otlp_json, lambda: [to_json(each) for each in _requests()]),
    "hook": (hook, _hook_lines),
}
