"""The findings of a period: counted in full, and the latest of each kind in detail."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from sidewatch.content import Scanner
from sidewatch.findings.records import Finding
from sidewatch.findings.rules import SPAN_RULES
from sidewatch.findings.unquoted import unquoted
from sidewatch.journal.queries import Filter, Records
from sidewatch.report import contents
from sidewatch.review import diffs
from sidewatch.review.narrowed import may_quote
from sidewatch.review.stories import Stories

MAX_DIFFS = 20
MAX_DIFF_LINES = 60
MAX_LOST = 200
MAX_OTHERS = 10
_HAVE_A_SECTION = {"bypass_write", "unverified_write", "file_lost", *SPAN_RULES, *contents.RULES}
_SHOWN_OTHERWISE = {"run_abandoned", "file_unsyncable"}
"""The rules that the page shows elsewhere: as a failure, or as a file at risk or lost."""
_GROUP_FIELDS = ("rule", "store", "reason", "attribute")
_Group = tuple[Any, ...]
_group = attrgetter(*_GROUP_FIELDS)


class Write(NamedTuple):
    finding: Finding
    added: int
    removed: int
    lines: list[str]
    """Empty without --content."""
    more_lines: int
    note: str
    arguments: str | None
    """The arguments of the tool call, if --content was given."""


class Loss(NamedTuple):
    finding: Finding
    copy_bytes: int | None
    """The size of the journal's copy, or None if it has none."""


class Violation(NamedTuple):
    times: int
    latest: Finding
    message: str


class Findings(msgspec.Struct, kw_only=True):
    counts: dict[str, Counter[str]]
    """The number of findings, by rule and then by store."""
    canaries: int
    seen: int = 0
    """How many `sidewatch ack` has marked. They are in none of the other fields."""
    bypasses: list[Write] = []
    unverified: list[Write] = []
    losses: list[Loss] = []
    violations: list[Violation] = []
    others: dict[str, list[Finding]] = {}

    def total(self, *rules: str) -> int:
        return sum(self.counts[rule].total() for rule in rules if rule in self.counts)


def collect(
    records: Records, since: float, content: bool, scanner: Scanner, stories: Stories
) -> Findings:
    acks, groups = records.acks(), _count(records, since)
    found = Findings(counts={}, canaries=0)
    for ack in acks.values():
        if ack.for_good or ack.time >= since:
            seen = map(_group, records.findings(Filter(id=ack.id, since=since)))
            for group in seen:
                groups[group] -= 1
                found.seen += 1
    for (rule, store, reason, _), count in (+groups).items():
        if reason == "canary":
            found.canaries += count
        else:
            found.counts.setdefault(rule, Counter())[store or ""] += count

    def unseen(rule: str) -> Iterator[Finding]:
        every = records.findings(Filter(rule=rule, since=since))
        return (f for f in every if f.reason != "canary" and f.id not in acks)

    def latest(rule: str, limit: int) -> list[Finding]:
        return list(islice(unseen(rule), min(limit, found.total(rule))))

    found.bypasses, found.unverified = (
        [_write(finding, records, content, scanner, stories) for finding in latest(rule, MAX_DIFFS)]
        for rule in ("bypass_write", "unverified_write")
    )
    found.losses = [Loss(f, _copy_bytes(f, records)) for f in latest("file_lost", MAX_LOST)]
    for rule in found.counts.keys() & SPAN_RULES:
        found.violations += _violations(rule, +groups, unseen(rule), content)
    found.violations.sort(key=lambda each: (-each.times, each.latest.rule, each.message))
    for rule in sorted(found.counts.keys() - _HAVE_A_SECTION - _SHOWN_OTHERWISE):
        found.others[rule] = latest(rule, MAX_OTHERS)
    return found


def _count(records: Records, since: float) -> Counter[_Group]:
    tallies = records.tally("findings", Filter(since=since), by=_GROUP_FIELDS)
    return Counter({each.key: each.records for each in tallies})


def _write(
    finding: Finding, records: Records, content: bool, scanner: Scanner, stories: Stories
) -> Write:
    diff = diffs.diff(finding, records, scanner)
    # The header has the path, which takes more than two lines if it holds a line feed.
    lines = diff.lines[2 * (1 + (finding.path or "").count("\n")) :]
    added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
    shown = lines[:MAX_DIFF_LINES] if content else []
    arguments = (
        stories.call_content(finding).sent if content and may_quote(records, finding) else None
    )
    return Write(finding, added, removed, shown, len(lines) - len(shown), diff.note, arguments)


def _copy_bytes(finding: Finding, records: Records) -> int | None:
    copy = records.content(finding.after_sha256)
    return None if copy is None else len(copy)


def _violations(
    rule: str, groups: Counter[_Group], newest_first: Iterator[Finding], content: bool
) -> Iterator[Violation]:
    """Yield a rule's count and latest finding for each attribute."""
    times: Counter[str | None] = Counter()
    for (its_rule, _, _, attribute), count in groups.items():
        if its_rule == rule:
            times[attribute] += count
    while times and (latest := next(newest_first, None)):
        if count := times.pop(latest.attribute, 0):
            yield Violation(count, latest, latest.message if content else unquoted(latest))
