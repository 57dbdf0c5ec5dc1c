"""Erase one session's or one finding's content, and leave everybody else's.

A span loses its prompts, arguments, results and exception texts, and keeps its place in its run.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sidewatch.config import fingerprints
from sidewatch.config.settings import Settings
from sidewatch.content import Match
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Change, Finding, numbers
from sidewatch.journal import erasure
from sidewatch.journal.archive import Archive
from sidewatch.journal.queries import Filter
from sidewatch.otlp.extracts import strip_content
from sidewatch.otlp.masking import mask_request
from sidewatch.otlp.messages import Request, spans_of
from sidewatch.otlp.reader import Reader
from sidewatch.traces import convention

MIN_VALUE_BYTES = 8
MIN_LINE_BYTES = 20
"""What is shorter than these turns up in other people's texts by chance."""
MAX_LINES_SOUGHT = 50


class Erased(NamedTuple):
    copies: erasure.ErasedCopies
    spans: int


class Purge:
    def __init__(self, settings: Settings, archive: Archive, lost_files: bool) -> None:
        """With `lost_files`, the only copy of a file that never reached the server goes too."""
        self._settings, self._archive, self._lost_files = settings, archive, lost_files
        self._scanner = settings.content.scanner()
        self._reader = Reader(convention.load(settings.conventions))

    def session(self, session_id: str) -> Erased:
        wanted = Filter(session=session_id)
        changes = [c for c in self._archive.changes(wanted) if c.session_id == session_id]
        # A finding with no change is about what the session downloaded, which is not its own.
        made = [f for f in self._archive.findings(wanted) if f.change_id or not f.line]
        written: list[Finding | Change] = [
            *changes,
            *(f for f in made if f.session_id == session_id),
        ]
        traces = self._traces_of(session_id)
        mounted = any(m.session_id == session_id for m in self._archive.mounts(wanted))
        if not (written or traces or mounted):
            raise SidewatchError(
                f"the journal knows no session {session_id}; give its whole id, from"
                " `sidewatch runs`"
            )
        copies = self._erase_copies(written, self._added_lines(changes), ())
        return Erased(copies, self._strip(traces, (), lambda span: span.trace_id in traces))

    def finding(self, finding: Finding) -> Erased:
        traces = self._traces_of(finding.session_id) if finding.session_id else set()
        named = finding.trace_id, *(call.trace_id for call in finding.candidates)
        traces.update(bytes.fromhex(each) for each in named if each)
        values = {piece for match in self._matches(finding, traces) for piece in _pieces(match)}
        is_whole_change = finding.change_id and not finding.kind
        changes = self._archive.changes_named(finding.change_id or "") if is_whole_change else []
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

        return Erased(copies, self._strip(traces, anywhere, holds_it))

    def _traces_of(self, session_id: str) -> set[bytes]:
        """From the spans themselves, since a run that is still open has no record."""
        payloads = (payload for _, payload in self._batches_holding([session_id.encode()]))
        spans = (span for payload in payloads for span in self._reader.read(payload).usable)
        return {span.trace_id for span in spans if span.text("session_id") == session_id}

    def _matches(self, finding: Finding, traces: set[bytes]) -> Iterator[Match]:
        """What a content finding is about: from the copy, or from the call that left no file."""
        if not finding.kind:
            return
        scanner = self._settings.content.scanner(finding.store, finding.store_id)
        if (copy := self._archive.content(finding.after_sha256)) is not None:
            ours = [match for match in scanner.scan(copy) if match.rule == finding.rule]
            yield from (m for m in ours if m.line == finding.line or finding.files)
            return
        keyed = fingerprints.load(self._settings)
        for payload in self._archive.payloads(*traces):
            for span in (s for s in spans_of(Request.FromString(payload)) if s.trace_id in traces):
                pairs = (pair for part in (span, *span.events) for pair in part.attributes)
                found = (m for p in pairs for m in scanner.scan(p.value.string_value.encode()))
                yield from (m for m in found if keyed.of(m.fingerprint(b"")) == finding.fingerprint)

    def _added_lines(self, changes: list[Change]) -> set[bytes]:
        lines: set[bytes] = set()
        for change in changes:
            text = (self._archive.content(change.sha256) or b"").split(b"\n")
            lines.update(text[n - 1].strip() for n in numbers(change.added or ()) if n <= len(text))
        return {line for line in lines if len(line) >= MIN_LINE_BYTES}

    def _erase_copies(
        self, records: Iterable[Finding | Change], lines: set[bytes], values: Collection[bytes]
    ) -> erasure.ErasedCopies:
        """Their own copies, the store's other versions with their lines, and any with a value."""
        records = list(records)
        hashes = {record.after_sha256 or record.before_sha256 for record in records}
        stores = {record.store for record in records}

        def must_go(sha256: str, store: str, data: bytes) -> bool:
            if store in stores and not lines.isdisjoint(map(bytes.strip, data.split(b"\n"))):
                return True
            return sha256 in hashes or _has(data, values)

        return erasure.erase_copies_that(Path(self._settings.state_dir), must_go, self._lost_files)

    def _strip(
        self, traces: set[bytes], needles: Collection[bytes], chosen: Callable[[Any], bool]
    ) -> int:
        stripped = 0

        def rewritten(payload: bytes) -> bytes | None:
            nonlocal stripped
            request = Request.FromString(payload)
            for span in filter(chosen, spans_of(request)):
                size = span.ByteSize()
                strip_content(span, self._reader.vocabulary)
                stripped += span.ByteSize() != size
            if _has(data := request.SerializeToString(), needles):  # In a name or a resource.
                mask_request(request, self._scanner)
                data = request.SerializeToString()
            return None if data == payload else data

        batch_ids = {batch for trace in traces for batch in self._archive.spans.batches_of(trace)}
        batch_ids.update(batch for batch, _ in self._batches_holding(needles))
        erasure.rewrite_batches(Path(self._settings.state_dir), sorted(batch_ids), rewritten)
        return stripped

    def _batches_holding(self, needles: Collection[bytes]) -> Iterator[tuple[int, bytes]]:
        spans = self._archive.spans
        for [batch] in spans.db.execute("SELECT id FROM batches").fetchall() if needles else ():
            if (payload := spans.payload(batch)) and _has(payload, needles):
                yield batch, payload


def _pieces(match: Match) -> list[bytes]:
    """The lines of a private key stand apart in JSON, and its armour is everybody's."""
    lines = (line.strip() for line in match.value.splitlines())
    return [line for line in lines if len(line) >= MIN_VALUE_BYTES and line[:5] != b"-----"]


def _spellings(texts: Iterable[bytes]) -> set[bytes]:
    """As they are, in JSON, and in JSON inside JSON, as a tool's arguments are in a prompt."""
    spellings = set(texts)
    for _ in range(2):
        spellings |= {
            json.dumps(text.decode(errors="replace"), ensure_ascii=escaped)[1:-1].encode()
            for text in spellings
            for escaped in (True, False)
        }
    return spellings


def _has(data: bytes, needles: Iterable[bytes]) -> bool:
    return any(needle in data for needle in needles)
