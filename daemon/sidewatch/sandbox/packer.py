"""Make parcels of what a sandbox's journal holds and the hub has yet to get."""

import sys
import time
from pathlib import Path

import msgspec

from sidewatch.config.settings import Settings
from sidewatch.config.tables import MIB
from sidewatch.export.outbox import QUEUES, Body, Outbox
from sidewatch.hub import parcel
from sidewatch.hub.parcel import OpenSession, Parcel, Sample
from sidewatch.hub.samples import GAUGE_SECONDS, Meter
from sidewatch.journal.known_patterns import KnownPatterns
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.spans import SpanReader
from sidewatch.metrics.catalog import Catalog
from sidewatch.metrics.families import label_value
from sidewatch.otlp.masking import Masker
from sidewatch.stores.sessions import SessionReport
from sidewatch.traces.convention import Convention

MAX_ITEMS = 500
SPAN_BYTES = MIB


class Packer:
    """Hands out each record once, masked. The caller keeps a parcel until the hub has taken it."""

    def __init__(
        self, settings: Settings, rules: Convention, patterns: KnownPatterns, metrics: Catalog
    ) -> None:
        self.own_stores: set[str] = set()
        """The stores that our worker has mounted. Another wrap's worker may use the same root."""
        self._host, self._number = settings.host[:256], 0
        self._outbox = Outbox(settings, rules, content=True)
        # Spans go whole, for the hub's back ends, and not as the outbox's extracts.
        self._positions = dict.fromkeys(QUEUES, 0) | {"spans": sys.maxsize}
        self._spans, self._last_batch = SpanReader.open(Path(settings.state_dir)), 0
        self._memory = MemoryReader.open(Path(settings.state_dir))
        self._content, self._patterns, self._meter = settings.content, patterns, Meter(metrics)
        self._sessions: dict[str, OpenSession] = {}
        self._told_sessions: list[OpenSession] = []
        self._told_gauges: list[Sample] = []
        self._gauges_due = 0.0

    def note_session(self, report: SessionReport) -> bool:
        """Note that a work item is open or over, from any thread. Returns True for news."""
        if report.stopped:
            return self._sessions.pop(report.trace_id, None) is not None
        is_new = report.trace_id not in self._sessions
        self._sessions[report.trace_id] = OpenSession(report.session_id, report.trace_id)
        return is_new

    def backlog(self) -> int:
        """Count the records and batches of spans that are in no parcel yet."""
        query = "SELECT count(*) FROM batches WHERE id > ?"
        [batches] = self._spans.db.execute(query, (self._last_batch,)).fetchone()
        return self._outbox.backlog(self._positions) + int(batches)

    def pack(self, even_if_empty: bool, may_be_last: bool) -> Parcel | None:
        """Return the next parcel, or None if there is no news."""
        packed = self._outbox.pack(self._positions, MAX_ITEMS)
        spans = self._spans.unsent(self._last_batch, SPAN_BYTES)
        self._positions, self._last_batch = packed.positions, spans.last_id
        parts = {
            part: list(filter(self._is_own, packed.parts.get(part, {}).values()))
            for part in ("mounts", "findings", "changes", "runs", "copies")
        }
        copies = {copy["sha256"]: copy["data"] for copy in parts.pop("copies")}
        sessions = list(self._sessions.values())[-parcel.MAX_OPEN :]
        samples = self._samples()
        has_news = any(parts.values()) or spans.payloads or sessions != self._told_sessions
        if not (has_news or samples or even_if_empty):
            return None
        self._number, self._told_sessions = self._number + 1, sessions
        encoded = {part: list(map(msgspec.json.encode, bodies)) for part, bodies in parts.items()}
        return Parcel(
            host=self._host,
            number=self._number,
            is_last=may_be_last and not self.backlog(),
            sessions=sessions,
            findings=encoded["findings"],
            changes=encoded["changes"],
            mounts=encoded["mounts"],
            runs=encoded["runs"],
            copies=copies,
            spans=Masker(self._content, self._patterns.current).mask(b"".join(spans.payloads)),
            samples=samples,
        )

    def _is_own(self, body: Body) -> bool:
        """Whether a record is about our worker. Only our own hook gives a mount a session."""
        if "root" in body and "session_id" not in body:
            return False
        if "session_id" in body and "store" in body and body["store"] not in self.own_stores:
            # A link gives our session also to what another worker changed during one of our calls.
            mount = self._memory.last_mount(body["store"])
            if "link" not in body or (mount and mount.session_id):
                self.own_stores.add(body["store"])
        return not body.get("store") or body["store"] in self.own_stores

    def _samples(self) -> list[Sample]:
        stores = set(map(label_value, list(self.own_stores)))
        gauges = self._meter.gauges(stores)
        if gauges == self._told_gauges and time.monotonic() < self._gauges_due:
            return self._meter.gains(stores)
        self._told_gauges, self._gauges_due = gauges, time.monotonic() + GAUGE_SECONDS / 2
        return self._meter.gains(stores) + gauges
