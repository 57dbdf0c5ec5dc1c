"""An HTTP listener that stalled clients cannot exhaust."""

import asyncio
import contextlib
import errno
import logging
import os
import socket
from collections.abc import Awaitable, Callable
from ssl import SSLContext

from aiohttp import web
from aiohttp.http import HttpProcessingError

from sidewatch.config.tables import Address
from sidewatch.errors import SidewatchError
from sidewatch.metrics.catalog import Catalog

MAX_CONNECTIONS = 256
MAX_HEADERS = 64
IDLE_SECONDS = 120
BODY_SECONDS = 30
CLOSE_SECONDS = 0.25
ACCEPT_AGAIN_SECONDS = 0.1

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Whether to log one of aiohttp's errors. A client that leaves or talks nonsense is none.

    Such a client's bytes, which the error quotes, may hold a token.
    """
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | ConnectionError)


_log = logging.getLogger(__name__)
_log.addFilter(_is_our_fault)


class Listener:
    """Serves one address on the running event loop, from when it is made until it is closed.

    It accepts connections itself, so that the limit also covers those in a TLS handshake.
    """

    def __init__(
        self,
        handler: Handler,
        setting: str,
        address: str,
        metrics: Catalog,
        tls: SSLContext | None = None,
    ) -> None:
        wanted = Address.parse(setting, address)
        sockets = bind(wanted, setting)
        self.address = wanted._replace(port=sockets[0].getsockname()[1])
        self._handler, self._metrics, self._tls = handler, metrics, tls
        self._server = web.Server(
            self._handle,
            logger=_log,
            access_log=None,
            auto_decompress=False,
            max_headers=MAX_HEADERS,
            keepalive_timeout=IDLE_SECONDS,
            # The rest of a refused body is read and thrown away. A client that is cut off while
            # it sends sees a broken connection instead of the answer, and tries again.
            lingering_time=BODY_SECONDS,
        )
        self._unanswered: dict[int, socket.socket] = {}
        self._answered: dict[int, socket.socket] = {}
        """The clients with no answer yet, and the others: by descriptor, longest idle first."""
        self._handshakes: set[asyncio.Task[None]] = set()
        self._accepting = [asyncio.create_task(self._accept(each)) for each in sockets]

    def stop(self) -> None:
        """Take no more connections. Those that are open are still served."""
        for task in self._accepting:
            task.cancel()

    async def close(self) -> None:
        self.stop()
        for client in (*self._unanswered.values(), *self._answered.values()):
            _hang_up(client)
        await self._server.shutdown(CLOSE_SECONDS)

    async def _accept(self, listening: socket.socket) -> None:
        with listening:
            while True:
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(listening)
                except OSError:  # Such as for want of descriptors.
                    await asyncio.sleep(ACCEPT_AGAIN_SECONDS)
                else:
                    self._admit(client)
                    await asyncio.sleep(0)  # An accept that need not wait lets nothing else run.

    def _admit(self, client: socket.socket) -> None:
        """Serve a new client. At the limit, close the longest idle one of the larger group.

        So stalled clients cannot cut off an exporter or a scraper that keeps its connection, and
        idle clients cannot lock out a new one.
        """
        groups = self._unanswered, self._answered = _open(self._unanswered), _open(self._answered)
        if sum(map(len, groups)) >= MAX_CONNECTIONS:
            larger = max(groups, key=len)
            _hang_up(larger.pop(next(iter(larger))))
            self._metrics.dropped.add(("http_connection",))
        self._unanswered[client.fileno()] = client
        self._handshakes.add(task := asyncio.create_task(self._connect(client)))
        task.add_done_callback(self._handshakes.discard)

    async def _connect(self, client: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):  # The client failed the TLS handshake.
            await loop.connect_accepted_socket(self._server, client, ssl=self._tls)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        response = await self._handler(request)
        if connection := request.get_extra_info("socket"):
            fd = connection.fileno()
            if client := self._unanswered.pop(fd, None) or self._answered.pop(fd, None):
                self._answered[fd] = client
        return response


def _open(clients: dict[int, socket.socket]) -> dict[int, socket.socket]:
    return {fd: client for fd, client in clients.items() if client.fileno() >= 0}


def _hang_up(client: socket.socket) -> None:
    """End a connection. Its transport notices, and closes the socket."""
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


def bind(address: Address, setting: str) -> list[socket.socket]:
    """Listen on each IP address of a host, all on one port. The error names the `setting`."""
    host, port = address
    sockets: list[socket.socket] = []
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, _, _, _, (ip, _, *scope) in sorted(set(found)):
            try:
                sockets.append(socket.create_server((ip, port, *scope), family=family))
            except OSError as error:
                # `localhost` also stands for ::1 on a machine that has IPv6 turned off.
                if sockets and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    continue
                raise OSError(error.errno, os.strerror(error.errno or 0)) from error
            sockets[-1].setblocking(False)
            port = sockets[-1].getsockname()[1]
    except OSError as error:
        for each in sockets:
            each.close()
        raise SidewatchError(f"cannot listen on {address} ({setting}): {error.strerror}") from error
    return sockets
