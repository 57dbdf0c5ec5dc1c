"""/metrics, /healthz and /readyz."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from sidewatch.metrics.catalog import Catalog


class Status(NamedTuple):
    ok: bool
    details: dict[str, Any]


class Probes:
    """Answers the requests to the metrics port."""

    def __init__(
        self,
        metrics: Catalog,
        health: Callable[[], Status],
        readiness: Callable[[], Status],
        on_scrape: Callable[[float], None],
    ) -> None:
        """`on_scrape` is told when a scrape began, once all of it has been sent."""
        self._registry = CollectorRegistry()
        self._registry.register(metrics)
        ProcessCollector(registry=self._registry)
        self._checks = {"/healthz": health, "/readyz": readiness}
        self._on_scrape = on_scrape

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if request.path not in ("/metrics", *self._checks):
            return web.Response(status=404, text="This port serves /metrics, /healthz and /readyz.")
        if request.method not in ("GET", "HEAD"):
            return web.Response(status=405, headers={"Allow": "GET, HEAD"})
        if check := self._checks.get(request.path):
            ok, details = check()
            return web.json_response({"ok": ok, **details}, status=200 if ok else 503)
        return await self._scrape(request)

    async def _scrape(self, request: web.BaseRequest) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        began = time.monotonic()
        response = web.Response(body=encode(self._registry), headers={"Content-Type": content_type})
        await response.prepare(request)
        await response.write_eof()
        if request.method == "GET":
            self._on_scrape(began)
        return response
