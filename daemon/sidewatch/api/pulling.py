"""Brings a folder up to date with a store, and keeps every local edit."""

from dataclasses import dataclass, field

from sidewatch.api.pulled_folder import Pulled, PulledFolder, PullState, why_no_file
from sidewatch.api.records import Memory, Store, sha256_of
from sidewatch.api.restoring import Left
from sidewatch.api.workspace import Workspace
from sidewatch.errors import SidewatchError

BOTH_CHANGED = "conflict: it was edited here, and the server has another text"
_EDITED_AND_GONE = "conflict: it was edited here, and deleted or renamed on the server"
_IN_THE_WAY = "a file, folder or link is in its way, perhaps one whose name differs only in case"


@dataclass
class PullResult:
    """What a pull did."""

    memories: int = 0
    written: int = 0
    removed: list[str] = field(default_factory=list)
    unpushed: list[str] = field(default_factory=list)
    """The paths that were edited or deleted here, and are unchanged on the server."""
    left: list[Left] = field(default_factory=list)


def pull(workspace: Workspace, store: Store, folder: PulledFolder) -> PullResult:
    """Write the store's changes to the folder.

    The state file notes a file only once it is written. If the run is killed before the state is
    saved, the next one finds those files equal to the server's, and notes them then.
    """
    state = folder.state() or PullState(format=1, store=store)
    if state.store.id != store.id and workspace.store(state.store.id):
        raise SidewatchError(
            f"{folder.root} holds a pull of {state.store}; pull {store} into another folder"
        )
    state = state.for_store(store)
    folder.save(state)
    update = _Update(store, folder, state.memories)
    try:
        gone = set(state.memories)
        blocked = []
        for memory in workspace.memories(store, full=True):
            update.outcome.memories += 1
            gone.discard(memory.path)
            if not update.take(memory):
                blocked.append(memory)
        for path in sorted(gone):
            update.remove(path)
        for memory in blocked:  # A removal may have made way, as when a file became a folder.
            if not update.take(memory):
                update.leave(memory.path, _IN_THE_WAY)
    finally:
        folder.save(state)
    return update.outcome


class _Update:
    """The changes that one pull makes to the folder and to `pulled`."""

    def __init__(self, store: Store, folder: PulledFolder, pulled: dict[str, Pulled]) -> None:
        self._store, self._folder, self._pulled = store, folder, pulled
        self._listing = folder.listing()
        self.outcome = PullResult()

    def take(self, memory: Memory) -> bool:
        """Bring one memory's file up to date, or list it as left. False if its place is taken."""
        path, text = memory.path, memory.content or ""
        file, pulled = self._listing.files.get(path), self._pulled.get(path)
        if why := why_no_file(path) or self._listing.obstacle(path):
            self.leave(path, why)
        elif sha256_of(text) != memory.content_sha256:
            self.leave(path, "the text from the server does not match its hash")
        elif file and file.sha256 == memory.content_sha256:
            self._pulled[path] = Pulled(memory.id, memory.content_sha256)
        elif pulled and pulled.sha256 == memory.content_sha256:
            self._pulled[path] = Pulled(memory.id, memory.content_sha256)
            self.outcome.unpushed.append(path)
        elif file and not (pulled and pulled.sha256 == file.sha256):
            self.leave(path, BOTH_CHANGED)
        else:
            return self._write(memory)
        return True

    def remove(self, path: str) -> None:
        """Remove the file of a memory that the store no longer has, unless it was edited."""
        file = self._listing.files.get(path)
        try:
            if why := self._listing.obstacle(path):
                self.leave(path, why)
            elif not file:
                del self._pulled[path]
            elif file.sha256 == self._pulled[path].sha256 and self._folder.change(file, None):
                del self._pulled[path]
                self.outcome.removed.append(path)
            else:
                self.leave(path, _EDITED_AND_GONE)
        except OSError as error:
            self.leave(path, f"it cannot be removed: {error.strerror}")

    def leave(self, path: str, why: str) -> None:
        self.outcome.left.append(Left(self._store, path, why))

    def _write(self, memory: Memory) -> bool:
        file, data = self._listing.files.get(memory.path), (memory.content or "").encode()
        try:
            if not file:
                self._folder.create(memory.path, data)
            elif not self._folder.change(file, data):
                self.leave(memory.path, BOTH_CHANGED)
                return True
        except FileExistsError:
            return False
        except OSError as error:
            self.leave(memory.path, f"it cannot be written: {error.strerror}")
            return True
        self._pulled[memory.path] = Pulled(memory.id, memory.content_sha256)
        self.outcome.written += 1
        return True
