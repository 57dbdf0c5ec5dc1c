"""The table of spans.db that holds what is known of each Anthropic work item."""

import math
import sqlite3

import msgspec

from sidewatch.journal import tables
from sidewatch.stores.sessions import Usage
from sidewatch.traces.runs import Run
from sidewatch.traces.work_items import WorkItem

MAX_ITEMS_SEARCHED = 20
"""Of one session, the latest ones."""


class Row(msgspec.Struct):
    seq: int
    """0 until it is saved."""
    item: WorkItem
    due: float | None
    """When it becomes a run, if nothing more is heard of it. None once it has."""


class WorkItemTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def of_session(self, session_id: str) -> list[Row]:
        """The latest first."""
        return self._rows(
            "session_id = ? ORDER BY began DESC LIMIT ?", session_id, MAX_ITEMS_SEARCHED
        )

    def due(self, now: float) -> list[Row]:
        return self._rows("due <= ? ORDER BY due LIMIT 1000", now)

    def next_due(self) -> float:
        [due] = self._db.execute("SELECT min(due) FROM work_items WHERE due IS NOT NULL").fetchone()
        return math.inf if due is None else float(due)

    def usage_before(self, row: Row) -> Usage | None:
        """The session's totals at the end of the last work item before this one that has any."""
        if not row.item.report:
            return None
        earlier = "session_id = ? AND began < ? ORDER BY began DESC LIMIT ?"
        rows = self._rows(earlier, row.item.session_id, row.item.period[0], MAX_ITEMS_SEARCHED)
        reports = (each.item.report for each in rows if each.seq != row.seq)
        return next((report.usage for report in reports if report and report.usage), None)

    def save(self, row: Row, now: float, running: Run | None = None) -> None:
        item = row.item
        keys = row.seq or None, item.session_id, item.period[0], now, row.due
        bodies = tables.body(item), tables.body(running) if running else None
        query = "INSERT OR REPLACE INTO work_items VALUES (?,?,?,?,?,?,?)"
        row.seq = self._db.execute(query, keys + bodies).lastrowid or row.seq

    def _rows(self, where: str, *values: object) -> list[Row]:
        rows = self._db.execute(f"SELECT seq, body, due FROM work_items WHERE {where}", values)
        return [Row(seq, msgspec.json.decode(body, type=WorkItem), due) for seq, body, due in rows]
