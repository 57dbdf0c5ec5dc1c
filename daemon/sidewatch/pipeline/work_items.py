"""Bring the runs that tell of one Anthropic work item together, as they close."""

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from msgspec.structs import replace

from sidewatch.findings.records import Finding
from sidewatch.findings.rules.spans import RUN_ABANDONED, TOOL_LOOP
from sidewatch.journal.work_items import WorkItemRow, WorkItemTable
from sidewatch.traces import runs, usage
from sidewatch.traces.dialects import anthropic
from sidewatch.traces.run_rules import Outcome
from sidewatch.traces.runs import Run
from sidewatch.traces.spans import Span
from sidewatch.traces.work_items import WorkItem


class Merged(NamedTuple):
    """The records to save, in place of those that the outcomes had."""

    runs: list[Run]
    findings: list[Finding]


def merge(
    outcomes: list[Outcome],
    table: WorkItemTable,
    hooked_sessions: Container[str],
    patience: float,
    now: float,
) -> Merged:
    """Add closed runs to their work items in the table. Call it in a transaction.

    `patience` is how many seconds apart two calls may be, and still be of one work item.
    """
    work_spans = {run_id for outcome in outcomes for run_id in outcome.work_items}
    touched: dict[int, WorkItemRow] = {}
    others = []

    def keep(row: WorkItemRow) -> None:
        table.save(row, now)
        touched[row.seq] = row

    for run in (run for outcome in outcomes for run in outcome.runs):
        if not run.session_id:
            others.append(run)
        elif run.work_id and (row := table.of_hook(run.trace_id)):
            row.item.from_hook = run
            keep(row)
        elif run.dialect != anthropic.NAME:
            others.append(run)
        elif run.run_id in work_spans or run.status == "abandoned":
            row = _row_of_run(table.of_session(run.session_id), run, patience)
            row.item.from_spans, row.item.has_own_span = run, run.status != "abandoned"
            keep(row)
        else:  # The service's own spans, whose usage a hook's spans have too.
            is_repeat = run.session_id in hooked_sessions
            others.append(replace(run, **usage.fields({})) if is_repeat else run)
    for session_id, calls in _calls_by_trace(outcomes):
        times, rows = runs.times(calls), table.of_session(session_id)
        fitting = (r for r in rows if r.item.overlaps(times["started"], times["ended"], patience))
        row = next(fitting, None) or WorkItemRow(WorkItem(session_id=session_id))
        row.item.add_calls(calls)
        keep(row)
    for row in touched.values():
        if record := row.item.as_run():
            others.append(record)
            if not row.item.saved_as:
                row.item.saved_as = record.trace_id, record.run_id
                table.save(row, now)
    moot = {key for row in touched.values() for key in _moot_findings(row.item)}
    findings = [f for outcome in outcomes for f in outcome.findings]
    return Merged(others, [f for f in findings if (f.run_id, f.rule) not in moot])


def _row_of_run(rows: list[WorkItemRow], run: Run, patience: float) -> WorkItemRow:
    """Return the row that the run of a worker's or a poller's span belongs in, or a new one."""
    for row in rows:
        known = row.item.from_spans
        is_same_trace = known is not None and known.trace_id == run.trace_id
        if known and is_same_trace and (known.run_id == run.run_id or not row.item.has_own_span):
            return row
    free = [row for row in rows if not row.item.has_own_span]
    if run.work_id:
        # An item that is claimed again keeps its id, so the times decide among these.
        if named := [row for row in free if row.item.work_id == run.work_id]:
            return next((r for r in named if r.item.overlaps(run.started, run.ended)), named[0])
        free = [row for row in free if not row.item.work_id]
    fitting = (row for row in free if row.item.overlaps(run.started, run.ended, patience))
    return next(fitting, None) or WorkItemRow(WorkItem(session_id=run.session_id or ""))


def _calls_by_trace(outcomes: list[Outcome]) -> list[tuple[str, list[Span]]]:
    """Return the calls that are under no work item, each trace's with their session's id."""
    by_trace: defaultdict[tuple[str, bytes], list[Span]] = defaultdict(list)
    for call in (call for outcome in outcomes for call in outcome.session_calls):
        by_trace[call.text("session_id") or "", call.trace_id].append(call)
    return [(session_id, calls) for (session_id, _), calls in by_trace.items()]


def _moot_findings(item: WorkItem) -> list[tuple[str, str]]:
    """Return the run id and rule of each finding that another source repeats or disproves."""
    if not item.assembly:
        return []
    moot = []
    if item.from_spans:
        moot += [(item.from_spans.run_id, rule.name) for rule in (TOOL_LOOP, RUN_ABANDONED)]
    if item.from_hook and (record := item.as_run()) and record.status != "abandoned":
        moot.append((item.from_hook.run_id, RUN_ABANDONED.name))
    return moot
