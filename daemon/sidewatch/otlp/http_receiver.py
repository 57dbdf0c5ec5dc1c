"""OTLP over HTTP, in protobuf and JSON."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2

from sidewatch.net.http_server import BODY_SECONDS
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.gate import OTHER_SIGNALS, Answer, Gate
from sidewatch.otlp.messages import HTTP_PATH, JSON, PROTOBUF
from sidewatch.otlp.refusals import (
    Overloaded,
    Refusal,
    TooLarge,
    WrongMediaType,
    WrongMethod,
    WrongRoute,
    WrongSignal,
)

_COMPRESSIONS = ("gzip", "x-gzip", "deflate")


class HttpReceiver:
    """Answers the requests to the OTLP/HTTP port, and passes each export to the gate."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def handle(self, request: web.BaseRequest) -> web.Response:
        try:
            self._check_head(request)
            answer = await self._submit(request)
        except Refusal as refusal:
            answer = refusal
        if not isinstance(answer, Refusal):
            return _response(request, answer)
        self._gate.refused(answer)
        status = status_pb2.Status(code=code_pb2.Code.Value(answer.grpc_code), message=str(answer))
        response = _response(request, status)
        response.set_status(answer.http_status)
        response.headers.update(answer.http_headers)
        return response

    def _check_head(self, request: web.BaseRequest) -> None:
        self._gate.authenticate(request.headers.get("Authorization", ""))
        if (signal := request.path.rpartition("/")[2]) in OTHER_SIGNALS:
            raise WrongSignal(signal)
        if request.path != HTTP_PATH:
            raise WrongRoute(f"send traces to {HTTP_PATH}")
        if request.method != "POST":
            raise WrongMethod(f"send traces to {HTTP_PATH} with POST")
        if request.content_type not in (PROTOBUF, JSON):
            raise WrongMediaType(f"Content-Type must be {PROTOBUF} or {JSON}")
        if _encoding(request) not in ("identity", "", *_COMPRESSIONS):
            raise WrongMediaType("Content-Encoding must be gzip or deflate, or left out")
        _check_size(request.content_length or 0, self._gate)

    async def _submit(self, request: web.BaseRequest) -> Answer:
        is_json, is_gzip = request.content_type == JSON, _encoding(request) in _COMPRESSIONS
        async with read_body(request, self._gate) as data:
            return await asyncio.shield(self._gate.submit(Body(data, is_json, is_gzip)))


@contextlib.asynccontextmanager
async def read_body(request: web.BaseRequest, gate: Gate) -> AsyncIterator[bytes]:
    """Read a body. Room is claimed for each part as it comes, and held until the block ends."""
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, held = [], 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.content.iter_any():
                _check_size(held + len(chunk), gate)
                gate.reserve(len(chunk), held)
                held += len(chunk)
                chunks.append(chunk)
        chunks[:] = [b"".join(chunks)]
        yield chunks[0]
    except TimeoutError:
        raise Overloaded("the request was too slow to arrive; try again") from None
    finally:
        chunks.clear()  # A traceback may keep this frame until the next collection.
        gate.release(held)


def _check_size(size: int, gate: Gate) -> None:
    if size > gate.max_request_bytes:
        raise TooLarge(gate.max_request_bytes)


def _encoding(request: web.BaseRequest) -> str:
    return request.headers.get("Content-Encoding", "identity").strip().lower()


def _response(request: web.BaseRequest, message: Message) -> web.Response:
    """Encode a message as the request was encoded."""
    if request.content_type == JSON:
        text = json_format.MessageToJson(message, indent=None)
        return web.Response(body=text.encode(), content_type=JSON)
    return web.Response(body=message.SerializeToString(), content_type=PROTOBUF)
