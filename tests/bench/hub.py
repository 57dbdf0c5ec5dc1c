"""What `wrap --hub` costs a sandbox, and how many sandboxes one hub takes."""

import contextlib
import http.server
import re
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import msgspec

from bench.contenders import cpu_seconds, mebibytes
from bench.results import in_turn, percentile
from guards.wrapping import variables
from harness.daemon import PROGRAM, Daemon
from hub.by_hand import EXPORTING, Sandbox, mount, run
from sidewatch.hub import parcel
from sidewatch.otlp.messages import Request, spans_of
from worker_rig import Rig, Store

SANDBOXES, CALL_SECONDS, LOAD_SECONDS, GONE = 1000, 5, 20, 100_000
ADDRESSES = 200
"""The senders come from this many loopback addresses, as a hub limits the new ones from each."""


def measure(effort, results):
    with tempfile.TemporaryDirectory(prefix="sw-hub-") as name:
        folder = Path(name)
        with _recording() as (url, parcels):
            _start(url, effort, results)
            recorded = _session(folder, url, parcels, results)
        with Daemon(folder / "busy", fresh=True, memory={"root": []}) as hub:
            _at_once(hub, recorded, effort, results)


def come_and_go(effort, results):
    """Each sender has a host name and a store of its own, a run, and a mount that ends."""

    def visit(number):
        sandbox, store = Sandbox(f"sandbox-{number}"), f"customer-{number}"
        fields = {"mounts": [mount(store=store, store_id=store, ended=time.time())]}
        fields["runs"] = [run(trace_id=secrets.token_hex(16), session_id=f"sesn_{number}")]
        fields["samples"] = [
            parcel.Sample("sidewatch_memory_files", (store,), (1,)),
            parcel.Sample("sidewatch_memory_local_changes_total", (store, "create"), (1,)),
        ]
        _post(hub, sandbox, sandbox.pack(**fields, is_last=True), number)

    total, marks = effort.of(GONE), []
    with (
        tempfile.TemporaryDirectory(prefix="sw-hub-") as folder,
        Daemon(folder, fresh=True, memory={"root": []}) as hub,
        ThreadPoolExecutor(32) as pool,
    ):
        for numbers in (range(total // 4), range(total // 4, total)):
            list(pool.map(visit, numbers))
            series = len(re.findall(r"^sidewatch_", hub.scrape(), re.M))
            marks.append((mebibytes(hub.process.pid, "VmRSS"), series))
    (early, early_series), (late, late_series) = marks
    results.target(
        f"A hub after {total // 4:,} and {total:,} sandboxes",
        "flat",
        f"{early:.0f} and {late:.0f} MiB; {early_series} and {late_series} series",
        late < early * 1.1 and late_series <= early_series,
    )


@contextlib.contextmanager
def _recording():
    """A stand-in for a hub, which keeps the parcels."""
    parcels = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            parcels.append(parcel.decode(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(msgspec.json.encode(parcel.Receipt(0)))

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", parcels
        server.shutdown()


def _start(url, effort, results):
    """The CPU time that wrap and its helper have taken when the worker's command begins."""

    def before_the_worker(flags):
        script = "read -r keeper _ </proc/$PPID/schedstat; echo $keeper; read -r _"
        command = [*PROGRAM, "wrap", *flags, "--", "sh", "-c", script]
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with subprocess.Popen(command, env=variables(), **pipes) as process:
            keeper = int(process.stdout.readline())
            own = int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0])
        return (keeper + own) / 1e9

    plain, with_hub = map(median, in_turn([(), ("--hub", url)], effort.rounds, before_the_worker))
    result = f"{with_hub:.2f} s of CPU; {plain:.2f} s without `--hub`"
    results.target("`wrap --hub`: the worker starts later by", "0.5 s", result, with_hub <= 0.5)


def _session(folder, url, parcels, results):
    """Measure the memory of a real session, and return the parcels of one of its tool calls."""
    files = {f"/{number}.md": secrets.token_hex(500) for number in range(100)}
    stores = [Store("policy", "read_only", files), Store("notes", "read_write", files)]
    prefix = [*PROGRAM, "wrap", "--hub", url, "--undo", "--hold-secrets", "--", *EXPORTING]
    with Rig(folder / "memory", prefix=prefix, timeout=240) as rig, rig.session(stores) as session:
        for number in range(10):
            session.tool("bash", command=f"echo {number} >> {session.path('notes', 'n.md')}")
        time.sleep(CALL_SECONDS)
        first = len(parcels)
        session.tool("bash", command=f"echo last >> {session.path('notes', 'n.md')}")
        time.sleep(CALL_SECONDS)
        recorded, pid = parcels[first:], rig.process.pid
        helpers = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        # The helpers share the interpreter's and libc's pages with wrap, which are counted there.
        size = mebibytes(pid, "VmHWM") + sum(mebibytes(each, "RssAnon") for each in helpers)
    results.target("`wrap --hub`: peak memory, with gRPC", "90 MiB", f"{size:.0f} MiB", size < 90)
    return recorded


def _at_once(hub, recorded, effort, results):
    """Each sandbox repeats the recorded parcels, with ids of its own, on a fixed schedule."""
    count, seconds = effort.of(SANDBOXES), max(CALL_SECONDS, effort.of(LOAD_SECONDS))
    sandboxes = [Sandbox(f"sandbox-{number}") for number in range(count)]
    calls = [
        [sandbox.pack(**_anew(each)) for each in recorded]
        for _ in range(seconds // CALL_SECONDS)
        for sandbox in sandboxes
    ]

    def call(number):
        due = began + number * CALL_SECONDS / count
        time.sleep(max(0, due - time.monotonic()))
        for body in calls[number]:
            _post(hub, sandboxes[number % count], body, number % count)
        return time.monotonic() - due

    pid, began = hub.process.pid, time.monotonic()
    before = cpu_seconds(pid)
    with ThreadPoolExecutor(64) as pool:
        delays = list(pool.map(call, range(len(calls))))
    share, size = (cpu_seconds(pid) - before) / seconds, mebibytes(pid, "VmHWM")
    assert hub.value("tool_calls_total") == len(calls)
    results.target(
        f"A hub with {count:,} sandboxes, each writing a memory every {CALL_SECONDS} s",
        "one core, 512 MiB",
        f"{share:.0%} of a core, {size:.0f} MiB; p99 delay {percentile(delays, 0.99):.2f} s",
        share < 1 and size < 512,
    )


def _anew(sent):
    """The fields of a recorded parcel, with new ids for its changes and spans."""
    fields, request = msgspec.structs.asdict(sent), Request.FromString(sent.spans)
    for span in spans_of(request):
        span.span_id = secrets.token_bytes(8)
    changes = [msgspec.json.decode(each) | {"id": secrets.token_hex(8)} for each in sent.changes]
    copies = {sha256: data + secrets.token_hex(8).encode() for sha256, data in sent.copies.items()}
    del fields["host"], fields["number"]
    return fields | {"spans": request.SerializeToString(), "changes": changes, "copies": copies}


def _post(hub, sandbox, body, number):
    host, port = hub.http.split(":")
    headers = sandbox.headers() | {"host": host, "content-length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    source = f"127.0.1.{number % ADDRESSES + 1}", 0
    with socket.create_connection((host, int(port)), 60, source) as connection:
        connection.sendall(f"POST {parcel.PATH} HTTP/1.1\r\n{head}\r\n".encode() + body)
        answer = connection.makefile("rb").read()
    assert answer.endswith(b'{"left_out":0,"why":""}'), answer
