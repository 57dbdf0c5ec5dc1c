"""Relay each request to the one upstream, and show it to the memory hook on the way."""

import contextlib
import json
import logging
from collections.abc import Iterable
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from sidewatch.worker.connection import log
from sidewatch.worker.exchange import Exchange
from sidewatch.worker.hook import MemoryHook, wants_body
from sidewatch.worker.wrap.shells import Shells

MAX_READ_BYTES = 256 * 1024 * 1024
"""Of a body that the hook reads. The API takes far less. Other bodies stream, at any size."""
HEADER_LIMITS: dict[str, Any] = {
    "max_line_size": 128 * 1024,
    "max_field_size": 128 * 1024,
    "max_headers": 1024,
}
"""Above those of the SDKs' own HTTP clients."""
_OF_ONE_CONNECTION = (
    *("Connection", "Keep-Alive", "TE", "Trailer", "Transfer-Encoding", "Upgrade"),
    *("Proxy-Authorization", "Proxy-Connection", "Host", "Expect"),
)


class Proxy:
    def __init__(
        self, base: URL, client: aiohttp.ClientSession, hook: MemoryHook, shells: Shells | None
    ) -> None:
        self._origin, self._client, self._hook, self._shells = base.origin(), client, hook, shells
        # aiohttp's account of a request that it cannot parse quotes the headers.
        silent = logging.Logger("sidewatch.wrap.server", logging.CRITICAL)
        self.server = web.Server(
            self._serve,
            handler_cancellation=True,  # A worker that gives up takes its request with it.
            auto_decompress=False,
            access_log=None,
            logger=silent,
            **HEADER_LIMITS,
        )

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if not request.raw_path.startswith("/"):
            return _refusal("sidewatch wrap relays only to the API, and is no general proxy")
        try:
            return await self._relay(request)
        except Exception as error:
            # Others can quote a header or the proxy's URL, and either can hold a credential.
            plain = isinstance(error, aiohttp.ClientConnectionError | OSError)
            cause = getattr(error, "status", None) or (error if plain else "")
            what = f"{request.method} {request.rel_url.raw_path}"
            log.warning("%s failed: %s %s", what, type(error).__name__, cause)
            # No made-up 502: the worker gets a broken connection, as it would have without wrap.
            if request.transport:
                request.transport.close()
            return web.Response()

    async def _relay(self, request: web.BaseRequest) -> web.StreamResponse:
        headers = _end_to_end(request.headers)
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body: aiohttp.StreamReader | bytes | None = request.content if request.body_exists else None
        parsed = None
        if body and wants_body(request.method, request.raw_path):
            body = await request.clone(client_max_size=MAX_READ_BYTES).read()
            parsed = _json(body)
        exchange = self._hook.begin(request.method, request.raw_path, parsed)
        if exchange.refusal is not None:
            return web.json_response(exchange.refusal, status=400)
        if exchange.body is not None:
            body = json.dumps(exchange.body).encode()
            headers.popall("Content-Length", None)
        with contextlib.ExitStack() as unanswered:
            unanswered.callback(exchange.lost)
            if reason := await self._confine(exchange):
                return _refusal(reason)
            if is_read := exchange.wants_answer or exchange.wants_stream:
                # The worker may accept encodings that cannot be decoded here.
                headers["Accept-Encoding"] = "gzip" if exchange.wants_answer else "identity"
            async with self._client.request(
                request.method,
                URL(f"{self._origin}{request.raw_path}", encoded=True),
                headers=headers,
                data=body,
                allow_redirects=False,
                auto_decompress=is_read,
                **HEADER_LIMITS,
            ) as answer:
                response = self._head(request, answer, is_read)
                if not exchange.wants_answer:
                    unanswered.pop_all()
                    exchange.answered(answer.status, None)
                await response.prepare(request)
                whole = await _copy(answer, response, exchange)
            if exchange.wants_answer:
                unanswered.pop_all()
                exchange.answered(answer.status, _json(whole))
        # The body ends only now, so the worker acts on no answer that the hook has not seen.
        return response

    async def _confine(self, exchange: Exchange) -> str | None:
        if self._shells and exchange.ran_shell:
            self._shells.ran(exchange.ran_shell)
        if self._shells and exchange.starting:
            return await self._shells.starting(*exchange.starting)
        return None

    def _head(
        self, request: web.BaseRequest, answer: aiohttp.ClientResponse, is_read: bool
    ) -> web.StreamResponse:
        headers = _end_to_end(answer.headers, ("Content-Encoding", "Content-Length") * is_read)
        # A worker would take the upstream for another site, and go there with no credential.
        if (location := headers.get("Location", "")).startswith(f"{self._origin}/"):
            headers["Location"] = f"http://{request.host}{location.removeprefix(str(self._origin))}"
        return web.StreamResponse(status=answer.status, reason=answer.reason, headers=headers)


async def _copy(
    answer: aiohttp.ClientResponse, response: web.StreamResponse, exchange: Exchange
) -> bytearray:
    """Each piece goes on as it comes. Returns the whole, if the hook wants that."""
    whole = bytearray()
    async for piece in answer.content.iter_any():
        if exchange.wants_stream and answer.status == 200:
            exchange.streamed(piece)
        if exchange.wants_answer and len(whole) < MAX_READ_BYTES:
            whole += piece
        await response.write(piece)
    return whole


def _end_to_end(headers: CIMultiDictProxy[str], less: Iterable[str] = ()) -> CIMultiDict[str]:
    kept = headers.copy()
    named = ",".join(headers.getall("Connection", ())).split(",")
    for name in (*_OF_ONE_CONNECTION, *named, *less):
        kept.popall(name.strip(), None)
    return kept


def _json(data: bytes | bytearray) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _refusal(message: str) -> web.Response:
    error = {"type": "invalid_request_error", "message": message}
    return web.json_response({"type": "error", "error": error}, status=400)
