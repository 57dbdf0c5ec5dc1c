from typing import Any

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.journal.queries import Filter, Records
from sidewatch.review import survey, words


@click.command()
@options.since()
@options.until
@options.store
@options.tool
@click.option("--path", default="/", metavar="PATH", help="Only this memory, or this folder.")
@options.session
@options.limit
@options.as_json
@options.records
def changes(
    settings: Settings, records: Records, path: str, limit: int, as_json: bool, **wanted: Any
) -> None:
    """List the audit trail: each local change to a store."""
    prefix = survey.normal_prefix(path)
    matching = (
        change
        for change in records.changes(Filter(**wanted))
        if survey.is_under(change.path, prefix)
    )
    found = output.latest(matching, limit, "changes")
    if not found:
        output.note("No change matches. Downloads and pulls are not changes, and are not listed.")
    elif as_json:
        for change in found:
            output.record(change)
    else:
        heads = "TIME", "STORE", "OPERATION", "PATH", "VERDICT", "SHA256", "SESSION", "TOOL CALL"
        rows = [
            (
                words.moment(c.time),
                c.store,
                c.operation,
                c.path,
                c.verdict,
                (c.sha256 or "")[:12],
                c.session_id,
                words.doer(c, most=3),
            )
            for c in found
        ]
        output.table(heads, rows)
