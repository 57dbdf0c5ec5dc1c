"""Putting memories back: the steps that rollback and undo plan, and how each is carried out."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sidewatch.api.records import Failure, Memory, State, Store, Version
from sidewatch.api.workspace import Workspace

PARKED = "/sidewatch-moving-"
"""Where a memory waits while it trades paths with another."""
CHANGED = "conflict: it changed after the plan was made"


@dataclass(frozen=True)
class Step:
    store: Store
    memory: Memory | None
    """As the plan saw it. None if it must be created."""
    target: Version | None
    """The version to go back to. None if the memory must be deleted."""
    park: bool = False
    """Only move the memory out of another's way."""

    @property
    def path(self) -> str:
        return (self.target and self.target.path) or (self.memory.path if self.memory else "")

    @property
    def action(self) -> str:
        if not (self.memory and self.target):
            return "delete" if self.memory else "create again"
        return "restore" if self.memory.path == self.path else f"move back from {self.memory.path}"


class Left(NamedTuple):
    """Something that a command could not do."""

    store: Store
    path: str
    why: str


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)


def unusable(version: Version | None) -> str | None:
    """Why a version cannot be written back."""
    if version is None:
        return "the version to go back to has expired"
    if version.redacted_at:
        return f"the version to go back to, {version.id}, is redacted"
    return None if version.state else f"{version.id} is a deletion, and has no text"


def carry_out(workspace: Workspace, steps: list[Step]) -> Iterator[tuple[Step, str | None]]:
    """Each step, with None if it is done and else why not. A conflict holds up no other step."""
    parked: dict[str, Memory] = {}
    stopped = None
    for step in workspace.track(_in_order(steps), "Putting memories back"):
        why = f"not tried: {stopped}" if stopped else None
        if not stopped:
            try:
                if step.park:
                    _park(workspace, step, parked)
                else:
                    why = _take(workspace, step, parked)
            except Failure as failure:
                why, stopped = str(failure), failure if failure.ends_the_run else None
        if not step.park:
            yield step, why


def _in_order(steps: list[Step]) -> list[Step]:
    """Each path is free before it is needed, and a full store has room before it must grow."""
    ordered = [step for step in steps if not step.target]
    waiting = {(s.store.id, s.memory.path): s for s in steps if s.memory and s.target}
    while waiting:
        _, first = waiting.popitem()
        chain = [first]
        while blocker := waiting.pop((first.store.id, chain[-1].path), None):
            chain.append(blocker)
        if len(chain) > 1 and first.memory and chain[-1].path == first.memory.path:
            ordered.append(replace(first, park=True))
        ordered += reversed(chain)
    return ordered + [step for step in steps if not step.memory]


def _park(workspace: Workspace, step: Step, parked: dict[str, Memory]) -> None:
    """If this fails, the steps that needed the path say so."""
    assert step.memory
    memory = workspace.memory(step.store, step.memory.id)
    if memory and memory.memory_version_id == step.memory.memory_version_id:
        path = PARKED + memory.id
        workspace.update(step.store, memory, path, memory.content or "")
        moved = workspace.memory(step.store, memory.id)
        if moved and moved.state == State(path, memory.content_sha256):
            parked[memory.id] = moved


def _take(workspace: Workspace, step: Step, parked: dict[str, Memory]) -> str | None:
    store, wanted, text = step.store, step.target and step.target.state, ""
    if step.target:
        # Read now, not with the plan: it may have been redacted while the operator thought.
        version = workspace.version(store, step.target.id)
        if not version or version.content is None or version.redacted_at:
            return unusable(version)
        text = version.content
        if hashlib.sha256(text.encode()).hexdigest() != step.target.content_sha256:
            return f"the text of {version.id} does not match its hash"
    planned = step.memory and parked.get(step.memory.id, step.memory)
    if planned:
        # A precondition tests only the content, and would miss a rename.
        memory = workspace.memory(store, planned.id)
        if not memory or memory.memory_version_id != planned.memory_version_id:
            return None if (memory and memory.state) == wanted else CHANGED
    try:
        if not planned:
            workspace.create(store, step.path, text)
        elif wanted:
            workspace.update(store, planned, step.path, text)
        else:
            workspace.delete(store, planned)
    except Failure as failure:
        if failure.status not in (404, 409, 412):
            raise
        # The repeat of a write whose answer was lost is refused in the same way.
        if _state_now(workspace, step) != wanted:
            return f"conflict: {failure}"
    return None


def _state_now(workspace: Workspace, step: Step) -> State | None:
    if step.memory:
        memory = workspace.memory(step.store, step.memory.id)
    else:
        folder = step.path.rpartition("/")[0] + "/"
        memory = next(
            (m for m in workspace.memories(step.store, folder) if m.path == step.path), None
        )
    return memory.state if memory else None
