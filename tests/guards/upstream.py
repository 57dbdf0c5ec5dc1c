"""An upstream on loopback that answers well, slowly or badly, as the query's `act` says."""

import contextlib
import gzip
import json
import queue
import socket
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

BODY = json.dumps({"data": [], "resources": [], "note": "é" * 50}).encode()


class Upstream(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.requests = []
        """Each as its method, target, headers and body."""
        self.events, self.abandoned = queue.Queue(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        self.server.requests.append((self.command, self.path, self.headers, body))
        [act] = parse_qs(urlsplit(self.path).query).get("act", ["200"])
        with contextlib.suppress(ConnectionError):
            self._answer(int(act)) if act.isdigit() else getattr(self, act)()

    do_GET = do_POST = do_DELETE = do_HEAD = _serve

    def _head(self, status=200, *headers, **named):
        self.send_response(status)
        for name, value in (*headers, *named.items()):
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def _answer(self, status, body=BODY, **named):
        cookies = ("set-cookie", "a=1"), ("set-cookie", "b=2")
        self._head(status, *cookies, content_length=len(body), retry_after=7, **named)
        if self.command != "HEAD":
            self.wfile.write(body)

    def empty(self):
        self._head(204)

    def zipped(self):
        self._answer(200, gzip.compress(BODY), content_encoding="gzip")

    def error_page(self):
        self._answer(200, b"<html>\xff" + b"[" * 100_000)

    def odd_json(self):
        self._answer(200, b'{"data": 7, "resources": [3]}')

    def long_header(self):
        self._answer(200, x_long="x" * 20_000)

    def moved(self):
        self._answer(307, location=f"{self.server.url}/v1/elsewhere")

    def trickle(self):
        self._head(content_length=len(BODY))
        for start in range(0, len(BODY), 120):
            self.wfile.write(BODY[start : start + 120])
            time.sleep(0.2)

    def hang(self):
        self.close_connection = True
        self.connection.settimeout(30)
        if not self.connection.recv(1):
            self.server.abandoned.set()

    def close(self):
        self.close_connection = True

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()
        self.connection.close()

    def garbage(self):
        self.wfile.write(b"SSH-2.0\r\n\r\n")
        self.close()

    def cut_short(self):
        self._head(content_length=len(BODY))
        self.wfile.write(BODY[:10])
        self.close()

    def cut_chunks(self):
        self._head(transfer_encoding="chunked")
        self.wfile.write(b"2\r\n{}\r\n")
        self.reset()

    def stream(self):
        self._head(content_type="text/event-stream", transfer_encoding="chunked")
        while event := self.server.events.get(timeout=30):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
