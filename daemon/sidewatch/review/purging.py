"""Erase one session's or one finding's content, and leave everybody else's.

A span loses its prompts, arguments, results and exception texts, and keeps its place in its run.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from sidewatch.config import fingerprints
from sidewatch.config.settings import Settings
from sidewatch.content import Match
from sidewatch.findings.records import Change, Finding, numbers
from sidewatch.findings.rules import losses
from sidewatch.journal.erasure import Body, Storage
from sidewatch.journal.queries import Filter, Records
from sidewatch.otlp.extracts import strip_content
from sidewatch.otlp.masking import mask_request
from sidewatch.otlp.messages import Request, spans_of
from sidewatch.otlp.reader import Reader
from sidewatch.review.mentions import spellings
from sidewatch.traces import convention

MIN_VALUE_BYTES = 8
MIN_LINE_BYTES = 20
"""What is shorter than these turns up in other people's texts by chance."""
MAX_LINES_SOUGHT = 50


_LOSSES = losses.FILE_LOST.name, losses.FILE_UNSYNCABLE.name, losses.UPLOAD_REFUSED.name


class ErasedCopies(NamedTuple):
    erased: int
    kept: list[Finding]
    """The findings of the lost files whose copies were chosen too, and were left."""


class Erased(NamedTuple):
    copies: ErasedCopies
    spans: int = 0
    records: int = 0


def erase_copies(storage: Storage, chosen: set[str], lost_files: bool) -> ErasedCopies:
    """Erase copies by their hashes. That of a file that the server never got needs `lost_files`."""
    lost = {} if lost_files else _lost_files(storage)
    erased = storage.erase_copies(chosen - lost.keys())
    return ErasedCopies(erased, [finding for sha256, finding in lost.items() if sha256 in chosen])


def _lost_files(storage: Storage) -> dict[str, Finding]:
    """Return, by hash, the finding of each file that was lost, or that a teardown will lose."""
    mounted, lost = {file.sha256 for file in storage.mounted_files()}, {}
    for table, body in storage.bodies():
        if table == "findings" and body["rule"] in _LOSSES and "after_sha256" in body:
            sha256 = body["after_sha256"]
            if body["rule"] == losses.FILE_LOST.name or sha256 in mounted:
                lost[sha256] = msgspec.convert(body, Finding)
    return lost


