"""Relay each request to the one upstream, and show it to the memory hook on the way."""

import contextlib
import json
import logging
import os
import re
import secrets
import time
from collections.abc import Iterable
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from sidewatch.worker.api_requests import error_body
from sidewatch.worker.connection import log
from sidewatch.worker.exchange import Exchange
from sidewatch.worker.hook import MemoryHook, wants_body
from sidewatch.worker.wrap.shells import Shells

MAX_READ_BYTES = 256 * 1024 * 1024
"""The largest body that the hook reads, far above the API's limit. Others stream at any size."""
HEADER_LIMITS: dict[str, Any] = {
    "max_line_size": 128 * 1024,
    "max_field_size": 128 * 1024,
    "max_headers": 1024,
}
"""aiohttp's limits on headers, set above those of the SDKs' own HTTP clients."""
_OF_ONE_CONNECTION = (
    *("Connection", "Keep-Alive", "TE", "Trailer", "Transfer-Encoding", "Upgrade"),
    *("Proxy-Authorization", "Proxy-Connection", "Host", "Expect"),
)


class Proxy:
    """The server that the worker takes for the API.

    Any local process can reach its port, so it serves only paths that start with a random prefix.
    Every SDK keeps the path of ANTHROPIC_BASE_URL, and keeps that variable from the agent's shell.
    """

    def __init__(
        self, base: URL, client: aiohttp.ClientSession, hook: MemoryHook, shells: Shells | None
    ) -> None:
        self._origin, self._client, self._hook, self._shells = base.origin(), client, hook, shells
        self.prefix = f"/{secrets.token_hex(16)}"
        self._open_requests, self._last_answered = 0, time.monotonic()
        self._store_folders: set[str] = set()
        self._has_open_item = False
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

    @property
    def last_busy(self) -> float:
        """When the worker last had a request under way, on the monotonic clock."""
        return time.monotonic() if self._open_requests else self._last_answered

    @property
    def may_have_more_to_save(self) -> bool:
        """Whether a store of the worker's is on disk, or its last work item was not seen to stop.

        A poller hands an item to a child, whose requests and stores may be out of sight.
        """
        return self._has_open_item or any(map(os.path.isdir, self._store_folders))

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if not request.raw_path.startswith("/"):
            return _refusal("sidewatch wrap relays only to the API, and is no general proxy")
        prefix, target = request.raw_path[: len(self.prefix)], request.raw_path[len(self.prefix) :]
        if (
            not (prefix.isascii() and secrets.compare_digest(prefix, self.prefix))
            or target[:1] != "/"
        ):
            message = (
                "sidewatch wrap serves only its worker, at the whole of its ANTHROPIC_BASE_URL"
            )
            return _refusal(message, status=403)
        self._open_requests += 1
        try:
            return await self._relay(request, target)
        except Exception as error:
            # Only a connection error is quoted. Others can show a credential in a header or URL.
            plain = isinstance(error, aiohttp.ClientConnectionError | OSError)
            cause = getattr(error, "status", None) or (error if plain else "")
            what = f"{request.method} {target.partition('?')[0]}"
            log.warning("%s failed: %s %s", what, type(error).__name__, cause)
            # No made-up 502: the worker gets a broken connection, as it would have without wrap.
            if request.transport:
                request.transport.close()
            return web.Response()
        finally:
            self._open_requests -= 1
            self._last_answered = time.monotonic()

    async def _relay(self, request: web.BaseRequest, target: str) -> web.StreamResponse:
        headers = _end_to_end(request.headers)
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body: aiohttp.StreamReader | bytes | None = request.content if request.body_exists else None
        parsed = None
        if body and wants_body(request.method, target):
            body = await request.clone(client_max_size=MAX_READ_BYTES).read()
            parsed = _json(body)
        exchange = self._hook.begin(request.method, target, parsed, request.headers)
        if step := re.search(r"/work/[^/]+/(ack|stop)(\?|$)", target):
            self._has_open_item = step[1] == "ack"
        if exchange.starting:
            _, read_only, read_write = exchange.starting
            on_disk = filter(os.path.isdir, self._store_folders)
            self._store_folders = {*on_disk, *read_only, *read_write}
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
                URL(f"{self._origin}{target}", encoded=True),
                headers=headers,
                data=body,
                allow_redirects=False,
                auto_decompress=is_read,
                **HEADER_LIMITS,
            ) as answer:
                response = self._head(request, answer, is_read)
                exchange.answer_begins(answer.status)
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
        path = headers.get("Location", "").removeprefix(str(self._origin))
        if path.startswith("/") and not path.startswith("//"):
            headers["Location"] = f"http://{request.host}{self.prefix}{path}"
        return web.StreamResponse(status=answer.status, reason=answer.reason, headers=headers)


async def _copy(
    answer: aiohttp.ClientResponse, response: web.StreamResponse, exchange: Exchange
) -> bytearray:
    """Pass an answer on piece by piece. Returns its whole body, if the hook wants that."""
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


def _refusal(message: str, status: int = 400) -> web.Response:
    return web.json_response(error_body(message), status=status)
