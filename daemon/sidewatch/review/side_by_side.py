"""The runs of a period in groups, such as one for each version of an agent."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from sidewatch.journal.queries import Filter, Records
from sidewatch.review import words
from sidewatch.review.summary import Period, ToolTotals
from sidewatch.review.summary_tables import Table, cost
from sidewatch.traces.failing_tools import agent_of, version_of
from sidewatch.traces.runs import Run

MAX_COLUMNS = 6
MAX_TOOLS = 20
UNKNOWN = "unknown"

_NAMES: dict[str, Callable[[Run], str | None]] = {
    "version": version_of,
    "agent": agent_of,
    "service": lambda run: run.service,
    # A run with several models is one group's, so that the groups add up to the period.
    "model": lambda run: "+".join(run.models),
    "host": lambda run: run.host,
}
GROUPINGS = tuple(_NAMES)


class RunGroup(msgspec.Struct, kw_only=True):
    name: str | None
    """What its runs have in common, such as a version. None for the runs that do not say."""
    agent: str | None
    """Set where runs are grouped by version, since two agents may both have a version 2."""
    totals: Period
    """From the end of its first run to that of its last. Findings are not counted."""


def groups(records: Records, wanted: Filter, by: str) -> list[RunGroup]:
    """Return the groups in the order of their first runs, so that a deploy reads left to right."""
    totals: defaultdict[tuple[str, str], Period] = defaultdict(lambda: Period(since=0, until=0))
    for run in records.runs(replace(wanted, since=max(wanted.since or 0, 1))):
        period = totals[agent_of(run) if by == "version" else "", _NAMES[by](run) or ""]
        period.add(run)
        period.since, period.until = run.ended, period.until or run.ended
    return [
        RunGroup(name=name or None, agent=agent or None, totals=period)
        for (agent, name), period in sorted(totals.items(), key=lambda i: (i[0][0], i[1].since))
    ]


def tables(found: list[RunGroup], by: str) -> Iterator[Table]:
    """Yield a column for each group: a table for each agent, and more where one is too wide."""
    of_agent: defaultdict[str | None, list[RunGroup]] = defaultdict(list)
    for group in found:
        of_agent[group.agent].append(group)
    for agent, columns in of_agent.items():
        for first in range(0, len(columns), MAX_COLUMNS):
            shown = columns[first : first + MAX_COLUMNS]
            heads = (by.upper(), *(group.name or UNKNOWN for group in shown))
            title = f"By {by}" + (f", of {agent}" if agent else "")
            yield Table(title, heads, list(_rows([group.totals for group in shown])))


def _rows(periods: list[Period]) -> Iterator[tuple[str, ...]]:
    yield "runs", *(f"{p.runs:,}" for p in periods)
    yield "failures", *(f"{p.failures:,} ({p.failure_share:.0%})" for p in periods)
    yield "cycles a run", *(f"{p.cycles / p.runs:.1f}" for p in periods)
    if any(period.models for period in periods):
        yield "cost", *map(cost, periods)
    if any(map(_cost_of_a_run, periods)):
        yield "cost a run", *map(_cost_of_a_run, periods)
    failed: defaultdict[str, int] = defaultdict(int)
    for period in periods:
        for name, tool in period.tools.items():
            failed[name] += tool.failed
    names = sorted(failed, key=lambda name: (-failed[name], name))
    for name in names[:MAX_TOOLS]:
        yield f"failed calls of {name}", *(_failed_calls(p.tools.get(name)) for p in periods)
    if more := len(names[MAX_TOOLS:]):
        yield f"{more:,} more in --json", *("" for _ in periods)


def _cost_of_a_run(period: Period) -> str:
    if period.cost_usd is None or period.unpriced_runs:
        return ""
    return words.dollars(period.cost_usd / period.runs)


def _failed_calls(tool: ToolTotals | None) -> str:
    if tool is None or not tool.calls:
        return "not called"
    return f"{tool.failed:,} of {tool.calls:,} ({tool.failed / tool.calls:.0%})"
