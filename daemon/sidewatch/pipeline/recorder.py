"""Commit spans and closed runs to the journal, and only then let them count."""

import functools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import structlog
from msgspec.structs import replace

from sidewatch.config.settings import Settings
from sidewatch.findings.records import Finding
from sidewatch.findings.rules.spans import TOOL_LOOP
from sidewatch.journal import tables
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.spans import SavedRuns, SpanJournal
from sidewatch.journal.work_items import WorkItemRow, WorkItemTable
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp import decoding, finding_spans
from sidewatch.otlp.reader import Reader, by_trace
from sidewatch.pipeline import arrivals, work_items
from sidewatch.pipeline.admission import Admission
from sidewatch.pipeline.counting import RunCounter, by_shape
from sidewatch.pipeline.excerpts import Excerpts
from sidewatch.pipeline.hook_reports import HookReports
from sidewatch.pipeline.hooked_sessions import HookedSessions, Leases
from sidewatch.pipeline.linking import Linker
from sidewatch.pipeline.tool_health import RUNS_RECALLED, ToolHealth
from sidewatch.runtime.reporter import Reporter
from sidewatch.traces.attribution import Attribution
from sidewatch.traces.calls import Twins
from sidewatch.traces.convention import Convention, matcher
from sidewatch.traces.loops import SessionWatch
from sidewatch.traces.open_traces import ClosedTrace, OpenTraces
from sidewatch.traces.run_rules import disproved, span_finding
from sidewatch.traces.runs import Run
from sidewatch.traces.spans import Problem, Role, Shape, Span

log = structlog.get_logger()

CLOSE_SECONDS = 0.1
"""The longest that closing runs may hold up the requests that wait."""
MAX_FINDINGS_PER_COMMIT = 10_000
SESSIONS_RECALLED = 1000
"""How many of the work items that hooks reported are read back at a start."""
_NO_RUN = (Role.FOREIGN, Role.POLL)


