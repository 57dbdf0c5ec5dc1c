"""The critical findings that nobody has marked as seen. Time alone does not settle them."""

import msgspec
from msgspec.structs import replace

from sidewatch.journal.queries import Filter, Records
from sidewatch.review import words
from sidewatch.text import plural


class Unacknowledged(msgspec.Struct):
    """The unseen critical findings of one rule: how many there are, and the latest."""

    rule: str
    count: int
    latest_id: str
    latest_time: float
    latest_store: str | None

    @property
    def title(self) -> str:
        findings = plural(self.count, f"earlier {self.rule} finding")
        return f"{findings} still {'needs' if self.count == 1 else 'need'} attention"

    @property
    def detail(self) -> str:
        place = f" in {self.latest_store}" if self.latest_store else ""
        return (
            f"The latest is {self.latest_id}{place}, from {words.moment(self.latest_time)}."
            " Once one is dealt with, mark it with sidewatch ack."
        )

    @property
    def command(self) -> str:
        return f"sidewatch findings --rule {self.rule} --unseen"


def critical_findings(records: Records, wanted: Filter) -> list[Unacknowledged]:
    """One entry for each rule that has any. The canary's test writes are left out."""
    groups = records.tally("findings", wanted, by=("rule", "severity"))
    rules = [rule for rule, severity in (group.key for group in groups) if severity == "critical"]
    acks = records.acks() if rules else {}
    entries = []
    for rule in rules:
        unseen = (
            each
            for each in records.findings(replace(wanted, rule=rule))
            if each.severity == "critical" and each.reason != "canary" and each.id not in acks
        )
        if latest := next(unseen, None):
            count = 1 + sum(1 for _ in unseen)
            entries.append(Unacknowledged(rule, count, latest.id, latest.time, latest.store))
    return entries
