"""Turn the reports of hooks into an OTLP request, which then goes the way of any other."""

from collections import deque
from typing import NamedTuple

from sidewatch.journal.work_items import WorkItemRow, WorkItemTable
from sidewatch.otlp import new_spans
from sidewatch.pipeline.excerpts import Excerpts
from sidewatch.stores.sessions import SessionReport
from sidewatch.traces.assembly import Assembly
from sidewatch.traces.work_items import WorkItem

MAX_WAITING = 10_000
REPORTS_PER_COMMIT = 128


class Assembled(NamedTuple):
    """What some reports came to. The rows have to be saved in the same commit as the spans."""

    reports: list[SessionReport]
    payload: bytes
    rows: list[WorkItemRow]
    lost: int
    """How many entries a hook, or this queue, had to drop."""
    unreadable: int


class HookReports:
    """The queue of reports between the hook's listener and the journal."""

    def __init__(self, table: WorkItemTable, excerpts: Excerpts) -> None:
        self.dropped = 0
        self._table, self._excerpts = table, excerpts
        self._waiting: deque[tuple[SessionReport, int | None]] = deque()

    @property
    def has_work(self) -> bool:
        return bool(self._waiting) or self._excerpts.has_work

    def add(self, report: SessionReport, worker_uid: int | None = None) -> bool:
        """Queue a report, and return whether it is the only one. Any thread may call this."""
        if len(self._waiting) < MAX_WAITING:
            self._waiting.append((report, worker_uid))
        else:
            self.dropped += 1
        return len(self._waiting) == 1

    def assemble(self, host: str) -> Assembled:
        """Work through the oldest reports. They stay in the queue until `done` is called."""
        taken = [self._waiting[at] for at in range(min(len(self._waiting), REPORTS_PER_COMMIT))]
        rows: dict[str, WorkItemRow] = {}
        spans = self._excerpts.begin()
        lost = unreadable = 0
        for report, worker_uid in taken:
            row = rows[report.trace_id] = rows.get(report.trace_id) or self._row(report, rows)
            assembly = row.item.assembly = row.item.assembly or self._begin(report, rows)
            lost, unreadable = lost - assembly.lost, unreadable - assembly.unreadable
            new = assembly.new_entries(report)
            made = assembly.add(report) + self._excerpts.read(report, new, worker_uid)
            spans += [(report.service, span) for span in made]
            lost, unreadable = lost + assembly.lost, unreadable + assembly.unreadable
        reports = [report for report, _ in taken]
        return Assembled(reports, new_spans.encode(spans, host), [*rows.values()], lost, unreadable)

    def done(self, assembled: Assembled) -> None:
        for _ in assembled.reports:
            self._waiting.popleft()
        self._excerpts.saved()

    def _row(self, report: SessionReport, unsaved: dict[str, WorkItemRow]) -> WorkItemRow:
        """Return a work item's row: its own, the one that its poller's span made, or a new one."""
        if own := self._table.of_hook(report.trace_id):
            return own
        claimed = {row.seq for row in unsaved.values()}
        for row in self._table.of_session(report.session_id):
            item = row.item
            if not item.assembly and row.seq not in claimed:
                same_time = item.overlaps(report.began, report.time)
                if item.work_id == report.work_id or (same_time and not item.work_id):
                    return row
        return WorkItemRow(WorkItem(session_id=report.session_id))

    def _begin(self, report: SessionReport, unsaved: dict[str, WorkItemRow]) -> Assembly:
        rows = (*unsaved.values(), *self._table.of_session(report.session_id))
        of_session = (row.item.assembly for row in rows if row.item.session_id == report.session_id)
        settlements = (
            each.settlement
            for each in of_session
            if each and each.settlement and each.report.began < report.began
        )
        return Assembly(report, max(settlements, key=lambda each: each.at, default=None))
