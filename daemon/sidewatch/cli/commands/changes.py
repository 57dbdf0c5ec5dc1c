"""`sidewatch changes`: list what was written in stores."""

from fnmatch import fnmatchcase
from typing import Any

import click
import msgspec

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.findings.records import Change
from sidewatch.journal.queries import Filter, Records, is_glob
from sidewatch.review import diffs, survey, tracing, words


@click.command()
@click.argument("change_id", metavar="[ID]", required=False)
@options.since()
@options.until
@options.store
@options.tool
@click.option("--path", default="/", metavar="PATH", help="Only this memory, folder or glob.")
@options.session
@click.option(
    "--origin",
    metavar="TOOL",
    help="Only with text from a result of this tool, or of this call. '*' is any.",
)
@click.option("--new-address", is_flag=True, help="Only with an address that is new to the store.")
@click.option("--reveal", is_flag=True, help="Do not mask secrets in the diff.")
@options.limit
@options.as_json
@options.records
def changes(
    settings: Settings,
    records: Records,
    change_id: str | None,
    path: str,
    origin: str | None,
    new_address: bool,
    reveal: bool,
    limit: int,
    as_json: bool,
    **wanted: Any,
) -> None:
    """List the local changes to stores, or show one in full with its diff.

    The start of an ID is enough, and a finding's ID stands for its change.
    """
    if change_id:
        _show(tracing.change(records, change_id), settings, records, reveal, as_json)
        return
    prefix = survey.normal_prefix(path)
    matching = (
        change
        for change in records.changes(Filter(**wanted))
        if (survey.is_under(change.path, prefix) or _fits(change.path, path))
        and (origin is None or _comes_from(change, origin))
        and (change.new_addresses or not new_address)
    )
    found = output.latest(matching, limit, "changes")
    if not found:
        output.note("No change matches. Downloads and pulls are not changes, and are not listed.")
    elif as_json:
        for change in found:
            output.record(change)
    else:
        _print_table(found, records.is_fleet or len({change.host for change in found}) > 1)


def _fits(path: str, glob: str) -> bool:
    """Whether a path matches a glob, which may name a folder and leave out the first slash."""
    glob = glob.strip("/")
    return is_glob(glob) and any(fnmatchcase(path[1:], each) for each in (glob, f"{glob}/*"))


def _comes_from(change: Change, pattern: str) -> bool:
    names = (name for origin in change.origins for name in (origin.tool, origin.tool_call_id))
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in names)


def _print_table(found: list[Change], with_hosts: bool) -> None:
    heads = "TIME", "ID", "HOST", "STORE", "OPERATION", "PATH", "VERDICT", "SHA256", "SESSION"
    rows = [
        (
            words.moment(c.time),
            c.id,
            c.host if with_hosts else None,
            c.store,
            c.operation,
            c.path,
            c.verdict,
            (c.sha256 or "")[:12],
            c.session_id,
            words.doer(c, most=3),
            _remarks(c),
        )
        for c in found
    ]
    output.table((*heads, "TOOL CALL", "REMARKS"), rows)


def _remarks(change: Change) -> str:
    tools = dict.fromkeys(origin.tool for origin in change.origins)
    remarks = {
        f"copied from {' and '.join(tools)}": bool(tools),
        "new address": bool(change.new_addresses),
        "not uploaded": change.uploaded is False,
        "expected": change.expected,
    }
    return ", ".join(remark for remark, applies in remarks.items() if applies)


def _show(
    change: Change, settings: Settings, records: Records, reveal: bool, as_json: bool
) -> None:
    scanner = settings.content.scanner()
    diff = diffs.diff(change, records, scanner, reveal)
    addresses = tracing.new_addresses(change, records, scanner)
    # By time, since a file's problem may be reported long after the change that caused it.
    later = records.findings(Filter(store=change.store, since=change.window[0]))
    findings = [f for f in later if f.change_id == change.id or f.id == change.finding_id][::-1]
    if as_json:
        extra = {
            "diff": "\n".join(diff.lines),
            "diff_note": diff.note,
            "addresses": addresses,
            "findings": [finding.id for finding in findings],
        }
        output.record(msgspec.to_builtins(change) | {k: v for k, v in extra.items() if v})
        return
    writer = change.writer
    output.line(f"{change.operation.capitalize()} {change.path} in {change.store}", bold=True)
    output.line()
    output.fields(
        {
            "id": change.id,
            "time": words.moment(change.time),
            "host": change.host,
            "store": f"{change.store} {change.store_id or ''}".strip(),
            "renamed to": change.renamed_to,
            "verdict": change.verdict,
            "uploaded": tracing.uploaded(change),
            "writer": writer and f"{writer.command or 'no longer running'} (pid {writer.pid})",
            "session": change.session_id,
            "tool call": words.doer(change) or "not known",
            "trace": change.trace_id,
            "copied from": tracing.origins(change),
            "new addresses": ", ".join(addresses),
            "findings": ", ".join(f"{finding.id} {finding.rule}" for finding in findings),
        }
    )
    output.diff(*diff)
