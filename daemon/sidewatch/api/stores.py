"""Whole stores: finding one by its name, who is using it, and the store that follows it."""

import itertools
import re

from sidewatch.api.records import Failure, Session, Store
from sidewatch.api.workspace import Workspace
from sidewatch.errors import SidewatchError

ROTATED_FROM = "rotated_from"
"""In a new store's metadata. By it, a second run finds the store that the first one made."""
MAX_METADATA = 16
MAX_NAME = 255


def find(workspace: Workspace, name: str) -> Store:
    """By id, by name, or else by the name of the folder that a worker mounts it in."""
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


def live_sessions(workspace: Workspace, store: Store) -> list[Session]:
    sessions = workspace.sessions(store, statuses=["running", "idle", "rescheduling"])
    return [session for session in sessions if session.is_live and session.access(store.id)]


def successor(stores: list[Store], old: Store) -> Store | None:
    made = (store for store in stores if (store.metadata or {}).get(ROTATED_FROM) == old.id)
    return next((store for store in made if not store.archived_at), None)


def next_name(stores: list[Store], old: Store) -> str:
    """`notes` is followed by `notes-2`, and that by `notes-3`. `customer-7` by `customer-7-2`."""
    was_rotated = ROTATED_FROM in (old.metadata or {})
    stem = re.sub(r"-\d+$", "", old.name) if was_rotated else old.name
    taken = {store.name for store in stores}
    names = (f"{stem[: MAX_NAME - 8]}-{number}" for number in itertools.count(2))
    return next(name for name in names if name not in taken)


def inherited(old: Store) -> dict[str, str]:
    """As much of the old store's metadata as fits beside our own."""
    pairs = [pair for pair in (old.metadata or {}).items() if pair[0] != ROTATED_FROM]
    return dict(pairs[: MAX_METADATA - 1])


def create_successor(workspace: Workspace, old: Store, name: str) -> Store:
    metadata = inherited(old) | {ROTATED_FROM: old.id}
    try:
        return workspace.create_store(name, old.description or "", metadata)
    except Failure as failure:
        if not failure.may_have_landed:
            raise
        if made := successor(workspace.stores(), old):
            return made
        raise Failure(f"{failure}; run this again, which will not make a second store") from failure
