"""The plan that puts back what one session wrote.

Nothing is remembered between runs. What an earlier run did is read from the versions, so that a
second run takes up where the first one stopped.
"""

from collections.abc import Iterable

import re2

from sidewatch.api import timelines
from sidewatch.api.only_copies import OnlyCopies
from sidewatch.api.records import Memory, Store, Version
from sidewatch.api.restoring import PARKED, Left, Plan, Step, unusable
from sidewatch.api.timelines import Timeline
from sidewatch.api.workspace import Workspace
from sidewatch.content.masking import MARK
from sidewatch.content.rules import options

MAX_SINGLE_LISTS = 500
"""For more memories than this, listing all of a store's versions takes fewer requests."""
_MARKS = re2.compile(re2.escape(MARK) + r"[^\]]*\]\n*")
_PATTERN_BYTES = 64 * 1024 * 1024


class _CannotUndo(Exception):
    pass


class _NoWayBack(_CannotUndo):
    pass


def plan(
    workspace: Workspace, store: Store, session_id: str, written: list[Version], delete: bool
) -> Plan:
    """Plan the undo in one store, where `written` has the session's own versions.

    A step that may remove the only copy of what others wrote is left, unless `delete` is set.
    """
    ids = {version.memory_id for version in written}
    if len(ids) > MAX_SINGLE_LISTS:
        versions = [v for v in workspace.versions(store, full=True) if v.memory_id in ids]
    else:
        each_id = workspace.track(sorted(ids), f"Versions of {store.name}")
        versions = [
            v for each in each_id for v in workspace.versions(store, full=True, memory_id=each)
        ]
    deletions = [version.created_at for version in written if version.operation == "deleted"]
    created: dict[str | None, list[Version]] = {}
    if deletions:
        for version in workspace.versions(
            store, operation="created", created_at_gte=min(deletions)
        ):
            if version.operation == "created" and version.session_id != session_id:
                created.setdefault(version.path, []).append(version)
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
            if step := _step(store, session_id, timeline, memory, created):
                result.steps.append(step)
        except _CannotUndo as why:
            path = memory.path if memory else timeline.paths()[-1]
            result.left.append(Left(store, path or memory_id, str(why)))
            if not memory:
                gone.add(memory_id)
            if isinstance(why, _NoWayBack):
                unreadable.add(memory_id)
    gone |= _leave_the_blocked(result, live.values())
    if not delete:
        copies = OnlyCopies(
            session_id, histories, _is_repair, lambda: workspace.memories(store, full=True)
        )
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


def _step(
    store: Store,
    session_id: str,
    timeline: Timeline,
    memory: Memory | None,
    created: dict[str | None, list[Version]],
) -> Step | None:
    """None if there is nothing, or nothing more, to put back."""
    first = next(version for version in timeline.versions if version.session_id == session_id)
    target = None
    if first.operation != "created":
        target = timeline.before(first)
        if why := unusable(target):
            raise _NoWayBack(why)
        assert target
        if not timeline.is_certain(target):
            raise _CannotUndo("the versions before it have the same time; choose one with rollback")
    wanted = target and target.state
    if (memory and memory.state) == wanted:
        return None
    since = [each for each in timeline.versions if timeline.rank(each) >= timeline.rank(first)]
    for index, version in reversed(list(enumerate(since))):
        if wanted and version.state == wanted and version.session_id != session_id:
            since = since[index + 1 :]  # It was put back once, so only what came later counts.
            break
    if not any(version.session_id == session_id for version in since):
        return None
    for previous, version in zip([None, *since], since, strict=False):
        if version.session_id != session_id and not _is_repair(previous, version):
            raise _CannotUndo(f"conflict: {version.author} {version.operation} it afterwards")
    last = timeline.versions[-1]
    if memory.memory_version_id != last.id if memory else last.operation != "deleted":
        raise _CannotUndo("conflict: it changed while it was being read; run this again")
    if wanted and not memory:
        later = [v for v in created.get(wanted.path, ()) if v.created_at >= last.created_at]
        if any(version.state == wanted for version in later):
            return None
        if later:
            raise _CannotUndo(f"conflict: {later[0].author} created it anew afterwards")
    if target and store.archived_at:
        raise _CannotUndo("the store is archived, and takes no writes")
    return Step(store, memory, target)


def _is_repair(previous: Version | None, version: Version) -> bool:
    """Whether sidewatch wrote it, to move the memory aside or to take a secret out of it."""
    if not (previous and version.is_by_operator):
        return False
    if (version.path or "").startswith(PARKED):
        return True
    before, after = (f"{each.path}\n{each.content}" for each in (previous, version))
    # A scrub that was interrupted has yet to redact the version before.
    return MARK in after and bool(previous.redacted_at or _only_masks(before, after))


def _only_masks(before: str, after: str) -> bool:
    pattern = ".+".join(map(re2.escape, _MARKS.split(after)))
    return re2.fullmatch(f"(?s){pattern}", before, options(_PATTERN_BYTES)) is not None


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
            result.left.append(Left(step.store, step.path, "conflict: another memory has the path"))
            taken.add(step.memory.path if step.memory else step.path)
            if step.target and not step.memory:
                gone.add(step.target.memory_id)
    return gone
