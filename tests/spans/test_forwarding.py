"""From the journal to real back ends, by OTLP's rules for retries."""

import email.utils
import io
import socket
import threading
import time

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from faults.bombs import field
from harness.backend import Backend
from harness.spans import attributes_of, ids_of, request, run, span
from harness.waiting import wait_for
from sidewatch.config import toml_files
from sidewatch.config.export import Forward
from sidewatch.export import senders
from sidewatch.export.forwarder import Forwarder
from sidewatch.journal.spans import SpanReader
from sidewatch.otlp.messages import Request, Response, key_value

HTTP = "http/protobuf"
both_protocols = pytest.mark.parametrize("protocol", ["grpc", HTTP])


def settings_for(backend, **more):
    return toml_files.convert(backend.settings(**more), Forward, "forward")


@pytest.fixture
def serve(stack):
    return lambda *args, **options: stack.enter_context(Backend(*args, **options)).start()


@pytest.fixture
def forward(pipeline, stack):
    """Forwards all that the journal holds."""

    def forward(backend, **more):
        reader, settings = SpanReader.open(pipeline.folder), settings_for(backend, **more)
        forwarder = Forwarder(settings, reader, pipeline.metrics, pipeline.reporter)
        stack.callback(forwarder.stop)
        forwarder.start()
        wait_for(lambda: forwarder.position == pipeline.journal.last_batch, "the forwarder")

    return forward


def refusing(protocol, times, code, status):
    left = iter(range(times))

    def answer(call):
        if next(left, None) is None:
            return None
        return call.abort(grpc.StatusCode[code], "no") if protocol == "grpc" else (status, {})

    return answer


def big_run(*sizes):
    root = span("invoke_agent")
    return [*(span("step", root, {"text": "x" * size}) for size in sizes), root]


@both_protocols
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_batches_arrive_in_order_with_their_headers(
    pipeline, serve, forward, protocol, compression
):
    backend, first, second = serve(protocol), run(), run()
    pipeline.send(first)
    pipeline.send(second)
    forward(backend, headers={"X-Tenant": "blue"}, compression=compression)

    assert backend.spans() == first + second
    [headers] = backend.headers
    assert headers["x-tenant"] == "blue"
    assert headers["user-agent"].startswith("sidewatch/")
    assert (headers.get("content-encoding") == "gzip") == (
        (protocol, compression) == (HTTP, "gzip")
    )
    assert pipeline.value("forward_spans_total") == 20


def test_foreign_spans_arrive_byte_for_byte(pipeline, serve, forward):
    backend = serve()
    data = field(15, b"later") + request([span("SELECT", None, {"rows": 2})]).SerializeToString()
    pipeline.send(data)
    forward(backend)

    assert backend.payloads == [data]


def test_unknown_fields_outlast_repair_redaction_and_splitting(build, serve, stack):
    pipeline, backend = build(conventions={"redact": ["secret"]}), serve()
    made = request(run(root={"run.cycle_count": "3", "secret": "x"}))
    resource = made.resource_spans[0]
    scope = resource.scope_spans[0]
    root = scope.spans[-1]
    parts = [made, resource, resource.resource, scope, root, root.attributes[0], root.events.add()]
    marks = [b"\xfa\x07\x06mark-%d" % number for number in range(len(parts))]
    for part, mark in zip(parts, marks, strict=True):
        part.MergeFromString(mark)
    pipeline.send(made.SerializeToString())
    settings, reader = (
        settings_for(backend, max_request_bytes=1024),
        SpanReader.open(pipeline.folder),
    )
    forwarder = Forwarder(settings, reader, pipeline.metrics, pipeline.reporter)
    stack.callback(forwarder.finish)
    while forwarder.position < pipeline.journal.last_batch:
        forwarder.step()

    assert len(backend.payloads) > 1
    assert attributes_of(backend.spans()[-1])["run.cycle_count"] == 3
    assert [mark for mark in marks if mark not in backend.payloads[-1]] == []


@both_protocols
@pytest.mark.parametrize("limit", [4_000_000, 64_000_000], ids=["limit known", "limit learned"])
def test_six_1_mb_spans_and_a_root_fit_through_a_4_mib_limit(
    pipeline, serve, forward, protocol, limit
):
    backend, spans = serve(protocol), big_run(*[1_000_000] * 6)
    pipeline.send(spans)
    forward(backend, max_request_bytes=limit)

    assert [each.span_id for each in backend.spans()] == [each.span_id for each in spans]
    assert all(
        Request.FromString(p).resource_spans[0].resource.attributes for p in backend.payloads
    )


@both_protocols
def test_a_5_mb_span_costs_only_itself(pipeline, serve, forward, protocol):
    backend, spans = serve(protocol), big_run(10, 5_000_000, 10)
    pipeline.send(spans)
    forward(backend)

    assert backend.span_ids() == ids_of(spans) - {spans[1].span_id}
    assert pipeline.value("forward_dropped_spans_total", reason="too_large") == 1


def test_a_resource_that_alone_is_over_the_limit_is_not_repeated_for_each_span(
    pipeline, serve, forward
):
    backend, made = serve(), request(big_run(*[1] * 50))
    made.resource_spans[0].resource.attributes.append(key_value("big", "x" * 5000))
    pipeline.send(made.SerializeToString())
    forward(backend, max_request_bytes=4096)

    assert (len(backend.payloads), len(backend.spans())) == (1, 51)


