"""The table of spans.db that holds what is known of each Anthropic work item."""

import sqlite3

import msgspec

from sidewatch.journal import tables
from sidewatch.traces.work_items import WorkItem

MAX_ITEMS_SEARCHED = 20
"""How many of a session's latest work items are searched."""


class WorkItemRow(msgspec.Struct):
    """A work item, with its place in the table."""

    item: WorkItem
    seq: int = 0
    """The key of its row, or 0 until it is saved."""


class WorkItemTable:
    """Finds work items by their session or their hook's trace id, and saves them."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def of_session(self, session_id: str) -> list[WorkItemRow]:
        """Return a session's latest work items, the newest first."""
        return self._rows(
            "session_id = ? ORDER BY began DESC LIMIT ?", session_id, MAX_ITEMS_SEARCHED
        )

    def of_hook(self, trace_id: str) -> WorkItemRow | None:
        """Return the work item for which a hook chose this trace id."""
        return next(iter(self._rows("hook_trace_id = ?", trace_id)), None)

    def latest_of_hooks(self, most: int) -> list[WorkItemRow]:
        """Return the last work items that hooks reported, the oldest first."""
        return self._rows("hook_trace_id IS NOT NULL ORDER BY seq DESC LIMIT ?", most)[::-1]

    def save(self, row: WorkItemRow, now: float) -> None:
        item = row.item
        trace_id = item.assembly.report.trace_id if item.assembly else None
        values = row.seq or None, item.session_id, item.period[0], now, tables.body(item), trace_id
        query = "INSERT OR REPLACE INTO work_items VALUES (?,?,?,?,?,?)"
        row.seq = self._db.execute(query, values).lastrowid or row.seq

    def _rows(self, where: str, *values: object) -> list[WorkItemRow]:
        rows = self._db.execute(f"SELECT seq, body FROM work_items WHERE {where}", values)
        return [WorkItemRow(msgspec.json.decode(body, type=WorkItem), seq) for seq, body in rows]
