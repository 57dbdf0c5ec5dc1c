"""`memory review`: read what agents wrote since the last review."""

import sys
from datetime import UTC, datetime

import click

from sidewatch.api import reviewing, stores
from sidewatch.api.restoring import Left
from sidewatch.api.reviewing import NetChange, Review, Scope
from sidewatch.api.timelines import memory_path
from sidewatch.api.workspace import Workspace
from sidewatch.cli import options, output
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.terminal import Terminal
from sidewatch.errors import SidewatchError
from sidewatch.text import plural


@click.command()
@click.argument("names", metavar="STORE...", nargs=-1, required=True, callback=shared.not_empty)
@options.since()
@options.until
@click.option(
    "--path-prefix", metavar="FOLDER", callback=shared.not_empty, help="Only this folder."
)
@click.option("--done", is_flag=True, help="Mark what this run shows as reviewed, for everyone.")
@options.as_json
@shared.connected
def review(
    workspace: Workspace,
    terminal: Terminal,
    names: tuple[str, ...],
    since: float | None,
    until: float | None,
    path_prefix: str | None,
    done: bool,
    as_json: bool,
) -> None:
    """Show what agents wrote since the last review.

    Each memory gets one net diff, with its sessions and versions. What the content checks flag
    comes first, and makes the exit status 1 unless --done is given. A STORE may be a glob, such as
    'customer-*'. --since shows all from then on, reviewed or not.
    """
    folder = memory_path(path_prefix or "").rstrip("/") + "/"
    start, end = (None if t is None else datetime.fromtimestamp(t, UTC) for t in (since, until))
    chosen = workspace.track(stores.matching(workspace, names), "Reading the stores")
    reviews = reviewing.review(workspace, chosen, Scope(folder, start, end), terminal.settings)
    changes = [change for each in reviews for change in each.changes]
    changes.sort(key=lambda change: (not change.flags, change.store.name, change.path))
    for change in changes:
        (_record if as_json else _show)(terminal, change)

    say = terminal.note if as_json else terminal.line
    where = plural(len(reviews), "store") + (f", under {folder}" if path_prefix else "")
    if not changes:
        say(f"Nothing to review in {where}.")
        return
    flagged = sum(bool(change.flags) for change in changes)
    say(f"Memories that agents changed in {where}: {len(changes):,}, with {flagged:,} flagged.")
    if not done:
        say("`sidewatch memory revert STORE VERSION` takes a change back.")
        newest = max(each.mark.end for each in reviews if each.mark)
        say(f"To mark these as reviewed, run this again with --done --until {newest.isoformat()}")
        sys.exit(1 if flagged else 0)
    left = _mark(workspace, reviews)
    for each in left:
        say(f"{each.store} was not marked as reviewed: {each.why}.")
    say(f"Marked as reviewed in {plural(sum(bool(r.mark) for r in reviews) - len(left), 'store')}.")
    sys.exit(1 if left else 0)


def _mark(workspace: Workspace, reviews: list[Review]) -> list[Left]:
    """Mark each review as done, and return the stores in which that failed."""
    left = []
    for each in workspace.track(reviews, "Marking the stores"):
        try:
            if each.mark:
                reviewing.mark_done(workspace, each.store, each.mark)
        except SidewatchError as why:
            left.append(Left(each.store, "/", str(why)))
    return left


def _show(terminal: Terminal, change: NetChange) -> None:
    path = " -> ".join(filter(None, (change.renamed_from, change.path)))
    terminal.line(f"{change.store.name}  {path}  {change.operation}", bold=True)
    for flag in change.flags:
        terminal.line(f"  Flagged: {flag.rule} ({flag.kind}) {flag.where}", fg="red")
    for version in change.versions:
        when = shared.moment(version.created_at)
        terminal.line(f"  {when}  {version.id}  {version.author}  {version.operation}")
    if change.note:
        terminal.line(f"    {change.note}")
    terminal.diff(change.diff)
    terminal.line()


def _record(terminal: Terminal, change: NetChange) -> None:
    output.record(
        {
            "store": terminal.masked(change.store.name),
            "store_id": change.store.id,
            "path": terminal.masked(change.path),
            "renamed_from": change.renamed_from and terminal.masked(change.renamed_from),
            "operation": change.operation,
            "flags": change.flags,
            "versions": [
                {"id": version.id, "created_at": version.created_at, "author": version.author}
                for version in change.versions
            ],
            "diff": change.diff[2:],
            "note": change.note,
        }
    )
