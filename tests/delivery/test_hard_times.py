"""The daemon when its log, its disk, its senders or its back ends let it down."""

import contextlib
import fcntl
import json
import os
import resource
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import urllib3

from faults.bombs import MIB, field
from harness import processes
from harness.backend import free_port
from harness.daemon import Daemon, environment
from harness.spans import request, run, span, to_json
from harness.waiting import wait_for
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp.messages import GRPC_SERVICE
from sidewatch.runtime.log import Outlet
from sidewatch.runtime.threads import Loop
from tracing.made_up import token

WATCHED = {"read_only": ["policy"], "settle_seconds": 0.05}


def mount(daemon, files=1):
    store = daemon.root / "policy"
    store.mkdir()
    (store / ".anthropic-memory-store").write_text("version 1\nmemstore_01")
    for number in range(files):
        (store / f"{number}.md").write_text("30 days\n")
    daemon.wait_value("memory_bytes", 8 * files, store="policy")
    return store


def bypass(daemon, file):
    before = daemon.value("memory_bypass_writes_total") or 0
    with file.open("a") as opened:
        opened.write("always\n")
    daemon.wait_value("memory_bypass_writes_total", before + 1)


def peak_mib(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def test_watching_goes_on_when_nobody_reads_the_log(tmp_path, stack):
    daemon, (reading, writing) = Daemon(tmp_path, memory=WATCHED), os.pipe()
    stack.callback(daemon.close)
    log = stack.enter_context(open(reading))  # noqa: SIM115
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    command = [*daemon.program, "run", "--config", daemon.config]
    how = {"kind": "daemon", "modules": ["sidewatch.app"], "env": environment()}
    daemon.process = processes.start(command, stderr=writing, **how)
    os.close(writing)
    started = next(line for line in map(json.loads, log) if line["event"] == "started")
    daemon.grpc, daemon.metrics = started["grpc"], started["metrics"]
    store = mount(daemon, files=15)

    for number in range(15):
        bypass(daemon, store / f"{number}.md")

    assert daemon.get("/healthz").status == 200
    assert daemon.stop() == 0


def test_lines_that_find_no_room_are_counted_and_owned_up_to():
    (reading, writing), dropped = os.pipe(), []
    outlet = Outlet(writing, lambda: dropped.append(1), max_bytes=1000)
    for _ in range(2000):
        outlet.write("x" * 99)

    with open(reading) as log:
        lines = [log.readline() for _ in range(2000 - len(dropped))]
        assert dropped
        assert set(lines) == {"x" * 99 + "\n"}
        assert outlet.take_dropped() == len(dropped)
    outlet.close(0)


def test_a_loop_outlives_an_error_in_its_recovery():
    steps = []

    class Clumsy(Loop):
        def step(self):
            steps.append(1)
            raise ValueError

        def recover(self):
            raise ValueError

    loop = Clumsy("clumsy", Catalog(10))
    loop.start()
    wait_for(lambda: len(steps) > 1 or loop.ended)
    assert not loop.ended
    loop.stop()
    wait_for(lambda: loop.ended)  # Or its last lines land in the next test's output.


def test_a_journal_that_cannot_be_written_is_never_shown_as_clean(start):
    daemon = start(memory=WATCHED)
    store = mount(daemon)
    # No file can grow past this, as on a full disk. The log is shorter.
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (8192, resource.RLIM_INFINITY))

    bypass(daemon, store / "0.md")

    daemon.wait(lambda: "journal is behind" in daemon.cli("findings"), "the warning")
    assert "1 finding" in daemon.cli("changes")
    assert daemon.stop() == 0
    [warning] = daemon.events("stopped_with_backlog")
    assert warning["unsaved"]["findings"] == 1
    assert "could not save" in daemon.start().cli("findings")