class Purge:
    """Erases content from one place. `records` and `storage` are two views of that place."""

    def __init__(
        self, settings: Settings, records: Records, storage: Storage, lost_files: bool
    ) -> None:
        """With `lost_files`, the only copy of a file that never reached the server goes too."""
        self._settings, self._lost_files = settings, lost_files
        self._records, self._storage = records, storage
        self._scanner = settings.content.scanner()
        self._reader = Reader(convention.load(settings.conventions))

    def session(self, session_id: str) -> Erased | None:
        """Returns None if this place does not know the session."""
        wanted = Filter(session=session_id)
        changes = [c for c in self._records.changes(wanted) if c.session_id == session_id]
        # A finding with no change is about what the session downloaded, which is not its own.
        made = [f for f in self._records.findings(wanted) if f.change_id or not f.line]
        written: list[Finding | Change] = [
            *changes,
            *(f for f in made if f.session_id == session_id),
        ]
        traces = self._traces_of(session_id)
        mounted = any(m.session_id == session_id for m in self._records.mounts(wanted))
        if not (written or traces or mounted):
            return None
        copies = self._erase_copies(written, self._added_lines(changes), ())
        self._erase_error_texts(lambda record: record.get("session_id") == session_id, ())
        return Erased(copies, self._strip(traces, (), lambda span: span.trace_id in traces))

    def finding(self, finding: Finding) -> Erased:
        traces = self._traces_of(finding.session_id) if finding.session_id else set()
        named = finding.trace_id, *(call.trace_id for call in finding.candidates)
        traces.update(bytes.fromhex(each) for each in named if each)
        values = {piece for match in self._matches(finding, traces) for piece in _pieces(match)}
        is_whole_change = finding.change_id and not finding.kind
        changes = self._records.changes_named(finding.change_id or "") if is_whole_change else []
        lines = self._added_lines(changes)
        copies = self._erase_copies([finding], lines, values)

        anywhere = _spellings(values)
        call_ids = (
            each.encode() for each in (finding.tool_call_id, finding.origin_call_id) if each
        )
        nearby = _spellings([*call_ids, *sorted(lines, key=len)[-MAX_LINES_SOUGHT:]])
        calls = {finding.span_id, *(call.span_id for call in finding.candidates)}

        def holds_it(span: Any) -> bool:
            data = span.SerializeToString()
            if span.trace_id in traces and (span.span_id.hex() in calls or _has(data, nearby)):
                return True
            return _has(data, anywhere)

        self._erase_error_texts(lambda _: False, anywhere)
        return Erased(copies, self._strip(traces, anywhere, holds_it))

    def _traces_of(self, session_id: str) -> set[bytes]:
        """Find a session's traces in the spans, since an open run has no record yet."""
        payloads = (each for each in self._storage.payloads() if session_id.encode() in each)
        spans = (span for payload in payloads for span in self._reader.read(payload).usable)
        return {span.trace_id for span in spans if span.text("session_id") == session_id}

    def _matches(self, finding: Finding, traces: set[bytes]) -> Iterator[Match]:
        """What a content finding is about: from the copy, or from the call that left no file."""
        if not finding.kind:
            return
        scanner = self._settings.content.scanner(finding.store, finding.store_id)
        if (copy := self._records.content(finding.after_sha256)) is not None:
            ours = [match for match in scanner.scan(copy) if match.rule == finding.rule]
            yield from (m for m in ours if m.line == finding.line or finding.files)
            return
        keyed = fingerprints.load(self._settings)
        for payload in self._records.payloads(*traces):
            for span in (s for s in spans_of(Request.FromString(payload)) if s.trace_id in traces):
                pairs = (pair for part in (span, *span.events) for pair in part.attributes)
                found = (m for p in pairs for m in scanner.scan(p.value.string_value.encode()))
                yield from (m for m in found if keyed.of(m.fingerprint(b"")) == finding.fingerprint)

    def _added_lines(self, changes: list[Change]) -> set[bytes]:
        lines: set[bytes] = set()
        for change in changes:
            text = (self._records.content(change.sha256) or b"").split(b"\n")
            lines.update(text[n - 1].strip() for n in numbers(change.added or ()) if n <= len(text))
        return {line for line in lines if len(line) >= MIN_LINE_BYTES}

    def _erase_copies(
        self, records: Iterable[Finding | Change], lines: set[bytes], values: Collection[bytes]
    ) -> ErasedCopies:
        """Erase the records' copies, other versions with their lines, and any with a value."""
        records = list(records)
        hashes = {record.after_sha256 or record.before_sha256 for record in records}
        stores = {record.store for record in records}

        def must_go(sha256: str, store: str, data: bytes) -> bool:
            if store in stores and not lines.isdisjoint(map(bytes.strip, data.split(b"\n"))):
                return True
            return sha256 in hashes or _has(data, values)

        chosen = {copy.sha256 for copy in self._storage.copies() if must_go(*copy)}
        return erase_copies(self._storage, chosen, self._lost_files)

    def _strip(
        self, traces: set[bytes], needles: Collection[bytes], chosen: Callable[[Any], bool]
    ) -> int:
        stripped = 0

        def rewritten(payload: bytes) -> tuple[bytes, int] | None:
            nonlocal stripped
            if not (_has(payload, traces) or _has(payload, needles)):
                return None
            request = Request.FromString(payload)
            for span in filter(chosen, spans_of(request)):
                size = span.ByteSize()
                strip_content(span, self._reader.vocabulary)
                stripped += span.ByteSize() != size
            if _has(data := request.SerializeToString(), needles):  # In a name or a resource.
                mask_request(request, self._scanner)
                data = request.SerializeToString()
            return None if data == payload else (data, 0)

        self._storage.rewrite_payloads(rewritten)
        return stripped

    def _erase_error_texts(self, is_its: Callable[[Body], bool], values: Collection[bytes]) -> None:
        """Take the errors of calls out of the records of runs, which quote them."""

        def rewrite(table: str, record: Body) -> Body:
            if table not in ("runs", "work_items"):
                return record
            goes = is_its(record) or _has(msgspec.json.encode(record), values)
            return without_error_texts(record) if goes else record

        self._storage.rewrite_bodies(rewrite)


def without_error_texts(record: Body) -> Body:
    """Return a run, or a record that holds runs, without the errors that those quote."""
    return {
        key: without_error_texts(value) if isinstance(value, dict) else value
        for key, value in record.items()
        if key != "error_texts"
    }


def _pieces(match: Match) -> list[bytes]:
    """The lines of a private key stand apart in JSON, and its armour is everybody's."""
    lines = (line.strip() for line in match.value.splitlines())
    return [line for line in lines if len(line) >= MIN_VALUE_BYTES and line[:5] != b"-----"]


def _spellings(texts: Iterable[bytes]) -> set[bytes]:
    return {each.encode() for each in spellings(text.decode(errors="replace") for text in texts)}


def _has(data: bytes, needles: Iterable[bytes]) -> bool:
    return any(needle in data for needle in needles)
