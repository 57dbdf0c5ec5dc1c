"""Keep the metrics that say which tool fails in which version of an agent."""

import threading
import time
from collections.abc import Iterable

from sidewatch.metrics.catalog import Catalog
from sidewatch.traces.failing_tools import FailingTool, ToolHistories, agent_of, version_of
from sidewatch.traces.runs import Run

RUNS_KEPT = 200
"""The most runs kept for each tool and version. Earlier ones count only for its usual rate."""
RUNS_RECALLED = 2000
"""How many of the journal's latest runs are read at a start, so that an alert outlasts it."""
UNUSED_SECONDS = 86_400
"""How long a tool stays in the metrics after a version of an agent last called it."""
REPLACED_SECONDS = 3600
"""How long it stays once another version of the agent has run, as after a rollback."""


class ToolHealth:
    """Takes runs on the intake thread, and judges them at each scrape.

    The daemon judges, and not a PromQL rule, because a window of time that holds enough calls on
    a quiet host would be hours late on a busy one.
    """

    def __init__(self, metrics: Catalog) -> None:
        self._metrics, self._lock = metrics, threading.Lock()
        self._max_tools = metrics.tool_failure_ratio.cap
        self._histories = ToolHistories(self._max_tools, RUNS_KEPT)
        self._latest_version: dict[str, str] = {}
        """The version of each agent that ran last."""
        metrics.before_scrape.append(self._publish)

    def add(self, runs: Iterable[Run]) -> None:
        with self._lock:
            for run in runs:
                self._histories.add(run)
                self._latest_version.pop(agent := agent_of(run), None)
                self._latest_version[agent] = version_of(run)
                if len(self._latest_version) > self._max_tools:
                    del self._latest_version[next(iter(self._latest_version))]

    def _publish(self) -> None:
        now = time.time()
        with self._lock:
            shares = list(self._histories.failure_shares(now - UNUSED_SECONDS))
            failing = [each for each in self._histories.failing() if self._is_in_use(each, now)]
        self._metrics.tool_failure_ratio.keep_worst(shares)
        self._metrics.tool_failing.keep_worst(
            ((f.agent, f.agent_version, f.tool, f.error_type or ""), f.failed / f.calls)
            for f in failing
        )

    def _is_in_use(self, tool: FailingTool, now: float) -> bool:
        is_replaced = self._latest_version.get(tool.agent) != tool.agent_version
        return now - tool.latest < (REPLACED_SECONDS if is_replaced else UNUSED_SECONDS)
