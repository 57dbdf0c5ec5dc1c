"""Decide what becomes of each span in a request. Nothing changes until the commit succeeds."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from sidewatch.config.spans import Mode
from sidewatch.otlp import messages
from sidewatch.otlp.gate import Answer
from sidewatch.otlp.messages import Response
from sidewatch.otlp.reader import MAX_ATTRIBUTES, Batch, Reader, needs_repair
from sidewatch.otlp.refusals import Refusal
from sidewatch.text import shorten
from sidewatch.traces.spans import Span
from sidewatch.traces.trace import Trace

MAX_JOINED_BYTES = 2**20
_WHY = {
    "invalid_id": "a trace id must be 16 bytes, a span or parent id 8, and no id all zeroes.",
    "too_many_attributes": f"a span may have at most {MAX_ATTRIBUTES} attributes.",
}
_ACCEPTED = Response()


class Pile:
    """Spans that go into the journal as one batch."""

    def __init__(self) -> None:
        self.payloads: list[bytes] = []
        self.count = 0
        self.span_ids: defaultdict[bytes, list[bytes]] = defaultdict(list)


class Admission:
    """Sorts the spans of the requests that share one commit into accepted, held and repeated.

    A held span was refused. It is kept in the journal, but not forwarded.
    """

    def __init__(
        self,
        reader: Reader,
        mode: Mode,
        open_traces: Mapping[bytes, Trace],
        journaled: Callable[[list[bytes]], dict[bytes, set[bytes]]],
    ) -> None:
        self.accepted, self.held = Pile(), Pile()
        self.fresh: dict[bytes, dict[bytes, Span]] = {}
        """The usable spans that were not seen before, by trace id and span id."""
        self.returning: set[bytes] = set()
        """The ids of the traces that already have spans in the journal."""
        self.duplicates = self.repaired = 0
        self.rejected: Counter[str] = Counter()
        self._reader, self._mode = reader, mode
        self._open_traces, self._journaled = open_traces, journaled
        self._known: dict[bytes, Collection[bytes]] = {}

    def admit_all(self, payloads: list[bytes]) -> list[Answer]:
        """Admit several requests, and return the answer to each.

        Small ones are first tried as one, joined end to end, which costs far less.
        """
        if len(payloads) > 1 and sum(map(len, payloads)) <= MAX_JOINED_BYTES:
            with contextlib.suppress(Refusal):
                if self._accept(joined := b"".join(payloads), self._reader.read(joined)):
                    return [_ACCEPTED] * len(payloads)
        answers: list[Answer] = []
        for payload in payloads:
            try:
                answers.append(self.admit(payload))
            except Refusal as refusal:
                refusal.detach()
                answers.append(refusal)
        return answers

    def admit(self, payload: bytes) -> Response:
        batch = self._reader.read(payload)
        return _ACCEPTED if self._accept(payload, batch) else self._sort(payload, batch)

    def _accept(self, payload: bytes, batch: Batch) -> bool:
        """Accept all of a request's spans, or change nothing and return False."""
        flawed = batch.flawed if self._mode != "report" else []
        if batch.invalid or (flawed and self._mode == "reject") or not self._take_whole(batch):
            return False
        if flawed:
            self.repaired += len(flawed)
            payload = self._reader.repair(batch)
        if batch.spans:
            self.accepted.payloads.append(payload)
            self.accepted.count += len(batch.spans)
        return True

    def _take_whole(self, batch: Batch) -> bool:
        """Note a batch's spans as seen if all are new, as is usual. Otherwise return False."""
        by_trace: defaultdict[bytes, dict[bytes, Span]] = defaultdict(dict)
        for span in batch.spans:
            by_trace[span.trace_id][span.span_id] = span
        if sum(map(len, by_trace.values())) < len(batch.spans):
            return False
        self._look_up(by_trace)
        for trace_id, spans in by_trace.items():
            for seen in (self._known[trace_id], self.fresh.get(trace_id)):
                if seen and any(map(seen.__contains__, spans)):
                    return False
        for trace_id, spans in by_trace.items():
            self.accepted.span_ids[trace_id] += spans
            if self.fresh.setdefault(trace_id, spans) is not spans:
                self.fresh[trace_id].update(spans)
        return True

    def _sort(self, payload: bytes, batch: Batch) -> Response:
        """Decide span by span, for a request with invalid, refused or repeated spans."""
        accepted: set[int] = set()
        held: set[int] = set()
        reasons = []
        self._look_up({span.trace_id for span in batch.usable})
        for position, span in enumerate(batch.spans):
            if flaw := batch.invalid.get(position):
                held.add(position)
                self.rejected[flaw] += 1
                reasons.append(_WHY[flaw])
                continue
            refused = self._mode == "reject" and bool(span.shape.violations)
            if refused:
                reasons.append(span.shape.violations[0].message)
            seen = self.fresh.get(span.trace_id, ())
            if span.span_id in seen or span.span_id in self._known[span.trace_id]:
                self.duplicates += 1
                continue
            self.fresh.setdefault(span.trace_id, {})[span.span_id] = span
            (held if refused else accepted).add(position)
            (self.held if refused else self.accepted).span_ids[span.trace_id].append(span.span_id)
            self.rejected["convention"] += refused
        repairs = sum(needs_repair(batch.spans[position].shape) for position in accepted)
        if self._mode == "repair" and repairs:
            self.repaired += repairs
            payload = self._reader.repair(batch)
        for pile, positions in ((self.accepted, accepted), (self.held, held)):
            if positions:
                whole = len(positions) == len(batch.spans)
                pile.payloads.append(
                    payload if whole else messages.select(payload, positions.__contains__)
                )
                pile.count += len(positions)
        return _partial_success(reasons) if reasons else _ACCEPTED

    def _look_up(self, trace_ids: Iterable[bytes]) -> None:
        """Find the ids of the spans that these traces have had, in memory or in the journal."""
        elsewhere = []
        for trace_id in trace_ids:
            if trace_id not in self._known:
                trace = self._open_traces.get(trace_id)
                if trace and not trace.partial:
                    self._known[trace_id] = trace.spans
                else:
                    self._known[trace_id] = ()
                    elsewhere.append(trace_id)
        if elsewhere and (journaled := self._journaled(elsewhere)):
            self._known.update(journaled)
            self.returning.update(journaled)


def _partial_success(reasons: list[str]) -> Response:
    response = Response()
    response.partial_success.rejected_spans = len(reasons)
    response.partial_success.error_message = shorten(" ".join(dict.fromkeys(reasons)), 1000)
    return response
