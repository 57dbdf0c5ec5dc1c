"""What the journal has yet to send to the fleet or to a hub, made fit to leave the host."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from sidewatch.config.settings import Settings
from sidewatch.findings.records import Change, Finding
from sidewatch.findings.unquoted import unquoted
from sidewatch.journal import tables
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.spans import SpanReader
from sidewatch.otlp import extracts, masking
from sidewatch.otlp.reader import Reader
from sidewatch.traces.convention import Convention

MAX_PARCEL_BYTES = 2 * 1024 * 1024
MAX_COPY_BYTES = 1024 * 1024
MAX_CONTENT_BYTES = 16 * 1024 * 1024
"""A larger batch goes without its content. It has to fit in one call, and in memory four times."""

Positions = dict[str, int]
Body = dict[str, Any]

_REVISED = (
    "SELECT number AS position, (SELECT body FROM {0} WHERE id = revisions.id) AS item"
    " FROM revisions WHERE kind = '{0}'"
)
_QUEUES = {
    "findings": ("memory", _REVISED.format("findings")),
    "links": ("spans", "SELECT revision AS position, change_id AS item FROM links"),
    "mounts": ("memory", _REVISED.format("mounts")),
    "changes": ("memory", _REVISED.format("changes")),
    "span findings": ("spans", "SELECT revision AS position, body AS item FROM findings"),
    "runs": ("spans", "SELECT revision AS position, body AS item FROM runs"),
    "spans": ("spans", "SELECT id AS position, id AS item FROM batches WHERE length(trace_ids)"),
}
"""The database and the query of each, the most urgent first."""
QUEUES = tuple(_QUEUES)


class Parcel:
    """What goes in one call. Of two versions of a record it keeps the later."""

    def __init__(self, positions: Positions) -> None:
        self.positions = dict(positions)
        """How far each queue has come, once this is taken."""
        self.items = self.size = 0
        self.parts: dict[str, dict[object, Body]] = {}
        self.runs_of: dict[str, list[str]] = {}

    def put(self, part: str, key: object, body: Body, size: int) -> None:
        self.parts.setdefault(part, {})[key] = body
        self.size += size

    def fields(self) -> Body:
        parts = {part: list(bodies.values()) for part, bodies in self.parts.items()}
        return {**parts, "runs_of": self.runs_of}


class Outbox:
    """Reads the journal's queues from given positions, and masks what it hands out."""

    def __init__(self, settings: Settings, rules: Convention, content: bool = False) -> None:
        """With `content`, copies and quoted text go along whatever `fleet.content` says."""
        self._always_content = content
        state = Path(settings.state_dir)
        self._spans, self._memory = SpanReader.open(state), MemoryReader.open(state)
        self._databases = {"spans": self._spans.db, "memory": self._memory.db}
        self.configure(settings, rules)

    def configure(self, settings: Settings, rules: Convention) -> None:
        self.sends_content = self._always_content or bool(settings.fleet and settings.fleet.content)
        self._scanner = settings.content.scanner()
        self._reader = Reader(rules)

    def saved_positions(self, prefix: str) -> Positions:
        cursors = self._spans.cursors()
        saved = {name: int(cursors.get(prefix + name, 0)) for name in _QUEUES}
        last = self._memory.last_revision()  # Lower if memory.db was replaced.
        [newest] = self._spans.db.execute("SELECT max(id) FROM batches").fetchone()
        if newest and newest < saved["spans"]:  # A release numbered batches anew after a purge.
            saved["spans"] = 0
        return {n: 0 if _QUEUES[n][0] == "memory" and p > last else p for n, p in saved.items()}

    def backlog(self, positions: Positions, most: int = -1) -> int:
        count = "SELECT count(*) FROM (SELECT 1 FROM ({}) WHERE position > ? LIMIT ?)"
        return sum(
            self._databases[db].execute(count.format(query), (positions[name], most)).fetchone()[0]
            for name, (db, query) in _QUEUES.items()
        )

    def pack(self, positions: Positions, most: int) -> Parcel:
        parcel = Parcel(positions)
        for name in _QUEUES:
            for position, item in self._waiting(name, parcel, most - parcel.items):
                if parcel.size >= MAX_PARCEL_BYTES:
                    return parcel
                self._add(parcel, name, item)
                parcel.positions[name], parcel.items = position, parcel.items + 1
        return parcel

    def _waiting(self, name: str, parcel: Parcel, most: int) -> list[tuple[int, Any]]:
        database, query = _QUEUES[name]
        db, after = self._databases[database], parcel.positions[name]
        last = self._memory.last_revision() if database == "memory" else after
        query = f"SELECT * FROM ({query}) WHERE position > ? ORDER BY position LIMIT ?"
        rows = db.execute(query, (after, most)).fetchall()
        if most and not rows:  # Skip the other kinds' revisions, so they are read once.
            parcel.positions[name] = max(after, last)
        return rows

    def _add(self, parcel: Parcel, queue: str, item: Any) -> None:
        if queue in ("findings", "span findings"):
            self._add_linked(parcel, msgspec.json.decode(item, type=Finding))
        elif queue == "changes":
            self._add_linked(parcel, msgspec.json.decode(item, type=Change))
        elif queue == "links":
            for record in self._linked_by(item):
                self._add_linked(parcel, record)
        elif queue == "mounts":
            mount = self._masked(item)
            mount.pop("token_sha256", None)
            parcel.put("mounts", mount["id"], mount, len(item))
        elif queue == "runs":
            run = self._masked(item)
            parcel.put("runs", (trace := run["trace_id"], run["run_id"]), run, len(item))
            if trace not in parcel.runs_of:
                query = "SELECT run_id FROM runs WHERE trace_id = ?"
                parcel.runs_of[trace] = [each for [each] in self._spans.db.execute(query, (trace,))]
        elif payload := self._spans.payload(item):
            content = self.sends_content and len(payload) <= MAX_CONTENT_BYTES
            for trace_id, request in extracts.by_trace(payload, self._reader, content):
                masking.mask_request(request, self._scanner)
                piece = request.SerializeToString()
                body = {"trace_id": trace_id.hex(), "payload": piece}
                parcel.put("spans", (item, trace_id), body, len(piece))

    def _linked_by(self, change_id: str) -> Iterator[Finding | Change]:
        db = self._memory.db
        query = "SELECT body FROM changes WHERE id = ?"
        for change in list(tables.records(db, Change, query, change_id)):
            yield change
            query = (
                "SELECT body FROM findings WHERE time BETWEEN ?1 - 60 AND ?1 + 3600"
                " AND json_extract(body, '$.change_id') = ?2"
            )
            yield from list(tables.records(db, Finding, query, change.time, change_id))

    def _add_linked(self, parcel: Parcel, record: Finding | Change) -> None:
        if isinstance(record, Change):
            part, link = "changes", self._spans.link(record.id)
        else:
            part, link = "findings", self._spans.link(record.change_id)
            if not self.sends_content:
                record = msgspec.structs.replace(record, message=unquoted(record))
        text = tables.body(record.linked(link))
        body = self._masked(text)
        # Those that were judged together have one time, and are listed in the journal's order.
        for db in self._databases.values() if part == "findings" else [self._memory.db]:
            for [seq] in db.execute(
                f"SELECT seq FROM {part} WHERE id = ?", (record.id,)
            ).fetchall():
                body["position"] = seq
        parcel.put(part, (record.id, record.host), body, len(text))
        if self.sends_content:
            self._add_copies(parcel, record.store or "", record.before_sha256, record.after_sha256)

    def _add_copies(self, parcel: Parcel, store: str, *hashes: str | None) -> None:
        copies = {each: text for each in hashes if each and (text := self._text(each)) is not None}
        # A value that gives itself away in one version is masked in both.
        known = [match for text in copies.values() for match in self._scanner.to_mask(text)]
        for sha256, text in copies.items():
            masked = self._scanner.mask(text, known=known) if known else text
            body = {"sha256": sha256, "store": self._cleaned(store), "data": masked}
            parcel.put("copies", sha256, body, len(masked))

    def _text(self, sha256: str) -> bytes | None:
        """Return a copy if it is text and not too large. No other could be masked."""
        data = self._memory.content(sha256)
        if data is not None and len(data) <= MAX_COPY_BYTES and b"\0" not in data:
            with contextlib.suppress(UnicodeDecodeError):
                return data.decode().encode()
        return None

    def _masked(self, text: str) -> Body:
        body: Body = json.loads(text)
        is_clean = "\\" not in text and self._scanner.mask(text) is text
        return body if is_clean else self._cleaned(body)

    def _cleaned(self, value: Any) -> Any:
        """Return a value with its secrets masked, and with no NUL, which PostgreSQL cannot hold."""
        match value:
            case str():
                return self._scanner.mask(value.replace("\0", "\ufffd"))
            case list():
                return list(map(self._cleaned, value))
            case dict():
                return {
                    self._cleaned(key): item if key == "holdings" else self._cleaned(item)
                    for key, item in value.items()
                }
        return value
