"""Costly requests and stalled clients, against a daemon with a cap on its memory and CPU time."""

import contextlib
import gzip
import http.client
import resource
import socket
import threading
from pathlib import Path

import grpc
import pytest
import urllib3

from faults import bombs
from faults.bombs import MIB
from harness.daemon import Daemon
from harness.spans import request, run
from sidewatch.net import http_server
from sidewatch.otlp import grpc_reads
from sidewatch.otlp.messages import GRPC_SERVICE, PROTOBUF

pytestmark = pytest.mark.xdist_group("limits")
MAX_RESIDENT_MIB = 512
QUICK = ("empty envelopes", "empty attributes", "JSON empty spans", "gzip of empty members")


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("limits"), fresh=True) as daemon:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (1536 * MIB,) * 2)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_CPU, (300, 300))
        yield daemon
        assert "Traceback" not in daemon.log(), daemon.log()[-8000:]


def status_of(daemon, body, kind=PROTOBUF, encoding="identity"):
    """Waits long for the answer: the bound is the daemon's CPU time, not the machine's load."""
    headers = {"content-type": kind, "content-encoding": encoding}
    url = f"http://{daemon.http}/v1/traces"
    options = {"body": body, "headers": headers, "timeout": 600, "retries": False}
    return urllib3.request("POST", url, **options).status


def check_still_serving(daemon):
    labels = {"status": "failure", "failure_class": "refusal"}
    before = daemon.value("runs_total", **labels)
    assert status_of(daemon, request(run(failure="refusal")).SerializeToString()) == 200
    daemon.wait(lambda: daemon.value("runs_total", **labels) == before + 1, "a run", 600)
    daemon.export(request(run(failure="refusal")))
    daemon.wait(lambda: daemon.value("runs_total", **labels) == before + 2, "another run")
    with open(f"/proc/{daemon.process.pid}/status") as status:
        [peak] = [int(line.split()[1]) for line in status if line.startswith("VmHWM")]
    assert peak < MAX_RESIDENT_MIB * 1024


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("name", "mib"), [*((name, 4) for name in QUICK), *(long(name, 64) for name in bombs.REFUSED)]
)
def test_a_request_of_too_many_parts_is_refused_for_good(capped, name, mib):
    body, kind, encoding = bombs.REFUSED[name](mib * MIB)
    malformed = name in ("JSON endless string", "gzip with padding")

    assert status_of(capped, body, kind, encoding) == (400 if malformed else 413)
    check_still_serving(capped)


@pytest.mark.parametrize("mib", [65, long(300)])
def test_grpc_stops_inflating_at_the_limit(capped, mib):
    with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        capped.export(bytes(mib * MIB), compression=grpc.Compression.Gzip)
    check_still_serving(capped)


def test_one_span_over_the_limit_of_a_request_is_refused(capped):
    answer = capped.post(bombs.in_scope(b"\x12\x00" * 100_001))

    assert answer.status == 413
    assert b"100,000 spans" in answer.data


@pytest.mark.parametrize("count", [1000, long(100_000)])
@pytest.mark.parametrize("name", bombs.TANGLED)
def test_a_tangled_trace_is_accepted_and_holds_nothing_up(capped, name, count):
    assert status_of(capped, request(bombs.TANGLED[name](count)).SerializeToString()) == 200
    check_still_serving(capped)


def connect(stack, address, data):
    host, port = address.split(":")
    client = stack.enter_context(socket.create_connection((host, int(port)), timeout=30))
    client.sendall(data)
    return client


def upload(length):
    head = "POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-protobuf\r\n"
    return f"{head}Content-Length: {length}\r\n\r\n".encode()


def stall_upload(daemon, stack, length):
    """Send all but the last byte, and wait until it is read and so has claimed its room."""

    def is_read():
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return all(each[4] == "00000000:00000000" for each in sockets if end in each[1:3])

    client = connect(stack, daemon.http, upload(length) + bytes(length - 1))
    end = f"0100007F:{client.getsockname()[1]:04X}"
    daemon.wait(is_read, "the upload to be read")


def test_stalled_http_clients_and_scrapers_lock_nobody_out(capped, stack):
    for _ in range(http_server.MAX_CONNECTIONS + 10):
        connect(stack, capped.http, upload(1000) + b"half")
        connect(stack, capped.metrics, b"GET /metr")
    scraper = connect(stack, capped.metrics, b"")
    scraper.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    scraper.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 200)  # And never reads.

    check_still_serving(capped)
    assert capped.value("dropped_total", reason="http_connection") >= 20


def test_stalled_clients_do_not_cut_off_a_scraper_that_keeps_its_connection(capped, stack):
    def scrape():
        scraper.request("GET", "/healthz")
        return scraper.getresponse().read()

    scraper = http.client.HTTPConnection(capped.metrics, timeout=30)
    stack.callback(scraper.close)
    scrape()
    dropped = capped.value("dropped_total", reason="http_connection") or 0
    for _ in range(http_server.MAX_CONNECTIONS + 10):
        connect(stack, capped.metrics, b"GET /metr")
    capped.wait(lambda: capped.value("dropped_total", reason="http_connection") >= dropped + 10)

    assert b'"ok": true' in scrape()


def test_a_large_upload_that_stalls_leaves_room_for_small_ones_and_frees_its_own(capped):
    large = bombs.field(15, bytes(8 * MIB))
    with contextlib.ExitStack() as stalled:
        stall_upload(capped, stalled, 64 * MIB)
        capped.wait(lambda: capped.post(bombs.field(15, bytes(2 * MIB))).status == 503)
        check_still_serving(capped)

    capped.wait(lambda: capped.post(large).status == 200)


def test_a_compressed_request_needs_room_for_its_inflated_size_and_frees_it(capped):
    def status(mib):
        return status_of(
            capped, gzip.compress(bombs.field(15, bytes(mib * MIB)), 1), encoding="gzip"
        )

    with contextlib.ExitStack() as stalled:
        stall_upload(capped, stalled, 48 * MIB)
        capped.wait(lambda: status(17) == 503)

    capped.wait(lambda: status(33) == 200)
    assert status(33) == 200


@pytest.mark.slow
def test_stalled_grpc_calls_lock_nobody_out(capped, stack):
    channel, silent = stack.enter_context(grpc.insecure_channel(capped.grpc)), threading.Event()
    stack.callback(silent.set)
    export = channel.stream_unary(f"/{GRPC_SERVICE}/Export")
    calls = [export.future(iter(silent.wait, True)) for _ in range(grpc_reads.MAX_CALLS + 1)]

    [evicted, *_] = capped.wait(lambda: [call for call in calls if call.done()])
    assert evicted.code() is grpc.StatusCode.UNAVAILABLE
    check_still_serving(capped)
