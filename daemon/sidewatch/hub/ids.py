"""The ids under which a hub keeps a sender's records, so that no sender reaches another's.

Those of findings, changes and mounts are made anew with the sender's key. A trace keeps its id,
by which people also find it elsewhere, unless somebody else has used that id first.
"""

import hashlib
from collections import defaultdict
from typing import Any

from sidewatch.journal.senders import SenderTables
from sidewatch.otlp.messages import Request, spans_of


def sender_id(key: bytes) -> str:
    return _digest(key, b"sender", 16).hex()


class Ids:
    """Translates one sender's ids. It claims traces, so use it inside a transaction."""

    def __init__(self, key: bytes, tables: SenderTables, now: float) -> None:
        self.sender = sender_id(key)
        self._key, self._tables, self._now = key, tables, now
        self._traces: dict[bytes, bytes] = {}

    def record(self, own_id: str) -> str:
        return _digest(self._key, own_id.encode(), 8).hex()

    def trace(self, own_id: str) -> str:
        return self._trace(bytes.fromhex(own_id)).hex()

    def spans(self, request: Any) -> dict[bytes, list[bytes]]:
        """Translate the traces of an OTLP request in place. Returns the span ids of each."""
        span_ids = defaultdict(list)
        for span in spans_of(request):
            span.trace_id = trace_id = self._trace(span.trace_id)
            span_ids[trace_id].append(span.span_id)
        return span_ids

    def _trace(self, own_id: bytes) -> bytes:
        if own_id not in self._traces:
            owner = self._tables.owner(own_id)
            kept = own_id if owner in (None, self.sender) else _digest(self._key, own_id, 16)
            if owner != self.sender:
                self._tables.claim(kept, self.sender, self._now)
            self._traces[own_id] = kept
        return self._traces[own_id]


def apart_from_senders(payload: bytes, tables: SenderTables) -> bytes:
    """Return a plain OTLP request, with its spans moved out of any trace that is a sender's.

    The token opens both routes, and a span that joined such a trace would rewrite its run.
    """
    request = Request.FromString(payload)
    owned = set(tables.owned({span.trace_id for span in spans_of(request)}))
    if not owned:
        return payload
    while owned:
        moved = {trace_id: _digest(b"otlp", trace_id, 16) for trace_id in owned}
        for span in spans_of(request):
            span.trace_id = moved.get(span.trace_id, span.trace_id)
        owned = set(tables.owned(set(moved.values())))
    return bytes(request.SerializeToString())


def _digest(key: bytes, data: bytes, size: int) -> bytes:
    return hashlib.blake2b(data, key=key, digest_size=size).digest()
