"""What the gRPC and HTTP receivers share: the token, the bound on memory, and the counting."""

import hmac
from collections.abc import Awaitable, Callable

from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.messages import Response
from sidewatch.otlp.refusals import REASONS, Overloaded, Refusal, Unauthenticated
from sidewatch.reporter import Reporter

OTHER_SIGNALS = ("metrics", "logs", "profiles")
MIN_ROOM_BYTES = 32 * 1024 * 1024


class Gate:
    """Lives on the event loop's thread."""

    def __init__(
        self,
        submit: Callable[[Body], Awaitable[Response]],
        max_request_bytes: int,
        token: str,
        metrics: Catalog,
        reporter: Reporter,
    ) -> None:
        self.submit, self.max_request_bytes, self.token = submit, max_request_bytes, token
        self._metrics, self._reporter = metrics, reporter
        self._room = max(max_request_bytes, MIN_ROOM_BYTES)
        for reason in REASONS:
            metrics.requests_refused.add((reason,), 0)

    def authenticate(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        matches = hmac.compare_digest(token.strip().encode(), self.token.encode())
        if self.token and not (matches and scheme.lower() == "bearer"):
            raise Unauthenticated

    def reserve(self, size: int) -> None:
        """Claim room for bytes that are held until their request is answered."""
        if size > self._room:
            raise Overloaded("sidewatch is behind on earlier requests; try again")
        self._room -= size

    def release(self, size: int) -> None:
        self._room += size

    def refused(self, refusal: Refusal) -> None:
        self._metrics.requests_refused.add((refusal.reason,))
        about = str(refusal) if refusal.reason == "wrong_signal" else refusal.reason
        self._reporter.notice("request_refused", str(refusal), about, reason=refusal.reason)
