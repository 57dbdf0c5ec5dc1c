"""The `memory` commands that act on a whole store."""

import json

import click

from sidewatch.api import stores
from sidewatch.api.records import Store
from sidewatch.api.workspace import Workspace
from sidewatch.cli import output
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.terminal import Terminal
from sidewatch.errors import SidewatchError


@click.command()
@shared.store
@click.option(
    "--name", callback=shared.not_empty, help="The new store's name.  [default: NAME-2, and so on]"
)
@shared.yes
@shared.connected
def rotate(
    workspace: Workspace, terminal: Terminal, store_name: str, name: str | None, yes: bool
) -> None:
    """Make a fresh store to follow a full one.

    It prints the `resources` for new sessions: the new store writable, the old one read_only. The
    old store is not changed.
    """
    old, every = stores.find(workspace, store_name), workspace.stores()
    if new := stores.successor(every, old):
        terminal.line(f"{old} has been rotated to {new} already.")
    else:
        if name and any(store.name == name for store in every):
            raise SidewatchError(f"there is a store called {name} already")
        name = name or stores.next_name(every, old)
        terminal.line(f"Create the empty store {name}, with the description and metadata of {old}.")
        for key in (
            (old.metadata or {}).keys() - stores.inherited(old).keys() - {stores.ROTATED_FROM}
        ):
            terminal.line(f"The metadata {key} does not fit, and is left out.", fg="yellow")
        terminal.live_sessions(workspace, old, "They keep the old store until they end.")
        terminal.confirm("Create it?", yes)
        # Someone else may have done it while the question waited.
        new = stores.successor(workspace.stores(), old) or stores.create_successor(
            workspace, old, name
        )
        terminal.line(f"Created {new}.")
    terminal.line("Give new sessions and deployments these `resources`, in place of the old entry:")
    # An archived store cannot be attached.
    print_resources((new, "read_write"), *([] if old.archived_at else [(old, "read_only")]))


def print_resources(*attached: tuple[Store, str]) -> None:
    entries = [
        {"type": "memory_store", "memory_store_id": store.id, "access": access}
        for store, access in attached
    ]
    output.line(json.dumps(entries))


@click.command()
@shared.store
@shared.yes
@shared.connected
def archive(workspace: Workspace, terminal: Terminal, store_name: str, yes: bool) -> None:
    """Archive a store. This cannot be undone."""
    store = stores.find(workspace, store_name)
    if store.archived_at:
        terminal.line(f"Nothing to do. {store} is archived already.")
        return
    terminal.line(f"Archive {store}. This is one-way: it cannot be undone.", bold=True)
    for text in (
        "It can still be read through the API, but no session can attach it, even read_only.",
        "Deployments that attach it will fail, and so will a dream that is reading it.",
        "Scrub it first: afterwards a secret can go only with the whole memory that holds it.",
    ):
        terminal.line(f"  - {text}")
    terminal.live_sessions(workspace, store, "What they write to it from now on will be lost.")
    terminal.confirm("Archive it, for good?", yes)
    workspace.archive(store)
    terminal.line(f"Archived {store}.")
