"""OTLP on the wire: both transports, both encodings, and each answer that the protocol defines."""

import gzip
import json
import socket
import threading

import grpc
import pytest
import urllib3
from google.rpc.status_pb2 import Status

from faults.bombs import field, in_value
from harness.spans import attributes_of, request, run, span, to_json
from sidewatch.journal.spans import SpanReader
from sidewatch.otlp.messages import GRPC_SERVICE, JSON, PROTOBUF, Request, Response, spans_of

LIMIT = 200_000
SETTINGS = {"otlp": {"max_request_bytes": LIMIT}}
pytestmark = pytest.mark.xdist_group("receivers")


def journaled(daemon, trace_id):
    reader = SpanReader.open(daemon.state_dir)
    payload = b"".join(reader.payloads(trace_id))
    reader.db.close()
    return list(spans_of(Request.FromString(payload)))


def refusals(daemon, reason):
    return daemon.value("requests_refused_total", reason=reason)


def nested(depth):
    value = b""
    for _ in range(depth):
        value = field(5, field(1, value))
    return in_value(value)


@pytest.mark.parametrize("compression", list(grpc.Compression))
def test_grpc_spans_are_in_the_journal_once_acknowledged(shared, compression):
    spans = run(root={"note": "worth compressing " * 100})

    assert shared.export(request(spans), compression=compression) == Response()
    assert journaled(shared, spans[0].trace_id) == spans


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize("kind", [PROTOBUF, JSON, "Application/JSON; charset=utf-8"])
def test_http_answers_in_the_encoding_that_it_was_sent(shared, kind, encoding):
    spans = run()
    body = request(spans).SerializeToString() if kind == PROTOBUF else to_json(request(spans))
    if encoding == "gzip":
        body = gzip.compress(body[:100]) + gzip.compress(body[100:])
    answer = shared.post(body, kind, content_encoding=encoding)

    expected = (PROTOBUF, b"") if kind == PROTOBUF else (JSON, b"{}")
    assert (answer.status, answer.headers["content-type"], answer.data) == (200, *expected)
    assert journaled(shared, spans[0].trace_id) == spans


def test_an_empty_request_succeeds(shared):
    assert shared.export(b"") == Response()
    assert shared.post(b"").status == shared.post(b"{}", JSON).status == 200


def test_json_takes_either_case_of_hex_and_numbers_in_either_form_and_unknown_fields(shared):
    trace_id = span("any").trace_id
    written = {
        "traceId": trace_id.hex().upper(),
        "spanId": "EEE19b7ec3c1b174",
        "parentSpanId": "",
        "kind": 2,
        "status": None,
        "startTimeUnixNano": 1544712660000000001,
        "endTimeUnixNano": "1544712661000000001",
        "fromTheFuture": {"nested": [1]},
        "links": [{"traceId": "ab" * 16, "spanId": "CD" * 8}],
        "attributes": [
            {"key": "a", "value": {"intValue": "-5"}},
            {"key": "b", "value": {"intValue": 5}},
            {"key": "c", "value": {"doubleValue": "Infinity"}},
            {"key": "d", "value": {"bytesValue": "/+8="}},
            {"key": "e", "value": {"stringValue": "cut \ud83d"}},
        ],
    }
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [written]}]}]})

    assert shared.post(body, JSON).status == 200
    [kept] = journaled(shared, trace_id)
    assert (kept.start_time_unix_nano, kept.kind) == (1544712660000000001, 2)
    assert kept.end_time_unix_nano - kept.start_time_unix_nano == 10**9
    assert kept.links[0].span_id == b"\xcd" * 8
    assert list(attributes_of(kept).values()) == [-5, 5, float("inf"), b"\xff\xef", "cut ?"]


def test_a_value_cut_in_mid_character_is_repaired_and_its_batch_accepted(shared):
    spans, before = run(root={"note": "cut-XX"}), shared.value("strings_repaired_total")
    shared.export(request(spans).SerializeToString().replace(b"cut-XX", b"cut-\xe3\x81"))

    *children, root = journaled(shared, spans[0].trace_id)
    assert children == spans[:-1]
    assert attributes_of(root)["note"] == "cut-\ufffd"
    assert shared.value("strings_repaired_total") == before + 1


def test_partial_success_is_spelled_in_json_too(shared):
    answer = shared.post(to_json(request([span("bad", span_id=bytes(8))])), JSON)

    assert (answer.status, answer.json()["partialSuccess"]["rejectedSpans"]) == (200, "1")


@pytest.mark.parametrize(
    ("data", "compression", "code", "reason"),
    [
        (b"\xff\xff\xff", None, "INVALID_ARGUMENT", "undecodable"),
        (nested(200), None, "INVALID_ARGUMENT", "undecodable"),
        (bytes(LIMIT + 1), None, "RESOURCE_EXHAUSTED", "too_large"),
        (bytes(LIMIT + 1), grpc.Compression.Gzip, "RESOURCE_EXHAUSTED", "too_large"),
    ],
    ids=["garbage", "nested", "oversize", "oversize once inflated"],
)
def test_grpc_refuses_for_good_and_counts(shared, data, compression, code, reason):
    before = refusals(shared, reason)
    with pytest.raises(grpc.RpcError) as refusal:
        shared.export(data, compression=compression)

    assert refusal.value.code().name == code
    assert "grpc-status-details-bin" not in dict(refusal.value.trailing_metadata())
    shared.wait_value("requests_refused_total", before + 1, reason=reason)


