"""The metrics that the rules declare, and how a finding counts in them."""

from typing import TypeVar

from sidewatch.findings.records import Finding
from sidewatch.findings.rules import RULES
from sidewatch.findings.rules.rule import Metric
from sidewatch.metrics.content_alerts import ContentAlerts
from sidewatch.metrics.declaring import MetricGroup
from sidewatch.metrics.families import Counter, Gauge, Labels

F = TypeVar("F", Counter, Gauge)


class FindingMetrics(MetricGroup):
    """The part of the catalog that the rules declare, and the counting of findings in it."""

    def _declare_findings(self) -> None:
        self.findings = self._new(Counter, "findings_total rule", "Findings of every rule.")
        rules = [form for rule in RULES.values() for form in rule.forms]
        self.counters = self._of_rules(Counter, [rule.counter for rule in rules])
        self.timestamps = self._of_rules(Gauge, [rule.timestamp for rule in rules])
        self.content_alerts = ContentAlerts()
        for name in RULES:
            self.findings.add((name,), 0)

    def count(self, finding: Finding, times: int = 1) -> None:
        self.findings.add((finding.rule,), times)
        if not finding.paths:
            self.count_file(finding, times)

    def count_file(self, finding: Finding, times: int = 1) -> None:
        """Count files in a rule's own counter. A finding counts once, however many it has."""
        if metric := RULES[finding.rule].counter:
            counter = self.counters[metric]
            counter.add(_labels(counter.labels, finding), times)
        self.note_time(finding)

    def note_time(self, finding: Finding) -> None:
        """Set the timestamp that alerts go by, and raise no counter."""
        rule = RULES.get(finding.rule)
        if rule and finding.severity == "warning":
            rule = rule.as_ticket()
        if rule and rule.timestamp:
            gauge = self.timestamps[rule.timestamp]
            labels = _labels(gauge.labels, finding)
            if finding.fingerprint:
                self.content_alerts.add(finding, gauge, labels)
            else:
                gauge.raise_to(labels, finding.time)

    def _of_rules(self, kind: type[F], metrics: list[Metric | None]) -> dict[Metric, F]:
        families = {}
        for metric in dict.fromkeys(filter(None, metrics)):
            new = self._lasting if metric.declaration.split()[1:2] == ["store"] else self._new
            families[metric] = new(kind, *metric)
        return families


def _labels(names: Labels, finding: Finding) -> Labels:
    return tuple(getattr(finding, name) or "" for name in names)
