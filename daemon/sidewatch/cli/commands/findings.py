"""`sidewatch findings`: list findings, or follow them as they come."""

import contextlib
import signal
import time
from collections.abc import Container, Iterator, Mapping
from typing import Any

import click
import msgspec

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Finding
from sidewatch.findings.remedies import remedies, runbook
from sidewatch.journal.acks import Ack
from sidewatch.journal.queries import Filter, Records
from sidewatch.review import diffs, lookup, stories, tracing, words
from sidewatch.review.scope import of_journal, scope
from sidewatch.text import shorten

FOLLOW_SECONDS = 0.5
LINK_SECONDS, FILTER_LINK_SECONDS = 1.5, 60.0
MAX_ARGUMENTS = 2000
_CUT_OFF = "The records cannot be read, so nothing new is shown. Trying again."


@click.command()
@click.argument("finding_id", metavar="[ID]", required=False)
@options.filters
@click.option("--unseen", is_flag=True, help="Leave out those that `sidewatch ack` has marked.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing new ones, until interrupted.")
@click.option("--reveal", is_flag=True, help="Do not mask secrets in the diff.")
@options.limit
@options.as_json
@options.records
def findings(
    settings: Settings,
    records: Records,
    finding_id: str | None,
    unseen: bool,
    follow: bool,
    reveal: bool,
    limit: int,
    as_json: bool,
    **wanted: Any,
) -> None:
    """List the problems found, or show one with its diff and what to do.

    The start of an ID is enough.
    """
    if follow and (finding_id or wanted["until"]):
        raise click.UsageError("--follow cannot be used with an ID or --until")
    acks = records.acks()
    if finding_id:
        finding = lookup.finding(records, finding_id)
        _print_one(finding, records, settings, reveal, as_json)
        return
    arrivals, with_hosts = records.arrivals(), records.is_fleet
    if follow:
        next(arrivals)  # Before the list, so that nothing falls between the two.
    matching = (f for f in records.findings(Filter(**wanted)) if not (unseen and f.id in acks))
    found = output.latest(matching, limit, "findings")
    if as_json:
        for finding in found:
            output.record(_fields(finding, acks))
    elif found:
        print_table(found, acks, with_hosts)
    if follow:
        options.tell_scope(records, wanted["since"])
        shown = {finding.id for finding in found} | (acks.keys() if unseen else set())
        with contextlib.suppress(KeyboardInterrupt):
            for finding in _following(records, Filter(**wanted), arrivals):
                if finding.id not in shown:
                    _print_new(finding, as_json, with_hosts)
        raise click.exceptions.Exit(128 + signal.SIGINT)
    if not found:
        newest = next(records.findings(Filter()), None)
        hint = newest and f"Try fewer filters; the latest is from {words.moment(newest.time)}."
        none = f"{records.place[0].upper()}{records.place[1:]} has no findings."
        output.note(f"No finding matches. {hint}" if hint else none)
        for sentence in of_journal(records, wanted["since"], wanted["until"]):
            output.note(sentence)


def _following(
    records: Records, wanted: Filter, arrivals: Iterator[list[str]]
) -> Iterator[Finding]:
    """Yield findings as they come, each after a short wait for the tool call that it shows."""
    by_link = wanted != Filter(since=wanted.since, rule=wanted.rule, store=wanted.store)
    waiting: dict[str, float] = {}
    patience = FILTER_LINK_SECONDS if by_link else LINK_SECONDS
    told = set(scope(records).gaps)
    for ids in arrivals:
        waiting |= dict.fromkeys(ids, time.monotonic() + patience)
        try:
            for key, deadline in list(waiting.items()):
                unlinked = any(f.change_id and not f.link for f in records.findings_named(key))
                if not unlinked or time.monotonic() > deadline:
                    yield from records.findings(msgspec.structs.replace(wanted, id=key))
                    del waiting[key]
            gaps = set(scope(records).gaps)
        except SidewatchError:
            gaps = {_CUT_OFF}
        for gap in sorted(gaps - told):
            output.note(gap)
        if _CUT_OFF in told - gaps:
            output.note("The records can be read again. What came meanwhile is shown.")
        told = gaps
        time.sleep(FOLLOW_SECONDS)