def json_span(fields):
    return b'{"resourceSpans":[{"scopeSpans":[{"spans":[{%s}]}]}]}' % fields


GZIP = {"content_encoding": "gzip"}
HTTP_REFUSALS = {
    "garbage": (b"\xff\xff", PROTOBUF, {}, 400, "not an OTLP trace request"),
    "nested": (nested(200), PROTOBUF, {}, 400, "nested"),
    "not gzip": (b"plain", PROTOBUF, GZIP, 400, "not valid gzip"),
    "cut gzip": (gzip.compress(b"\x0a\x00")[:-4], PROTOBUF, GZIP, 400, "ends too soon"),
    "cut JSON": (b'{"resourceSpans": [', JSON, {}, 400, "not valid JSON"),
    "JSON array": (b"[]", JSON, {}, 400, "must be a JSON object"),
    "nested JSON": (b"[" * 100_000, JSON, {}, 400, "nested"),
    "base64 id": (json_span(b'"spanId":"7uGbfsPBsXQ="'), JSON, {}, 400, "spanId must be hex"),
    "negative time": (json_span(b'"endTimeUnixNano":-1'), JSON, {}, 400, "endTimeUnixNano"),
    "oversize": (bytes(LIMIT + 1), PROTOBUF, {}, 413, "otlp.max_request_bytes"),
    "oversize in chunks": ([bytes(LIMIT), b"x"], PROTOBUF, {}, 413, "otlp.max_request_bytes"),
    "oversize inflated": (gzip.compress(bytes(LIMIT + 1)), PROTOBUF, GZIP, 413, "200,000 bytes"),
    "oversize repaired": (in_value(field(1, b"\xff" * (LIMIT // 2))), PROTOBUF, {}, 413, "200,000"),
    "form": (b"a=b", "application/x-www-form-urlencoded", {}, 415, "Content-Type"),
    "zstd": (b"", PROTOBUF, {"content_encoding": "zstd"}, 415, "Content-Encoding"),
    "no path": (b"", PROTOBUF, {"path": "/"}, 404, "/v1/traces"),
}


@pytest.mark.parametrize("case", HTTP_REFUSALS)
def test_http_refuses_with_a_status_message_that_names_the_cause(shared, case):
    body, kind, options, status, words = HTTP_REFUSALS[case]
    before = shared.value("requests_refused_total")
    answer = shared.post(body, kind, **options)

    message = answer.json()["message"] if kind == JSON else Status.FromString(answer.data).message
    assert answer.status == status
    assert words in message
    assert "retry-after" not in answer.headers
    assert shared.value("requests_refused_total") == before + 1


@pytest.mark.parametrize("method", ["GET", "PUT", "OPTIONS"])
def test_only_post_is_allowed(shared, method):
    answer = urllib3.request(method, f"http://{shared.http}/v1/traces")

    assert (answer.status, answer.headers["allow"]) == (405, "POST")


def test_a_client_that_asks_first_is_refused_before_it_sends(shared):
    host, port = shared.http.split(":")
    with socket.create_connection((host, int(port)), timeout=30) as client:
        client.sendall(
            b"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
            b"Expect: 100-continue\r\nContent-Length: 999999999999\r\n\r\n"
        )
        assert client.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("signal", ["metrics", "logs"])
def test_another_signal_gets_a_final_error_and_one_log_line(shared, signal):
    before, setting = refusals(shared, "wrong_signal"), f"OTEL_{signal.upper()}_EXPORTER=none"
    method = f"/opentelemetry.proto.collector.{signal}.v1.{signal.title()}Service/Export"
    with grpc.insecure_channel(shared.grpc) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary(method)(b"", timeout=30)

    assert refusal.value.code() is grpc.StatusCode.UNIMPLEMENTED
    assert shared.post(b"", path=f"/v1/{signal}").status == 404
    assert refusals(shared, "wrong_signal") == before + 2
    assert sum(setting in line["message"] for line in shared.events("request_refused")) == 1


def test_a_call_that_runs_out_of_time_is_not_counted_as_too_large(shared):
    before = refusals(shared, "too_large")
    with grpc.insecure_channel(shared.grpc) as channel, pytest.raises(grpc.RpcError) as refusal:
        silent = threading.Event()
        export = channel.stream_unary(f"/{GRPC_SERVICE}/Export")
        export(iter(silent.wait, True), timeout=0.3)
    silent.set()
    shared.export(request(run()))

    assert refusal.value.code() is grpc.StatusCode.DEADLINE_EXCEEDED
    assert refusals(shared, "too_large") == before
