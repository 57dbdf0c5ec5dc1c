"""What the gRPC and HTTP receivers share: the token, the bound on memory, and the counting."""

import asyncio
import contextlib
import functools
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
READERS_END_SECONDS = 20
"""The longest that a large request waits for the gRPC calls that read to be ended.

They are refused for its sake, so if it gives up too, nobody gets through. On a busy host, ending
hundreds of calls takes seconds.
"""

_BEHIND = "sidewatch is behind on earlier requests; try again"

Answer = Response | Refusal
Deliver = Callable[[Answer], None]
"""Called once, on any thread."""


class Gate:
    """The way from the receivers to the intake. Its methods are called on the event loop."""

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
        self.nobody_reads = threading.Event()
        """Set while gRPC takes in no call's message."""
        self.nobody_reads.set()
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
            self._hold_large(future)
        make_room = functools.partial(self._make_room, future, len(body.data))
        self._submit(body._replace(make_room=make_room), deliver)
        return future

    def _make_room(self, answer: asyncio.Future[Answer], sent: int, inflated: int) -> None:
        """Hold the intake's thread back from a large request until there is memory for it.

        A compressed one is only now known to be large, and is refused if others have its room.
        The work on a large request keeps the event loop from running, while gRPC's own threads
        would go on reading. So the calls that read must have ended before that work starts.
        """
        if inflated <= LARGE_REQUEST_BYTES:
            return
        if (growth := inflated - sent) > 0:
            if self.held + growth > self.max_request_bytes:
                raise Overloaded(_BEHIND)
            with contextlib.suppress(RuntimeError):  # The daemon has stopped.
                answer.get_loop().call_soon_threadsafe(self._hold_large, answer, growth)
        if not self.nobody_reads.wait(READERS_END_SECONDS):
            raise Overloaded(_BEHIND)
        allocator.trim()  # What they read, and the pieces that it came in, are free but resident.

    def _hold_large(self, answer: asyncio.Future[Answer], growth: int = 0) -> None:
        """Count a request as large, and `growth` more bytes as held, until it is answered."""

        def let_go(_: object) -> None:
            self.large_in_hand -= 1
            self.release(growth)

        self.large_in_hand += 1
        self.held += growth
        answer.add_done_callback(let_go)

    def authenticate(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        matches = hmac.compare_digest(token.strip().encode(errors="replace"), self.token.encode())
        if self.token and not (matches and scheme.lower() == "bearer"):
            raise Unauthenticated

    def reserve(self, size: int, held: int = 0) -> None:
        """Claim room for a request's bytes, of which `held` have it already, until its answer."""
        extra = 0 if held + size > SMALL_REQUEST_BYTES else SMALL_REQUEST_ROOM
        if self.held + size > self.max_request_bytes + extra:
            raise Overloaded(_BEHIND)
        self.held += size

    def release(self, size: int) -> None:
        self.held -= size

    def refused(self, refusal: Refusal) -> None:
        refusal.detach()
        self._metrics.requests_refused.add((refusal.reason,))
        about = str(refusal) if refusal.reason == "wrong_signal" else refusal.reason
        self._reporter.notice("request_refused", str(refusal), about, reason=refusal.reason)
