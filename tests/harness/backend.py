"""An OTLP back end on loopback, which a test can take down, slow down or have refuse."""

import contextlib
import gzip
import itertools
import os
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from sidewatch.otlp.messages import GRPC_SERVICE, Request, spans_of

# A port is picked well before it is bound, so each test process takes its own, in turn.
_FIRST_PORT = 10_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw10")[2:]) % 11 * 2000
_turns = itertools.count(secrets.randbelow(2000))


def free_port():
    """Below the ephemeral ports, so that no connection takes it while its server is down."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", _FIRST_PORT + next(_turns) % 2000))
            return probe.getsockname()[1]


class Backend:
    """It is down until `start`. `answer`, if set, is asked first about each request.

    For gRPC it gets the call's context, and may abort it or return a response. For HTTP it gets
    the handler, and may return a status and headers.
    """

    def __init__(self, protocol="grpc", max_bytes=4 * 1024 * 1024):
        self.protocol, self.port, self._max_bytes = protocol, free_port(), max_bytes
        self.payloads, self.headers, self.answer = [], [], None
        self._server = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def settings(self, **more):
        return {"endpoint": f"http://127.0.0.1:{self.port}", "protocol": self.protocol, **more}

    def spans(self):
        return [span for data in list(self.payloads) for span in spans_of(Request.FromString(data))]

    def span_ids(self):
        return {span.span_id for span in self.spans()}

    def start(self):
        self._server = self._grpc() if self.protocol == "grpc" else self._http()
        return self

    def stop(self):
        server, self._server = self._server, None
        if server and self.protocol == "grpc":
            server.stop(0).wait()
        elif server:
            server.shutdown()
            server.server_close()

    def _grpc(self):
        def export(data, context):
            self.headers.append(dict(context.invocation_metadata()))
            response = self.answer and self.answer(context)
            self.payloads.append(data)
            return response or b""

        options = [("grpc.max_receive_message_length", self._max_bytes)]
        server = grpc.server(ThreadPoolExecutor(4), options=options)
        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(GRPC_SERVICE, methods)]
        )
        server.add_insecure_port(f"127.0.0.1:{self.port}")
        server.start()
        return server

    def _http(self):
        backend = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                data = self.rfile.read(int(self.headers["content-length"]))
                backend.headers.append({k.lower(): v for k, v in self.headers.items()})
                if self.headers["content-encoding"] == "gzip":
                    data = gzip.decompress(data)
                status, headers = (backend.answer and backend.answer(self)) or (200, {})
                status = 413 if len(data) > backend._max_bytes else status
                if status == 200:
                    backend.payloads.append(data)
                self.send_response(status)
                for name, value in {"content-length": "0", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server
