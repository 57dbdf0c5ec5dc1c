"""Tell a tool that has started to fail from one that fails as often as it always has.

The alert, the summary and the report all ask this, so they share one meaning of "failing".
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import msgspec

from sidewatch.traces.runs import Run

MIN_RUNS = 2
"""The fewest runs in which a tool must fail. `tool_loop` reports the failures of one run."""
MAX_WEIGHT = 3
"""The most calls that one run counts for, since an agent that retries fails in bursts."""
BROKEN_SHARE = 0.9
"""The share of failed calls from which a tool counts as failing, whatever its past."""
MIN_RISE = 0.3
MIN_USUAL_CALLS = 10
"""A smaller share of failures must be `MIN_RISE` above that of this many other calls."""
RECOVERY_CALLS = 5
"""A tool is well again after this many good calls in a row."""
MAX_EXAMPLES = 10


class VersionedTool(NamedTuple):
    """A tool as one version of one agent calls it. A name that is not known is empty."""

    agent: str
    agent_version: str
    tool: str


class FailingTool(msgspec.Struct, kw_only=True):
    """The calls of a tool in one version of an agent, since it started to fail."""

    agent: str
    agent_version: str
    tool: str
    since: float
    latest: float
    runs: int
    calls: int
    failed: int
    error_type: str | None
    """The commonest type of error."""
    examples: list[tuple[str, str]]
    """The trace id and run id of the latest runs in which it failed."""
    error_text: str | None = None
    """The commonest error text of the examples. It is content, read from spans on demand."""


class _Use(msgspec.Struct, frozen=True):
    """One run's calls of one tool."""

    run_key: tuple[str, str]
    ended: float
    calls: int
    failed: int
    error_types: dict[str, int] | None

    @property
    def weight(self) -> "_Weight":
        counted = min(self.calls, MAX_WEIGHT)
        return _Weight(counted, counted * self.failed / self.calls)


class _Weight(msgspec.Struct, frozen=True):
    """Calls and failures, with no run counting for more than `MAX_WEIGHT` calls."""

    calls: float = 0
    failed: float = 0

    def plus(self, other: "_Weight", times: int = 1) -> "_Weight":
        return _Weight(self.calls + times * other.calls, self.failed + times * other.failed)


class _History:
    def __init__(self) -> None:
        self.uses: dict[tuple[str, str], _Use] = {}
        """By trace id and run id, so that a run which is amended counts once."""
        self.total = _Weight()
        """The weight of all uses, including those that are no longer kept."""


class ToolHistories:
    """How each tool has done in each version of each agent, run by run."""

    def __init__(self, max_tools: float = math.inf, max_runs: float = math.inf) -> None:
        """Past `max_tools`, the tool that was used longest ago is forgotten."""
        self._max_tools, self._max_runs = max_tools, max_runs
        self._histories: dict[VersionedTool, _History] = {}

    def add(self, run: Run) -> None:
        run_key, agent, version = (run.trace_id, run.run_id), agent_of(run), version_of(run)
        for tool, (calls, failed, _) in run.tool_use.items():
            if not (calls and run.ended):
                continue
            key = VersionedTool(agent, version, tool)
            history = self._histories.pop(key) if key in self._histories else _History()
            self._histories[key] = history  # It is now the one that was used last.
            if earlier := history.uses.get(run_key):
                history.total = history.total.plus(earlier.weight, -1)
            errors = run.tool_errors.get(tool)
            use = history.uses[run_key] = _Use(run_key, run.ended, calls, failed, errors)
            history.total = history.total.plus(use.weight)
            if len(history.uses) > self._max_runs:
                del history.uses[next(iter(history.uses))]
            if len(self._histories) > self._max_tools:
                del self._histories[next(iter(self._histories))]

    def failure_shares(self, since: float) -> Iterator[tuple[VersionedTool, float]]:
        """Yield the share of each tool's calls that failed, in the kept runs from `since` on."""
        for key, history in self._histories.items():
            if uses := [use for use in history.uses.values() if use.ended >= since]:
                yield key, sum(use.failed for use in uses) / sum(use.calls for use in uses)

    def failing(self) -> list[FailingTool]:
        """Return the tools that were failing when they were last used, the worst first."""
        in_all_versions: defaultdict[tuple[str, str], _Weight] = defaultdict(_Weight)
        for (agent, _, tool), history in self._histories.items():
            in_all_versions[agent, tool] = in_all_versions[agent, tool].plus(history.total)
        found = []
        for key, history in self._histories.items():
            uses = sorted(history.uses.values(), key=attrgetter("ended"), reverse=True)
            if _has_recovered(uses):
                continue
            if count := _runs_since_change(uses, in_all_versions[key.agent, key.tool]):
                found.append(_described(key, uses[:count]))
        return sorted(found, key=lambda each: (-each.failed, each.tool))


def agent_of(run: Run) -> str:
    """Return a run's agent, also for a record from before runs had one."""
    return run.agent or run.task_kind or run.service or ""


def version_of(run: Run) -> str:
    """Return a run's version, also for a record from before runs had one."""
    return run.agent_version or run.service_version or ""


def _has_recovered(newest_first: list[_Use]) -> bool:
    good = 0.0
    for use in newest_first:
        if use.failed or good >= RECOVERY_CALLS:
            return good >= RECOVERY_CALLS
        good += use.weight.calls
    return True


def _runs_since_change(newest_first: list[_Use], whole: _Weight) -> int:
    """Return how many of the latest runs are too bad to be chance, or 0 if none are.

    Each run is tried as the one where the trouble began, against the rest of `whole`. The bar
    rises with the traffic, because a busy host has more occasions for bad luck.
    """
    most, best_count, recent = 6 + 1.6 * math.log(len(newest_first)), 0, _Weight()
    for count, use in enumerate(newest_first, 1):
        recent = recent.plus(use.weight)
        if use.failed and count >= MIN_RUNS:
            surprise = _surprise(recent, whole.plus(recent, -1))
            if surprise > most:
                most, best_count = surprise, count
    return best_count


def _surprise(recent: _Weight, others: _Weight) -> float:
    """Return the log-likelihood ratio of a change in the failure rate, or 0 for a small rise."""
    share = recent.failed / recent.calls
    # With no past, a quarter is taken as usual. However good the past, a tenth is no surprise.
    usual = max(0.1, (others.failed + 1) / (others.calls + 4))
    if share >= BROKEN_SHARE:
        usual = min(usual, 0.5)  # The version before may have been broken too.
    elif others.calls < MIN_USUAL_CALLS or share < usual + MIN_RISE:
        return 0
    ratio = recent.failed * math.log(share / usual)
    if share < 1:
        ratio += (recent.calls - recent.failed) * math.log((1 - share) / (1 - usual))
    return ratio


def _described(key: VersionedTool, newest_first: list[_Use]) -> FailingTool:
    types = Counter[str]()
    for use in newest_first:
        types.update(use.error_types)
    return FailingTool(
        **key._asdict(),
        since=newest_first[-1].ended,
        latest=newest_first[0].ended,
        runs=len(newest_first),
        calls=sum(use.calls for use in newest_first),
        failed=sum(use.failed for use in newest_first),
        error_type=max(types, key=types.__getitem__, default=None),
        examples=[use.run_key for use in newest_first if use.failed][:MAX_EXAMPLES],
    )
