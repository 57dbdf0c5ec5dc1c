"""Commit spans and closed runs to the journal, and only then let them count."""

import functools
import time
from collections.abc import Iterator
from itertools import chain, islice

from sidewatch.config.settings import Settings
from sidewatch.findings.records import Finding
from sidewatch.journal import tables
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.spans import SpanJournal
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp import finding_spans, messages
from sidewatch.otlp.reader import Reader
from sidewatch.pipeline.admission import Admission
from sidewatch.pipeline.counting import Counting, by_shape
from sidewatch.pipeline.linking import Linking
from sidewatch.runtime.reporter import Reporter
from sidewatch.traces.attribution import Attribution
from sidewatch.traces.convention import Convention
from sidewatch.traces.open_traces import OpenTraces, Trace
from sidewatch.traces.run_rules import Outcome, span_finding
from sidewatch.traces.runs import Run
from sidewatch.traces.spans import Problem, Role, Shape, Span

CLOSE_SECONDS = 0.1
"""Closing runs gives way to waiting requests after this long."""
MAX_FINDINGS_PER_COMMIT = 10_000
_NO_RUN = (Role.FOREIGN, Role.POLL)


class Recorder:
    """A method that raises sqlite3.Error has changed nothing, and can be called again."""

    def __init__(
        self,
        settings: Settings,
        convention: Convention,
        journal: SpanJournal,
        memory: MemoryReader,
        metrics: Catalog,
        reporter: Reporter,
    ) -> None:
        self._journal, self._metrics, self._reporter = journal, metrics, reporter
        self._forwarding = bool(settings.forward)
        self._counting = Counting(metrics, convention)
        self._unsaved: list[tuple[Trace, Outcome, bool]] = []
        # Traces that came together are read back together, so their batch is parsed once.
        self._parsed = functools.lru_cache(4)(
            lambda batch_id: messages.by_trace(journal.payload(batch_id) or b"")
        )
        self.traces = OpenTraces(settings.runs, convention, self._load)
        self.linking = Linking(Attribution(self.traces.by_id), memory, journal)
        self.configure(settings, convention)
        for first_batch, trace_id in journal.open_traces():
            self.traces.open(trace_id, first_batch, partial=True, now=time.monotonic())

    def configure(self, settings: Settings, convention: Convention) -> None:
        self._mode, self._reader = settings.conventions.mode, Reader(convention)
        self.traces.settings, self.traces.convention = settings.runs, convention

    def admission(self) -> Admission:
        return Admission(self._reader, self._mode, self.traces.by_id, self._journal.span_ids)

    def commit(self, admission: Admission) -> None:
        journal, now, wall = self._journal, time.monotonic(), time.time()
        groups = by_shape(chain.from_iterable(map(dict.values, admission.fresh.values())))
        opening = [
            (journal.last_batch + 1, trace_id)
            for trace_id, spans in admission.fresh.items()
            if trace_id not in self.traces.by_id
            and any(s.shape.role not in _NO_RUN or s.shape.parent for s in spans.values())
        ]
        findings, unlisted = _findings(groups, wall)
        if admission.accepted.count or admission.held.count:
            with journal.transaction():
                for pile in (admission.accepted, admission.held):
                    if pile.count:
                        payload, held = b"".join(pile.payloads), pile is admission.held
                        journal.add_batch(payload, pile.count, pile.span_ids, wall, held)
                if opening:
                    journal.mark_open(opening)
                findings = self._save(findings, wall)
        for first_batch, trace_id in opening:
            self.traces.open(trace_id, first_batch, trace_id in admission.returning, now)
        for trace_id, spans in admission.fresh.items():
            if trace := self.traces.by_id.get(trace_id):
                self.traces.add(trace, spans, now)
        self._count(admission, groups, findings)
        for problem, times in unlisted:
            self._counting.unlisted(problem, times, wall)

    def close_due(self, now: float) -> bool:
        """Close runs and link changes. Returns True if there is more to do at once."""
        wall, deadline = time.time(), time.monotonic() + CLOSE_SECONDS
        self.linking.follow(now)
        more = False
        if not self._unsaved:
            due = self.traces.due(now, wall)
            while not more and (some := list(islice(due, 16))):
                self._unsaved += some
                more = time.monotonic() > deadline
        if not more:
            self._parsed.cache_clear()
        if self._unsaved or self.linking.has_work:
            self._save_closed(wall)
        self._metrics.open_traces.set((), len(self.traces.by_id))
        self._metrics.dropped.add(("link",), self.linking.attribution.dropped)
        self.linking.attribution.dropped = 0
        return more

    def _save_closed(self, wall: float) -> None:
        journal = self._journal
        runs: list[Run] = []
        with journal.transaction():
            for finished in (False, True):
                alike = [r for _, o, done in self._unsaved if done is finished for r in o.runs]
                runs += journal.save_runs(alike, finished, wall)
            journal.mark_closed([(t.first_batch, t.id) for t, _, done in self._unsaved if done])
            findings = self._save([f for _, o, _ in self._unsaved for f in o.findings], wall)
            from_memory = self.linking.save(wall)
            self._send([finding for _, finding in from_memory], wall)
        self.linking.saved(from_memory)
        new_runs = {run.run_id for run in runs}
        for _, outcome, _ in self._unsaved:
            for run_id, problem in outcome.advice:
                if run_id in new_runs:
                    self._counting.advice(problem)
        self._unsaved.clear()
        for finding in findings:
            self._reporter.report(finding)
        self._counting.runs(runs, wall)

    def _save(self, findings: list[Finding], wall: float) -> list[Finding]:
        new = [finding for finding in findings if tables.add_finding(self._journal.db, finding)]
        self._send(new, wall)
        return new

    def _send(self, findings: list[Finding], wall: float) -> None:
        if findings and self._forwarding:
            self._journal.add_batch(finding_spans.encode(findings), len(findings), {}, wall)

    def _count(
        self, admission: Admission, groups: dict[Shape, list[Span]], findings: list[Finding]
    ) -> None:
        metrics = self._metrics
        self._counting.spans(groups, self.traces.by_id)
        self._offer(groups)
        for finding in findings:
            self._reporter.report(finding)
        if admission.duplicates:
            metrics.spans_duplicate.add((), admission.duplicates)
        if admission.repaired:
            metrics.spans_repaired.add((), admission.repaired)
        for reason, count in (+admission.rejected).items():
            metrics.spans_rejected.add((reason,), count)
            message = f"spans were refused through partial_success ({reason})"
            self._reporter.notice("spans_rejected", message, reason, count=count)
        metrics.spans_received.add((), admission.accepted.count + admission.held.count)

    def _offer(self, groups: dict[Shape, list[Span]]) -> None:
        attribution, calls = self.linking.attribution, []
        for shape, spans in groups.items():
            if shape.role is Role.TOOL:
                calls += spans
            elif shape.role is Role.STORE:
                for span in spans:
                    attribution.saw_store(span)
        attribution.saw_calls(calls)

    def _load(self, trace_id: bytes) -> Iterator[Span]:
        for batch_id in self._journal.batches_of(trace_id):
            spans = self._reader.read_encoded(self._parsed(batch_id).get(trace_id, []))
            self._offer(by_shape(spans))  # After a restart, a change may be waiting for these.
            yield from spans


def _findings(
    groups: dict[Shape, list[Span]], wall: float
) -> tuple[list[Finding], list[tuple[Problem, int]]]:
    """A finding for each violation, up to the limit, and how often each problem went beyond it."""
    findings: list[Finding] = []
    unlisted = []
    for shape, spans in groups.items():
        for problem in shape.violations:
            room = MAX_FINDINGS_PER_COMMIT - len(findings)
            findings += [span_finding(span, problem, wall) for span in spans[:room]]
            if len(spans) > room:
                unlisted.append((problem, len(spans) - room))
    return findings, unlisted
