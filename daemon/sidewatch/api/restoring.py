"""Putting memories back: the steps of a rollback, revert or undo, and how each is taken."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sidewatch.api.records import Failure, Memory, State, Store, Version, sha256_of
from sidewatch.api.workspace import Workspace
from sidewatch.api.writing import Overtaken, write

PARKED = "/sidewatch-moving-"
"""Where a memory waits while it trades paths with another."""
ONLY_COPY = "it may be the only copy of a memory that could not be put back"


@dataclass(frozen=True, eq=False)
class Step:
    """One write that takes a memory back: an update, a creation or a deletion."""

    store: Store
    memory: Memory | None
    """The memory as the plan saw it, or None if it must be created."""
    target: Version | None
    """The version to go back to. None if the memory must be deleted."""
    park: bool = False
    """If true, the step only moves the memory out of another's way."""
    needs: frozenset[str] = frozenset()
    """The ids of the versions to put back first, since they keep text that this step removes."""
    merged_from: tuple[str, ...] = ()
    """If later edits are kept, the ids of the versions that the target's text was made from."""

    @property
    def path(self) -> str:
        return (self.target and self.target.path) or (self.memory.path if self.memory else "")

    @property
    def action(self) -> str:
        if not (self.memory and self.target):
            return "delete" if self.memory else "create again"
        if self.memory.path != self.path:
            return f"move back from {self.memory.path}"
        return "undo, and keep later edits" if self.merged_from else "restore"


class Left(NamedTuple):
    """Something that a command could not do."""

    store: Store
    path: str
    why: str
    conflict: tuple[str, ...] = ()
    """The text without the change to take back, with it, and after the change in its way."""


@dataclass
class Plan:
    """The writes that put memories back, and what cannot be put back."""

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
    """Take the steps, and give each with None if it is done, or else with the reason.

    A step that fails holds up only those that need it.
    """
    parked: dict[str, Memory] = {}
    failed: set[str] = set()
    without_room: list[Step] = []
    stopped = None
    ordered = list(_needed_first(_in_order(steps)))
    deletions = sum(not step.target for step in steps)

    def in_turn() -> Iterator[Step]:
        yield from workspace.track(ordered, "Putting memories back")
        yield from without_room

    for step in in_turn():
        why = None
        deletions -= not step.target
        try:
            if stopped:
                why = f"not tried: {stopped}"
            elif step.park:
                _park(workspace, step, parked)
            elif step.needs & failed:
                why = ONLY_COPY
            else:
                why = _take(workspace, step, parked)
        except Failure as failure:
            if deletions and not step.memory and _may_be_full(workspace, step.store, failure):
                without_room.append(step)
                continue
            why, stopped = str(failure), failure if failure.ends_the_run else None
        if not step.park:
            if why and step.target:
                failed.add(step.target.id)
            yield step, why


def _may_be_full(workspace: Workspace, store: Store, failure: Failure) -> bool:
    """Whether a refused creation could succeed after a deletion. The API has no code for that."""
    with contextlib.suppress(Failure):
        if failure.status == 400 and (now := workspace.store(store.id)):
            return not now.archived_at
    return False


def _needed_first(steps: list[Step]) -> Iterator[Step]:
    """The steps in their order, except that each waits for those it needs and for its path.

    Steps that wait for each other, as after two notes traded texts, go in the given order.
    """
    unwritten = {step.target.id for step in steps if step.target}
    holders = {(s.store.id, s.memory.path): s.memory for s in steps if s.memory}

    def is_ready(step: Step) -> bool:
        is_free = holders.get((step.store.id, step.path), step.memory) is step.memory
        return step.park or (is_free and unwritten.isdisjoint(step.needs))

    while steps:
        waiting = []
        forced = None if any(map(is_ready, steps)) else steps[0]
        for step in steps:
            if not (step is forced or is_ready(step)):
                waiting.append(step)
                continue
            yield step
            if step.memory:
                holders.pop((step.store.id, step.memory.path), None)
            if step.target and not step.park:
                unwritten.discard(step.target.id)
        steps = waiting


def _in_order(steps: list[Step]) -> list[Step]:
    """Sort steps so that each path is free before it is needed, and room is made before use."""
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
    """Move a memory to a spare path. If that fails, the steps that needed its path say so."""
    assert step.memory
    memory = workspace.memory(step.store, step.memory.id)
    if memory and memory.memory_version_id == step.memory.memory_version_id:
        path = PARKED + memory.id
        workspace.update(step.store, memory, path, memory.content or "")
        moved = workspace.memory(step.store, memory.id)
        if moved and moved.state == State(path, memory.content_sha256):
            parked[memory.id] = moved


def _take(workspace: Workspace, step: Step, parked: dict[str, Memory]) -> str | None:
    """Make the step's write, or return why not."""
    text = None
    if step.target:
        # Read now, not with the plan: it may have been redacted while the operator thought.
        for version_id in step.merged_from or [step.target.id]:
            version = workspace.version(step.store, version_id)
            if not version or version.content is None or version.redacted_at:
                return unusable(version)
            text = step.target.content if step.merged_from else version.content
        if sha256_of(text or "") != step.target.content_sha256:
            return f"the text of {step.target.id} does not match its hash"
    planned = step.memory and parked.get(step.memory.id, step.memory)
    try:
        write(workspace, step.store, planned, step.path, text)
    except Overtaken as why:
        return str(why)
    return None
