"""One port for the worker's spans, whether its exporter speaks HTTP or gRPC."""

import asyncio
import contextlib
import socket
from typing import TYPE_CHECKING

from aiohttp import web

from sidewatch.config.spans import Otlp
from sidewatch.config.tables import Address
from sidewatch.metrics.catalog import Catalog
from sidewatch.net.http_server import Listener
from sidewatch.otlp.gate import Gate
from sidewatch.otlp.http_receiver import HttpReceiver
from sidewatch.otlp.messages import HTTP_PATH

if TYPE_CHECKING:
    from sidewatch.otlp.grpc_receiver import GrpcReceiver

_HTTP_2 = b"PRI"
"""How every HTTP/2 connection begins: RFC 9113, section 3.4."""


class SpanPort:
    """Relays each connection to the receiver for its protocol.

    Many workers build one kind of exporter whatever OTEL_* says. gRPC's library takes memory, so
    its receiver starts only when a worker does speak it.
    """

    def __init__(self, settings: Otlp, gate: Gate, metrics: Catalog) -> None:
        self._settings, self._gate, self._metrics = settings, gate, metrics
        self._receiver = HttpReceiver(gate)
        self._http = Listener(self._handle, "otlp.http", settings.http, metrics)
        self._grpc: asyncio.Task[GrpcReceiver] | None = None

    async def open(self, listening: socket.socket) -> None:
        self._server = await asyncio.start_server(self._relay, sock=listening)

    async def close(self) -> None:
        self._server.close()
        await self._http.close()
        if self._grpc:
            await (await self._grpc).stop(0)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        """The worker is given a URL with no path, since gRPC exporters cannot take one."""
        return await self._receiver.handle(
            request.clone(rel_url=HTTP_PATH) if request.path == "/" else request
        )

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = OSError, asyncio.IncompleteReadError, asyncio.CancelledError
        with contextlib.suppress(*ends), contextlib.closing(writer):
            start = await reader.readexactly(len(_HTTP_2))
            answers, requests = await asyncio.open_connection(*await self._address_for(start))
            requests.write(start)
            await asyncio.gather(_copy(reader, requests), _copy(answers, writer))

    async def _address_for(self, start: bytes) -> Address:
        if start != _HTTP_2:
            return self._http.address
        self._grpc = self._grpc or asyncio.create_task(self._start_grpc())
        return (await self._grpc).address

    async def _start_grpc(self) -> "GrpcReceiver":
        from sidewatch.otlp.grpc_receiver import GrpcReceiver

        receiver = GrpcReceiver(self._settings, self._gate, self._metrics)
        await receiver.start()
        return receiver


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(target):
        while data := await source.read(65536):
            target.write(data)
            await target.drain()
