"""The baseline: the same work on spans, written the obvious way with the stock libraries.

It does less than sidewatch. It cannot find a trace in its database, forgets open runs and its
forwarding queue when it stops, and knows a repeated span only while its run is open. With a row
for each span in place of one for each request, it can find a trace and stores no span twice.
"""

import json
import logging
import queue
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from prometheus_client import Counter, Histogram, start_http_server

from bench import rules

SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
COUNTS = (1, 2, 3, 5, 8, 13, 20, 30, 50, 100, 250)
PARENTS = {
    "agent.cycle": "agent.run",
    "agent.plan": "agent.cycle",
    "agent.tool_call": "agent.cycle",
    "agent.observe": "agent.cycle",
}
TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE batches (id INTEGER PRIMARY KEY, received REAL, payload BLOB);
CREATE TABLE spans (trace_id BLOB, span_id BLOB, span BLOB, PRIMARY KEY (trace_id, span_id));
CREATE TABLE runs (trace_id TEXT PRIMARY KEY, task_id TEXT, ended REAL, body TEXT);
CREATE INDEX runs_by_task ON runs (task_id);
CREATE INDEX runs_by_end ON runs (ended);
"""

SPANS = Counter("sidewatch_spans_received", "")
VIOLATIONS = Counter("sidewatch_convention_violations", "", ["rule", "attribute"])
ADVICE = Counter("sidewatch_convention_advice", "", ["attribute"])
RUNS = Counter("sidewatch_runs", "", ["status", "failure_class"])
TOOL_CALLS = Counter("sidewatch_tool_calls", "", ["tool", "status"])
TOKENS = Counter("sidewatch_tokens", "", ["model", "kind"])
RUN_SECONDS = Histogram("sidewatch_run_duration_seconds", "", ["status"], buckets=SECONDS)
RUN_CYCLES = Histogram("sidewatch_run_cycles", "", ["status"], buckets=COUNTS)
CYCLE_SECONDS = Histogram("sidewatch_cycle_duration_seconds", "", buckets=SECONDS)
TOOL_SECONDS = Histogram("sidewatch_tool_duration_seconds", "", ["tool"], buckets=SECONDS)


@dataclass
class Span:
    name: str
    parent_id: bytes
    start: float
    end: float
    failed: bool
    attributes: dict


def value_of(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [value_of(item) for item in value.array_value.values]
    return getattr(value, kind) if kind else None


def report(trace_id, rule, attribute):
    VIOLATIONS.labels(rule, attribute).inc()
    logging.warning("%s: %s %s", trace_id.hex(), rule, attribute)


def count(span):
    attributes = span.attributes
    if span.name == "agent.cycle":
        CYCLE_SECONDS.observe(span.end - span.start)
    elif span.name == "agent.tool_call":
        tool = attributes.get("tool.name", "unknown")
        TOOL_CALLS.labels(tool, "error" if span.failed else "ok").inc()
        TOOL_SECONDS.labels(tool).observe(span.end - span.start)
    elif span.name == "agent.plan":
        model = attributes.get("gen_ai.request.model", "unknown")
        for kind in ("input", "output"):
            if tokens := attributes.get(f"gen_ai.usage.{kind}_tokens"):
                TOKENS.labels(model, kind).inc(tokens)


def close_run(trace_id, root, spans):
    cycles = [span for span in spans.values() if span.name == "agent.cycle"]
    plans = [span for span in spans.values() if span.name == "agent.plan"]
    tools = [span for span in spans.values() if span.name == "agent.tool_call"]
    if sorted(cycle.attributes.get("cycle.index", -1) for cycle in cycles) != [*range(len(cycles))]:
        report(trace_id, "cycle_gap", "cycle.index")
    if root.attributes.get("run.cycle_count") != len(cycles):
        report(trace_id, "cycle_count_mismatch", "run.cycle_count")
    for cycle in cycles:
        if not (
            cycle.failed or cycle.attributes.keys() & {"cycle.action_type", "cycle.terminated"}
        ):
            report(trace_id, "attribute_missing", "cycle.action_type")
    for span in spans.values():
        parent = spans.get(span.parent_id)
        if parent and parent.name != PARENTS.get(span.name, parent.name):
            report(trace_id, "span_misplaced", "")
    status = root.attributes.get("result.status", "unknown")
    if status == "failure":
        for plan in plans:
            for key in {"plan.context", "plan.response"} - plan.attributes.keys():
                ADVICE.labels(key).inc()
    failure_class = root.attributes.get("result.failure_class", "")
    RUN_SECONDS.labels(status).observe(root.end - root.start)
    RUN_CYCLES.labels(status).observe(len(cycles))
    RUNS.labels(status, failure_class).inc()
    failed_tools = [tool.attributes.get("tool.name") for tool in tools if tool.failed]
    summary = {
        "status": status,
        "failure_class": failure_class,
        "task_kind": root.attributes.get("task.kind"),
        "started": root.start,
        "cycles": len(cycles),
        "failed_tool": failed_tools[-1] if failed_tools and status == "failure" else None,
        "tools": sorted({tool.attributes.get("tool.name", "unknown") for tool in tools}),
        "input_tokens": sum(p.attributes.get("gen_ai.usage.input_tokens", 0) for p in plans),
        "output_tokens": sum(p.attributes.get("gen_ai.usage.output_tokens", 0) for p in plans),
    }
    return trace_id.hex(), root.attributes.get("task.id"), root.end, json.dumps(summary)


class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self, database, storage):
        self.storage = storage
        self.db = sqlite3.connect(database, check_same_thread=False)
        self.db.executescript(TABLES)
        self.lock, self.outbox = threading.Lock(), queue.Queue()
        self.traces, self.roots = {}, {}

    def Export(self, request, context):
        with self.lock, self.db:
            for resource in request.resource_spans:
                for scope in resource.scope_spans:
                    for message in scope.spans:
                        self.take(message)
                    SPANS.inc(len(scope.spans))
                    if self.storage == "spans":
                        rows = [(s.trace_id, s.span_id, s.SerializeToString()) for s in scope.spans]
                        self.db.executemany("INSERT OR IGNORE INTO spans VALUES (?, ?, ?)", rows)
            if self.storage == "requests":
                row = time.time(), request.SerializeToString()
                self.db.execute("INSERT INTO batches (received, payload) VALUES (?, ?)", row)
        self.outbox.put(request)
        return trace_service_pb2.ExportTraceServiceResponse()

    def take(self, message):
        trace_id, span_id = message.trace_id, message.span_id
        trace = self.traces.setdefault(trace_id, {})
        if len(trace_id) != 16 or len(span_id) != 8 or span_id in trace:
            return
        span = trace[span_id] = Span(
            message.name,
            message.parent_span_id,
            message.start_time_unix_nano / 1e9,
            message.end_time_unix_nano / 1e9,
            message.status.code == Status.STATUS_CODE_ERROR,
            {pair.key: value_of(pair.value) for pair in message.attributes},
        )
        if found := rules.violations(span.name, span.attributes):
            message.attributes.add(key=rules.VIOLATIONS_KEY).value.string_value = str(found)
            for rule, attribute in found:
                report(trace_id, rule, attribute)
        count(span)
        if span.name == "agent.run":
            self.roots[trace_id] = time.monotonic(), span

    def close_runs(self, settle_seconds):
        while True:
            time.sleep(0.25)
            with self.lock, self.db:
                for trace_id, (came, root) in list(self.roots.items()):
                    if time.monotonic() - came < settle_seconds:
                        break
                    del self.roots[trace_id]
                    row = close_run(trace_id, root, self.traces.pop(trace_id))
                    self.db.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?)", row)

    def forward(self, address):
        backend = trace_service_pb2_grpc.TraceServiceStub(grpc.insecure_channel(address))
        while True:
            backend.Export(self.outbox.get(), wait_for_ready=True)


def main(address, metrics, backend, database, settle_seconds, storage):
    receiver, server = Receiver(database, storage), grpc.server(ThreadPoolExecutor(8))
    host, port = metrics.split(":")
    start_http_server(int(port), host)
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(receiver, server)
    server.add_insecure_port(address)
    server.start()
    threading.Thread(target=receiver.forward, args=(backend,), daemon=True).start()
    receiver.close_runs(float(settle_seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