def test_a_stop_counts_what_it_could_not_send(start, backend):
    pager = {"endpoint": f"http://127.0.0.1:{free_port()}", "link_wait_seconds": 0}
    daemon = start(memory=WATCHED, forward=[backend.settings(name="down")], alertmanager=pager)
    daemon.export(request(run()))
    bypass(daemon, mount(daemon) / "0.md")

    assert daemon.stop() == 0

    [warning] = daemon.events("stopped_with_backlog")
    assert warning["unsent"] == {"spans for down": 11, "alerts": 1}
    assert "spans for down (11)" in warning["message"]
    backend.start()
    daemon.start().wait(lambda: len(backend.span_ids()) == 11)


def test_doctor_says_that_a_restart_is_pending(daemon, backend):
    daemon.reload(forward=[backend.start().settings()])
    assert "forward takes a restart" in daemon.cli("doctor", status=1)

    daemon.reload(forward=[])
    assert "takes a restart" not in daemon.cli("doctor")


def test_the_limit_on_open_files_is_raised(start):
    daemon = start(prefix=["prlimit", "--nofile=256:4096"])

    assert resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE) == (4096, 4096)


def test_deflate_is_taken_and_a_cancelled_call_is_not_too_large(daemon):
    body = zlib.compress(request(run()).SerializeToString())
    assert daemon.post(body, content_encoding="deflate").status == 200
    daemon.export(request(run()), compression=grpc.Compression.Deflate)
    assert daemon.value("spans_received_total") == 20

    with grpc.insecure_channel(daemon.grpc) as channel:
        silent = threading.Event()
        call = channel.stream_unary(f"/{GRPC_SERVICE}/Export").future(iter(silent.wait, True))
        channel.unary_unary(f"/{GRPC_SERVICE}/Export")(b"", timeout=30)  # So the first has come.
        call.cancel()
        silent.set()
        daemon.wait_value("requests_refused_total", 1)
    assert daemon.value("requests_refused_total", reason="too_large") == 0


@pytest.mark.parametrize(
    ("limit", "size", "most"), [(16, 15, 320), pytest.param(64, 60, 512, marks=pytest.mark.long)]
)
@pytest.mark.slow
def test_a_burst_of_the_largest_requests_fits_the_pods_memory(start, limit, size, most):
    daemon = start(otlp={"max_request_bytes": limit * MIB}, fresh=limit == 64)
    text = field(1, b"text") + field(2, field(1, b"x" * size * MIB))

    def send(number):
        ids = field(1, os.urandom(16)) + field(2, os.urandom(8))
        data = field(1, field(2, field(2, ids + field(9, text))))
        options = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(daemon.grpc, options) as channel:

            def taken():
                with contextlib.suppress(grpc.RpcError, urllib3.exceptions.HTTPError):
                    if number % 6 == 0:
                        return daemon.post(data).status == 200
                    return channel.unary_unary(f"/{GRPC_SERVICE}/Export")(data, 30) == b""

            wait_for(taken, "room", 100)

    with ThreadPoolExecutor(12) as senders:
        list(senders.map(send, range(12)))

    assert peak_mib(daemon) < most
    assert daemon.value("spans_received_total") == 12


@pytest.mark.long
@pytest.mark.parametrize(
    ("mib", "character", "status"), [(63, "あ", 200), (31, "😀", 200), (63, "😀", 413)]
)
def test_one_long_text_in_json_fits_the_pods_memory(start, mib, character, status):
    daemon, body = start(fresh=True), to_json(request([span("step", None, {"text": "TEXT"})]))
    body = body.replace(b"TEXT", b"x" * mib * MIB + character.encode())

    assert daemon.post(body, "application/json").status == status
    assert peak_mib(daemon) < 512


@pytest.mark.long
def test_one_long_text_with_a_secret_fits_the_pods_memory(start):
    daemon, text = start(fresh=True), f"{'x' * 63 * MIB} 😀 {token()}"

    daemon.export(request([span("step", None, {"text": text})]))

    assert peak_mib(daemon) < 512
