"""`memory history`: list a store's versions."""

import click

from sidewatch.api import stores
from sidewatch.api.history import HistoryEntry, Selection, select, with_diffs
from sidewatch.api.timelines import memory_path
from sidewatch.api.workspace import Workspace
from sidewatch.cli import options, output
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.terminal import Terminal


@click.command()
@shared.store
@click.argument("path", required=False, callback=shared.not_empty)
@click.option(
    "--session", metavar="ID", callback=shared.not_empty, help="Only this session's writes."
)
@options.since()
@options.until
@click.option(
    "--limit", "-n", type=click.IntRange(0), default=0, metavar="N", help="Only the latest N."
)
@click.option("--diff/--no-diff", default=True, help="Without diffs, a large store is far quicker.")
@options.as_json
@shared.connected
def history(
    workspace: Workspace,
    terminal: Terminal,
    store_name: str,
    path: str | None,
    session: str | None,
    since: float | None,
    until: float | None,
    limit: int,
    diff: bool,
    as_json: bool,
) -> None:
    """List versions, with authors and diffs.

    A PATH is followed through renames and deletions; one that ends in / is a folder. Secrets are
    masked. The server keeps a version for at least 30 days, and may keep it for good.
    """
    store = stores.find(workspace, store_name)
    selection = Selection(path and memory_path(path), session, since, until)
    entries = output.latest(reversed(select(workspace, store, selection)), limit, "versions")
    if diff:
        entries = with_diffs(workspace, store, entries, terminal.settings.content.scanner())
    for entry in entries:
        (_record if as_json else _show)(terminal, entry)
    if not entries:
        terminal.note(f"{store} has no such version.")


def _show(terminal: Terminal, entry: HistoryEntry) -> None:
    version = entry.version
    what = version.operation + ", redacted" * bool(version.redacted_at)
    path = " -> ".join(filter(None, (entry.renamed_from, entry.path))) or version.memory_id
    when = shared.moment(version.created_at)
    terminal.line(f"{when}  {version.id}  {version.author}  {what}  {path}", bold=True)
    if entry.note and not version.redacted_at:
        terminal.line(f"    {entry.note}")
    terminal.diff(entry.diff)


def _record(terminal: Terminal, entry: HistoryEntry) -> None:
    version = entry.version
    fields = {
        "id": version.id,
        "memory_id": version.memory_id,
        "created_at": version.created_at,
        "operation": version.operation,
        "path": entry.path and terminal.masked(entry.path),
        "renamed_from": entry.renamed_from and terminal.masked(entry.renamed_from),
        "author": version.created_by and version.author,
        "session_id": version.session_id,
        "sha256": version.content_sha256,
        "redacted_at": version.redacted_at,
        "diff": [*map(terminal.masked, entry.diff[:2]), *entry.diff[2:]] or None,
        "note": entry.note,
    }
    output.record({name: value for name, value in fields.items() if value is not None})
