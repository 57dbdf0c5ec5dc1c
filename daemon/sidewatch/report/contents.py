"""What memories said in a period: the content findings, and the changes that are worth a look."""

from itertools import islice
from typing import NamedTuple

from sidewatch.content import INSTRUCTION, SECRET, USERS, Scanner
from sidewatch.findings.records import Change, Finding
from sidewatch.journal.queries import Filter, Records
from sidewatch.review import diffs, exposure, tracing
from sidewatch.review.narrowed import Narrowed

NOUNS = {SECRET: "secret", INSTRUCTION: "suspect instruction", USERS: "content rule hit"}
RULES = tuple(NOUNS)
MAX_FINDINGS = 10
"""The most findings shown of each rule. Tracing one reads all the changes to its store."""
MAX_CHANGES = 20


class Traced(NamedTuple):
    finding: Finding
    copied_from: str | None
    exposure: str
    lines: list[str]
    """Around the match, masked. Empty without --content."""


class Notable(NamedTuple):
    change: Change
    origins: str
    addresses: str


class Contents(NamedTuple):
    findings: dict[str, list[Traced]]
    """The traced findings of each rule."""
    changes: list[Notable]
    notable_changes: int


def collect(records: Records, since: float, content: bool, scanner: Scanner) -> Contents:
    acks, findings = records.acks(), {}
    for rule in RULES:
        unseen = (f for f in records.findings(Filter(rule=rule, since=since)) if f.id not in acks)
        findings[rule] = [
            _traced(finding, records, scanner, content) for finding in islice(unseen, MAX_FINDINGS)
        ]
    notable = [c for c in records.changes(Filter(since=since)) if c.origins or c.new_addresses]
    shown = [_notable(change, records, scanner, content) for change in notable[:MAX_CHANGES]]
    return Contents(findings, shown, len(notable))


def _traced(finding: Finding, records: Records, scanner: Scanner, content: bool) -> Traced:
    lines = diffs.excerpt(finding, records, scanner).lines if content else []
    # The summary only counts other sessions, and without them it would be a false all-clear.
    whole = records.whole if isinstance(records, Narrowed) else records
    return Traced(finding, tracing.origin(finding), exposure.who_had(whole, finding).summary, lines)


def _notable(change: Change, records: Records, scanner: Scanner, content: bool) -> Notable:
    count = str(len(change.new_addresses) or "")
    addresses = ", ".join(tracing.new_addresses(change, records, scanner)) if content else count
    return Notable(change, tracing.origins(change), addresses)
