"""Where every finding goes once it is raised: the log, the metrics and any listeners."""

import time
from collections.abc import Callable

import msgspec
import structlog

from sidewatch.findings import SPAN_RULES, Finding
from sidewatch.log import Throttle
from sidewatch.metrics.catalog import Catalog

log = structlog.get_logger()


class Reporter:
    def __init__(self, metrics: Catalog) -> None:
        self.listeners: list[Callable[[Finding], None]] = []
        self._metrics = metrics
        self._findings = Throttle(lines=100, seconds=10)
        self._notices = Throttle(lines=1, seconds=60)

    def report(self, finding: Finding) -> None:
        for listener in self.listeners:
            listener(finding)
        # By store too, so that a flood in one cannot keep another's bypass out of the log.
        kind = f"{finding.rule} {finding.store or ''}".strip()
        if self._findings.admits(kind, time.monotonic()):
            write = log.error if finding.severity == "critical" else log.warning
            fields = msgspec.to_builtins(finding)
            leading = {name: fields.pop(name) for name in ("id", "rule", "severity", "message")}
            write("finding", **leading, **fields)
        self._count(finding)

    def notice(self, event: str, message: str, about: str = "", **fields: object) -> None:
        """Log a problem that may repeat, once a minute for each `event` and `about`."""
        if self._notices.admits(f"{event} {about}".strip(), time.monotonic()):
            log.warning(event, message=message, **fields)

    def summarize(self, now: float) -> None:
        self._findings.summarize(now)
        self._notices.summarize(now)

    def restore(self, finding: Finding) -> None:
        """Set the timestamp that alerts go by, and raise no counter."""
        metrics = self._metrics
        gauge = {
            "bypass_write": metrics.last_bypass,
            "unverified_write": metrics.last_unverified,
            "access_mismatch": metrics.last_access_mismatch,
            "hook_conflict": metrics.last_hook_conflict,
            "file_lost": metrics.last_loss,
        }.get(finding.rule)
        if gauge and finding.store:
            gauge.raise_to((finding.store,), finding.time)

    def _count(self, finding: Finding) -> None:
        metrics, store = self._metrics, finding.store or ""
        metrics.findings.add((finding.rule,))
        if finding.rule in SPAN_RULES:
            metrics.violations.add((finding.rule, finding.attribute or ""))
            metrics.last_violation.raise_to((finding.rule,), finding.time)
        elif finding.rule == "bypass_write":
            metrics.bypass_writes.add((store, finding.operation or ""))
        elif finding.rule == "unverified_write":
            metrics.unverified_writes.add((store, finding.operation or ""))
        elif finding.rule == "file_lost":
            metrics.lost_files.add((store, finding.reason or ""))
        self.restore(finding)
