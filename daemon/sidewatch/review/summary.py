"""A period beside the one before it, and what changed between them."""

import math
from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import field
from msgspec.structs import replace

from sidewatch.journal.queries import FAILED, Filter, Records
from sidewatch.review import words
from sidewatch.review.narrowed import may_quote
from sidewatch.review.stories import Stories
from sidewatch.review.unacknowledged import Unacknowledged, critical_findings
from sidewatch.text import plural
from sidewatch.traces.failing_tools import FailingTool, ToolHistories
from sidewatch.traces.runs import Run
from sidewatch.traces.usage import Usage

MAX_CHANGES_OF_A_KIND = 3
NOTABLE_RATIO = 1.5
NOTABLE_SHARE = 0.1
NOTABLE_SECONDS = 0.25
NOTABLE_DOLLARS = 0.10


class ToolTotals(msgspec.Struct):
    calls: int = 0
    failed: int = 0
    seconds: float = 0

    @property
    def mean_seconds(self) -> float:
        return self.seconds / self.calls if self.calls else 0


class Period(msgspec.Struct, kw_only=True):
    """The totals of the runs and findings between two times."""

    since: float
    until: float
    runs: int = 0
    failures: int = 0
    """How many runs failed or were abandoned."""
    cycles: int = 0
    by_status: Counter[str] = field(default_factory=Counter)
    failures_by_class: Counter[str] = field(default_factory=Counter)
    failures_by_cause: Counter[str] = field(default_factory=Counter)
    failures_by_tool: Counter[str] = field(default_factory=Counter)
    tools: dict[str, ToolTotals] = {}
    models: dict[str, Usage] = {}
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    """The cost of the models that have a price."""
    unpriced_runs: int = 0
    loops: Counter[str] = field(default_factory=Counter)
    """The number of loops in each tool, including those of runs that are still going."""
    findings: Counter[str] = field(default_factory=Counter)
    critical_rules: set[str] = set()

    @property
    def failure_share(self) -> float:
        return self.failures / self.runs if self.runs else 0

    def add(self, run: Run) -> None:
        self.runs += 1
        self.cycles += run.cycles
        self.by_status[run.status] += 1
        if run.status in FAILED:
            self.failures += 1
            self.failures_by_class[run.failure_class or run.status] += 1
            self.failures_by_cause.update(filter(None, [run.cause]))
            self.failures_by_tool.update(filter(None, [run.failed_tool]))
        for name, (calls, failed, milliseconds) in run.tool_use.items():
            tool = self.tools.setdefault(name, ToolTotals())
            tool.calls, tool.failed = tool.calls + calls, tool.failed + failed
            tool.seconds = round(tool.seconds + milliseconds / 1000, 3)
        self.input_tokens += run.input_tokens
        self.output_tokens += run.output_tokens
        self.unpriced_runs += bool(run.unpriced_models)
        for name, usage in run.usage.items():
            model = self.models.setdefault(name, Usage())
            model.input, model.output = model.input + usage.input, model.output + usage.output
            model.cache_read += usage.cache_read
            model.cache_write += usage.cache_write
            if usage.cost_usd is not None:
                model.cost_usd = round((model.cost_usd or 0) + usage.cost_usd, 9)
                self.cost_usd = round((self.cost_usd or 0) + usage.cost_usd, 9)


class Summary(msgspec.Struct):
    changes: list[str]
    """Sentences, the most important first."""
    now: Period
    before: Period
    needs_attention: list[Unacknowledged]
    """The critical findings from before the period that nobody has acknowledged."""
    failing_tools: list[FailingTool]
    """`changes` begins with a sentence for each."""


