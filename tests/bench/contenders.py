"""The receivers, each a process of its own, and a checked round of traffic through one."""

import contextlib
import importlib.util
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import urllib3

from bench import load, rules
from harness.daemon import Daemon, environment, free_address
from harness.waiting import wait_for

SETTLE_SECONDS = 1.0
"""A tenth of the default, so that a round does not spend most of its time waiting."""
PATIENCE = 120


def cpu_seconds(pid):
    """User and system time of all threads, to the nanosecond; see clock_getcpuclockid(3)."""
    return time.clock_gettime(~pid << 3 | 2)


def mebibytes(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class Round(NamedTuple):
    cpu_seconds: float
    waits: list[float]


class Contender:
    forwards = checks = True
    metrics = None
    settle_seconds = SETTLE_SECONDS

    def __init__(self, stack):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sw-bench-")))
        self.sink, self.address = stack.enter_context(load.Sink()), free_address()
        self._stack, self._owed = stack, Counter()

    def _spawn(self, *command, **variables):
        log = self._stack.enter_context((self.folder / "log").open("wb"))
        env = environment(PYTHONPATH=str(Path(__file__).parents[1]), **variables)
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=env)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        self.pid = process.pid

    def round(self, traffic):
        """The clock stops when the last span is forwarded and the last run is closed."""
        streams, before = traffic.lap(), cpu_seconds(self.pid)
        waits = load.send(self.address, streams)
        self.finish(traffic.totals)
        spent = cpu_seconds(self.pid) - before
        forwarded = self.sink.take()
        if self.forwards:
            sent = [request for stream in streams for request in stream]
            assert load.ids_in(forwarded) == load.ids_in(sent), "not every span was forwarded once"
        if self.checks:
            assert load.flagged_in(forwarded) == traffic.totals["convention_violations_total"]
        return Round(spent, waits)

    def finish(self, totals):
        if self.metrics:
            self._owed += totals
            deadline = time.monotonic() + PATIENCE
            time.sleep(self.settle_seconds)  # No run can close sooner, and a scrape costs CPU.
            while (counted := self._scrape()) != self._owed:
                assert time.monotonic() < deadline, f"counted {counted}, not {self._owed}"
        if self.forwards:
            spans = totals["spans_received_total"]
            wait_for(lambda: self.sink.spans >= spans, "the forwarded spans", PATIENCE)

    def _scrape(self):
        time.sleep(0.3)
        text = urllib3.request("GET", f"http://{self.metrics}/metrics", timeout=60).data.decode()
        counted = Counter()
        for name, value in re.findall(r"^sidewatch_(\w+).* (\S+)$", text, re.M):
            if name in self._owed:
                counted[name] += float(value)
        return counted


class Sidewatch(Contender):
    name = "sidewatch"

    def __init__(self, stack, settle_seconds=SETTLE_SECONDS, **settings):
        super().__init__(stack)
        self.settle_seconds = settle_seconds
        self.daemon = Daemon(
            self.folder,
            runs={"settle_seconds": settle_seconds},
            forward=[{"endpoint": f"http://{self.sink.address}"}],
            **settings,
        )
        stack.enter_context(self.daemon)
        self.address, self.metrics = self.daemon.grpc, self.daemon.metrics
        self.pid = self.daemon.process.pid


class Earlier(Sidewatch):
    """Another checkout of sidewatch, with this one's libraries."""

    name, checkout = "the earlier checkout", None

    def __init__(self, stack):
        super().__init__(stack, fresh=True, env={"PYTHONPATH": str(self.checkout / "daemon")})


class Plain(Contender):
    name, storage = "plain receiver", "requests"

    def __init__(self, stack):
        super().__init__(stack)
        self.metrics = free_address()
        places = self.address, self.metrics, self.sink.address, self.folder / "plain.db"
        self._spawn(sys.executable, "-m", "bench.plain", *places, SETTLE_SECONDS, self.storage)


class PlainWithRows(Plain):
    name, storage = "plain, a row for each span", "spans"


class Floor(Contender):
    name = "gRPC alone"
    forwards = checks = False

    def __init__(self, stack):
        super().__init__(stack)
        self._spawn(sys.executable, "-m", "bench.floor", self.address)


class Collector(Contender):
    """The OpenTelemetry Collector, with checks, span metrics and a queue on disk."""

    name = "OpenTelemetry Collector"
    program = Path(__file__).parents[2] / ".venv" / "otelcol" / "otelcol"

    def __init__(self, stack):
        super().__init__(stack)
        self._metrics_sink, self._sent = stack.enter_context(load.MetricsSink()), 0
        self._spawn(
            self.program,
            f"--config={Path(__file__).with_name('otelcol') / 'config.yaml'}",
            ADDRESS=self.address,
            FOLDER=str(self.folder),
            BACK_END=self.sink.address,
            METRICS_BACK_END=self._metrics_sink.address,
        )

    def finish(self, totals):
        super().finish(totals)
        self._sent += totals["spans_received_total"]
        wait_for(lambda: self._metrics_sink.spans == self._sent, "the span metrics", PATIENCE)


class Rotel(Contender):
    name = "Rotel, forward only"
    checks = False

    def __init__(self, stack):
        super().__init__(stack)
        options = {
            "otlp-grpc-endpoint": self.address,
            "otlp-http-endpoint": free_address(),
            "otlp-exporter-endpoint": f"http://{self.sink.address}",
            "otlp-exporter-compression": "none",
            "pid-file": self.folder / "pid",
        } | ({"otlp-with-trace-processor": rules.__file__} if self.checks else {})
        agent = Path(importlib.util.find_spec("rotel").origin).with_name("rotel-agent")
        self._spawn(agent, "start", *(f"--{name}={value}" for name, value in options.items()))


class RotelWithChecks(Rotel):
    name = "Rotel, Python checks"
    checks = True


@contextlib.contextmanager
def running(*kinds):
    with contextlib.ExitStack() as stack:
        yield [kind(stack) for kind in kinds]
