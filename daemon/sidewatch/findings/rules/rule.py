"""What a rule is. Its metrics, its alert and its part of the manual all come from this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sidewatch.findings.records import Finding, Severity


class Metric(NamedTuple):
    declaration: str
    """The name and then the labels, each of which is a field of the finding."""
    help: str
    per_store: int = 1
    """How many series one store can have."""


class Alert(NamedTuple):
    """Fires after the rule's timestamp moves: as a page if the rule is critical, else a ticket."""

    name: str
    summary: str
    """A Prometheus template."""
    runbook: str
    """Markdown."""


class Rule(NamedTuple):
    name: str
    severity: Severity
    meaning: str
    message: str
    """A template for `str.format`, over the finding's fields and the words given with them."""
    counter: Metric | None = None
    timestamp: Metric | None = None
    alert: Alert | str | None = None
    """A name alone stands for an alert with an expression of its own in rules.yml."""

    def finding(self, words: Mapping[str, object] = {}, /, **fields: Any) -> Finding:
        message = self.message.format_map({**fields, **words})
        return Finding(rule=self.name, severity=self.severity, message=message, **fields)