def compare(records: Records, wanted: Filter, stories: Stories | None) -> Summary:
    """Hold the period between the two ends of `wanted` against the one before it.

    With `stories`, the errors of failing tools are quoted.
    """
    since, until = wanted.since, wanted.until
    assert since is not None and until is not None
    tools = ToolHistories()
    now = _period(records, wanted, since, until, tools)
    before = _period(records, wanted, since - (until - since), since, tools)
    failing = [tool for tool in tools.failing() if tool.latest >= since]
    if stories:
        for tool in failing:
            tool.error_text = _commonest_error(tool, records, stories)
    still_open = critical_findings(records, replace(wanted, since=None, until=since))
    if before.runs or before.findings:
        changes = [*_worse(now, before), *_better(now, before)]
    else:
        changes = list(_without_comparison(now))
    about_tools = [": ".join(words.failing_tool(tool)) for tool in failing]
    return Summary(about_tools + changes, now, before, still_open, failing)


def _commonest_error(tool: FailingTool, records: Records, stories: Stories) -> str | None:
    """Return the text that the tool most often failed with lately, if the spans have any."""
    texts = Counter[str | None]()
    for trace_id, run_id in tool.examples:
        run = next(records.runs(Filter(trace=trace_id, id=run_id)), None)
        if run and may_quote(records, run) and (root := stories.tell(run).root):
            failed = (step for step in root.walk() if step.failed and step.tool == tool.tool)
            texts.update(filter(None, (step.exception or step.received for step in failed)))
    return max(texts, key=texts.__getitem__, default=None)


def _period(
    records: Records, wanted: Filter, since: float, until: float, tools: ToolHistories
) -> Period:
    """Add up a period, and add its runs to `tools`."""
    # From above 0, where the runs lie whose time is not known.
    period, wanted = (
        Period(since=since, until=until),
        replace(wanted, since=max(since, 1), until=until),
    )
    for run in records.runs(wanted):
        period.add(run)
        tools.add(run)
    for group in records.tally("findings", wanted, by=("rule", "severity", "tool", "reason")):
        rule, severity, tool, reason = group.key
        if reason == "canary":
            continue
        period.findings[rule] += group.records
        if severity == "critical":
            period.critical_rules.add(rule)
        if rule == "tool_loop":
            period.loops[tool or "unknown"] += group.records
    return period


def _without_comparison(now: Period) -> Iterator[str]:
    if now.failures:
        most = now.failures_by_class.most_common(1)[0][0]
        yield f"{now.failures:,} of {now.runs:,} runs failed, most often with {most}."
    for rule in sorted(now.critical_rules):
        yield f"{plural(now.findings[rule], f'{rule} finding')}."
    if now.runs or now.findings:
        yield "The period before has no runs or findings to compare with."


def _worse(now: Period, before: Period) -> Iterator[str]:
    more_fail = _share_rose(before, now) or _rose(before.failures, now.failures)
    if more_fail:
        yield _failures(now, before) + _driver(now, before)
    yield from _tool_times(now, before, slower=True)
    for rule in sorted(now.critical_rules):
        old, new = before.findings[rule], now.findings[rule]
        yield f"{plural(new, f'{rule} finding')}; the period before had {old or 'none'}."
    if not more_fail:
        yield from _rises(
            "Runs that failed with {}", before.failures_by_class, now.failures_by_class
        )
    yield from _rises("Loops in {}", before.loops, now.loops)
    yield from _rises("Failed calls of {}", _failed_calls(before), _failed_calls(now))
    yield from _spending(now, before)
    told = {"tool_loop", *now.critical_rules}
    others = Counter({rule: count for rule, count in now.findings.items() if rule not in told})
    yield from _rises("{} findings", before.findings, others)
    if _rose(before.runs, now.runs) or _rose(now.runs, before.runs):
        yield f"Runs {_counts(before.runs, now.runs)}."


def _better(now: Period, before: Period) -> Iterator[str]:
    if _share_rose(now, before) and not _rose(before.failures, now.failures):
        yield _failures(now, before) + "."
    yield from _tool_times(now, before, slower=False)


def _rose(old: int, new: int) -> bool:
    """Whether a count rose from none, or by more than chance would move one of its size."""
    by_chance = 2 * math.sqrt(old + new)
    return new > old and (not old or (new >= old * NOTABLE_RATIO and new - old > by_chance))


