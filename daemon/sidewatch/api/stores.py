"""Whole stores: finding one by its name, who is using it, and the store that follows it."""

import itertools
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from sidewatch.api.records import Failure, Session, Store
from sidewatch.api.workspace import Workspace
from sidewatch.errors import SidewatchError

ROTATED_FROM = "rotated_from"
"""The metadata key that names a new store's forerunner. By it a second run finds that store."""
RESTORED_FROM = "restored_from"
"""The metadata key that names the deleted store in whose place `push` made this one."""
MAX_METADATA = 16
MAX_NAME = 255


def find(workspace: Workspace, name: str) -> Store:
    """Return the store with this id or name, or else the one mounted in a folder of this name."""
    if name.startswith("memstore_") and (store := workspace.store(name)):
        return store
    stores = workspace.stores()
    found = [store for store in stores if name in (store.id, store.name)]
    found = found or [store for store in stores if name.lower() in store.names]
    if not found:
        raise SidewatchError(f"the workspace of this key has no store {name}")
    if len(found) > 1:
        listed = ", ".join(f"{store}{', archived' * bool(store.archived_at)}" for store in found)
        raise SidewatchError(f"{len(found)} stores are called {name}; give an id: {listed}")
    return found[0]


def matching(workspace: Workspace, names: Iterable[str]) -> list[Store]:
    """The stores that these names or globs stand for. A glob leaves archived stores out."""
    every = workspace.stores()
    found: list[Store] = []
    for name in names:
        if set(name).isdisjoint("*?[") or any(store.name == name for store in every):
            found.append(find(workspace, name))
            continue
        fitting = [
            store
            for store in every
            if not store.archived_at
            and any(fnmatchcase(each.lower(), name.lower()) for each in (store.name, store.folder))
        ]
        if not fitting:
            raise SidewatchError(f"the workspace of this key has no store that fits {name}")
        found += fitting
    return sorted({store.id: store for store in found}.values(), key=lambda store: store.name)


def live_sessions(workspace: Workspace, store: Store) -> list[Session]:
    sessions = workspace.sessions(store, statuses=["running", "idle", "rescheduling"])
    return [session for session in sessions if session.is_live and session.access(store.id)]


def successor(stores: list[Store], old: Store, key: str = ROTATED_FROM) -> Store | None:
    """The store that was made to follow `old`, if there is one."""
    made = (store for store in stores if (store.metadata or {}).get(key) == old.id)
    return next((store for store in made if not store.archived_at), None)


def next_name(stores: list[Store], old: Store) -> str:
    """Return a free name for a store's successor: `notes-2` for `notes`, then `notes-3`.

    A number counts only in a store that was rotated, so `customer-7` gives `customer-7-2`.
    """
    was_rotated = ROTATED_FROM in (old.metadata or {})
    stem = re.sub(r"-\d+$", "", old.name) if was_rotated else old.name
    taken = {store.name for store in stores}
    names = (f"{stem[: MAX_NAME - 8]}-{number}" for number in itertools.count(2))
    return next(name for name in names if name not in taken)


def inherited(old: Store) -> dict[str, str]:
    """Return as much of the old store's metadata as fits beside the key that names it."""
    own = ROTATED_FROM, RESTORED_FROM
    pairs = [pair for pair in (old.metadata or {}).items() if pair[0] not in own]
    return dict(pairs[: MAX_METADATA - 1])


def create_successor(workspace: Workspace, old: Store, name: str, key: str = ROTATED_FROM) -> Store:
    """Make an empty store like `old`, whose metadata names that one under `key`."""
    metadata = inherited(old) | {key: old.id}
    try:
        return workspace.create_store(name, old.description or "", metadata)
    except Failure as failure:
        if not failure.may_have_landed:
            raise
        if made := successor(workspace.stores(), old, key):
            return made
        raise Failure(f"{failure}; run this again, which will not make a second store") from failure
