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
    """What happened and where, as a Prometheus template."""
    advice: str
    """What to do, for someone who has only the notification."""
    runbook: str
    """Markdown."""


class Ticket(NamedTuple):
    """The lesser form of a critical rule, for the findings that need nobody at once."""

    meaning: str
    message: str
    timestamp: Metric
    alert: Alert


class Rule(NamedTuple):
    """One thing that can be wrong, with its severity, message, metrics and alert."""

    name: str
    severity: Severity
    meaning: str
    message: str
    """A template for `str.format`, over the finding's fields and the words given with them."""
    counter: Metric | None = None
    timestamp: Metric | None = None
    alert: Alert | str | None = None
    """A name alone stands for an alert with an expression of its own in rules.yml."""
    ticket: Ticket | None = None

    @property
    def alert_name(self) -> str | None:
        """The name of the Prometheus alert that this rule raises, or None if it raises none."""
        return self.alert.name if isinstance(self.alert, Alert) else self.alert

    @property
    def forms(self) -> list["Rule"]:
        """The rule at each severity that its findings can have."""
        return [self, self.as_ticket()] if self.ticket else [self]

    def as_ticket(self) -> "Rule":
        """The rule for a finding that is only a warning. It shares the name and the counter."""
        if self.ticket is None:
            return self
        return self._replace(severity="warning", ticket=None, **self.ticket._asdict())

    def finding(self, words: Mapping[str, object] = {}, /, **fields: Any) -> Finding:
        message = self.message.format_map({**fields, **words})
        return Finding(rule=self.name, severity=self.severity, message=message, **fields)
