"""Carry the journal's batches to one back end, in order, at least once."""

import random
import threading
from typing import NamedTuple

from sidewatch.config.export import Forward
from sidewatch.export import senders
from sidewatch.journal.spans import SpanReader
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp import messages
from sidewatch.runtime.reporter import Reporter
from sidewatch.runtime.threads import Loop
from sidewatch.text import plural

LINGER_SECONDS = 0.05
"""A request costs as much as a hundred spans, so small batches wait for company."""
FIRST_PAUSE, LONGEST_PAUSE, LONGEST_ASKED_PAUSE = 0.25, 10.0, 600.0
SMALLEST_SPLIT_BYTES = 64 * 1024
"""RESOURCE_EXHAUSTED can also mean a spent quota, which sending span by span would make worse."""


class _Piece(NamedTuple):
    payload: bytes
    spans: int


class Forwarder(Loop):
    """Reads the journal. The intake thread, its one writer, saves `position`."""

    def __init__(
        self, settings: Forward, journal: SpanReader, metrics: Catalog, reporter: Reporter
    ) -> None:
        super().__init__(f"forward {settings.label}", metrics)
        self.label = settings.label
        self.position = 0
        """The last batch that is done with."""
        self.taken = 0
        """The last batch that was read, up to which retention leaves this back end's alone."""
        self.patience += settings.timeout_seconds
        self._journal, self._reporter = journal, reporter
        self._limit = settings.max_request_bytes
        self._sender = senders.sender(settings)
        self._news = threading.Event()
        self._pieces: list[_Piece] = []
        self._pause, self._waiting = FIRST_PAUSE, 0.0
        metrics.forwarded.add((self.label,), 0)
        metrics.forward_retries.add((self.label,), 0)
        for reason in ("refused", "too_large", "retention"):
            metrics.forward_dropped.add((self.label, reason), 0)

    @property
    def failing(self) -> bool:
        return self._pause > FIRST_PAUSE

    def wake(self) -> None:
        self._news.set()

    def finish(self) -> None:
        self._sender.close()

    def step(self) -> None:
        if self._waiting > 0:
            self.stopping.wait(min(self._waiting, 1))
            self._waiting -= 1
        elif self._pieces:
            self._send(self._pieces[-1])
            if not self._pieces:
                self.position = self.taken
        else:
            self._take()

    def _take(self) -> None:
        self._news.clear()
        unsent = self._journal.unsent(self.position, self._limit)
        self._metrics.forward_oldest.set((self.label,), unsent.oldest)
        self.taken = unsent.last_id
        if unsent.spans:
            # Serialized requests, joined end to end, are one valid request.
            self._pieces = [_Piece(b"".join(unsent.payloads), unsent.spans)]
        else:
            self.position = self.taken
            if self._news.wait(10):
                self.stopping.wait(LINGER_SECONDS)

    def _send(self, piece: _Piece) -> None:
        if len(piece.payload) > self._limit and self._divisible(piece):
            self._split()
            return
        answer = self._sender.send(piece.payload)
        if answer.kind == "retry":
            self._metrics.forward_retries.add((self.label,))
            message = (
                f"{self.label} did not take its spans, and will be tried again: {answer.detail}"
            )
            self._reporter.notice("forward_failed", message, self.label, destination=self.label)
            asked = min(answer.wait, LONGEST_ASKED_PAUSE)
            self._waiting = max(asked, self._pause * random.uniform(0.5, 1))
            self._pause = min(self._pause * 2, LONGEST_PAUSE)
            return
        self._pause = FIRST_PAUSE
        worth_splitting = answer.kind == "too_large" and len(piece.payload) > SMALLEST_SPLIT_BYTES
        if worth_splitting and self._divisible(piece):
            self._split()
            return
        self._pieces.pop()
        lost = min(answer.rejected, piece.spans) if answer.kind == "accepted" else piece.spans
        self._metrics.forwarded.add((self.label,), piece.spans - lost)
        if lost:
            self.dropped(
                lost, "too_large" if answer.kind == "too_large" else "refused", answer.detail
            )

    def dropped(self, spans: int, reason: str, detail: str) -> None:
        self._metrics.forward_dropped.add((self.label, reason), spans)
        message = f"{plural(spans, 'span')} will never reach {self.label}: {detail}"
        about = f"{self.label} {reason}"
        self._reporter.notice(
            "spans_dropped", message, about, destination=self.label, reason=reason
        )

    def _divisible(self, piece: _Piece) -> bool:
        return piece.spans > 1 and messages.shared_bytes(piece.payload) <= self._limit

    def _split(self) -> None:
        payload, spans = self._pieces.pop()
        half = spans // 2
        self._pieces += [
            _Piece(messages.select(payload, lambda position: position >= half), spans - half),
            _Piece(messages.select(payload, lambda position: position < half), half),
        ]
