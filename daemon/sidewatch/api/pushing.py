"""Sends the changes of a pulled folder to its store, and leaves what others changed meanwhile."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sidewatch.api import local_changes
from sidewatch.api.local_changes import Doubts, LocalChange
from sidewatch.api.merging import telling_lines
from sidewatch.api.pulled_folder import Listing, Pulled, PullState
from sidewatch.api.records import Failure, Memory, State, Store, sha256_of
from sidewatch.api.restoring import Left
from sidewatch.api.workspace import FULL_PAGE_SIZE, Workspace
from sidewatch.api.writing import Overtaken, write
from sidewatch.config.settings import Settings

FEW_PAGES = 3
"""A store of this many pages is always read whole, which also finds a new file's path taken."""


class Upload(NamedTuple):
    """A change to send, with the memory that it replaces."""

    change: LocalChange
    memory: Memory | None


@dataclass
class Push:
    """The plan of a push."""

    uploads: list[Upload] = field(default_factory=list)
    """The changes to send, in order."""
    left: list[Left] = field(default_factory=list)
    litter: list[str] = field(default_factory=list)
    unsent: dict[str, str] = field(default_factory=dict)
    """For each line of a file that is left, that file's path."""

    def leave(self, store: Store, path: str, text: str | None, why: str) -> None:
        self.left.append(Left(store, path, why))
        self.unsent.update(dict.fromkeys(telling_lines(text), path))

    def why_keep(self, upload: Upload) -> str | None:
        """Why a memory must not be deleted yet: its text may have moved to a file that is left."""
        if upload.memory and upload.change.text is None:
            for line in telling_lines(upload.memory.content):
                if line in self.unsent:
                    return f"it is not deleted until {self.unsent[line]}, with its text, is sent"
        return None


def plan(
    workspace: Workspace,
    state: PullState,
    listing: Listing,
    settings: Settings,
    *,
    as_is: bool,
    store_exists: bool,
) -> Push:
    """Plan a push. What the server has already, as after an interrupted push, is noted in `state`.

    With `as_is`, changes that are probably not meant are sent too.
    """
    store, pulled, limits = state.store, state.memories, settings.memory
    local = local_changes.find(listing, state, limits.max_file_bytes)
    push = Push(litter=local.litter)
    for path, refusal in local.refused.items():
        push.leave(store, path, listing.start_of(path), refusal)
    live = _read_memories(workspace, state, local.changes) if store_exists else []
    by_id, by_path = {each.id: each for each in live}, {each.path: each for each in live}
    doubts = Doubts(dict(pulled), settings.content.scanner(*store.names))
    uploads = []
    for change in local.changes:
        was = pulled[change.pulled_as] if change.pulled_as else None
        holder = by_path.get(change.path)
        memory = by_id.get(was.id) if was else holder
        if (memory and memory.state) == _wanted(change):
            _note(state, change, memory.id if memory else "")
        elif why := _conflict(change, was, memory, holder):
            push.leave(store, change.path, change.text, f"conflict: {why}")
        elif not as_is and (why := doubts.about(change, (memory and memory.content) or "")):
            push.leave(store, change.path, change.text, f"{why}; --as-is sends it all the same")
        elif store.archived_at and change.text is not None:
            push.leave(
                store, change.path, change.text, "the store is archived, and takes no writes"
            )
        else:
            uploads.append(Upload(change, memory))
    _add_in_order(push, store, uploads, limits.max_files - max(len(pulled), len(live)))
    return push


def send(workspace: Workspace, state: PullState, push: Push) -> Iterator[Upload]:
    """Make the uploads, and yield each that is done and noted in `state`. The rest are left."""
    store, stopped = state.store, None
    for upload in workspace.track(push.uploads, f"Pushing to {store.name}"):
        change = upload.change
        if why := f"not tried: {stopped}" if stopped else push.why_keep(upload):
            push.leave(store, change.path, change.text, why)
            continue
        try:
            _note(state, change, write(workspace, store, upload.memory, change.path, change.text))
        except (Overtaken, Failure) as failure:
            push.leave(store, change.path, change.text, str(failure))
            if isinstance(failure, Failure) and failure.ends_the_run:
                stopped = failure
        else:
            yield upload


def _read_memories(
    workspace: Workspace, state: PullState, changes: list[LocalChange]
) -> list[Memory]:
    """The memories that the changes replace, or all of them if that takes no more requests."""
    if changes and len(state.memories) <= FULL_PAGE_SIZE * max(len(changes), FEW_PAGES):
        return list(workspace.memories(state.store, full=True))
    ids = [state.memories[change.pulled_as].id for change in changes if change.pulled_as]
    found = (workspace.memory(state.store, each) for each in workspace.track(ids, "Comparing"))
    return [memory for memory in found if memory]


def _conflict(
    change: LocalChange, was: Pulled | None, memory: Memory | None, holder: Memory | None
) -> str | None:
    """What someone else did since the pull. `holder` is the memory that has the change's path."""
    if was:
        if not memory:
            return "it was deleted on the server since the pull"
        if memory.path != change.pulled_as:
            return f"it was renamed to {memory.path} on the server since the pull"
        if memory.content_sha256 != was.sha256:
            return f"{memory.path} was changed on the server since the pull"
    if holder and not (was and holder.id == was.id):
        return "the server has another text at this path"
    return None


def _add_in_order(push: Push, store: Store, uploads: list[Upload], room: int) -> None:
    """Put deletions last, so that moved text arrives first, unless new files need their room."""
    creations = [each for each in uploads if not each.memory]
    edits = [each for each in uploads if each.memory and each.change.text is not None]
    deletions = [each for each in uploads if each.change.text is None]
    room = max(room, 0)
    fitting = room + sum(not push.why_keep(each) for each in deletions)
    for change, _ in creations[fitting:]:
        push.leave(store, change.path, change.text, "the store has no room for another memory")
    for upload in [*edits, *creations[:room], *deletions, *creations[room:fitting]]:
        if why := push.why_keep(upload):
            push.leave(store, upload.change.path, None, why)
        else:
            push.uploads.append(upload)


def _wanted(change: LocalChange) -> State | None:
    return None if change.text is None else State(change.path, sha256_of(change.text))


def _note(state: PullState, change: LocalChange, memory_id: str) -> None:
    """Record that the server has the change."""
    state.to_restore.discard(change.path)
    if change.pulled_as:
        del state.memories[change.pulled_as]
    if wanted := _wanted(change):
        state.memories[change.path] = Pulled(memory_id, wanted.sha256)
