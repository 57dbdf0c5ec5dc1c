"""Erase a store, or one folder of it, from the server: its memories and all of their versions."""

from collections import defaultdict
from typing import NamedTuple

from sidewatch.api import writing
from sidewatch.api.records import Dream, Failure, Memory, Store, Version
from sidewatch.api.restoring import Left
from sidewatch.api.workspace import Workspace
from sidewatch.errors import SidewatchError

_WRITTEN_MEANWHILE = "it was written after the plan; interrupt the sessions, and run this again"


class ErasurePlan(NamedTuple):
    """What an erasure will delete and redact."""

    memories: list[Memory]
    """The memories to delete."""
    versions: list[Version]
    """The versions to redact, in order. A whole store takes its own along, so it has none."""
    moved_out: list[Memory]
    """Memories that were once in the folder and now are somebody else's, so they stay."""
    other_spellings: list[str]
    """Folders whose names differ from the given one only in letter case. They stay too."""


class Erasure:
    """The erasure of one store, or with `prefix` of one folder in it."""

    def __init__(self, workspace: Workspace, store: Store, prefix: str | None) -> None:
        self._workspace, self._store, self._prefix = workspace, store, prefix
        self._refusals: dict[str, str] = {}
        self.deleted = self.redacted = 0

    def dreams(self) -> list[Dream]:
        """Return the dreams that have read the store, and refuse if one is still at work on it."""
        try:
            dreams = self._workspace.dreams(archived=True)
        except Failure as failure:
            if failure.status not in (403, 404):  # A workspace with no access to dreams has none.
                raise
            return []
        for dream in dreams:
            if dream.is_active and self._store.id in (dream.input_id, dream.output_id):
                raise SidewatchError(
                    f"the dream {dream.id} is at work on {self._store}, and would keep a copy of"
                    f" it. Let it end, or stop it: sidewatch memory dream {dream.input_id} --cancel"
                )
        return [dream for dream in dreams if dream.input_id == self._store.id]

    def plan(self) -> ErasurePlan:
        """Read what is there. The folder is not sent as a filter, since a URL may be logged."""
        live = {memory.id: memory for memory in self._workspace.memories(self._store)}
        inside = sorted((m for m in live.values() if self._has(m.path)), key=lambda m: m.path)
        if not self._prefix:
            return ErasurePlan(inside, [], [], [])
        histories: defaultdict[str, list[Version]] = defaultdict(list)
        for version in self._workspace.versions(self._store):
            if not version.redacted_at:
                histories[version.memory_id].append(version)
        doomed: list[Version] = []
        moved_out: list[Memory] = []
        for memory_id, history in histories.items():
            history.sort(key=lambda version: (version.created_at, self._has(version.path)))
            if self._has(live.get(memory_id, history[-1]).path):
                # Also what it held under an earlier name. The last version goes last, since a
                # second run knows by its path whose the others are.
                doomed += history
            elif once_inside := [version for version in history if self._has(version.path)]:
                doomed += once_inside
                moved_out += filter(None, [live.get(memory_id)])
        paths = [each.path for history in histories.values() for each in history]
        paths += [memory.path for memory in live.values()]
        starts = {f"{path}/"[: len(self._prefix)] for path in paths} - {self._prefix}
        spellings = sorted(each for each in starts if each.lower() == self._prefix.lower())
        return ErasurePlan(inside, doomed, moved_out, spellings)

    def run(self, plan: ErasurePlan) -> list[Left]:
        """Carry out a plan and read back. Returns what is still there."""
        self.dreams()  # One may have begun while the question waited.
        return self._erase_folder(plan) if self._prefix else self._erase_store(plan)

    def _erase_store(self, plan: ErasurePlan) -> list[Left]:
        # A store's deletion takes no precondition, so the hashes are compared just before.
        seen = {memory.state for memory in plan.memories}
        if new := [memory for memory in self.plan().memories if memory.state not in seen]:
            return [Left(self._store, memory.path, _WRITTEN_MEANWHILE) for memory in new]
        try:
            self._workspace.delete_store(self._store)
        except Failure as failure:
            if failure.status != 404:  # As for the repeat of a request whose answer was lost.
                raise
        if self._workspace.store(self._store.id):
            return [Left(self._store, "/", "it was deleted, yet can still be read")]
        self.deleted = len(plan.memories)
        return []

    def _erase_folder(self, plan: ErasurePlan) -> list[Left]:
        try:
            for memory in self._workspace.track(plan.memories, "Deleting"):
                self._delete(memory)
            # Each deletion has added a version, which has the path.
            deleted = self.plan() if plan.memories else plan
            blocked = {memory.id for memory in deleted.memories}
            for version in self._workspace.track(deleted.versions, "Redacting"):
                if version.memory_id not in blocked and not self._redact(version):
                    blocked.add(version.memory_id)
            remaining = self.plan()
        except Failure as failure:
            return [Left(self._store, self._prefix or "/", f"not finished: {failure}")]
        paths = {version.memory_id: version.path or "" for version in remaining.versions}
        paths |= {memory.id: memory.path for memory in remaining.memories}
        return [
            Left(self._store, path, self._refusals.get(memory_id, _WRITTEN_MEANWHILE))
            for memory_id, path in paths.items()
        ]

    def _delete(self, memory: Memory) -> None:
        try:
            writing.write(self._workspace, self._store, memory, memory.path, None)
            self.deleted += 1
        except writing.Overtaken:
            return  # Reading back finds it, if it is still in the folder.
        except Failure as failure:
            if failure.ends_the_run:
                raise
            self._refusals[memory.id] = str(failure)

    def _redact(self, version: Version) -> bool:
        try:
            self._workspace.redact(self._store, version.id)
        except Failure as failure:
            if failure.ends_the_run:
                raise
            now = self._workspace.version(self._store, version.id)
            if now and not now.redacted_at:
                self._refusals[version.memory_id] = f"{version.id}: {failure}"
                return False
        self.redacted += 1
        return True

    def _has(self, path: str | None) -> bool:
        return not self._prefix or f"{path}/".startswith(self._prefix)
