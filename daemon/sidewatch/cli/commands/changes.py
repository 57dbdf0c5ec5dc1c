from typing import Any

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.journal.archive import Archive, Filter
from sidewatch.review import survey, words


@click.command()
@options.since()
@options.until
@options.store
@options.tool
@click.option("--path", default="/", metavar="PATH", help="Only this memory, or this folder.")
@click.option("--session", metavar="ID", help="Only in this session.")
@options.limit
@options.as_json
@options.settings
def changes(
    settings: Settings, path: str, session: str | None, limit: int, as_json: bool, **wanted: Any
) -> None:
    """List the audit trail: each local change to a store."""
    prefix = survey.normal_prefix(path)
    matching = (
        change
        for change in Archive(settings.state_dir).changes(Filter(**wanted))
        if survey.is_under(change.path, prefix) and session in (None, change.session_id)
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
