"""The `memory` commands that put memories back as they were."""

import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

import click

from sidewatch.api import blaming, history, rolling_back, stores, undoing
from sidewatch.api.merging import telling_lines
from sidewatch.api.records import Session, Store
from sidewatch.api.restoring import Left, Plan, Step, carry_out
from sidewatch.api.timelines import memory_path
from sidewatch.api.workspace import Workspace
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.terminal import Terminal
from sidewatch.errors import SidewatchError
from sidewatch.review.diffs import unified
from sidewatch.text import plural

RETENTION = timedelta(days=30)


@click.command()
@shared.store
@click.argument("path", callback=shared.not_empty)
@click.option(
    "--to",
    metavar="VERSION",
    callback=shared.not_empty,
    help="An id from `history`.  [default: the state before the last change]",
)
@shared.yes
@shared.connected
def rollback(
    workspace: Workspace, terminal: Terminal, store_name: str, path: str, to: str | None, yes: bool
) -> None:
    """Take one memory back to an earlier version.

    It gets that version's text and path, also after it was deleted or renamed. Every edit since
    then goes; `revert` takes back one change and keeps the others.
    """
    store = stores.find(workspace, store_name)
    try:
        plan = rolling_back.plan(workspace, store, memory_path(path), to)
    except rolling_back.NothingToDo as why:
        terminal.line(f"Nothing to do. {why}")
        return
    _show(terminal, plan)
    for step in plan.steps:
        _show_diff(workspace, terminal, step)
    _carry_out(workspace, terminal, plan, yes)


@click.command()
@shared.store
@click.argument("version", metavar="VERSION", callback=shared.not_empty)
@shared.yes
@shared.connected
def revert(
    workspace: Workspace, terminal: Terminal, store_name: str, version: str, yes: bool
) -> None:
    """Take back one change, and keep later edits.

    VERSION is an id from `review` or `history`, or the place of a line as a finding prints it. If
    the same lines were changed again, nothing is written, and both changes are shown.
    """
    store = stores.find(workspace, store_name)
    version_id = blaming.version_named(workspace, store, version)
    plan = undoing.plan_revert(workspace, store, version_id)
    if not (plan.steps or plan.left):
        terminal.line(f"Nothing to do. The change of {version_id} has been taken back already.")
        return
    _show(terminal, plan)
    for step in plan.steps:
        _show_diff(workspace, terminal, step)
    _carry_out(workspace, terminal, plan, yes)


@click.command("undo-session")
@shared.session
@click.option("--delete", is_flag=True, help="Also remove what may be a memory's only copy.")
@shared.yes
@shared.connected
def undo_session(
    workspace: Workspace, terminal: Terminal, session_id: str, delete: bool, yes: bool
) -> None:
    """Put back all that one session wrote.

    That is what it created, changed, renamed or deleted, in every store that it could write.
    Others' later edits are kept. A memory in which they changed the same lines is left, and listed
    as a conflict. So is one that may hold the only copy of what others wrote, as after a `mv` that
    cannot be taken back.
    """
    session = workspace.session(session_id)
    plan, writes = Plan(), 0
    for store in _writable(workspace, terminal, session):
        listed = workspace.versions(store, session_id=session_id)
        if written := [version for version in listed if version.session_id == session_id]:
            part = undoing.plan(workspace, store, session_id, written, delete)
            plan.steps += part.steps
            plan.left += part.left
            writes += len(written)
    if not (session or writes):
        raise SidewatchError(f"the workspace has no session {session_id}, and no version by it")
    if session and session.created_at and datetime.now(UTC) - session.created_at > RETENTION:
        terminal.line(
            "The session began over 30 days ago. What the server has dropped cannot be undone."
        )
    if not (plan.steps or plan.left):
        why = "All that it wrote has been put back" if writes else "It has written nothing"
        terminal.line(f"Nothing to do for {session_id}. {why}.")
        if session and session.is_live:
            terminal.line(
                "It is still live, and its worker may have writes that it has yet to send."
            )
        return
    _show(terminal, plan)
    for step in plan.steps:
        if step.merged_from:
            terminal.line(f"{step.store.name}  {step.path}", bold=True)
            _show_diff(workspace, terminal, step)
    _carry_out(workspace, terminal, plan, yes)


def _writable(workspace: Workspace, terminal: Terminal, session: Session | None) -> list[Store]:
    if not session:  # A deleted session's versions still name it.
        return workspace.stores()
    found = []
    for resource in session.resources:
        if resource.memory_store_id and resource.access != "read_only":
            if store := workspace.store(resource.memory_store_id):
                found.append(store)
            else:
                terminal.line(f"The session's store {resource.memory_store_id} has been deleted.")
    return found


def _show(terminal: Terminal, plan: Plan) -> None:
    if plan.steps:
        terminal.table(["STORE", "PATH", "ACTION", "TO VERSION", "OF"], map(_row, plan.steps))
    terminal.left("These will be left as they are:", plan.left)
    for left in plan.left:
        if left.conflict:
            texts = history.masked(terminal.settings.content.scanner(), list(left.conflict))
            terminal.line(f"{left.path}: the change to take back", bold=True)
            terminal.diff(unified(texts[0], texts[1], left.path, left.path))
            terminal.line(f"{left.path}: the later change to the same lines", bold=True)
            terminal.diff(unified(texts[1], texts[2], left.path, left.path))
    if any(left.conflict for left in plan.left):
        terminal.line(
            "Revert the later version first, or edit the text with `sidewatch memory pull` and"
            " `push`."
        )


def _row(step: Step) -> list[str]:
    row = [step.store.name, step.path, step.action]
    if step.target and not step.merged_from:
        return [*row, step.target.id, shared.moment(step.target.created_at)]
    return [*row, "", ""]


def _show_diff(workspace: Workspace, terminal: Terminal, step: Step) -> None:
    """Print the lines that a step removes and adds, and what the content checks say of them."""
    now = step.memory and workspace.memory(step.store, step.memory.id)
    then = step.target
    if then and not step.merged_from:
        then = workspace.version(step.store, then.id)
    texts = [(each.content if each else None) or "" for each in (now, then)]
    scanner = terminal.settings.content.scanner(*step.store.names)
    old, new = history.masked(terminal.settings.content.scanner(), texts)
    terminal.diff(unified(old, new, step.path, step.path))
    for match in scanner.scan(texts[1].encode(), before=texts[0].encode()):
        terminal.line(
            f"This brings back {match.rule} ({match.kind}) on line {match.line}.", fg="yellow"
        )
    if step.merged_from:
        kept = Counter(telling_lines(new))
        for line in Counter(telling_lines(old)) - kept:
            if line in kept:
                terminal.line(f"Another change wrote this too, and that copy stays: {line}")


def _carry_out(workspace: Workspace, terminal: Terminal, plan: Plan, yes: bool) -> None:
    left = list(plan.left)
    if plan.steps:
        for store in {step.store.id: step.store for step in plan.steps}.values():
            terminal.live_sessions(workspace, store, shared.PUT_BACK)
        terminal.confirm(f"Make {plural(len(plan.steps), 'change')}?", yes)
        failed = [Left(s.store, s.path, why) for s, why in carry_out(workspace, plan.steps) if why]
        terminal.line(f"Made {plural(len(plan.steps) - len(failed), 'change')}.")
        left += failed
        terminal.left(f"{len(left):,} left:", left)
    sys.exit(1 if left else 0)
