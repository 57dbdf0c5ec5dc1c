"""The pages other than a bypass that wait to be pushed: a secret, a wrong access, a bad mount.

Each is one page for its store, whichever hosts see it. So its labels name no host, and
Alertmanager takes the pushes of several hosts for one alert.
"""

import math
import threading
import time
from collections.abc import Set

from sidewatch.findings.records import Finding
from sidewatch.findings.rules import RULES
from sidewatch.findings.rules.losses import MOUNT_STUCK
from sidewatch.findings.rules.rule import Alert
from sidewatch.metrics.catalog import Catalog

MAX_WAITING_PER_STORE = 20
ALERTS = {rule.name: rule.alert for rule in RULES.values() if isinstance(rule.alert, Alert)}
ALERTS[MOUNT_STUCK.name] = Alert(  # Its Prometheus rule is written by hand, so it has only a name.
    str(MOUNT_STUCK.alert),
    "A folder left behind will fail the next session with {{ $labels.store }}",
    advice="",
    runbook="",
)


class StorePages:
    """The queue of those pages. Any thread may offer a finding, and one thread takes them."""

    def __init__(self, metrics: Catalog, position: float) -> None:
        self._metrics, self._lock = metrics, threading.Lock()
        self._waiting: dict[str, tuple[float, Finding]] = {}
        self._latest = position

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def position(self) -> float:
        """The time up to which every finding is dealt with. A restart offers the later ones."""
        with self._lock:
            before_each = (math.nextafter(f.time, 0) for _, f in self._waiting.values())
            return min(before_each, default=self._latest)

    def offer(self, finding: Finding) -> None:
        """Keep a finding if it pages."""
        if finding.severity != "critical" or finding.rule not in ALERTS:
            return
        with self._lock:
            self._latest = max(self._latest, finding.time)
            alike = (
                (f.rule, f.store) == (finding.rule, finding.store)
                for _, f in self._waiting.values()
            )
            if sum(alike) < MAX_WAITING_PER_STORE:
                self._waiting[finding.id] = time.monotonic(), finding
            else:  # The store is being paged for, and the journal has them all.
                self._metrics.dropped.add(("alert",))

    def due(self) -> list[Finding]:
        """The findings to push now. A secret may first wait to hear whether the fleet knows it."""
        with self._lock:
            waiting = list(self._waiting.values())
        due, alerts = [], self._metrics.content_alerts
        for since, finding in waiting:
            if finding.fingerprint and alerts.is_dealt_with(finding):
                self.remove([finding])
            elif not (finding.fingerprint and alerts.awaits_answer(finding, since)):
                due.append(finding)
        return due

    def remove(self, findings: list[Finding]) -> None:
        with self._lock:
            for finding in findings:
                self._waiting.pop(finding.id, None)

    def forget(self, finding_ids: Set[str]) -> None:
        with self._lock:
            self._waiting = {k: each for k, each in self._waiting.items() if k not in finding_ids}
