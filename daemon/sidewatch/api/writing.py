"""One write to a memory, which loses to anyone else's and is safe to repeat."""

from sidewatch.api.records import Failure, Memory, State, Store, sha256_of
from sidewatch.api.workspace import Workspace


class Overtaken(Exception):
    """Someone else wrote first, so the write was not made."""


def write(
    workspace: Workspace, store: Store, planned: Memory | None, path: str, text: str | None
) -> str:
    """Give a memory this path and text, and return its id. A text of None deletes it.

    `planned` is the memory as the plan saw it, or None to create one.
    """
    wanted = None if text is None else State(path, sha256_of(text))
    if planned:
        # A precondition tests only the content, and would miss a rename.
        memory = workspace.memory(store, planned.id)
        if (memory and memory.state) == wanted:
            return planned.id
        if not memory or memory.memory_version_id != planned.memory_version_id:
            raise Overtaken("conflict: it changed after the plan was made")
    try:
        if not planned:
            return workspace.create(store, path, text or "").id
        if text is None:
            workspace.delete(store, planned)
        else:
            workspace.update(store, planned, path, text)
        return planned.id
    except Failure as failure:
        if failure.status not in (404, 409, 412):
            raise
        # The repeat of a write whose answer was lost is refused in the same way.
        memory = workspace.memory(store, planned.id) if planned else at_path(workspace, store, path)
        if (memory and memory.state) == wanted and (written := memory or planned):
            return written.id
        raise Overtaken(f"conflict: {failure}") from failure


def at_path(workspace: Workspace, store: Store, path: str) -> Memory | None:
    """The memory that has this path. The API finds one only by listing its folder."""
    folder = path.rpartition("/")[0] + "/"
    return next((each for each in workspace.memories(store, folder) if each.path == path), None)
