"""What the page opens with: one line for each thing that someone should act on."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sidewatch.findings.records import Severity
from sidewatch.findings.rules import RULES, SPAN_RULES
from sidewatch.report.contents import NOUNS, Contents
from sidewatch.report.coverage import SOON_DAYS, Coverage
from sidewatch.report.findings import Findings
from sidewatch.report.outcomes import Outcomes
from sidewatch.review import words
from sidewatch.review.scope import Scope
from sidewatch.review.unacknowledged import Unacknowledged
from sidewatch.text import first_few, plural, shorten
from sidewatch.traces.failing_tools import FailingTool

MAX_NAMES = 3
_DOCTOR = "sidewatch doctor"
_WEAKER_SIGHT = {"weak_evidence", "events_lost", "watch_limit"}
"""Rescans still find each change, so as in the alert rules these do not page."""


class Concern(NamedTuple):
    severity: Severity
    title: str
    detail: str
    section: str | None = None
    command: str | None = None


def concerns(
    coverage: Coverage,
    outcomes: Outcomes,
    findings: Findings,
    contents: Contents,
    scope: Scope,
    older: list[Unacknowledged],
) -> list[Concern]:
    hosts = "sidewatch fleet hosts" if coverage.is_fleet else _DOCTOR
    found = [
        *(Concern("critical", "Records are missing", gap, command=hosts) for gap in scope.gaps),
        *_gaps(coverage),
        *_writes(findings),
        *_contents(findings, contents),
        *(Concern("critical", each.title, each.detail, command=each.command) for each in older),
        *_stores(coverage),
        *_runs(outcomes),
        *_others(findings),
    ]
    return sorted(found, key=lambda concern: concern.severity != "critical")


def failing_tools(tools: list[FailingTool]) -> Iterator[Concern]:
    """Yield a concern for each failing tool. Its runs may all succeed, and show nowhere else."""
    for tool in tools:
        title, detail = words.failing_tool(tool)
        yield Concern("warning", title, detail, command="sidewatch summary --by version")


def _gaps(coverage: Coverage) -> Iterator[Concern]:
    def gap(severity: Severity, title: str, detail: str) -> Concern:
        return Concern(severity, title, detail, command=_DOCTOR)

    if not coverage.daemon_runs:
        detail = "No store is watched and no span is received. What happened since is not here."
        yield gap("critical", "The daemon is not running", detail)
    elif coverage.daemon_fault:
        yield gap("critical", "The daemon may not be watching", coverage.daemon_fault)
    if roots := coverage.unreadable_roots:
        yield gap(
            "critical", "A memory root cannot be read", f"No store in {_names(roots)} is watched."
        )
    if roots := coverage.missing_roots:
        detail = f"{_names(roots)}. No worker has made it yet, or memory.root is wrong."
        yield gap("warning", "A memory root does not exist", detail)
    partial = {store: ", ".join(reasons) for store, reasons in coverage.blind.items()}
    for store in coverage.stores:
        if store.may_be_unseen:
            partial.setdefault(store.facts.store, "this user cannot read it")
        elif store.is_unwatched and coverage.daemon_runs:
            partial.setdefault(store.facts.store, "the daemon has not seen it")
    if partial:
        names = _names(f"{store} ({why})" for store, why in partial.items())
        title = f"{plural(len(partial), 'store')} not fully covered"
        reasons = {reason for why in partial.values() for reason in why.split(", ")}
        detail = f"{names}. A bypass there may be missing from this page."
        yield gap("warning" if reasons <= _WEAKER_SIGHT else "critical", title, detail)
    if unknown := {s.facts.store for s in coverage.in_use if s.facts.access == "unknown"}:
        detail = (
            f"No write to {_names(sorted(unknown))} counts as a bypass. Add the hook to the worker,"
            " or name the store in memory.read_only."
        )
        yield Concern(
            "warning", f"{plural(len(unknown), 'store')} of unknown access", detail, "stores"
        )


def _writes(findings: Findings) -> Iterator[Concern]:
    if count := findings.total("bypass_write"):
        latest = findings.bypasses[0].finding
        doer = f", by {words.doer(latest)}" if latest.link == "tool_call" else ""
        detail = f"{latest.path} in {latest.store}{doer}." + " It was put back." * bool(
            latest.undone
        )
        if count > 1:
            detail = f"In {_by_store(findings, 'bypass_write')}. The latest: {detail}"
        yield Concern(
            "critical", f"{plural(count, 'write')} bypassed read_only", detail, "bypasses"
        )
    if count := findings.total("file_lost"):
        names = _names((f"{f.path} in {f.store}" for f, _ in findings.losses), count)
        yield Concern(
            "warning",
            f"{plural(count, 'file')} lost before reaching the server",
            f"{names}.",
            "lost",
        )
    if count := findings.total("unverified_write"):
        detail = (
            f"In {_by_store(findings, 'unverified_write')}. sidewatch cannot tell whether"
            " the worker's own sync did it, or a bypass."
        )
        yield Concern("warning", plural(count, "unverified write"), detail, "unverified")


def _contents(findings: Findings, contents: Contents) -> Iterator[Concern]:
    for rule, noun in NOUNS.items():
        if latest := contents.findings[rule]:
            title = f"{plural(findings.total(rule), noun)} in memory"
            finding, exposure = latest[0].finding, latest[0].exposure
            detail = f"{finding.path} in {finding.store}. {exposure}."
            if findings.total(rule) > 1:
                detail = f"In {_by_store(findings, rule)}. The latest: {detail}"
            yield Concern(finding.severity, title, detail, "contents")


def _stores(coverage: Coverage) -> Iterator[Concern]:
    stores = coverage.in_use
    risks = [(file, store.facts.store) for store in stores for file in store.facts.at_risk]
    if doomed := [f"{f.path} in {store}" for f, store in risks if f.reason != "near_limit"]:
        detail = f"{_names(doomed)} will be lost when the session ends."
        yield Concern("warning", f"{plural(len(doomed), 'file')} cannot be saved", detail, "stores")
    if near := [f"{f.path} in {store}" for f, store in risks if f.reason == "near_limit"]:
        title = f"{plural(len(near), 'file')} near the size limit"
        yield Concern("warning", title, f"Split {_names(near)} soon.", "stores")
    if stuck := [store.facts.store for store in stores if store.facts.stuck]:
        detail = f"The next session with {_names(stuck)} will fail until the folder is deleted."
        yield Concern("critical", plural(len(stuck), "stuck mount"), detail, "stores")
    if filling := [store.facts for store in stores if store.is_filling]:
        names = _names(f"{facts.store} is at {facts.fill:.1%}" for facts in filling)
        title = f"{plural(len(filling), 'store')} nearly full, or full within {SOON_DAYS} days"
        yield Concern("warning", title, f"{names}. A full store takes no new memories.", "stores")


def _runs(outcomes: Outcomes) -> Iterator[Concern]:
    if count := outcomes.statuses["failure"]:
        causes = (cause for cause in outcomes.causes if cause.kind != "abandoned")
        names = _names(f"{cause.name} ({cause.count:,}, {cause.kind})" for cause in causes)
        title = f"{count:,} of {plural(outcomes.decided, 'run')} failed"
        yield Concern("warning", title, f"{names}.", "failures")
    if count := outcomes.statuses["abandoned"]:
        title = f"{plural(count, 'run')} went silent and never ended"
        yield Concern("warning", title, "Look for a crash or a kill of the worker.", "failures")


def _others(findings: Findings) -> Iterator[Concern]:
    for rule, latest in findings.others.items():
        if rule != "mount_stuck":  # It may be gone by now, so the folder decides.
            count = findings.total(rule)
            # A newer sidewatch may have sent the fleet a rule that this one does not know.
            title = RULES[rule].meaning.replace("`", "").rstrip(".") if rule in RULES else rule
            title += f" ({count:,} times)" if count > 1 else ""
            yield Concern(latest[0].severity, title, latest[0].message, "others")
    if count := findings.total(*SPAN_RULES):
        rules = dict.fromkeys(violation.latest.rule for violation in findings.violations)
        title = plural(count, "convention violation")
        yield Concern("warning", title, f"{_names(rules)}.", "violations")


def _by_store(findings: Findings, rule: str) -> str:
    return _names(f"{store} ({count:,})" for store, count in findings.counts[rule].most_common())


def _names(names: Iterable[str], total: int | None = None) -> str:
    found = list(names)
    shown = [shorten(name, 120) for name in found[:MAX_NAMES]]
    return first_few(shown, MAX_NAMES, total or len(found))
