"""Starting a dream once, following it, and comparing what it wrote with what it read."""

import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sidewatch.api.records import Dream, Failure, Memory, Store
from sidewatch.api.workspace import Workspace

MAX_SESSIONS = 100
FIRST_POLL_SECONDS = 0.2
MAX_POLL_SECONDS = 30
RECENT = timedelta(days=1)

_EXPLANATIONS = {
    "timeout": "It ran for longer than a dream may. Give it fewer sessions.",
    "internal_error": "The service failed. Run this again to start another dream.",
    "input_memory_store_unavailable": "The store was archived or deleted while the dream ran.",
    "input_session_unavailable": "One of its sessions was deleted meanwhile. Leave that one out.",
    "input_memory_store_too_large": (
        "The store is too large for a dream. Delete what is stale, or start a fresh one with"
        " `sidewatch memory rotate`."
    ),
    "memory_store_org_limit_exceeded": (
        "The organization has as many stores as it may, and a dream needs more. Delete those that"
        " are unused, such as the outputs of failed dreams."
    ),
}


class Request(NamedTuple):
    model: str
    instructions: str | None
    session_ids: Sequence[str]
    """Empty, to take the store's latest sessions."""

    def is_met_by(self, dream: Dream) -> bool:
        """Whether a finished dream is the one that an earlier run of this command started."""
        if (dream.model and dream.model.id, dream.instructions) != (self.model, self.instructions):
            return False
        if self.session_ids:
            return dream.session_ids == set(self.session_ids)
        return datetime.now(UTC) - dream.created_at < RECENT


class DreamChange(NamedTuple):
    path: str
    before: Memory | None
    after: Memory | None

    @property
    def word(self) -> str:
        return "changed" if self.before and self.after else "added" if self.after else "removed"


def of_store(workspace: Workspace, store: Store) -> list[Dream]:
    """Return the dreams that read a store, newest first."""
    try:
        dreams = [dream for dream in workspace.dreams() if dream.input_id == store.id]
    except Failure as failure:
        if failure.status in (403, 404):
            why = "dreams are a research preview, and this workspace may have to ask for access"
            raise Failure(f"{failure}; {why}", failure.status) from failure
        raise
    return sorted(dreams, key=lambda dream: dream.created_at, reverse=True)


def latest_sessions(
    workspace: Workspace, store: Store, count: int, dreams: Collection[Dream]
) -> list[str]:
    """Return the ids of a store's latest sessions, except those at work and dreams' own."""
    own = {dream.session_id for dream in dreams}
    sessions = workspace.sessions(store, include_archived=True, order="desc")
    ids = (s.id for s in sessions if s.status in ("idle", "terminated") and s.id not in own)
    return list(dict.fromkeys(itertools.islice(ids, count)))


def start(workspace: Workspace, store: Store, request: Request, known: list[Dream]) -> Dream:
    """Start a dream, once. `known` has the earlier ones, to tell ours by if its answer is lost."""
    old = {dream.id for dream in known}

    def started() -> Dream | None:
        return next((dream for dream in of_store(workspace, store) if dream.id not in old), None)

    if meanwhile := started():  # By someone else, while the plan waited for its answer.
        return meanwhile
    try:
        return workspace.create_dream(
            store, request.session_ids, request.model, request.instructions
        )
    except Failure as failure:
        if not failure.may_have_landed:
            raise
        if made := started():
            return made
        raise Failure(
            f"{failure}; run this again, which will not start a second dream"
        ) from failure


def cancel(workspace: Workspace, dream: Dream) -> Dream:
    try:
        return workspace.cancel_dream(dream.id)
    except Failure as failure:
        if failure.status != 400 or (dream := workspace.dream(dream.id)).is_active:
            raise
        return dream  # It ended first.


def follow(workspace: Workspace, dream: Dream) -> Iterator[Dream]:
    """The dream as it is at each look, until it has ended."""
    wait = FIRST_POLL_SECONDS
    yield dream
    while dream.is_active:
        time.sleep(wait)
        wait = min(wait * 1.5, MAX_POLL_SECONDS)
        yield (dream := workspace.dream(dream.id))


def explanation(dream: Dream) -> str:
    if not dream.error:
        return "The API gives no reason."
    said = f"{dream.error.type}: {dream.error.message.rstrip('.')}."
    return f"{said} {_EXPLANATIONS.get(dream.error.type, '')}".strip()


def compare(workspace: Workspace, source: Store, output: Store) -> tuple[list[DreamChange], int]:
    """What differs, and how many memories do not."""
    old, new = ({m.path: m for m in workspace.memories(store)} for store in (source, output))
    same = {path for path in old.keys() & new.keys() if old[path].state == new[path].state}
    paths = sorted((old.keys() | new.keys()) - same)
    return [DreamChange(path, old.get(path), new.get(path)) for path in paths], len(same)
