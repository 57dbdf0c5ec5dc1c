"""An HTTP listener that stalled clients cannot exhaust."""

import asyncio
import contextlib
from ssl import SSLContext
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.netutil import bind_sockets
from tornado.web import Application

from sidewatch.config.tables import Address
from sidewatch.errors import SidewatchError
from sidewatch.metrics.catalog import Catalog

MAX_CONNECTIONS = 256
IDLE_SECONDS = 120
BODY_SECONDS = 30
CLOSE_SECONDS = 0.25


class Listener(HTTPServer):
    address: Address
    metrics: Catalog
    streams: list[IOStream]

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        self.streams = [held for held in self.streams if not held.closed()]
        if len(self.streams) >= MAX_CONNECTIONS:
            # Closing the oldest, not the newest, keeps idle clients from locking out a scrape.
            self.streams.pop(0).close()
            self.metrics.dropped.add(("http_connection",))
        self.streams.append(stream)
        super().handle_stream(stream, address)

    async def close(self) -> None:
        """A request that is still under way when the event loop ends is logged as a crash."""
        self.stop()
        for stream in self.streams:  # Tornado closes them in turn, and waits for each.
            stream.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.close_all_connections(), CLOSE_SECONDS)


def listen(
    application: Application,
    setting: str,
    address: str,
    metrics: Catalog,
    tls: SSLContext | None = None,
) -> Listener:
    host, port = Address.parse(setting, address)
    try:
        sockets = bind_sockets(port, host)
    except OSError as error:
        raise SidewatchError(f"cannot listen on {address} ({setting}): {error.strerror}") from error
    application.settings["log_function"] = lambda _: None
    listener = Listener(
        application,
        ssl_options=tls,
        idle_connection_timeout=IDLE_SECONDS,
        body_timeout=BODY_SECONDS,
        max_body_size=64 * 1024,
    )
    listener.address = Address(host, sockets[0].getsockname()[1])
    listener.metrics, listener.streams = metrics, []
    listener.add_sockets(sockets)
    return listener
