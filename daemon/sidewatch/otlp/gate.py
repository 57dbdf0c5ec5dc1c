"""What the gRPC and HTTP receivers share: the token, the bound on memory, and the counting."""

import hmac
from asyncio import Future
from collections.abc import Callable

from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.messages import Response
from sidewatch.otlp.refusals import REASONS, Overloaded, Refusal, Unauthenticated
from sidewatch.runtime.reporter import Reporter

OTHER_SIGNALS = ("metrics", "logs", "profiles")
SMALL_REQUEST_BYTES = 1024 * 1024
SMALL_REQUEST_ROOM = 32 * 1024 * 1024
"""Kept for small requests, so that a large upload that stalls does not shut them out."""


class Gate:
    """Lives on the event loop's thread."""

    def __init__(
        self,
        submit: Callable[[Body], Future[Response]],
        max_request_bytes: int,
        token: str,
        metrics: Catalog,
        reporter: Reporter,
    ) -> None:
        self.submit, self.max_request_bytes, self.token = submit, max_request_bytes, token
        self._metrics, self._reporter = metrics, reporter
        self._room = max_request_bytes + SMALL_REQUEST_ROOM
        for reason in REASONS:
            metrics.requests_refused.add((reason,), 0)

    def authenticate(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        matches = hmac.compare_digest(token.strip().encode(), self.token.encode())
        if self.token and not (matches and scheme.lower() == "bearer"):
            raise Unauthenticated

    def reserve(self, size: int, held: int = 0) -> None:
        """Claim room for a request's bytes, of which `held` have it already, until its answer."""
        kept = SMALL_REQUEST_ROOM if held + size > SMALL_REQUEST_BYTES else 0
        if size > self._room - kept:
            raise Overloaded("sidewatch is behind on earlier requests; try again")
        self._room -= size

    def release(self, size: int) -> None:
        self._room += size

    def refused(self, refusal: Refusal) -> None:
        refusal.detach()
        self._metrics.requests_refused.add((refusal.reason,))
        about = str(refusal) if refusal.reason == "wrong_signal" else refusal.reason
        self._reporter.notice("request_refused", str(refusal), about, reason=refusal.reason)
