"""OTLP over HTTP, in protobuf and JSON."""

import asyncio
import contextlib
import sys

from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2
from tornado.http1connection import HTTP1Connection
from tornado.web import Application, RequestHandler, stream_request_body

from sidewatch.otlp.decoding import Body
from sidewatch.otlp.gate import OTHER_SIGNALS, Answer, Gate
from sidewatch.otlp.messages import HTTP_PATH, JSON, PROTOBUF
from sidewatch.otlp.refusals import (
    Refusal,
    TooLarge,
    WrongMediaType,
    WrongMethod,
    WrongRoute,
    WrongSignal,
)

_COMPRESSIONS = ("gzip", "x-gzip", "deflate")


def application(gate: Gate) -> Application:
    return Application([(".*", _Export, {"gate": gate})])


@stream_request_body
class _Export(RequestHandler):
    def initialize(self, gate: Gate) -> None:
        self._gate = gate
        self._chunks: list[bytes] = []
        self._held = 0
        self._refusal: Refusal | None = None
        headers = self.request.headers
        self._media_type = headers.get("Content-Type", "").partition(";")[0].strip().lower()
        self._encoding = headers.get("Content-Encoding", "identity").strip().lower()

    def prepare(self) -> None:
        assert isinstance(self.request.connection, HTTP1Connection)
        # Tornado's own limit would answer 400, where OTLP asks for 413.
        self.request.connection.set_max_body_size(sys.maxsize)
        try:
            self._check_head()
        except Refusal as refusal:
            self._refusal = refusal
            if "Expect" in self.request.headers:
                self._refuse(refusal)

    def data_received(self, chunk: bytes) -> None:
        # A refused body is read and thrown away. A client that is cut off while it sends
        # sees a broken connection instead of the answer, and tries again.
        if self._refusal:
            return
        try:
            self._check_size(self._held + len(chunk))
            self._gate.reserve(len(chunk), self._held)
        except Refusal as refusal:
            self._refusal = refusal
            self.on_finish()
        else:
            self._held += len(chunk)
            self._chunks.append(chunk)

    async def post(self) -> None:
        answer = self._refusal or await self._submit()
        if isinstance(answer, Refusal):
            self._refuse(answer)
        else:
            self._answer(answer)

    def _submit(self) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Answer] = loop.create_future()

        def deliver(answer: Answer) -> None:
            with contextlib.suppress(RuntimeError):  # The daemon has stopped.
                loop.call_soon_threadsafe(future.set_result, answer)

        packed = self._encoding in _COMPRESSIONS
        body = Body(b"".join(self._chunks), self._media_type == JSON, packed)
        self._chunks.clear()
        self._gate.submit(body, deliver)
        return asyncio.shield(future)

    get = put = delete = patch = options = post

    def on_finish(self) -> None:
        self._gate.release(self._held)
        self._held, self._chunks = 0, []

    def on_connection_close(self) -> None:
        super().on_connection_close()
        if self._chunks:
            self.on_finish()

    def _check_head(self) -> None:
        request = self.request
        self._gate.authenticate(request.headers.get("Authorization", ""))
        if (signal := request.path.rpartition("/")[2]) in OTHER_SIGNALS:
            raise WrongSignal(signal)
        if request.path != HTTP_PATH:
            raise WrongRoute(f"send traces to {HTTP_PATH}")
        if request.method != "POST":
            raise WrongMethod(f"send traces to {HTTP_PATH} with POST")
        if self._media_type not in (PROTOBUF, JSON):
            raise WrongMediaType(f"Content-Type must be {PROTOBUF} or {JSON}")
        if self._encoding not in ("identity", "", *_COMPRESSIONS):
            raise WrongMediaType("Content-Encoding must be gzip or deflate, or left out")
        if (length := request.headers.get("Content-Length", "")).isdecimal():
            self._check_size(int(length[:20]))

    def _check_size(self, size: int) -> None:
        if size > self._gate.max_request_bytes:
            raise TooLarge(self._gate.max_request_bytes)

    def _refuse(self, refusal: Refusal) -> None:
        self._gate.refused(refusal)
        self.set_status(refusal.http_status)
        for name, value in refusal.http_headers.items():
            self.set_header(name, value)
        self._answer(
            status_pb2.Status(code=code_pb2.Code.Value(refusal.grpc_code), message=str(refusal))
        )

    def _answer(self, message: Message) -> None:
        if self._media_type == JSON:
            self.set_header("Content-Type", JSON)
            self.finish(json_format.MessageToJson(message, indent=None))
        else:
            self.set_header("Content-Type", PROTOBUF)
            self.finish(message.SerializeToString())
