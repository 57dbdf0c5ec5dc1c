"""/metrics, /healthz and /readyz."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from tornado.iostream import StreamClosedError
from tornado.web import Application, RequestHandler

from sidewatch.metrics.catalog import Catalog


class Status(NamedTuple):
    ok: bool
    details: dict[str, Any]


def application(
    metrics: Catalog,
    health: Callable[[], Status],
    readiness: Callable[[], Status],
    on_scrape: Callable[[float], None],
) -> Application:
    """`on_scrape` is told when a scrape began, once all of it has been sent."""
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)

    class Scrape(RequestHandler):
        async def get(self) -> None:
            encode, content_type = choose_encoder(self.request.headers.get("Accept", ""))
            self.set_header("Content-Type", content_type)
            began = time.monotonic()
            with contextlib.suppress(StreamClosedError):
                await self.finish(encode(registry))
                on_scrape(began)

    class Probe(RequestHandler):
        def get(self, name: str) -> None:
            status = health() if name == "healthz" else readiness()
            self.set_status(200 if status.ok else 503)
            self.finish({"ok": status.ok, **status.details})

        head = get

    return Application([("/metrics", Scrape), ("/(healthz|readyz)", Probe)])
