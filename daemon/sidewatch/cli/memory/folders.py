"""`memory pull` and `memory push`: a store as a plain folder."""

import sys
from pathlib import Path

import click

from sidewatch.api import history, pulling, pushing, stores
from sidewatch.api.pulled_folder import STATE_FILE, PulledFolder, PullState
from sidewatch.api.pushing import Push
from sidewatch.api.restoring import Left
from sidewatch.api.workspace import Workspace
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.terminal import Terminal
from sidewatch.errors import SidewatchError
from sidewatch.review.diffs import unified
from sidewatch.text import from_path, plural


def _folder(_: click.Context, __: click.Parameter, value: str) -> PulledFolder:
    if not value:  # An unset shell variable must not come to mean the current folder.
        raise click.BadParameter("it is empty")
    return PulledFolder(Path(value))


directory = click.argument(
    "folder", metavar="DIR", type=click.Path(file_okay=False), callback=_folder
)


@click.command()
@shared.store
@directory
@shared.connected
def pull(workspace: Workspace, terminal: Terminal, store_name: str, folder: PulledFolder) -> None:
    """Copy a store into a folder, or bring the folder up to date.

    Memory /a/b.md is the file DIR/a/b.md. A file that was edited here is never overwritten or
    removed. The server is not changed.
    """
    store = stores.find(workspace, store_name)
    with folder.locked(create=True):
        outcome = pulling.pull(workspace, store, folder)
    for path in outcome.removed:
        terminal.line(f"Removed {path}, which the store no longer has.")
    for path in sorted(outcome.unpushed):
        terminal.line(f"Kept your change to {path}, which is not pushed yet.")
    terminal.line(
        f"Pulled {store} into {folder.root}. Memories: {outcome.memories:,};"
        f" files written: {outcome.written:,}; removed: {len(outcome.removed):,}."
    )
    _end(terminal, outcome.left)


@click.command()
@directory
@click.option(
    "--as-is",
    is_flag=True,
    help="Also send what looks like a mistake, such as a secret, or only new line ends.",
)
@click.option(
    "--restore", is_flag=True, help="Bring back the memories of a store that has been deleted."
)
@shared.yes
@shared.connected
def push(
    workspace: Workspace,
    terminal: Terminal,
    folder: PulledFolder,
    as_is: bool,
    restore: bool,
    yes: bool,
) -> None:
    """Send what changed in a folder since it was pulled.

    That is edits, new files, renames and deletions. A memory that someone else changed meanwhile
    is left, and so is a file that the server would refuse. If the store has been deleted,
    --restore makes a new one from the folder.
    """
    with folder.locked():
        state, store_exists = _target(workspace, folder)
        plan = pushing.plan(
            workspace,
            state,
            folder.listing(),
            terminal.settings,
            as_is=as_is,
            store_exists=store_exists,
        )
        brings_back = any(each.change.path in state.to_restore for each in plan.uploads)
        if (brings_back or not store_exists) and not restore:
            # The server does not tell a store that was erased from one deleted by mistake.
            raise SidewatchError(
                f"{folder.root} was pulled from a store that has been deleted, or is not in the"
                " workspace of this key. If it was erased, delete this folder too. To bring its"
                " memories back, add --restore"
            )
        if not store_exists:
            terminal.line(
                f"{state.store} has been deleted, or is not in the workspace of this key."
                " A new store with its name, description and metadata will be made.",
                fg="yellow",
            )
        _show(terminal, plan)
        if store_exists and not plan.uploads:
            folder.save(state)
            terminal.line(f"Nothing to send to {state.store}.")
            _end(terminal, plan.left)
            return
        terminal.left("These will be left as they are:", plan.left)
        if store_exists:
            terminal.live_sessions(workspace, state.store, shared.PUT_BACK)
        terminal.confirm(f"Make {plural(len(plan.uploads), 'change')} in {state.store.name}?", yes)
        if not store_exists:
            old = state.store
            new = stores.create_successor(workspace, old, old.name, stores.RESTORED_FROM)
            state = state.for_store(new)
            terminal.line(f"Created {state.store}. Give sessions and deployments its new id.")
        folder.save(state)  # If the folder cannot record a push, find out before it is made.
        try:
            sent = sum(1 for _ in pushing.send(workspace, state, plan))
        finally:
            folder.save(state)
    terminal.line(f"Made {plural(sent, 'change')} in {state.store}.")
    _end(terminal, plan.left)


def _target(workspace: Workspace, folder: PulledFolder) -> tuple[PullState, bool]:
    """The folder's state, with its store as the server has it now, and whether that exists."""
    state = folder.state()
    if not state:
        raise SidewatchError(
            f"{folder.root} has no {STATE_FILE}, so its store is not known. Run `sidewatch memory"
            " pull STORE DIR` on it first, which keeps the files that are there"
        )
    if store := workspace.store(state.store.id):
        return state.for_store(store), True
    if restored := stores.successor(workspace.stores(), state.store, stores.RESTORED_FROM):
        return state.for_store(restored), True
    return state.emptied(), False


def _show(terminal: Terminal, plan: Push) -> None:
    """Print each change, with the lines that an edit or a deletion changes."""
    old_and_new = [(each.memory and each.memory.content, each.change.text) for each in plan.uploads]
    scanner = terminal.settings.content.scanner()
    secrets: dict[bytes, str] = {}
    masked = [history.masked(scanner, [old or "", new or ""], secrets) for old, new in old_and_new]
    mask = history.mask_of_copies(secrets)
    for (change, memory), (old, new) in zip(plan.uploads, masked, strict=True):
        terminal.line(f"{change.path}  {change.action}", bold=True)
        if memory:
            terminal.diff(map(mask, unified(old, new, change.path, change.path)))
    if plan.litter:
        names = ", ".join(map(from_path, plan.litter))
        terminal.line(f"Passed over, as files of an editor or a system: {names}")


def _end(terminal: Terminal, left: list[Left]) -> None:
    """List what is left, and exit with 1 if anything is."""
    if not left:
        return
    terminal.left(f"{len(left):,} left:", sorted(left, key=lambda each: each.path))
    if any(each.why.startswith("conflict") for each in left):
        terminal.line(
            "To settle a conflict, move your file out of the folder, pull, and edit it again."
        )
    sys.exit(1)
