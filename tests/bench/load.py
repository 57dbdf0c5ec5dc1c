"""Both ends of a receiver: the senders, and the back end that it forwards to."""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from bench import floor, rules
from bench.traffic import SCOPE
from harness.daemon import free_address
from sidewatch.otlp.messages import GRPC_SERVICE, SlimRequest

METRICS_SERVICE = "opentelemetry.proto.collector.metrics.v1.MetricsService"


def send(address, streams):
    """Each sender has a connection, and waits for each answer. Returns how long each took."""

    def sender(requests):
        waits = []
        with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            export = channel.unary_unary(f"/{GRPC_SERVICE}/Export")
            for request in requests:
                began = time.perf_counter()
                export(request, timeout=120, wait_for_ready=True)
                waits.append(time.perf_counter() - began)
        return waits

    with ThreadPoolExecutor(len(streams)) as pool:
        return [wait for waits in pool.map(sender, streams) for wait in waits]


def _scopes(payload):
    """Those of the traffic. sidewatch also forwards its findings as spans."""
    resources = SlimRequest.FromString(payload).resource_spans
    return [scope for each in resources for scope in each.scope_spans if scope.scope.name == SCOPE]


def ids_in(payloads):
    return sorted(
        span.trace_id + span.span_id
        for payload in payloads
        for scope in _scopes(payload)
        for span in scope.spans
    )


def flagged_in(payloads):
    return sum(payload.count(rules.VIOLATIONS_KEY.encode()) for payload in payloads)


class Sink:
    """It only counts while a round is on, and keeps the requests to be checked after it."""

    def __init__(self):
        self.address, self.keeps = free_address(), True
        self._counts, self._payloads = [], []
        self._server = floor.serve(self.address, self._export)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()

    @property
    def spans(self):
        return sum(self._counts)

    def take(self):
        payloads, self._payloads, self._counts = self._payloads, [], []
        return payloads

    def _export(self, payload, _):
        if self.keeps:
            self._payloads.append(payload)
        self._counts.append(sum(len(scope.spans) for scope in _scopes(payload)))
        return b""


class MetricsSink:
    """The back end for the Collector's span metrics. `spans` is how many those have counted."""

    def __init__(self):
        self.address, self.spans = free_address(), 0
        self._server = floor.serve(self.address, self._export, METRICS_SERVICE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()

    def _export(self, payload, _):
        self.spans = sum(
            point.count
            for resource in ExportMetricsServiceRequest.FromString(payload).resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
            for point in metric.histogram.data_points
        )
        return b""
