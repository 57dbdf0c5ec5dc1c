"""Many large requests at once keep the daemon within the memory that its units give it."""

import contextlib
import gzip
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from faults.bombs import MIB
from faults.test_limits import check_still_serving, status_of
from harness.daemon import Daemon
from harness.spans import request, span
from sidewatch.otlp.grpc_reads import CHECK_SECONDS, SLOW_CHECKS
from sidewatch.otlp.messages import GRPC_SERVICE
from tracing.made_up import token

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("limits")]


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path, fresh=True) as daemon:
        yield daemon


def texts(*values):
    return request([span("step", None, {"text": value}) for value in values]).SerializeToString()


def is_accepted(address, body, compression=None):
    """Export over a connection of its own. A refusal must be one that exporters retry."""
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        export = channel.unary_unary(f"/{GRPC_SERVICE}/Export")
        code = export.future(body, timeout=600, compression=compression).code()
    assert code.name in ("OK", "UNAVAILABLE")
    return code.name == "OK"


def carry(source, target, pause=lambda: None):
    with contextlib.suppress(OSError):
        passed = 0
        while passed < 32 * 1024 and (data := source.recv(4096)):
            target.sendall(data)
            passed += len(data)
        pause()
        while data := source.recv(MIB):
            target.sendall(data)


def is_accepted_after_a_pause(address, body, pause):
    """Export over a link that calls `pause` once the first 32 KiB have passed."""
    host, port = address.split(":")
    with socket.create_server(("127.0.0.1", 0)) as link, ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(is_accepted, f"127.0.0.1:{link.getsockname()[1]}", body)
        link.settimeout(60)
        with link.accept()[0] as near, socket.create_connection((host, int(port))) as far:
            for ends in ((near, far, pause), (far, near)):
                threading.Thread(target=carry, args=ends, daemon=True).start()
            return accepted.result()


@pytest.mark.parametrize("how", ["grpc", "gzip", "mixed"])
def test_twelve_of_the_largest_requests_at_once_stay_within_the_bound(daemon, how):
    def send(number):
        body = texts(*["word " * 200_000] * 62)
        ready.wait()
        if how == "mixed" and number % 2:
            return status_of(daemon, body) == 200
        return is_accepted(daemon.grpc, body, grpc.Compression.Gzip if how == "gzip" else None)

    ready = threading.Barrier(12)
    with ThreadPoolExecutor(12) as pool:
        assert any(list(pool.map(send, range(12))))
    check_still_serving(daemon)


@pytest.mark.parametrize("encoding", [None, "identity", "gzip"])
@pytest.mark.parametrize(("senders", "mib"), [(24, 60), (200, 8)])
def test_slow_senders_that_speed_up_together_stay_within_the_bound(daemon, senders, mib, encoding):
    """With an encoding, they do so just as the costliest request comes over HTTP."""

    def pause():
        paused.append(True)
        resume.wait(60)

    body, paused, resume = texts("x" * mib * MIB), [], threading.Event()
    costliest = texts("word " * (63 * MIB // 5) + token())
    if encoding == "gzip":
        costliest = gzip.compress(costliest, 1)
    with ThreadPoolExecutor(senders) as pool:
        sends = [
            pool.submit(is_accepted_after_a_pause, daemon.grpc, body, pause) for _ in range(senders)
        ]
        daemon.wait(lambda: len(paused) == senders, "every sender's start")
        time.sleep(CHECK_SECONDS * (SLOW_CHECKS + 2 * senders))  # Nothing shows that all now read.
        threading.Timer(0.2, resume.set).start()
        posted = encoding and status_of(daemon, costliest, encoding=encoding) == 200
        assert any([*(send.result() for send in sends), posted])
    check_still_serving(daemon)
