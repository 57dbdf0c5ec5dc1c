"""The plan that takes one path back to an earlier version."""

from collections.abc import Sequence

from sidewatch.api import timelines
from sidewatch.api.records import Memory, Store, Version
from sidewatch.api.restoring import Left, Plan, Step, unusable
from sidewatch.api.timelines import Timeline
from sidewatch.api.workspace import Workspace
from sidewatch.errors import SidewatchError

MIN_HASH_DIGITS = 12


class NothingToDo(Exception):
    """The path is as the command would leave it. The message says why."""


def plan(workspace: Workspace, store: Store, path: str, to: str | None) -> Plan:
    if store.archived_at:
        raise SidewatchError(f"{store} is archived, and takes no writes")
    live = {memory.id: memory for memory in workspace.memories(store)}
    at = {memory.path: memory for memory in live.values()}
    found = _timelines(workspace, store, path, live, to)
    if not found:
        raise SidewatchError(f"{store} has no memory at {path}, and no version of one")
    memory = at.get(path) or live.get(found[-1].versions[0].memory_id)
    if to:
        named = (v for each in found[::-1] for v in each.versions[::-1] if _is_named(v, to))
        target = next(named, None)
        if not target:
            exists = to.startswith("memver_") and workspace.version(store, to)
            fate = "is not" if exists else "has expired, or never was"
            raise SidewatchError(f"{to} {fate} a version of {path}")
        # A memory that has moved on comes back, unless another has taken its place.
        memory = at.get(path) or live.get(target.memory_id)
    else:
        target = _before_the_last_change(found, path, memory)
    if why := unusable(target):
        return Plan(left=[Left(store, path, f"{why}; `sidewatch memory history` lists the others")])
    assert target and target.state
    holder = at.get(target.state.path)
    if holder and holder.state == target.state and (holder is memory or not memory):
        raise NothingToDo(f"{holder.path} is as it was in {target.id} already.")
    if holder and holder is not memory:
        return Plan(left=[Left(store, path, f"conflict: another memory is at {holder.path} now")])
    return Plan([Step(store, memory, target)])


def _is_named(version: Version, name: str) -> bool:
    """Whether a name is a version's id, or the start of its text's hash, as in a finding."""
    is_hash = len(name) >= MIN_HASH_DIGITS and (version.content_sha256 or "").startswith(name)
    return is_hash or version.id == name


def _timelines(
    workspace: Workspace, store: Store, path: str, live: dict[str, Memory], to: str | None
) -> Sequence[Timeline]:
    """Return the timeline of each memory that has had a path. The API has no such filter."""
    heads = {memory.memory_version_id for memory in live.values()}
    memory = next((memory for memory in live.values() if memory.path == path), None)
    if memory:
        own = Timeline(workspace.versions(store, memory_id=memory.id), heads)
        if not own.versions or own.versions[-1].id != memory.memory_version_id:
            raise SidewatchError(f"{path} changed while it was being read; run this again")
        # An operator's change may be a rollback to a memory that had the path before this one.
        has_enough = len(own.versions) > 1 and not own.versions[-1].is_by_operator
        if any(_is_named(version, to) for version in own.versions) if to else has_enough:
            return [own]
    found = timelines.at_path(timelines.by_memory(workspace.versions(store), heads).values(), path)
    return sorted(found, key=lambda each: bool(memory and each.versions[0].memory_id == memory.id))


def _before_the_last_change(
    found: Sequence[Timeline], path: str, memory: Memory | None
) -> Version | None:
    timeline = found[-1]
    *earlier, last = timeline.versions
    if memory and last.is_by_operator:
        # Without this, a second run would bring back the very text that the first one removed.
        past = [*(version for each in found[:-1] for version in each.versions), *earlier]
        if same := next((v for v in reversed(past) if v.state == last.state), None):
            raise NothingToDo(
                f"The last change to {memory.path} was itself a rollback, to {same.id}."
                " To go to another version, give --to."
            )
    if not memory or memory.path != path:
        target = _last_text_at(timeline, path)
    elif last.operation != "created":
        target = timeline.before(last)
    elif len(found) > 1:
        timeline = found[-2]
        target = _last_text_at(timeline, path)
    else:
        undo = f"; `sidewatch memory undo-session {last.session_id}` deletes it"
        raise SidewatchError(f"{path} has no earlier version{undo if last.session_id else ''}")
    if target and not timeline.is_certain(target):
        raise SidewatchError(f"versions of {path} have the same time; choose one with --to")
    return target


def _last_text_at(timeline: Timeline, path: str) -> Version | None:
    pairs = zip(timeline.versions, timeline.paths(), strict=True)
    there = [
        version for version, where in pairs if where == path and version.operation != "deleted"
    ]
    return there[-1] if there else None
