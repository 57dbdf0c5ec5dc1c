"""Back ends as they are found: slow, under a path of their own, or behind a proxy."""

import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from google.rpc.status_pb2 import Status

from harness.backend import Backend, free_port
from harness.spans import ids_of, run, span
from harness.waiting import wait_for
from sidewatch.config.export import Forward
from sidewatch.export import senders
from sidewatch.export.forwarder import Forwarder
from sidewatch.findings.records import Finding
from sidewatch.journal.spans import SpanReader
from sidewatch.otlp import finding_spans
from spans.pipeline import Pipeline

HTTP = "http/protobuf"
PAGE = b"<!doctype html><title>Sign in</title>"


class Site(ThreadingHTTPServer):
    """Answers each request, also as a proxy, with what `answer` makes of its path."""

    def __init__(self):
        site, self.seen, self.answer = self, [], lambda path: (200, "", b"")

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"] or 0))
                site.seen.append((self.command, self.path, self.headers["proxy-authorization"]))
                status, kind, body = site.answer(self.path)
                self.send_response(status)
                self.send_header("content-type", kind)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_CONNECT = do_POST

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"


@pytest.fixture
def site():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


def send(endpoint, protocol=HTTP, times=1, **more):
    sender = senders.sender(Forward(endpoint=endpoint, protocol=protocol, **more))
    answers = [sender.send(b"") for _ in range(times)]
    sender.close()
    return answers[-1]


def forwarder_of(pipeline, backend, stack, **more):
    settings, reader = Forward(**backend.settings(**more)), SpanReader.open(pipeline.folder)
    forwarder = Forwarder(settings, reader, pipeline.metrics, pipeline.reporter)
    stack.callback(forwarder.stop)
    return forwarder


@pytest.mark.parametrize("protocol", ["grpc", HTTP])
def test_a_request_that_times_out_is_made_smaller(tmp_path, stack, protocol):
    pipeline, backend = stack.enter_context(Pipeline(tmp_path)), Backend(protocol)
    taken = []

    class Slowly(list):
        def append(self, data):
            time.sleep(0.6) if len(data) > 300_000 else taken.append(data)

    backend.payloads = Slowly()
    stack.enter_context(backend).start()
    spans = [span("step", None, {"text": "x" * 10_000}) for _ in range(100)]
    pipeline.send(spans)
    forwarder = forwarder_of(pipeline, backend, stack, timeout_seconds=0.3)
    forwarder.start()

    wait_for(lambda: forwarder.position == pipeline.journal.last_batch, "the backlog", 15)
    backend.payloads = taken
    assert backend.span_ids() == ids_of(spans)
    assert pipeline.value("forward_dropped_spans_total") == 0


def test_at_a_stop_findings_go_ahead_of_a_backlog(tmp_path, stack, backend):
    pipeline = stack.enter_context(Pipeline(tmp_path))
    for _ in range(5):
        pipeline.send(run())
    found = Finding(id="ab" * 8, time=1, rule="bypass_write", severity="critical", message="m")
    with pipeline.journal.transaction():
        pipeline.journal.add_batch(finding_spans.encode([found]), 1, {}, time.time())
    forwarder = forwarder_of(pipeline, backend.start(), stack, max_request_bytes=4000)
    assert forwarder.unsent() == 51

    forwarder.hurry()
    forwarder.start()

    wait_for(lambda: forwarder.unsent() == 0, "the backlog")
    assert backend.spans()[0].name == "sidewatch.finding bypass_write"
    assert len(backend.span_ids()) == 51


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("", "/v1/traces"),
        ("/otlp/", "/otlp/v1/traces"),
        ("/otlp/v1/traces", "/otlp/v1/traces"),
        ("/v2/trace/otlp?tenant=a", "/v2/trace/otlp?tenant=a"),
    ],
)
def test_a_path_of_its_own_is_used_as_it_is(site, given, used):
    assert send(site.url + given).kind == "accepted"
    assert [path for _, path, _ in site.seen] == [used]


def test_spans_wait_while_nothing_is_at_a_path_of_its_own(site):
    site.answer = lambda _: (404, "", b"")
    answer = send(f"{site.url}/otlp")

    assert (answer.kind, "end it with /" in answer.detail) == ("retry", True)
    assert [path for _, path, _ in site.seen] == ["/otlp"]
    assert send(f"{site.url}/otlp/").kind == "refused"


@pytest.mark.parametrize(
    ("kind", "body", "outcome", "rejected"),
    [
        ("text/html; charset=utf-8", PAGE, "retry", 0),
        ("text/plain", b"\n" + PAGE, "retry", 0),
        ("text/html", b"OK", "accepted", 0),
        ("application/json", b'{"partialSuccess": {"rejectedSpans": "2"}}', "accepted", 2),
        ("application/json", b'["queued"]', "accepted", 0),
    ],
)
def test_a_web_page_is_no_receipt(site, kind, body, outcome, rejected):
    site.answer = lambda _: (200, kind, body)
    answer = send(site.url)

    assert (answer.kind, answer.rejected) == (outcome, rejected)
    assert ("web page" in answer.detail) == (outcome == "retry")


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/x-protobuf", Status(code=3, message="no such tenant").SerializeToString()),
        ("application/json", b'{"message": "no such tenant"}'),
        ("text/plain", b"no such tenant\n"),
    ],
)
def test_the_back_ends_own_words_are_kept(site, kind, body):
    site.answer = lambda _: (400, kind, body)

    assert "no such tenant" in send(site.url).detail


def test_a_credential_that_the_back_end_quotes_is_left_out(site):
    token = secrets.token_hex(16)
    site.answer = lambda _: (401, "text/plain", f"bad token {token}".encode())
    detail = send(site.url, headers={"authorization": f"Bearer {token}"}).detail

    assert "bad token" in detail
    assert token not in detail


@pytest.mark.parametrize("protocol", ["grpc", HTTP])
def test_the_proxy_of_the_environment_is_used_unless_no_proxy_says(site, monkeypatch, protocol):
    site.answer, target = lambda _: (502, "", b""), f"127.0.0.1:{free_port()}"
    for name in ("https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", site.url.replace("//", "//user:word@"))

    answer = send(f"https://{target}", protocol)
    assert (answer.kind, "word" in answer.detail) == ("retry", False)
    assert site.seen[0] == ("CONNECT", target, "Basic dXNlcjp3b3Jk")

    monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.1")
    other = f"127.0.0.1:{free_port()}"
    send(f"https://{other}", protocol)
    assert other not in [path for _, path, _ in site.seen]
