"""`memory erase`: erase a store, or one folder of it, from the server."""

import shlex
import sys

import click

from sidewatch.api import stores
from sidewatch.api.erasing import Erasure, ErasurePlan
from sidewatch.api.records import Dream, Store
from sidewatch.api.workspace import Workspace
from sidewatch.cli import options
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.terminal import Terminal
from sidewatch.errors import SidewatchError
from sidewatch.text import plural

MAX_PATHS_LISTED = 20


@click.command()
@shared.store
@options.customer_folder
@shared.yes
@shared.connected
def erase(
    workspace: Workspace, terminal: Terminal, store_name: str, path_prefix: str | None, yes: bool
) -> None:
    """Erase a customer's store or folder, with every version. This cannot be undone."""
    every = workspace.stores()
    if not (store := _named(every, store_name)):
        unknown = f"the workspace of this key has no store {store_name}"
        if path_prefix or not store_name.startswith("memstore_"):
            raise SidewatchError(
                f"{unknown}. It is erased already, or the name or the key is wrong"
            )
        terminal.line(f"Nothing to do: {unknown}. If the id and the key are right, it is erased.")
        return
    erasure = Erasure(workspace, store, path_prefix)
    dreams, plan, left = erasure.dreams(), erasure.plan(), []
    if path_prefix and not (plan.memories or plan.versions):
        if plan.other_spellings:
            raise SidewatchError(
                f"{store} has nothing under {path_prefix}, but has"
                f" {' and '.join(plan.other_spellings)}. Give the folder in its own letter case"
            )
        terminal.line(f"Nothing to do. {store} has no memory or version under {path_prefix}.")
    else:
        _show(terminal, store, path_prefix, plan)
        terminal.live_sessions(workspace, store, shared.PUT_BACK)
        terminal.confirm("Erase it, for good?", yes)
        left = erasure.run(plan)
        if path_prefix:
            versions = plural(erasure.redacted, "version")
            terminal.line(f"Deleted {_memories(erasure.deleted)}, and redacted {versions}.")
        if not left:
            terminal.line(f"Read back: {path_prefix or 'the store'} is gone from the server.")
    _tell_beyond(terminal, store, path_prefix, plan, dreams, every)
    terminal.left("Still there:", left)
    if left:
        sys.exit(1)


def _named(every: list[Store], name: str) -> Store | None:
    """Return the one store with this name, if any. Several are an error.

    No name is preferred to another, or a second run would erase the next best store.
    """
    found = [store for store in every if name in store.names or name.lower() in store.names]
    if len(found) > 1:
        listed = ", ".join(map(str, found))
        raise SidewatchError(f"{len(found)} stores are called {name}; give an id: {listed}")
    return next(iter(found), None)


def _show(terminal: Terminal, store: Store, prefix: str | None, plan: ErasurePlan) -> None:
    memories = _memories(len(plan.memories))
    if prefix:
        # Each deletion adds a version, which is redacted too.
        versions = plural(len(plan.versions) + len(plan.memories), "version")
        what = f"{memories} under {prefix} in {store}, and redact {versions}"
    else:
        what = f"{store}, with {memories} and all versions"
    terminal.line(f"Delete {what}. This cannot be undone.", bold=True)
    for memory in plan.memories[:MAX_PATHS_LISTED]:
        terminal.line(f"  {memory.path}")
    if len(plan.memories) > MAX_PATHS_LISTED:
        terminal.line(f"  and {len(plan.memories) - MAX_PATHS_LISTED:,} others")


def _tell_beyond(
    terminal: Terminal,
    store: Store,
    prefix: str | None,
    plan: ErasurePlan,
    dreams: list[Dream],
    every: list[Store],
) -> None:
    folder = ["--path-prefix", prefix] if prefix else []
    purge = shlex.join(["sidewatch", "purge", "--store", store.id, *folder, "--spans"])
    outputs, earlier = {dream.output_id for dream in dreams}, _rotated_from(store)
    beyond = [
        "the transcripts of the sessions that had the store, and your back ends and backups",
        *(f"{memory.path}, which was moved out of the folder" for memory in plan.moved_out),
        *(f"{each}, which differs only in letter case" for each in plan.other_spellings),
        *(f"{each}, which a dream made from it" for each in every if each.id in outputs),
        *(
            f"{each}, which it was rotated from or to"
            for each in every
            if each.id == earlier or _rotated_from(each) == store.id
        ),
        "folders made by `memory pull`, and their history in git",
        "what other memories say about this customer",
        f"sidewatch's journals. On each host, once the sessions have ended, run: {purge}",
        "a fleet's database. On the last host, add: --fleet OWNER_URL",
    ]
    terminal.line("This could not reach:", bold=True)
    for text in beyond:
        terminal.line(f"  - {text}")


def _rotated_from(store: Store) -> str | None:
    return (store.metadata or {}).get(stores.ROTATED_FROM)


def _memories(count: int) -> str:
    return "1 memory" if count == 1 else f"{count:,} memories"
