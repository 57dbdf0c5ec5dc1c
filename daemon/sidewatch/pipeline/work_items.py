"""Bring together, in the journal, what the hook and the spans say of each Anthropic work item."""

from collections import OrderedDict, defaultdict, deque

from msgspec.structs import replace

from sidewatch.config.spans import Runs
from sidewatch.journal.work_items import Row, WorkItemTable
from sidewatch.stores.sessions import SessionReport
from sidewatch.traces import runs, usage
from sidewatch.traces.attribution import SPAN_DELAY_SECONDS
from sidewatch.traces.convention import Convention
from sidewatch.traces.dialects import anthropic
from sidewatch.traces.run_rules import Outcome
from sidewatch.traces.runs import Run
from sidewatch.traces.spans import Span
from sidewatch.traces.work_items import WorkItem

MAX_REPORTS = MAX_SESSIONS = 10_000


class WorkItems:
    def __init__(self, table: WorkItemTable, settings: Runs, convention: Convention) -> None:
        self.settings, self.convention, self._table = settings, convention, table
        self.next_due = table.next_due()
        self.dropped = 0
        self.metered: OrderedDict[str, None] = OrderedDict()
        """The sessions whose usage a hook reports, which the service's spans would only repeat."""
        self._reports: deque[SessionReport] = deque()
        self._taken, self._changed = 0, False

    def note(self, report: SessionReport) -> None:
        """From any thread."""
        if len(self._reports) < MAX_REPORTS:
            self._reports.append(report)
        else:
            self.dropped += 1

    def has_work(self, now: float) -> bool:
        return bool(self._reports) or self.next_due <= now

    def merge(self, outcomes: list[Outcome], now: float) -> list[Run]:
        """The runs to save, in place of the outcomes'. Call it in a transaction, then `saved`."""
        touched: dict[int, Row] = {}
        work_spans = {run_id for outcome in outcomes for run_id in outcome.work_items}
        self._taken = len(self._reports)
        for position in range(self._taken):
            self._take_report(self._reports[position], touched, now)
        others = []
        for run in (run for outcome in outcomes for run in outcome.runs):
            if run.dialect != anthropic.NAME or not run.session_id:
                others.append(run)
            elif run.run_id in work_spans or run.status == "abandoned":
                self._take_run(run, run.session_id, touched, now)
            else:
                repeats = run.session_id in self.metered
                others.append(replace(run, **usage.fields({})) if repeats else run)
        by_trace: defaultdict[tuple[str, bytes], list[Span]] = defaultdict(list)
        for call in (call for outcome in outcomes for call in outcome.session_calls):
            by_trace[call.text("session_id") or "", call.trace_id].append(call)
        for (session_id, _), some in by_trace.items():
            self._take_calls(some, session_id, touched, now)
        if self.next_due <= now:
            touched |= {row.seq: row for row in self._table.due(now)}
        for row in touched.values():
            run = row.item.as_run(self._table.usage_before(row), self.convention)
            if row.due is None or row.due <= now:
                row.due, row.item.saved_as = None, (run.trace_id, run.run_id)
                others.append(run)
            self._table.save(row, now, running=run if row.due else None)
        self._changed = bool(touched) or self.next_due <= now
        return others

    def saved(self) -> None:
        for _ in range(self._taken):
            self._reports.popleft()
        self._taken = 0
        if self._changed:
            self.next_due = self._table.next_due()

    def _take_report(self, report: SessionReport, touched: dict[int, Row], now: float) -> None:
        if report.usage:
            self.metered[report.session_id] = None
            self.metered.move_to_end(report.session_id)
            if len(self.metered) > MAX_SESSIONS:
                self.metered.popitem(last=False)
        rows = self._table.of_session(report.session_id)
        same = [row for row in rows if row.item.report and row.item.report.began == report.began]
        unreported = [row for row in rows if not row.item.report]
        period = report.began, report.time
        row = (
            same[0] if same else self._find(report.session_id, unreported, report.work_id, *period)
        )
        if row.item.report and row.item.report.time > report.time:
            return
        row.item.report = report
        if report.stopped:  # Its spans are on their way, if the worker makes any.
            row.due = now + self.settings.settle_seconds + SPAN_DELAY_SECONDS
        else:
            row.due = now + self.settings.abandon_seconds
        if row.item.saved_as:
            row.due = None
        self._keep(row, touched, now)

    def _take_run(self, run: Run, session_id: str, touched: dict[int, Row], now: float) -> None:
        rows = self._table.of_session(session_id)
        same = [row for row in rows if _is_same_run(row.item, run)]
        free = [row for row in rows if not row.item.has_own_span]
        row = same[0] if same else self._find(session_id, free, run.work_id, run.started, run.ended)
        row.item.from_spans, row.item.has_own_span, row.due = run, run.status != "abandoned", None
        self._keep(row, touched, now)

    def _take_calls(
        self, calls: list[Span], session_id: str, touched: dict[int, Row], now: float
    ) -> None:
        times = runs.times(calls)
        rows = self._table.of_session(session_id)
        row = self._find(session_id, rows, None, times["started"], times["ended"])
        if row.item.has_own_span:
            return
        row.item.add_calls(calls)
        if row.due and not row.item.is_over:
            row.due = now + self.settings.abandon_seconds
        self._keep(row, touched, now)

    def _find(
        self, session_id: str, rows: list[Row], work_id: str | None, start: float, end: float
    ) -> Row:
        """The latest that fits, or a new one."""
        patience = self.settings.abandon_seconds
        fitting = (row for row in rows if row.item.may_be(work_id, start, end, patience))
        return next(fitting, None) or Row(0, WorkItem(session_id=session_id), None)

    def _keep(self, row: Row, touched: dict[int, Row], now: float) -> None:
        self._table.save(row, now)
        touched[row.seq] = row


def _is_same_run(item: WorkItem, run: Run) -> bool:
    known = item.from_spans
    if known is None or known.trace_id != run.trace_id:
        return False
    return known.run_id == run.run_id or not item.has_own_span