def _share_rose(old: Period, new: Period) -> bool:
    """Whether the share of failed runs rose. In an outage their count may well fall."""
    if not (old.runs and new.runs):
        return False
    pooled = (old.failures + new.failures) / (old.runs + new.runs)
    by_chance = 2 * math.sqrt(pooled * (1 - pooled) * (1 / old.runs + 1 / new.runs))
    notable = min(NOTABLE_SHARE, old.failure_share * (NOTABLE_RATIO - 1))
    return new.failure_share - old.failure_share > max(by_chance, notable)


def _counts(old: int, new: int) -> str:
    return f"{'rose' if new > old else 'fell'} from {old:,} to {new:,}"


def _failures(now: Period, before: Period) -> str:
    old, new = before.failure_share, now.failure_share
    shares = f"{old:.0%} to {new:.0%}"
    if (now.failures - before.failures) * (new - old) > 0 or _rose(before.failures, now.failures):
        return f"Failures {_counts(before.failures, now.failures)} ({shares} of runs)"
    counts = " to ".join(f"{period.failures:,} of {period.runs:,}" for period in (before, now))
    return (
        f"The share of runs that failed {'rose' if new > old else 'fell'} from {shares} ({counts})"
    )


def _driver(now: Period, before: Period) -> str:
    if now.failures <= before.failures:
        return f", most often with {now.failures_by_class.most_common(1)[0][0]}."
    [(failure_class, more)] = (now.failures_by_class - before.failures_by_class).most_common(1)
    tools = (now.failures_by_tool - before.failures_by_tool).most_common(1)
    in_tool = "".join(f" Failures in the tool {tool} rose by {count:,}." for tool, count in tools)
    return f". Those with {failure_class} rose most, by {more:,}.{in_tool}"


def _failed_calls(period: Period) -> Counter[str]:
    return Counter({name: tool.failed for name, tool in period.tools.items()})


def _rises(subject: str, old: Counter[str], new: Counter[str]) -> Iterator[str]:
    risen = [name for name, _ in (new - old).most_common() if _rose(old[name], new[name])]
    for name in risen[:MAX_CHANGES_OF_A_KIND]:
        yield f"{subject.format(name)} {_counts(old[name], new[name])}."


def _tool_times(now: Period, before: Period, slower: bool) -> Iterator[str]:
    moved = []
    for name in now.tools.keys() & before.tools.keys():
        old, new = before.tools[name].mean_seconds, now.tools[name].mean_seconds
        low, high = (old, new) if slower else (new, old)
        if high >= low * NOTABLE_RATIO and high - low >= NOTABLE_SECONDS:
            moved.append(((high - low) * now.tools[name].calls, name, old, new))
    for _, name, old, new in sorted(moved, reverse=True)[:MAX_CHANGES_OF_A_KIND]:
        verb = "slowed" if slower else "sped up"
        yield f"The tool {name} {verb} from {words.duration(old)} to {words.duration(new)} a call."


def _spending(now: Period, before: Period) -> Iterator[str]:
    old, new = before.cost_usd, now.cost_usd
    unpriced = before.unpriced_runs, now.unpriced_runs
    if old is not None and _rose(*unpriced):
        yield f"Runs with a model that has no price {_counts(*unpriced)}."
    # A move to or from a model with no price would pass for a change in cost.
    if old is not None and new is not None and (new - old) * (unpriced[1] - unpriced[0]) >= 0:
        if max(old, new) >= min(old, new) * NOTABLE_RATIO and abs(new - old) >= NOTABLE_DOLLARS:
            verb = "rose" if new > old else "fell"
            yield f"Cost {verb} from {words.dollars(old)} to {words.dollars(new)}."
        return
    earlier, later = (period.input_tokens + period.output_tokens for period in (before, now))
    if earlier and later and max(earlier, later) >= min(earlier, later) * NOTABLE_RATIO:
        yield f"Tokens {_counts(earlier, later)}."
