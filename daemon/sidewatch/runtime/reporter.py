"""Where every finding goes once it is raised: the log, the metrics and any listeners."""

import time
from collections.abc import Callable

import msgspec
import structlog

from sidewatch.findings.records import Finding
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.log import Throttle

log = structlog.get_logger()


class Reporter:
    """Logs and counts findings and tells listeners of them. It throttles lines that repeat."""

    def __init__(self, metrics: Catalog) -> None:
        self.listeners: list[Callable[[Finding], None]] = []
        self.is_accepted: Callable[[Finding], bool] = lambda _: False
        self._metrics = metrics
        metrics.content_alerts.is_accepted = lambda finding: self.is_accepted(finding)
        self._findings = Throttle(lines=100, seconds=10)
        self._notices = Throttle(lines=1, seconds=60)

    def report(self, finding: Finding) -> None:
        if self.is_accepted(finding):
            return
        for listener in self.listeners:
            listener(finding)
        # By store too, so that a flood in one cannot keep another's bypass out of the log.
        kind = f"{finding.rule} {finding.store or ''}".strip()
        if self._findings.admits(kind, time.monotonic()):
            write = log.error if finding.severity == "critical" else log.warning
            fields = msgspec.to_builtins(finding)
            leading = {name: fields.pop(name) for name in ("id", "rule", "severity", "message")}
            write("finding", **leading, **fields)
        self._metrics.count(finding)

    def notice(self, event: str, message: str, about: str = "", **fields: object) -> None:
        """Log a problem that may repeat, once a minute for each `event` and `about`."""
        if self._notices.admits(f"{event} {about}".strip(), time.monotonic()):
            log.warning(event, message=message, **fields)

    def summarize(self, now: float) -> None:
        self._findings.summarize(now)
        self._notices.summarize(now)
