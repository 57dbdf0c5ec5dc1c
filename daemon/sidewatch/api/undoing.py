"""The plan that puts back what one session wrote.

Nothing is remembered between runs. What an earlier run did is read from the versions, so that a
second run takes up where the first one stopped.
"""

from collections.abc import Callable

import re2

from sidewatch.api import timelines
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

_IsScrub = Callable[[Version, Version], bool]


class _CannotUndo(Exception):
    pass


class _NoWayBack(_CannotUndo):
    pass


def plan(
    workspace: Workspace, store: Store, session_id: str, written: list[Version], delete: bool
) -> Plan:
    """`written` has the session's own versions in the store. `delete` risks an only copy."""
    ids = {version.memory_id for version in written}
    if len(ids) > MAX_SINGLE_LISTS:
        versions = [version for version in workspace.versions(store) if version.memory_id in ids]
    else:
        each_id = workspace.track(sorted(ids), f"Versions of {store.name}")
        versions = [v for each in each_id for v in workspace.versions(store, memory_id=each)]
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

    def text(version: Version) -> str:
        read = workspace.version(store, version.id)
        return f"{read.path}\n{read.content}" if read else ""

    def is_scrub(previous: Version, version: Version) -> bool:
        after = text(version)
        # One that was interrupted has yet to redact the version before.
        return MARK in after and bool(previous.redacted_at or _only_masks(text(previous), after))

    result, gone = Plan(), []
    for memory_id, timeline in timelines.by_memory([*written, *versions], heads).items():
        memory = live.get(memory_id)
        try:
            if step := _step(store, session_id, timeline, memory, created, is_scrub):
                result.steps.append(step)
        except _CannotUndo as why:
            path = memory.path if memory else timeline.paths()[-1]
            result.left.append(Left(store, path or memory_id, str(why)))
            if isinstance(why, _NoWayBack) and not memory:
                gone.append(path or memory_id)
    if gone and not delete:
        _leave_possible_copies(result, min(gone))
    _leave_the_blocked(result, list(live.values()))
    result.steps.sort(key=lambda step: step.path)
    result.left.sort(key=lambda left: left.path)
    return result


def _step(
    store: Store,
    session_id: str,
    timeline: Timeline,
    memory: Memory | None,
    created: dict[str | None, list[Version]],
    is_scrub: _IsScrub,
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
        if version.session_id != session_id and not _is_repair(previous, version, is_scrub):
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


def _is_repair(previous: Version | None, version: Version, is_scrub: _IsScrub) -> bool:
    """Whether sidewatch wrote it, to move the memory aside or to take a secret out of it."""
    if not (previous and version.is_by_operator):
        return False
    is_parked = (version.path or "").startswith(PARKED)
    return is_parked or is_scrub(previous, version)


def _only_masks(before: str, after: str) -> bool:
    pattern = ".+".join(map(re2.escape, _MARKS.split(after)))
    return re2.fullmatch(f"(?s){pattern}", before, options(_PATTERN_BYTES)) is not None


def _leave_possible_copies(result: Plan, gone: str) -> None:
    """A worker saves a rename as a new memory and a delete, and nothing ties the two together."""
    why = f"it may be the only copy of {gone}, under a new name; --delete removes it all the same"
    result.left += [Left(step.store, step.path, why) for step in result.steps if not step.target]
    result.steps = [step for step in result.steps if step.target]


def _leave_the_blocked(result: Plan, live: list[Memory]) -> None:
    """A memory cannot go back to a path where another one stays, and then it stays too."""
    moving = {step.memory.id for step in result.steps if step.memory}
    taken = {memory.path for memory in live if memory.id not in moving}
    while blocked := [step for step in result.steps if step.target and step.path in taken]:
        result.steps = [step for step in result.steps if not step.target or step.path not in taken]
        for step in blocked:
            result.left.append(Left(step.store, step.path, "conflict: another memory has the path"))
            taken.add(step.memory.path if step.memory else step.path)
