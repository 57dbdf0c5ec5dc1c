"""What the gRPC and HTTP receivers share: the token, the bound on memory, and the counting."""

import hmac
import threading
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
        self.grpc_readers: Callable[[], int] = lambda: 0
        self._lock = threading.Lock()
        for reason in REASONS:
            metrics.requests_refused.add((reason,), 0)

    def submit(self, body: Body, deliver: Deliver) -> None:
        if len(body.data) <= LARGE_REQUEST_BYTES:
            self._submit(body, deliver)
            return

        def deliver_large(answer: Answer) -> None:
            with self._lock:
                self.large_in_hand -= 1
            deliver(answer)

        with self._lock:
            self.large_in_hand += 1
        allocator.trim()  # The small pieces that it came in are free, but still resident.
        self._submit(body, deliver_large)

    def authenticate(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        matches = hmac.compare_digest(token.strip().encode(), self.token.encode())
        if self.token and not (matches and scheme.lower() == "bearer"):
            raise Unauthenticated

    def reserve(self, size: int, held: int = 0) -> None:
        """Claim room for a request's bytes, of which `held` have it already, until its answer."""
        extra = 0 if held + size > SMALL_REQUEST_BYTES else SMALL_REQUEST_ROOM
        # Each gRPC message that is being read may be as large, and cannot be stopped.
        crowded = held > LARGE_REQUEST_BYTES and self.grpc_readers() > 1
        with self._lock:
            if crowded or self.held + size > self.max_request_bytes + extra:
                raise Overloaded("sidewatch is behind on earlier requests; try again")
            self.held += size

    def release(self, size: int) -> None:
        with self._lock:
            self.held -= size

    def refused(self, refusal: Refusal) -> None:
        refusal.detach()
        self._metrics.requests_refused.add((refusal.reason,))
        about = str(refusal) if refusal.reason == "wrong_signal" else refusal.reason
        self._reporter.notice("request_refused", str(refusal), about, reason=refusal.reason)
