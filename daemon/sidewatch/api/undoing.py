"""The plans that take back what one session wrote, or one version, and keep later edits.

Nothing is remembered between runs. What an earlier run did is read from the versions, so that a
second run takes up where the first one stopped.
"""

from collections.abc import Callable, Iterable

from sidewatch.api import history, replaying, timelines
from sidewatch.api.only_copies import OnlyCopies
from sidewatch.api.records import Memory, Store, Version
from sidewatch.api.replaying import Conflict
from sidewatch.api.restoring import Left, Plan, Step, unusable
from sidewatch.api.timelines import Timeline
from sidewatch.api.workspace import Workspace
from sidewatch.api.writing import at_path
from sidewatch.errors import SidewatchError

_PATH_TAKEN = "conflict: another memory has the path"


class _CannotUndo(Exception):
    """A memory must be left as it is. The message says why."""


class _NoWayBack(_CannotUndo):
    """The text from before the change can no longer be read."""


def plan(
    workspace: Workspace, store: Store, session_id: str, written: list[Version], delete: bool
) -> Plan:
    """Plan the undo in one store, where `written` has the session's own versions.

    A step that may remove the only copy of what others wrote is left, unless `delete` is set.
    """
    versions = history.versions_of(workspace, store, {version.memory_id for version in written})
    created = _created_after(workspace, store, written)
    # The memories come last: a write in between then shows as a head that we have no version for.
    live = {memory.id: memory for memory in workspace.memories(store)}
    heads = {memory.memory_version_id for memory in live.values()}

    histories = timelines.by_memory([*written, *versions], heads)
    result = Plan()
    gone: set[str] = set()
    unreadable: set[str] = set()
    for memory_id, timeline in histories.items():
        memory = live.get(memory_id)
        try:
            if step := _step(
                store, lambda v: v.session_id == session_id, timeline, memory, created
            ):
                result.steps.append(step)
        except (_CannotUndo, Conflict) as why:
            path = memory.path if memory else timeline.paths()[-1]
            result.left.append(_left(store, path or memory_id, why))
            if not memory:
                gone.add(memory_id)
            if isinstance(why, _NoWayBack):
                unreadable.add(memory_id)
    gone |= _leave_the_blocked(result, live.values())
    if not delete:
        copies = OnlyCopies(session_id, histories, lambda: workspace.memories(store, full=True))
        # A step that is left restores nothing and keeps its path, which can hold up others.
        while risks := copies.at_risk(result.steps, gone, unreadable):
            result.steps = [step for step in result.steps if step not in risks]
            for step, source in risks.items():
                why_left = f"it may be the only copy of {source}; --delete undoes it all the same"
                result.left.append(Left(store, step.path, why_left))
            gone |= _leave_the_blocked(result, live.values())
        result.steps = copies.with_needs(result.steps)
    result.steps.sort(key=lambda step: step.path)
    result.left.sort(key=lambda left: left.path)
    return result


def plan_revert(workspace: Workspace, store: Store, version_id: str) -> Plan:
    """Plan to take back the change that one version made, and to keep those after it."""
    version = workspace.version(store, version_id)
    if not version:
        raise SidewatchError(
            f"{store} has no version {version_id}, or it has expired;"
            " `sidewatch memory history` lists the versions"
        )
    versions = [version, *history.versions_of(workspace, store, {version.memory_id})]
    memory = workspace.memory(store, version.memory_id)
    timeline = Timeline(versions, [memory.memory_version_id] if memory else [])
    path = (memory.path if memory else timeline.paths()[-1]) or version.memory_id
    created = _created_after(workspace, store, [version])
    try:
        step = _step(store, lambda each: each.id == version.id, timeline, memory, created)
    except (_CannotUndo, Conflict) as why:
        return Plan(left=[_left(store, path, why)])
    if not step:
        return Plan()
    needs_path = step.target and not (memory and memory.path == step.path)
    if needs_path and at_path(workspace, store, step.path):
        return Plan(left=[Left(store, step.path, _PATH_TAKEN)])
    return Plan([step])


def _created_after(
    workspace: Workspace, store: Store, unwanted: list[Version]
) -> dict[str | None, list[Version]]:
    """By path, the other creations since the first deletion among the `unwanted` versions."""
    deletions = [version.created_at for version in unwanted if version.operation == "deleted"]
    ids = {version.id for version in unwanted}
    created: dict[str | None, list[Version]] = {}
    if deletions:
        for version in workspace.versions(
            store, operation="created", created_at_gte=min(deletions)
        ):
            if version.operation == "created" and version.id not in ids:
                created.setdefault(version.path, []).append(version)
    return created


def _left(store: Store, path: str, why: Exception) -> Left:
    return Left(store, path, str(why), why.texts if isinstance(why, Conflict) else ())


def _step(
    store: Store,
    is_unwanted: Callable[[Version], bool],
    timeline: Timeline,
    memory: Memory | None,
    created: dict[str | None, list[Version]],
) -> Step | None:
    """The write that takes a memory's unwanted versions back, or None if none is needed."""
    first = next(filter(is_unwanted, timeline.versions))
    before = _before(timeline, first)
    if (memory and memory.state) == (before and before.state):
        return None
    since = [each for each in timeline.versions if timeline.rank(each) >= timeline.rank(first)]
    for index, version in reversed(list(enumerate(since))):
        if before and version.state == before.state and not is_unwanted(version):
            since = since[index + 1 :]  # It was put back once, so only what came later counts.
            break
    if not any(map(is_unwanted, since)):
        return None
    if not (all(map(is_unwanted, since)) or all(map(timeline.is_certain, since))):
        raise _CannotUndo("later versions have the same time; choose one with rollback")
    last = timeline.versions[-1]
    if memory.memory_version_id != last.id if memory else last.operation != "deleted":
        raise Conflict("it changed while it was being read; run this again")
    target = replaying.without(before, since, is_unwanted)
    wanted = target and target.state
    if (memory and memory.state) == wanted:
        return None
    if wanted and not memory:
        later = [v for v in created.get(wanted.path, ()) if v.created_at >= last.created_at]
        if any(version.state == wanted for version in later):
            return None
        if later:
            raise Conflict(f"{later[0].author} created it anew afterwards")
    if target and store.archived_at:
        raise _CannotUndo("the store is archived, and takes no writes")
    if target and target is not before:
        sources = tuple(version.id for version in (before, target) if version)
        return Step(store, memory, target, merged_from=sources)
    return Step(store, memory, target)


def _before(timeline: Timeline, version: Version) -> Version | None:
    """The version that this one changed, or None if it created the memory."""
    if version.operation == "created":
        return None
    before = timeline.before(version)
    if why := unusable(before):
        raise _NoWayBack(why)
    assert before
    if not timeline.is_certain(before):
        raise _CannotUndo("the versions before it have the same time; choose one with rollback")
    return before


def _leave_the_blocked(result: Plan, live: Iterable[Memory]) -> set[str]:
    """Leave each step whose path is kept by another memory, which may block further steps.

    Returns the ids of the deleted memories that cannot come back for that reason.
    """
    gone = set()
    moving = {step.memory.id for step in result.steps if step.memory}
    taken = {memory.path for memory in live if memory.id not in moving}
    while blocked := [step for step in result.steps if step.target and step.path in taken]:
        result.steps = [step for step in result.steps if not step.target or step.path not in taken]
        for step in blocked:
            result.left.append(Left(step.store, step.path, _PATH_TAKEN))
            taken.add(step.memory.path if step.memory else step.path)
            if step.target and not step.memory:
                gone.add(step.target.memory_id)
    return gone
