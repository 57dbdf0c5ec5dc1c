"""What the gRPC and HTTP receivers share: the token, the bound on memory, and the counting."""

import asyncio
import contextlib
import hmac
from collections.abc import Callable

from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.messages import Response
from sidewatch.otlp.refusals import REASONS, Overloaded, Refusal, Unauthenticated
from sidewatch.runtime import allocator
from sidewatch.runtime.reporter import Reporter

OTHER_SIGNALS = ("metrics", "logs", "profiles")
SMALL_REQUEST_BYTES = 1024 * 1024
SMALL_REQUEST_ROOM = 32 * 1024 * 1024
"""Kept for small requests, so that a large upload that stalls does not shut them out."""
LARGE_REQUEST_BYTES = 16 * 1024 * 1024
"""A request takes about four times its size to handle, so one over this is handled alone."""

Answer = Response | Refusal
Deliver = Callable[[Answer], None]
"""Called once, on any thread."""


class Gate:
    """The way from the receivers to the intake. It is used on the event loop only."""

    def __init__(
        self,
        submit: Callable[[Body, Deliver], None],
        max_request_bytes: int,
        token: str,
        metrics: Catalog,
        reporter: Reporter,
    ) -> None:
        self._submit, self.max_request_bytes, self.token = submit, max_request_bytes, token
        self._metrics, self._reporter = metrics, reporter
        self.held = 0
        """The bytes of the requests that have yet to be answered."""
        self.large_in_hand = 0
        for reason in REASONS:
            metrics.requests_refused.add((reason,), 0)

    def submit(self, body: Body) -> asyncio.Future[Answer]:
        """Hand a request to the intake. The future of its answer must not be cancelled."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Answer] = loop.create_future()

        def deliver(answer: Answer) -> None:
            with contextlib.suppress(RuntimeError):  # The daemon has stopped.
                loop.call_soon_threadsafe(future.set_result, answer)

        if len(body.data) > LARGE_REQUEST_BYTES:
            self.large_in_hand += 1
            future.add_done_callback(self._large_answered)
            allocator.trim()  # The small pieces that it came in are free, but still resident.
        self._submit(body, deliver)
        return future

    def _large_answered(self, _: object) -> None:
        self.large_in_hand -= 1

    def authenticate(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        matches = hmac.compare_digest(token.strip().encode(errors="replace"), self.token.encode())
        if self.token and not (matches and scheme.lower() == "bearer"):
            raise Unauthenticated

    def reserve(self, size: int, held: int = 0) -> None:
        """Claim room for a request's bytes, of which `held` have it already, until its answer."""
        extra = 0 if held + size > SMALL_REQUEST_BYTES else SMALL_REQUEST_ROOM
        if self.held + size > self.max_request_bytes + extra:
            raise Overloaded("sidewatch is behind on earlier requests; try again")
        self.held += size

    def release(self, size: int) -> None:
        self.held -= size

    def refused(self, refusal: Refusal) -> None:
        refusal.detach()
        self._metrics.requests_refused.add((refusal.reason,))
        about = str(refusal) if refusal.reason == "wrong_signal" else refusal.reason
        self._reporter.notice("request_refused", str(refusal), about, reason=refusal.reason)
