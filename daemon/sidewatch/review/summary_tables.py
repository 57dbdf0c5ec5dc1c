"""A summary's figures as tables of text, for the command and the report alike."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sidewatch.review import words
from sidewatch.review.summary import Period, Summary, ToolTotals
from sidewatch.text import plural
from sidewatch.traces.usage import Usage

MAX_ROWS = 10


class Table(NamedTuple):
    title: str
    heads: tuple[str, ...]
    rows: list[tuple[str, ...]]


def tables(summary: Summary) -> list[Table]:
    """Return the tables of a summary that have any rows."""
    now, before = summary.now, summary.before
    made = [
        Table("Totals", ("", "NOW", "BEFORE"), list(_totals(now, before))),
        _counts("Failures by class", "CLASS", now.failures_by_class, before.failures_by_class),
        _counts("Failures by cause", "CAUSE", now.failures_by_cause, before.failures_by_cause),
        _counts("Failures by tool", "TOOL", now.failures_by_tool, before.failures_by_tool),
        _tools(now, before),
        _models(now, before),
        _counts("Loops", "TOOL", now.loops, before.loops),
        _counts("Findings", "RULE", now.findings, before.findings),
    ]
    return [table for table in made if table.rows]


def _totals(now: Period, before: Period) -> Iterator[tuple[str, ...]]:
    yield "runs", f"{now.runs:,}", f"{before.runs:,}"
    for status in ("success", "failure", "abandoned", "unknown"):
        if now.by_status[status] or before.by_status[status]:
            yield status, f"{now.by_status[status]:,}", f"{before.by_status[status]:,}"
    if now.input_tokens or now.output_tokens or before.input_tokens or before.output_tokens:
        yield "input tokens", f"{now.input_tokens:,}", f"{before.input_tokens:,}"
        yield "output tokens", f"{now.output_tokens:,}", f"{before.output_tokens:,}"
    if now.models or before.models:
        yield "cost", cost(now), cost(before)


def cost(period: Period) -> str:
    """Return what a period cost, and how many of its runs that leaves out for want of a price."""
    if period.cost_usd is None:
        return words.NO_PRICE if period.unpriced_runs else ""
    more = f" and {plural(period.unpriced_runs, 'run')} with {words.NO_PRICE}"
    return words.dollars(period.cost_usd) + (more if period.unpriced_runs else "")


def _counts(title: str, head: str, now: Counter[str], before: Counter[str]) -> Table:
    names = sorted(now.keys() | before.keys(), key=lambda name: (-now[name], -before[name], name))
    shown, rest = names[:MAX_ROWS], names[MAX_ROWS:]
    rows: list[tuple[str, ...]] = [(name, f"{now[name]:,}", f"{before[name]:,}") for name in shown]
    if rest:
        sums = (f"{sum(counts[name] for name in rest):,}" for counts in (now, before))
        rows.append((plural(len(rest), "other"), *sums))
    return Table(title, (head, "NOW", "BEFORE"), rows)


def _tools(now: Period, before: Period) -> Table:
    rows: list[tuple[str, ...]] = []
    for name, tool in sorted(now.tools.items(), key=lambda item: -item[1].mean_seconds)[:MAX_ROWS]:
        old = before.tools.get(name, ToolTotals())
        earlier = words.duration(old.mean_seconds) if old.calls else ""
        mean = words.duration(tool.mean_seconds)
        rows.append((name, mean, earlier, f"{tool.calls:,}", f"{tool.failed:,}"))
    return Table("Slowest tools", ("TOOL", "MEAN", "BEFORE", "CALLS", "FAILED"), rows)


def _models(now: Period, before: Period) -> Table:
    def price(usage: Usage | None) -> str:
        if usage is None:
            return ""
        return words.NO_PRICE if usage.cost_usd is None else words.dollars(usage.cost_usd)

    ranked = sorted(now.models.items(), key=lambda item: (-(item[1].cost_usd or 0), -item[1].input))
    rows: list[tuple[str, ...]] = [
        (
            name,
            price(usage),
            price(before.models.get(name)),
            *(f"{count:,}" for count in (usage.input, usage.cache_read, usage.output)),
        )
        for name, usage in ranked[:MAX_ROWS]
    ]
    return Table("Models", ("MODEL", "COST", "BEFORE", "INPUT", "CACHED", "OUTPUT"), rows)