def _print_new(finding: Finding, as_json: bool, with_hosts: bool) -> None:
    if as_json:
        output.record(finding)
        return
    host = finding.host if with_hosts else None
    cells = (
        words.moment(finding.time),
        finding.id,
        host,
        finding.rule,
        finding.tool,
        finding.message,
    )
    output.line("  ".join(filter(None, cells)))


def _fields(finding: Finding, acks: Mapping[str, Ack]) -> dict[str, Any]:
    ack = {"ack": acks[finding.id]} if finding.id in acks else {}
    return dict(msgspec.to_builtins(finding)) | ack


def _print_one(
    finding: Finding, records: Records, settings: Settings, reveal: bool, as_json: bool
) -> None:
    scanner = settings.content.scanner()
    diff, acks = diffs.diff(finding, records, scanner, reveal), records.acks()
    call = finding.tool and finding.trace_id and finding.span_id
    arguments, _, error, _ = stories.Stories(records, settings).call_content(finding)
    commands = remedies(finding)
    if as_json:
        extra: dict[str, Any] = {
            "diff": "\n".join(diff.lines),
            "diff_note": diff.note,
            "arguments": arguments,
            "error": error,
        }
        extra["commands"] = [remedy.command for remedy in commands]
        output.record(_fields(finding, acks) | {k: v for k, v in extra.items() if v})
        return
    more = tracing.about(finding, records, scanner)
    if call:
        also = ", and fleet.content = true sends them" * records.is_fleet
        more = {
            "arguments": shorten(arguments or stories.NO_ARGUMENTS + also, MAX_ARGUMENTS),
            "error": error and shorten(" ".join(error.split()), MAX_ARGUMENTS),
        } | more
    if ack := acks.get(finding.id):
        said = f"{words.moment(ack.time)}, by {ack.by}" + (f": {ack.note}" if ack.note else "")
        more["accepted" if ack.for_good else "seen"] = said
    base = settings.alertmanager.runbook_base if settings.alertmanager else ""
    show(finding, diff, more | {"runbook": runbook(finding, base)})
    for purpose, command in commands:
        output.line()
        output.line(f"{purpose}:")
        output.line(f"  {command}")


def print_table(found: list[Finding], seen: Container[str] = (), with_hosts: bool = False) -> None:
    with_hosts = with_hosts or len({finding.host for finding in found} - {None}) > 1
    rows = [
        (
            words.moment(f.time),
            f.id,
            f.host if with_hosts else None,
            f.rule,
            f.tool,
            "yes" if f.id in seen else None,
            f.message,
        )
        for f in found
    ]
    output.table(("TIME", "ID", "HOST", "RULE", "TOOL", "SEEN", "MESSAGE"), rows)


def show(finding: Finding, diff: diffs.Diff, more: Mapping[str, object] | None = None) -> None:
    writer, overwritten = finding.writer, finding.overwritten_at
    output.line(finding.message, bold=True)
    output.line()
    output.fields(
        {
            "id": finding.id,
            "rule": f"{finding.rule} ({finding.severity})",
            "time": words.moment(finding.time),
            "host": finding.host,
            "store": finding.store and f"{finding.store} {finding.store_id or ''}".strip(),
            "path": finding.path,
            "files": finding.files and f"{finding.files:,}, among them {', '.join(finding.paths)}",
            "operation": finding.operation,
            "reason": finding.reason,
            "attribute": finding.attribute,
            "evidence": finding.evidence,
            "writer": writer and f"{writer.command or 'no longer running'} (pid {writer.pid})",
            "session": finding.session_id,
            "tool call": words.doer(finding) or ("not known" if finding.change_id else None),
            "cycle": None if finding.link else finding.cycle_index,
            "trace": finding.trace_id,
            "overwritten": overwritten and f"{words.moment(overwritten)}, by the server's version",
            "undone": {True: "yes", False: "no; the hook tried and failed", None: None}[
                finding.undone
            ],
            **(more or {}),
        }
    )
    output.diff(*diff)
