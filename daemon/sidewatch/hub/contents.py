"""Unpack a parcel into records that are checked and bear their sender's host name."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from sidewatch.findings.masking import masked
from sidewatch.findings.records import Change, Finding
from sidewatch.hub import parcel
from sidewatch.hub.parcel import BadRecord, Parcel, R, Receipt
from sidewatch.otlp.messages import Request, spans_of
from sidewatch.otlp.refusals import Refusal
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import printable, shorten
from sidewatch.traces.runs import Run


class Contents:
    """What one request holds. A record that fails a check is left out, and the receipt says so."""

    def __init__(self, data: bytes, read_spans: Callable[[bytes], bytes]) -> None:
        """`read_spans` checks and masks an OTLP request. Raises Refusal if `data` is no parcel."""
        self.parcel: Parcel = parcel.decode(data)
        self.host = printable(self.parcel.host)
        self.receipt = Receipt(left_out=0)
        self.findings = list(map(masked, self._records(self.parcel.findings, Finding)))
        self.changes = list(map(masked, self._records(self.parcel.changes, Change)))
        self.mounts = self._records(self.parcel.mounts, MountRecord)
        self.runs = self._records(self.parcel.runs, Run)
        self.spans = self._spans(read_spans) if self.parcel.spans else None

    def _records(self, encoded: list[bytes], kind: type[R]) -> list[R]:
        records = []
        for data in encoded:
            try:
                records.append(replace(parcel.record(data, kind), host=self.host))
            except BadRecord as error:
                self._leave_out(error)
        return records

    def _spans(self, read_spans: Callable[[bytes], bytes]) -> Any:
        try:
            request = Request.FromString(read_spans(self.parcel.spans))
            if any((len(s.trace_id), len(s.span_id)) != (16, 8) for s in spans_of(request)):
                raise BadRecord("a trace id must be 16 bytes, and a span id 8")
        except (BadRecord, Refusal) as error:
            self._leave_out(error)
            return None
        return request

    def _leave_out(self, error: Exception) -> None:
        self.receipt.left_out += 1
        self.receipt.why = shorten(str(error), 200)
