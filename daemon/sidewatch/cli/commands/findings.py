from typing import Any

import click
import msgspec

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.findings.records import Finding
from sidewatch.journal.queries import Filter, Records
from sidewatch.review import diffs, lookup, words

_DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("finding_id", metavar="[ID]", required=False)
@options.filters
@options.limit
@options.as_json
@options.records
def findings(
    settings: Settings,
    records: Records,
    finding_id: str | None,
    limit: int,
    as_json: bool,
    **wanted: Any,
) -> None:
    """List findings, or show one in full with its diff.

    The start of an ID is enough.
    """
    if finding_id:
        finding = lookup.finding(records, finding_id)
        diff = diffs.diff(finding, records)
        if as_json:
            extra = {"diff": "\n".join(diff.lines), "diff_note": diff.note}
            output.record(msgspec.to_builtins(finding) | {k: v for k, v in extra.items() if v})
        else:
            show(finding, diff)
        return
    found = output.latest(records.findings(Filter(**wanted)), limit, "findings")
    if as_json:
        for finding in found:
            output.record(finding)
    elif found:
        print_table(found)
    if not found:
        newest = next(records.findings(Filter()), None)
        hint = newest and f"Try fewer filters; the latest is from {words.moment(newest.time)}."
        output.note(f"No finding matches. {hint}" if hint else "The journal has no findings.")


def print_table(found: list[Finding]) -> None:
    rows = [(words.moment(f.time), f.id, f.rule, f.tool, f.message) for f in found]
    output.table(("TIME", "ID", "RULE", "TOOL", "MESSAGE"), rows)


def show(finding: Finding, diff: diffs.Diff) -> None:
    writer, overwritten = finding.writer, finding.overwritten_at
    output.line(finding.message, bold=True)
    output.line()
    output.fields(
        {
            "id": finding.id,
            "rule": f"{finding.rule} ({finding.severity})",
            "time": words.moment(finding.time),
            "store": finding.store and f"{finding.store} {finding.store_id or ''}".strip(),
            "path": finding.path,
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
        }
    )
    if diff.lines or diff.note:
        output.line()
    if diff.note:
        output.line(diff.note)
    for line in diff.lines:
        output.line(line, fg=_DIFF_COLORS.get(line[:1]))
