"""Carry the journal's batches to one back end, in order, at least once."""

import threading
import time
from collections.abc import Set
from typing import NamedTuple

from sidewatch.backoff import Backoff
from sidewatch.config.export import Forward
from sidewatch.export import senders
from sidewatch.export.courier import Courier
from sidewatch.journal.spans import SpanReader
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp import messages, new_spans
from sidewatch.runtime.reporter import Reporter
from sidewatch.text import plural

LINGER_SECONDS = 0.05
"""A request costs as much as a hundred spans, so small batches wait for company."""
LONGEST_ASKED_PAUSE = 600.0
IDLE_SECONDS = 30.0
SMALLEST_FIT_BYTES = 4096
SMALLEST_SPLIT_BYTES = 64 * 1024
"""RESOURCE_EXHAUSTED can also mean a spent quota, which sending span by span would make worse."""
_OWED = "FROM batches WHERE id > ? AND NOT held"


class _Piece(NamedTuple):
    payload: bytes
    spans: int


class Forwarder(Courier):
    """The thread that sends the journal's batches to one back end.

    It only reads the journal. The intake thread, which is the one writer, saves its `position`.
    """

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
        self._limit, self._timeout = settings.max_request_bytes, settings.timeout_seconds
        self._takes_excerpts = settings.excerpts
        self._fit = self._limit
        """The size of request that the back end has lately been able to take in time."""
        self._sender = senders.sender(settings)
        self._news = threading.Event()
        self._pieces: list[_Piece] = []
        self._backoff, self._retry_at = Backoff(), 0.0
        self._hurried = self._was_purged = False
        metrics.forwarded.add((self.label,), 0)
        metrics.forward_retries.add((self.label,), 0)
        for reason in ("refused", "too_large", "retention"):
            metrics.forward_dropped.add((self.label, reason), 0)

    @property
    def failing(self) -> bool:
        return self._backoff.failing

    @property
    def settled(self) -> bool:
        caught_up = not self._journal.db.execute(f"SELECT 1 {_OWED}", (self.position,)).fetchone()
        return caught_up or (self.failing and not self._hurried)

    @property
    def cargo(self) -> str:
        return f"spans for {self.label}"

    def unsent(self) -> int:
        query = f"SELECT total(spans) {_OWED}"
        return int(self._journal.db.execute(query, (self.position,)).fetchone()[0])

    def hurry(self) -> None:
        self._hurried = True
        self.wake()

    def forget(self, finding_ids: Set[str]) -> None:
        self._was_purged = True

    def wake(self) -> None:
        self._news.set()

    def finish(self) -> None:
        self._sender.close()

    def step(self) -> None:
        self._news.clear()
        if self._was_purged:  # What waits to be tried again is read anew.
            self._was_purged, self._pieces = False, []
        if self._hurried:
            self._backoff.reset()
            self._retry_at, self._hurried = 0, False
            self._send_findings_ahead()
        elif (left := self._retry_at - time.monotonic()) > 0:
            self._news.wait(min(left, IDLE_SECONDS))
        elif self._pieces:
            self._send(self._pieces[-1])
            if not self._pieces:
                self.position = self.taken
        else:
            self._take()

    def _send_findings_ahead(self) -> None:
        """The backlog may go with the pod. If it does not, they are sent again in their turn."""
        owed = self._journal.unsent(self.position, self._fit)
        query = f"SELECT payload {_OWED} AND length(trace_ids) = 0 ORDER BY id DESC"
        payloads, room = [], self._fit
        for [payload] in self._journal.db.execute(query, (owed.last_id,)):
            if (room := room - len(payload)) >= 0:
                payloads.append(payload)
        if payloads:
            self._sender.send(b"".join(payloads))

    def _take(self) -> None:
        unsent = self._journal.unsent(self.position, self._fit)
        self._metrics.forward_oldest.set((self.label,), unsent.oldest)
        self.taken = unsent.last_id
        # Serialized requests, joined end to end, are one valid request.
        piece = _Piece(b"".join(unsent.payloads), unsent.spans)
        if not self._takes_excerpts:
            piece = _Piece(*new_spans.without_excerpts(*piece))
        if piece.spans:
            self._pieces = [piece]
        else:
            self.position = self.taken
            if not unsent.spans and self._news.wait(IDLE_SECONDS):
                self.stopping.wait(LINGER_SECONDS)

    def _send(self, piece: _Piece) -> None:
        if len(piece.payload) > self._fit and self._divisible(piece):
            self._split()
            return
        began = time.monotonic()
        answer = self._sender.send(piece.payload)
        self._adjust_fit(len(piece.payload), answer, time.monotonic() - began)
        if answer.kind == "retry":
            self._metrics.forward_retries.add((self.label,))
            message = (
                f"{self.label} did not take its spans, and will be tried again: {answer.detail}"
            )
            self._reporter.notice("forward_failed", message, self.label, destination=self.label)
            asked = min(answer.wait, LONGEST_ASKED_PAUSE)
            self._retry_at = time.monotonic() + max(asked, self._backoff.fail())
            return
        self._backoff.reset()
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

    def _adjust_fit(self, size: int, answer: senders.Answer, seconds: float) -> None:
        if answer.kind == "retry" and seconds > self._timeout / 2:
            self._fit = min(self._limit, max(size // 2, SMALLEST_FIT_BYTES))
        elif answer.kind == "accepted" and seconds < self._timeout / 8:
            self._fit = min(self._limit, max(self._fit, size * 2))

    def dropped(self, spans: int, reason: str, detail: str) -> None:
        self._metrics.forward_dropped.add((self.label, reason), spans)
        message = f"{plural(spans, 'span')} will never reach {self.label}: {detail}"
        about = f"{self.label} {reason}"
        self._reporter.notice(
            "spans_dropped", message, about, destination=self.label, reason=reason
        )

    def _divisible(self, piece: _Piece) -> bool:
        """Whether halving can make a piece fit. Both halves repeat its resource."""
        return piece.spans > 1 and messages.shared_bytes(piece.payload) <= self._fit

    def _split(self) -> None:
        payload, spans = self._pieces.pop()
        half = spans // 2
        self._pieces += [
            _Piece(messages.select(payload, lambda position: position >= half), spans - half),
            _Piece(messages.select(payload, lambda position: position < half), half),
        ]
