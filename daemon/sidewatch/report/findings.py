"""The findings of a period: counted in full, and the latest of each kind in detail."""

from collections import Counter, defaultdict
from itertools import islice
from typing import NamedTuple

import msgspec

from sidewatch.findings.records import Finding
from sidewatch.findings.rules import SPAN_RULES
from sidewatch.journal.archive import Archive, Filter
from sidewatch.otlp.messages import Request, spans_of, to_value
from sidewatch.review import diffs

MAX_DIFFS = 20
MAX_DIFF_LINES = 60
MAX_LOST = 200
MAX_OTHERS = 10
_HAVE_A_SECTION = {"bypass_write", "unverified_write", "file_lost", *SPAN_RULES}
_SHOWN_OTHERWISE = {"run_abandoned", "file_unsyncable"}
"""As a failure; and as a file at risk or lost, unless it was mended."""
_CANARY = "rule = 'bypass_write' AND json_extract(body, '$.reason') IS 'canary'"


class Write(NamedTuple):
    finding: Finding
    added: int
    removed: int
    lines: list[str]
    """Empty without --content."""
    more_lines: int
    note: str
    arguments: str | None
    """Of the tool call, with --content."""


class Loss(NamedTuple):
    finding: Finding
    copy_bytes: int | None
    """None if the journal has no copy."""


class Violation(NamedTuple):
    times: int
    latest: Finding
    message: str


class Findings(msgspec.Struct, kw_only=True):
    counts: dict[str, Counter[str]]
    """By rule, then by store."""
    canaries: int
    bypasses: list[Write] = []
    unverified: list[Write] = []
    losses: list[Loss] = []
    violations: list[Violation] = []
    others: dict[str, list[Finding]] = {}

    def total(self, *rules: str) -> int:
        return sum(self.counts[rule].total() for rule in rules if rule in self.counts)


def collect(archive: Archive, since: float, content: bool) -> Findings:
    found = _count(archive, since)

    def latest(rule: str, limit: int) -> list[Finding]:
        real = (f for f in archive.findings(Filter(rule=rule, since=since)) if f.reason != "canary")
        return list(islice(real, min(limit, found.total(rule))))

    found.bypasses = [_write(f, archive, content) for f in latest("bypass_write", MAX_DIFFS)]
    found.unverified = [_write(f, archive, content) for f in latest("unverified_write", MAX_DIFFS)]
    found.losses = [Loss(f, _copy_bytes(f, archive)) for f in latest("file_lost", MAX_LOST)]
    found.violations = _violations(archive, since, content)
    for rule in sorted(found.counts.keys() - _HAVE_A_SECTION - _SHOWN_OTHERWISE):
        found.others[rule] = latest(rule, MAX_OTHERS)
    return found


def _count(archive: Archive, since: float) -> Findings:
    query = f"SELECT rule, store, {_CANARY}, count(*) FROM findings WHERE time >= ? GROUP BY 1,2,3"
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    canaries = 0
    for db in (archive.spans.db, archive.memory.db):
        for rule, store, is_canary, count in db.execute(query, (since,)):
            if is_canary:
                canaries += count
            else:
                counts[rule][store or ""] += count
    return Findings(counts=dict(counts), canaries=canaries)


def _write(finding: Finding, archive: Archive, content: bool) -> Write:
    diff = diffs.diff(finding, archive.memory)
    # The header has the path, which takes more than two lines if it holds a line feed.
    lines = diff.lines[2 * (1 + (finding.path or "").count("\n")) :]
    added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
    shown = lines[:MAX_DIFF_LINES] if content else []
    arguments = _arguments(finding, archive) if content and finding.link == "tool_call" else None
    return Write(finding, added, removed, shown, len(lines) - len(shown), diff.note, arguments)


def _arguments(finding: Finding, archive: Archive) -> str | None:
    """From the spans, since the call's run may not have closed."""
    payloads = archive.spans.payloads(bytes.fromhex(finding.trace_id or ""))
    spans = (span for data in payloads for span in spans_of(Request.FromString(data)))
    call = next((span for span in spans if span.span_id.hex() == finding.span_id), None)
    for item in call.attributes if call else ():
        if item.key == "gen_ai.tool.call.arguments":
            return str(to_value(item.value))
    return None


def _copy_bytes(finding: Finding, archive: Archive) -> int | None:
    query = "SELECT size FROM contents WHERE sha256 = ?"
    row = archive.memory.db.execute(query, (bytes.fromhex(finding.after_sha256 or ""),)).fetchone()
    return row[0] if row else None


def _violations(archive: Archive, since: float, content: bool) -> list[Violation]:
    query = (
        "SELECT count(*), body, max(time) FROM findings"
        f" WHERE time >= ? AND rule IN ({','.join('?' * len(SPAN_RULES))})"
        " GROUP BY rule, json_extract(body, '$.attribute') ORDER BY 1 DESC"
    )
    found = []
    for times, body, _ in archive.spans.db.execute(query, (since, *SPAN_RULES)):
        latest = msgspec.json.decode(body, type=Finding)
        found.append(Violation(times, latest, latest.message if content else _unquoted(latest)))
    return found


def _unquoted(finding: Finding) -> str:
    """A wrong value may be anything, such as an exception's text in `result.status`."""
    if finding.rule not in ("attribute_type", "attribute_value"):
        return finding.message
    wanted, quotes_value, _ = finding.message.partition(", but is ")
    return f"{wanted}." if quotes_value else f"{finding.attribute} has a value that is not allowed."
