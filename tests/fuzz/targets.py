"""What must hold for any bytes at all, from the parser to the runs in the journal."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from fuzz import mutations, parcels, seeds
from harness.spans import attributes_of, to_json
from sidewatch.config.spans import Conventions
from sidewatch.findings import failure_classes
from sidewatch.memory.hook import wire
from sidewatch.otlp import decoding, size_guard
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.messages import STATUS_ERROR, Request, spans_of
from sidewatch.otlp.reader import Reader
from sidewatch.otlp.refusals import Refusal
from sidewatch.traces import convention, own_values, shapes
from sidewatch.traces.shapes import SpanStatus
from sidewatch.worker import messages
from sidewatch.worker.events import EventStream
from sidewatch.worker.rules.results import Results
from sidewatch.worker.session_log import SessionLog
from sidewatch.worker.tool_calls import ToolCalls
from spans.pipeline import Pipeline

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
        status = SpanStatus(
            error, failure_classes.of_status(plain.status.message) if error else None
        )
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


@functools.cache
def _shared():
    """The folder lasts as long as it is referred to."""
    folder = tempfile.TemporaryDirectory(prefix="sw-fuzz-")
    return folder, Pipeline(Path(folder.name), forward=[{"endpoint": "http://127.0.0.1:9"}])


@contextlib.contextmanager
def _assembling():
    """An empty journal. Whatever is put in must close, be readable, and leave nothing open."""
    _, pipeline = _shared()
    db = pipeline.journal.db
    for table in ("batches", "trace_batches", "runs", "findings", "work_items"):
        db.execute(f"DELETE FROM {table}")
    pipeline.findings.clear()
    yield pipeline
    pipeline.settle()
    for run in pipeline.after(2 * pipeline.settings.runs.abandon_seconds):
        assert 0 <= run.failed_tool_calls <= run.tool_calls
        assert min(run.input_tokens, run.output_tokens, run.cost_usd or 0) >= 0
    assert not pipeline.recorder.traces.known
    assert not db.execute("SELECT * FROM open_traces").fetchall()


def _take_in(body):
    try:
        payload = decoding.decode(body, 2**20, REDACTED).payload
    except Refusal as refusal:
        str(refusal).encode()
        return
    count = held_against_stock(payload)
    with _assembling() as pipeline:
        refused = pipeline.send(payload).partial_success.rejected_spans
        forwarded = pipeline.spans_downstream()
        assert not any(REDACTED(key) for each in forwarded for key in attributes_of(each))
        assert bool(forwarded) == (count > refused)
        pipeline.send(payload)
        assert len(pipeline.spans_downstream()) == len(forwarded)


def protobuf(data):
    # Small requests never reach it.
    size_guard._Count(data).walk(0, len(data), size_guard._REQUEST, 0)
    _take_in(Body(data, is_gzip=data.startswith(b"\x1f\x8b")))


def otlp_json(data):
    _take_in(Body(data, is_json=True))


def hook(data):
    with _assembling() as pipeline:
        for line in data.split(b"\n"):
            with contextlib.suppress(wire.Garbled):
                _hear(pipeline, line)


def _hear(pipeline, line):
    if message := wire.decode(line):
        assert wire.decode(msgspec.json.encode(message)) == message
    if isinstance(message, wire.Session):
        pipeline.recorder.hook_reports.add(message.report)
        pipeline.after(0)


def events(data):
    """However the stream is cut it has the same events, and the daemon takes what they lead to."""
    whole, stream, size = list(EventStream().feed(data)), EventStream(), len(data) % 50 + 1
    pieces = (data[at : at + size] for at in range(0, len(data), size))
    assert repr([event for piece in pieces for event in stream.feed(piece)]) == repr(whole)
    log = SessionLog("s")
    log.claim("w", 1e9, None)
    calls = ToolCalls("s", "/nonexistent", log, Results(()))
    told = []
    for event in whole:
        log.read_event(event)
        told += log.news() + calls.read_event(event)
    log.stop(None)
    with _assembling() as pipeline:
        for line in messages.lines(told + log.news()).splitlines():
            _hear(pipeline, line)
    assert len(pipeline.runs()) == 1


class Target(NamedTuple):
    check: Callable
    seeds: Callable
    """From OTLP requests."""
    mutate: Callable
    modules: tuple[str, ...]
    """Whose coverage is reported: the parser, and then what lies behind it."""


_RUNS = ("otlp/reader.py", "otlp/attributes.py", "pipeline/admission.py", "traces/*")
_SESSIONS = ("pipeline/work_items.py", "traces/work_items.py", "traces/assembly.py")
TARGETS = {
    "protobuf": Target(
        protobuf,
        lambda requests: [each.SerializeToString() for each in requests],
        mutations.spans,
        ("otlp/decoding.py", *_RUNS),
    ),
    "json": Target(
        otlp_json,
        lambda requests: [to_json(each) for each in requests],
        mutations.json_lines,
        ("otlp/json_codec.py", *_RUNS),
    ),
    "hook": Target(
        hook,
        lambda _: seeds.hook_lines(),
        mutations.json_lines,
        ("memory/hook/wire.py", *_SESSIONS),
    ),
    "parcel": Target(parcels.check, parcels.seeds, parcels.mutate, ("hub/*",)),
    "events": Target(
        events,
        lambda _: seeds.event_streams(),
        mutations.json_lines,
        ("worker/events.py", "worker/session_log.py", *_SESSIONS),
    ),
}
