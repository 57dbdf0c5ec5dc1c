"""Exporters on a slow link all get their spans through within their own timeout."""

import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

EXPORTERS, BYTES_PER_SECOND = 16, 4_000_000 / 8


def carry(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(16384):
            time.sleep(len(data) / BYTES_PER_SECOND)
            target.sendall(data)


def export_over_a_slow_link(address):
    host, port = address.split(":")
    span = TracerProvider().get_tracer("test").start_span("step", attributes={"text": "x" * 10**6})
    span.end()
    with socket.create_server(("127.0.0.1", 0)) as link, ThreadPoolExecutor(1) as pool:
        exporter = OTLPSpanExporter(f"http://127.0.0.1:{link.getsockname()[1]}")
        result = pool.submit(exporter.export, [span])
        link.settimeout(30)
        with link.accept()[0] as near, socket.create_connection((host, int(port))) as far:
            for ends in ((near, far), (far, near)):
                threading.Thread(target=carry, args=ends, daemon=True).start()
            outcome = result.result()
            exporter.shutdown()
            return outcome


def test_sixteen_stock_grpc_exporters_each_send_a_megabyte_at_four_megabits(shared):
    with ThreadPoolExecutor(EXPORTERS) as pool:
        results = list(pool.map(export_over_a_slow_link, [shared.grpc] * EXPORTERS))

    assert results == [SpanExportResult.SUCCESS] * EXPORTERS
    assert shared.value("requests_refused_total") == 0
