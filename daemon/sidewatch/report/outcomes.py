"""How the runs of a period ended."""

from collections import Counter
from itertools import islice, zip_longest

import msgspec

from sidewatch.journal.queries import Filter, Records, Slots
from sidewatch.traces.runs import Run

MAX_WATERFALLS = 20
MAX_SLOTS = 48
_SLOT_MINUTES = (1, 5, 15, 30, 60, 180, 360, 720, 1440)


class Cause(msgspec.Struct):
    """One failure class, or the runs that were abandoned."""

    name: str
    kind: str
    """A disposition, or `abandoned`."""
    count: int = 0
    tools: Counter[str] = msgspec.field(default_factory=Counter)
    latest: list[Run] = []


class Outcomes(msgspec.Struct, kw_only=True):
    """The runs of a period, counted by time, by status and by cause of failure."""

    start: float
    slot_seconds: float
    slots: list[Counter[str]]
    """Runs by status, over time."""
    statuses: Counter[str] = msgspec.field(default_factory=Counter)
    causes: list[Cause] = []
    """The most common first."""
    cycles: Counter[tuple[int, str]] = msgspec.field(default_factory=Counter)
    """Failures by cycle index and disposition."""
    open_traces: int = 0
    last_before: float | None = None
    """When the latest run before the period ended."""

    @property
    def total(self) -> int:
        return self.statuses.total()

    @property
    def failed(self) -> int:
        return self.statuses["failure"] + self.statuses["abandoned"]

    @property
    def decided(self) -> int:
        """How many runs succeeded or failed. One with an unknown outcome did neither."""
        return self.statuses["success"] + self.failed

    def examples(self) -> list[Run]:
        """The latest of each cause in turn, so that a flood of one cannot hide another."""
        rounds = zip_longest(*(cause.latest for cause in self.causes))
        chosen = islice((run for each in rounds for run in each if run), MAX_WATERFALLS)
        return sorted(chosen, key=lambda run: -run.ended)


def count(records: Records, since: float, now: float) -> Outcomes:
    before = next((run.ended for run in records.runs(Filter(until=since))), None) or None
    open_traces = len(records.open_traces())
    fitting = (m * 60 for m in _SLOT_MINUTES if now - since <= m * 60 * MAX_SLOTS + 1)
    seconds = next(fitting, (now - since) / MAX_SLOTS)
    slots: list[Counter[str]] = [Counter() for _ in range(max(1, round((now - since) / seconds)))]
    outcomes = Outcomes(
        start=since, slot_seconds=seconds, slots=slots, open_traces=open_traces, last_before=before
    )
    # A sender's clock may be ahead, so the last slot has no end.
    for (slot, status), runs, *_ in records.tally(
        "runs", Filter(since=since), by=(Slots(since, seconds), "status")
    ):
        slots[min(slot, len(slots) - 1)][status] += runs
        outcomes.statuses[status] += runs
    _add_failures(outcomes, records, since)
    return outcomes


def _add_failures(outcomes: Outcomes, records: Records, since: float) -> None:
    causes: dict[tuple[str, str], Cause] = {}
    for run in records.failed_runs(since):
        key = run.failure_class or run.status, run.disposition or "abandoned"
        cause = causes.get(key) or causes.setdefault(key, Cause(*key))
        cause.count += 1
        if len(cause.latest) < MAX_WATERFALLS:
            cause.latest.append(run)
        if run.failed_tool:
            cause.tools[run.failed_tool] += 1
        if run.failed_cycle is not None:
            outcomes.cycles[run.failed_cycle, cause.kind] += 1
    outcomes.causes = sorted(causes.values(), key=lambda cause: -cause.count)