def test_a_spent_quota_is_not_tried_span_by_span(pipeline, serve, forward):
    backend = serve()
    backend.answer = refusing("grpc", 1000, "RESOURCE_EXHAUSTED", None)
    pipeline.send(big_run(*[1000] * 199))
    forward(backend)

    assert len(backend.headers) == 7
    assert pipeline.value("forward_dropped_spans_total") == 200


@both_protocols
def test_a_passing_failure_is_retried(pipeline, serve, forward, protocol):
    backend, spans = serve(protocol), run()
    backend.answer = refusing(protocol, 2, "UNAVAILABLE", 503)
    pipeline.send(spans)
    forward(backend)

    assert backend.spans() == spans
    assert pipeline.value("forward_retries_total") == 2


@both_protocols
def test_a_final_refusal_drops_one_request_and_counts_it(pipeline, serve, forward, protocol):
    backend, kept = serve(protocol), run()
    backend.answer = refusing(protocol, 1, "INVALID_ARGUMENT", 500)
    pipeline.send(run())
    pipeline.send(kept)
    forward(backend, max_request_bytes=3000)

    assert backend.spans() == kept
    assert pipeline.value("forward_dropped_spans_total", reason="refused") == 10


def test_a_partial_success_is_counted_and_not_retried(pipeline, serve, forward):
    backend, partial = serve(), {"rejected_spans": 3, "error_message": "too old"}
    backend.answer = lambda _: Response(partial_success=partial).SerializeToString()
    pipeline.send(run())
    forward(backend)

    assert len(backend.payloads) == 1
    assert pipeline.value("forward_spans_total") == 7
    assert pipeline.value("forward_dropped_spans_total", reason="refused") == 3


@pytest.fixture
def ask(serve, stack):
    """Gives a function that has a back end answer in some way, and says how that was read."""

    def connect(protocol):
        backend = serve(protocol)
        sender = senders.sender(settings_for(backend))
        stack.callback(sender.close)

        def ask(answer):
            backend.answer = answer
            return sender.send(b"")

        return ask

    return connect


def test_exactly_the_grpc_codes_that_otlp_lists_and_a_refused_credential_are_retried(ask):
    send, failures = ask("grpc"), set(grpc.StatusCode) - {grpc.StatusCode.OK}
    retried = {c.name for c in failures if send(refusing("grpc", 1, c.name, None)).kind == "retry"}

    listed = "CANCELLED DEADLINE_EXCEEDED ABORTED OUT_OF_RANGE UNAVAILABLE DATA_LOSS"
    assert retried == {*listed.split(), "UNAUTHENTICATED", "PERMISSION_DENIED"}


def test_resource_exhausted_is_retried_with_retry_info_after_its_delay(ask):
    status = status_pb2.Status(code=8)
    status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": 7}))

    def throttle(call):
        call.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "slow down")

    answer = ask("grpc")(throttle)
    assert (answer.kind, answer.wait) == ("retry", 7)


def test_exactly_the_http_statuses_that_otlp_lists_and_a_refused_credential_are_retried(ask):
    send, statuses = ask(HTTP), [307, 400, 401, 403, 404, 408, 413, 429, *range(500, 506)]
    retried = [s for s in statuses if send(refusing(HTTP, 1, None, s)).kind == "retry"]

    assert retried == [401, 403, 429, 502, 503, 504]


def test_retry_after_is_read_as_seconds_or_as_a_date(ask):
    send, in_an_hour = ask(HTTP), email.utils.formatdate(time.time() + 3600, usegmt=True)
    waits = [
        send(lambda _, text=text: (429, {"retry-after": text})).wait
        for text in ("7", in_an_hour, "soon")
    ]

    assert waits == [7, pytest.approx(3600, abs=300), 0]


def test_a_disconnect_with_no_reply_is_retried(ask):
    def hang_up(handler):
        handler.connection.shutdown(socket.SHUT_RDWR)
        handler.wfile = io.BytesIO()

    assert ask(HTTP)(hang_up).kind == "retry"


def test_a_slow_back_end_holds_up_nobody_and_findings_go_along(start, serve, stack):
    slow, quick, released = serve(), serve(HTTP), threading.Event()
    stack.callback(released.set)
    slow.answer = lambda _: released.wait() and None
    daemon = start(forward=[slow.settings(timeout_seconds=600), quick.settings()])
    spans = run(root={"task.kind": None})
    for each in spans:
        daemon.export(request([each]))

    daemon.wait(lambda: len(quick.spans()) == len(spans) + 1)
    assert slow.payloads == []
    [finding], carrier, root = daemon.findings(), quick.spans()[-1], spans[-1]
    assert (carrier.trace_id, carrier.parent_span_id) == (root.trace_id, root.span_id)
    assert carrier.name == "sidewatch.finding attribute_missing"
    assert attributes_of(carrier)["sidewatch.finding.id"] == finding["id"]
    daemon.wait(
        lambda: daemon.value("forward_backlog_batches", destination=f"127.0.0.1:{slow.port}")
    )

    released.set()
    daemon.wait_value("forward_backlog_batches", 0)
    assert slow.spans() == quick.spans()


def test_a_new_destination_starts_at_the_end_unless_it_replaces_one_that_was_behind(
    start, serve, backend
):
    added, replacement, early, late = serve(), serve(), run(), run()
    daemon = start(forward=[backend.settings()])
    daemon.export(request(early))
    daemon.kill()
    daemon.configure(forward=[backend.settings(), added.settings()])
    daemon.start().export(request(late))
    daemon.wait(lambda: added.spans() == late)
    daemon.kill()
    daemon.configure(forward=[replacement.settings(), added.settings()])

    daemon.start().wait(lambda: replacement.spans() == early + late)
