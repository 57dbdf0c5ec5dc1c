"""Keep the timestamps of content findings at the last one that somebody has yet to deal with."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from sidewatch.findings.records import Finding
from sidewatch.metrics.families import LONGEST_ALERT_SECONDS, Gauge, Labels

MAX_FINDINGS = 10_000
"""The most findings that can be withdrawn. Further ones alert for their full time."""


class ContentAlerts:
    """The content findings that alerts still look back to.

    A timestamp falls back when its findings are acknowledged, or turn out to be known to the
    fleet. Any thread may call these methods.
    """

    def __init__(self) -> None:
        self.is_accepted: Callable[[Finding], bool] = lambda _: False
        self._wait_seconds = 0.0
        self._lock = threading.Lock()
        self._findings: dict[str, tuple[Finding, Gauge, Labels]] = {}
        self._waiting_since: dict[str, float] = {}
        self._answers: dict[str, bool] = {}
        """For the latest findings that the fleet has answered for, whether each needs an alert."""
        self._acknowledged: set[str] = set()
        """Those of them that needed an alert at first, and then no longer."""
        self._lasting: defaultdict[tuple[Gauge, Labels], float] = defaultdict(float)
        """For each series, the time of the last finding that can no longer be withdrawn."""

    def wait_for_answers(self, seconds: float) -> None:
        """Keep a finding out of its timestamp for up to `seconds`, until the fleet has answered."""
        self._wait_seconds = seconds

    def add(self, finding: Finding, gauge: Gauge, labels: Labels) -> None:
        with self._lock:
            if len(self._findings) >= MAX_FINDINGS:
                self._lasting[gauge, labels] = max(self._lasting[gauge, labels], finding.time)
                gauge.raise_to(labels, finding.time)
                return
            self._findings[finding.id] = finding, gauge, labels
            if not finding.change_id:  # What was written here is news to every host.
                self._waiting_since[finding.id] = time.monotonic()

    def ids(self) -> list[str]:
        with self._lock:
            return list(self._findings)

    def take_answer(self, sent: Iterable[str], needing_no_alert: Iterable[str]) -> None:
        """Withdraw the findings that the fleet names, and let the others that it has got alert."""
        with self._lock:
            needless = list(needing_no_alert)
            self._acknowledged.update(filter(self._answers.get, needless))
            for finding_id in sent:
                self._waiting_since.pop(finding_id, None)
                self._answers.setdefault(finding_id, True)
            self._withdraw(needless)
            self._answers |= dict.fromkeys(needless, False)
            for finding_id in list(self._answers)[:-MAX_FINDINGS]:
                del self._answers[finding_id]
                self._acknowledged.discard(finding_id)

    def is_acknowledged(self, finding: Finding) -> bool:
        """Whether somebody has run `ack` for it, here or on the fleet."""
        return finding.id in self._acknowledged or self.is_accepted(finding)

    def is_dealt_with(self, finding: Finding) -> bool:
        """Whether it was acknowledged, or another host of the fleet has alerted for it."""
        return self._answers.get(finding.id) is False or self.is_accepted(finding)

    def awaits_answer(self, finding: Finding, since: float) -> bool:
        """Whether its alert, due since that monotonic time, must still wait for the fleet."""
        is_open = not finding.change_id and finding.id not in self._answers
        return is_open and time.monotonic() < since + self._wait_seconds

    def withdraw(self, ids: Iterable[str]) -> None:
        with self._lock:
            self._withdraw(ids)

    def publish(self) -> None:
        """Bring the gauges up to date, as before a scrape."""
        now, too_old = time.monotonic(), time.time() - LONGEST_ALERT_SECONDS
        with self._lock:
            self._withdraw([key for key, (f, *_) in self._findings.items() if self.is_accepted(f)])
            for key, (finding, gauge, labels) in list(self._findings.items()):
                if self._waiting_since.get(key, -math.inf) + self._wait_seconds <= now:
                    self._waiting_since.pop(key, None)
                    gauge.raise_to(labels, finding.time)
                    if finding.time < too_old:
                        del self._findings[key]
            for series, latest in list(self._lasting.items()):
                if latest < too_old:
                    del self._lasting[series]

    def _withdraw(self, ids: Iterable[str]) -> None:
        """Lower their series to 0, not to none: an alert goes by the last value that it saw."""
        lowered = set()
        for finding_id in ids:
            self._waiting_since.pop(finding_id, None)
            if entry := self._findings.pop(finding_id, None):
                lowered.add(entry[1:])
        for gauge, labels in lowered:
            gauge.set(labels, self._lasting.get((gauge, labels), 0))