class Recorder:
    """Saves spans, follows their traces, and saves and counts each run when it closes.

    A method that raises sqlite3.Error has changed nothing, and can be called again.
    """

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
        self._counting = RunCounter(metrics, convention)
        self._tool_health = ToolHealth(metrics)
        latest = "SELECT body FROM runs ORDER BY ended DESC LIMIT ?"
        self._tool_health.add(list(tables.records(journal.db, Run, latest, RUNS_RECALLED))[::-1])
        self._unsaved: list[ClosedTrace] = []
        self._loops: list[Finding] = []
        self._sessions, self._twins = SessionWatch(), Twins()
        self._held_calls = arrivals.HeldCalls()
        # Traces that came together are read back together, so their batch is parsed once.
        self._parsed = functools.lru_cache(4)(
            lambda batch_id: by_trace(journal.payload(batch_id) or b"")
        )
        self.traces = OpenTraces(settings.runs, convention, self._load)
        self.linking = Linker(Attribution(self.traces.by_id), memory, journal, settings.host)
        self._work_items, self._excerpts = WorkItemTable(journal.db), Excerpts(settings, memory)
        self.hook_reports = HookReports(self._work_items, self._excerpts)
        self._hooked, self._leases = HookedSessions(self.traces.known), Leases()
        for row in self._work_items.latest_of_hooks(SESSIONS_RECALLED):
            if assembly := row.item.assembly:
                self._hooked.add(assembly.report)
        self.configure(settings, convention)
        for first_batch, trace_id in journal.open_traces():
            self.traces.open(trace_id, first_batch, partial=True, now=time.monotonic())

    def configure(self, settings: Settings, convention: Convention) -> None:
        self._mode, self._reader = settings.conventions.mode, Reader(convention)
        self.traces.settings, self.traces.convention = settings.runs, convention
        self._excerpts.configure(settings)
        globs = settings.conventions.redact
        self._redacted = matcher(globs) if globs else None
        self._host = settings.host

    def admission(self) -> Admission:
        return Admission(self._reader, self._mode, self.traces.known, self._journal.span_ids)

    def commit(self, admission: Admission, rows: Sequence[WorkItemRow] = ()) -> None:
        """Save the admitted spans, and with them the work items that they were made from."""
        journal, now, wall = self._journal, time.monotonic(), time.time()
        groups = by_shape(chain.from_iterable(map(dict.values, admission.fresh.values())))
        opening = [
            (journal.last_batch + 1, trace_id)
            for trace_id, spans in admission.fresh.items()
            if trace_id not in self.traces.by_id
            and any(_may_be_of_a_run(span.shape) for span in spans.values())
        ]
        findings, unlisted = _findings(groups, wall)
        forwarded = _forwarded(admission, groups, wall)
        if admission.accepted.count or admission.held.count or rows:
            with journal.transaction():
                for row in rows:
                    self._work_items.save(row, wall)
                for pile in (admission.accepted, admission.held):
                    if pile.count:
                        payload, held = b"".join(pile.payloads), pile is admission.held
                        journal.add_batch(payload, pile.count, pile.span_ids, wall, held)
                if opening:
                    journal.mark_open(opening)
                findings = self._save(findings, wall)
                forwarded = [each for each in forwarded if tables.add_finding(journal.db, each)]
        for first_batch, trace_id in opening:
            self.traces.open(trace_id, first_batch, trace_id in admission.returning, now)
        self._follow(admission, groups, now, wall)
        self._count(admission, findings)
        for finding in forwarded:  # Its own daemon has paged for it, so it is only kept.
            log.info("finding_received", id=finding.id, rule=finding.rule, host=finding.host)
        for problem, times in unlisted:
            self._counting.unlisted(problem, times, wall)

    @property
    def next_due(self) -> float:
        """When, on the monotonic clock, `close_due` has work even if nothing more arrives."""
        now, linking = time.monotonic(), self.linking
        if self._unsaved or self._loops or linking.has_work or linking.attribution.is_waiting:
            return now
        if self.hook_reports.has_work:
            return now
        return min(self.traces.next_due, self._held_calls.next_due)

    def close_due(self, now: float) -> bool:
        """Close runs and link changes. Returns True if there is more to do at once."""
        wall, deadline = time.time(), time.monotonic() + CLOSE_SECONDS
        if self.hook_reports.has_work:
            self._record_reports()
        self.linking.follow(now)
        self._counting.tool_calls(self._hooked.unreported(self._held_calls.due(now)))
        more = False
        if not self._unsaved:
            due = self.traces.due(now, wall)
            while not more and (some := list(islice(due, 16))):
                self._unsaved += some
                more = time.monotonic() > deadline
        if not more:
            self._parsed.cache_clear()
        if self._unsaved or self._loops or self.linking.has_work:
            self._save_closed(wall)
        self._metrics.open_traces.set((), len(self.traces.by_id))
        self._metrics.dropped.add(("link",), self.linking.attribution.dropped)
        self.linking.attribution.dropped = 0
        if dropped := self.hook_reports.dropped:
            self.hook_reports.dropped -= dropped
            self._metrics.dropped.add(("session_report",), dropped)
        return more or self.hook_reports.has_work

    def note_runs(self, counted: SavedRuns, uncounted: SavedRuns) -> None:
        """Let the runs that a hub has saved show in its metrics. Senders count their own."""
        wall = time.time()
        for run in counted.news:
            outcome = run.status, run.failure_class or "", run.disposition or ""
            self._metrics.last_run.set(outcome, wall)
        self._counting.runs(uncounted, {}, wall)
        self._tool_health.add(counted.written + uncounted.written)

    def abandoned(self, trace_id: bytes) -> list[Run]:
        """Return the runs of a stored trace if no more of it arrives. Nothing is saved."""

        def load(trace_id: bytes) -> Iterator[Span]:
            for payload in self._journal.payloads(trace_id):
                yield from self._reader.read_encoded(by_trace(payload).get(trace_id, []))

        traces = OpenTraces(self.traces.settings, self.traces.convention, load)
        traces.open(trace_id, 0, partial=True, now=0)
        return [run for each in traces.due(math.inf, time.time()) for run in each.outcome.runs]

    def _record_reports(self) -> None:
        """Make spans of what hooks have reported, and take them in like those of a request."""
        assembled, admission = self.hook_reports.assemble(self._host), self.admission()
        if payload := assembled.payload:
            admission.admit(decoding.decode(decoding.Body(payload), 2**31, self._redacted).payload)
        self.commit(admission, assembled.rows)
        self.hook_reports.done(assembled)
        for report in (row.item.assembly.report for row in assembled.rows if row.item.assembly):
            self._hooked.add(report)
            self._keep_open(
                [bytes.fromhex(report.trace_id), self._leases.traces.get(report.work_id)]
            )
        if assembled.lost:
            self._metrics.dropped.add(("session_event",), assembled.lost)
        if assembled.unreadable:
            self._metrics.dropped.add(("unreadable_event",), assembled.unreadable)
            message = (
                "a hook could not read some of a session's events, so its run may lack calls or"
                " an outcome. Check whether a gateway rewrites the event stream"
            )
            self._reporter.notice("events_unreadable", message, "hook", count=assembled.unreadable)

    def _keep_open(self, trace_ids: Iterable[bytes | None]) -> None:
        """Begin anew the wait after which these traces are abandoned."""
        for trace_id in trace_ids:
            if trace := self.traces.by_id.get(trace_id or b""):
                self.traces.add(trace, {}, time.monotonic())

    def _save_closed(self, wall: float) -> None:
        journal, outcomes = self._journal, [closed.outcome for closed in self._unsaved]
        with journal.transaction():
            patience = self.traces.settings.abandon_seconds
            merged = work_items.merge(outcomes, self._work_items, self._hooked, patience, wall)
            saved = self._save_runs(merged.runs, wall)
            if saved.replaced:
                journal.withdraw_findings(disproved(saved.replaced, outcomes))
            journal.mark_closed([(c.first_batch, c.trace_id) for c in self._unsaved if c.finished])
            findings = self._save(self._loops + merged.findings, wall)
            from_memory = self.linking.save(wall)
            self._send([finding for _, finding in from_memory], wall)
        self.linking.saved(from_memory)
        self._excerpts.note([*findings, *(finding for _, finding in from_memory)])
        lone_calls = {
            c.trace_id: c.outcome.lone_calls for c in self._unsaved if c.outcome.lone_calls
        }
        self._unsaved.clear()
        self._loops.clear()
        new_runs = {run.run_id for run in saved.news}
        derived_cycles: dict[str, list[Span]] = {}
        for outcome in outcomes:
            for run_id, problem in outcome.advice:
                if run_id in new_runs:
                    self._counting.advice(problem)
            derived_cycles |= outcome.derived_cycles
            if outcome.without_run:
                self._counting.without_run(outcome.without_run)
        for finding in findings:
            self._reporter.report(finding)
        self._counting.runs(saved, derived_cycles, wall)
        self._tool_health.add(saved.written)
        for trace_id, calls in lone_calls.items():
            unmetered = [c for c in calls if c.text("session_id") not in self._hooked]
            self._counting.lone_calls(trace_id.hex(), unmetered, self.traces.convention.price_list)

    def _save_runs(self, runs: list[Run], wall: float) -> SavedRuns:
        whole = {closed.trace_id.hex() for closed in self._unsaved if closed.whole}
        runs = [replace(run, host=self._host) for run in runs]
        some = self._journal.save_runs([r for r in runs if r.trace_id not in whole], False, wall)
        others = self._journal.save_runs([r for r in runs if r.trace_id in whole], True, wall)
        return SavedRuns(*(first + second for first, second in zip(some, others, strict=True)))

    def _save(self, findings: list[Finding], wall: float) -> list[Finding]:
        stamped = (replace(finding, host=self._host) for finding in findings)
        new = []
        for finding in stamped:
            if tables.add_finding(self._journal.db, finding):
                new.append(finding)
            elif finding.rule == TOOL_LOOP.name and finding.run_id:
                self._journal.name_run_of(finding)
        self._send(new, wall)
        return new

    def _send(self, findings: list[Finding], wall: float) -> None:
        if findings and self._forwarding:
            self._journal.add_batch(finding_spans.encode(findings), len(findings), {}, wall)

    def _follow(
        self, admission: Admission, groups: dict[Shape, list[Span]], now: float, wall: float
    ) -> None:
        """Add committed spans to their traces, and count their calls."""
        fresh, known = admission.fresh, self.traces.known
        traces = [trace for trace in map(known.get, fresh) if trace]
        for trace in traces:
            self.traces.add(trace, fresh[trace.id], now)
        self.traces.settle(groups, now)
        arrived = arrivals.sort_out(fresh, groups, known, self._twins)
        if arrived.repeats or any(shape.outcome_below for shape in groups):  # Some may have failed.
            groups = by_shape(chain.from_iterable(groups.values()))
        decided = self._held_calls.exchange(arrived, now)
        self._counting.tool_calls(self._hooked.unreported(decided))
        self._keep_open(self._leases.renewed_by(groups))
        self._offer(groups)
        groups = self._hooked.without_repeats(groups)
        self._counting.spans(groups, arrived.repeats)
        limit = self.traces.settings.loop_calls
        found = arrivals.loops(fresh, groups, known, self._sessions, limit)
        self._loops += [loop.finding(wall) for loop in found]
        self.traces.keep_within_limits(traces)

    def _count(self, admission: Admission, findings: list[Finding]) -> None:
        metrics = self._metrics
        for finding in findings:
            self._reporter.report(finding)
        if admission.duplicates:
            metrics.spans_duplicate.add((), admission.duplicates)
        if admission.repaired:
            metrics.spans_repaired.add((), admission.repaired)
        for reason, count in (+admission.rejected).items():
            metrics.spans_rejected.add((reason,), count)
            message = (
                f"spans were refused through partial_success ({reason}), so no back end"
                " gets them. Check the sender's instrumentation"
            )
            self._reporter.notice("spans_rejected", message, reason, count=count)
        metrics.spans_received.add((), admission.accepted.count + admission.held.count)

    def _offer(self, groups: dict[Shape, list[Span]]) -> None:
        """Show these spans' tool calls and store listings to the changes that wait for a call."""
        attribution, calls = self.linking.attribution, []
        for shape, spans in groups.items():
            if shape.role is Role.TOOL and not shape.bad_time and shape.tool_kind != "service":
                calls += spans if shape.from_hook else self._hooked.unreported(spans)
            elif shape.role is Role.STORE:
                for span in spans:
                    attribution.saw_store(span)
        attribution.saw_calls(calls)

    def _load(self, trace_id: bytes) -> Iterator[Span]:
        for batch_id in self._journal.batches_of(trace_id):
            spans = self._reader.read_encoded(self._parsed(batch_id).get(trace_id, []))
            self._offer(by_shape(spans))  # After a restart, a change may be waiting for these.
            yield from spans


def _may_be_of_a_run(shape: Shape) -> bool:
    return shape.role not in _NO_RUN or shape.agent_like or bool(shape.parent)


def _forwarded(admission: Admission, groups: dict[Shape, list[Span]], wall: float) -> list[Finding]:
    """The findings among the spans, which another sidewatch sent."""
    if not any(shape.name.startswith(finding_spans.NAME) for shape in groups):
        return []
    payloads = admission.accepted.payloads
    return [finding for payload in payloads for finding in finding_spans.decode(payload, wall)]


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
