"""A store's versions in the order of time, each with what it changed."""

import os
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from sidewatch.api import timelines
from sidewatch.api.records import Store, Version
from sidewatch.api.scrubbing import Secrets
from sidewatch.api.timelines import Timeline
from sidewatch.api.workspace import Workspace
from sidewatch.content import Scanner
from sidewatch.content.masking import is_distinctive
from sidewatch.review.diffs import unified

MAX_SINGLE_LISTS = 500
"""For more memories than this, listing all of a store's versions takes fewer requests."""


class HistoryEntry(NamedTuple):
    """One version in a store's history, with what it changed."""

    version: Version
    """The version, without its text."""
    path: str | None
    renamed_from: str | None = None
    diff: tuple[str, ...] = ()
    note: str | None = None


class Selection(NamedTuple):
    """Which versions of a store to list: by path, session and time."""

    path: str | None = None
    """Every memory that has had this path, under all its names. With a / at the end, a folder."""
    session_id: str | None = None
    since: float | None = None
    until: float | None = None

    def has(self, version: Version) -> bool:
        time = version.created_at.timestamp()
        in_time = (self.since or 0) <= time and (self.until is None or time <= self.until)
        return in_time and self.session_id in (None, version.session_id)

    def follows(self, timeline: Timeline) -> bool:
        if not self.path or not self.path.endswith("/"):
            return not self.path or self.path in timeline.paths()
        return any(path.startswith(self.path) for path in filter(None, timeline.paths()))


def select(workspace: Workspace, store: Store, selection: Selection) -> list[HistoryEntry]:
    """Return the entries of a store that a selection asks for, oldest first, without diffs."""
    heads = {memory.memory_version_id for memory in workspace.memories(store)}
    if selection.path:  # The API cannot filter by path, and it may be only in an older version.
        versions = workspace.versions(store)
    else:
        since, until = (
            None if time is None else datetime.fromtimestamp(time, UTC)
            for time in (selection.since, selection.until)
        )
        versions = workspace.versions(
            store, session_id=selection.session_id, created_at_gte=since, created_at_lte=until
        )
    entries = [
        HistoryEntry(version, path)
        for timeline in filter(selection.follows, timelines.by_memory(versions, heads).values())
        for version, path in zip(timeline.versions, timeline.paths(), strict=True)
        if selection.has(version)
    ]
    return sorted(entries, key=lambda entry: entry.version.created_at)


def versions_of(workspace: Workspace, store: Store, memory_ids: Collection[str]) -> list[Version]:
    """All versions of these memories, with their texts, in no order."""
    if len(memory_ids) > MAX_SINGLE_LISTS:
        return [v for v in workspace.versions(store, full=True) if v.memory_id in memory_ids]
    each_id = workspace.track(sorted(memory_ids), f"Versions of {store.name}")
    return [v for each in each_id for v in workspace.versions(store, full=True, memory_id=each)]


def with_diffs(
    workspace: Workspace, store: Store, entries: list[HistoryEntry], scanner: Scanner
) -> list[HistoryEntry]:
    """Return the entries with masked diffs, reading one memory's texts at a time.

    The texts of a whole store can come to gigabytes.
    """
    wanted = {entry.version.id for entry in entries}
    newest = {entry.version.memory_id: entry.version.id for entry in entries}
    detailed: dict[str, HistoryEntry] = {}
    secrets: dict[bytes, str] = {}
    for memory_id, head in workspace.track(newest.items(), "Reading the changes"):
        timeline = Timeline(workspace.versions(store, full=True, memory_id=memory_id), {head})
        detailed |= {e.version.id: e for e in _changes(timeline, wanted, scanner, secrets)}
    mask = mask_of_copies(secrets)
    detailed = {k: e._replace(diff=tuple(map(mask, e.diff))) for k, e in detailed.items()}
    return [detailed.get(entry.version.id, entry) for entry in entries]


def masked(
    scanner: Scanner, texts: list[str], secrets: dict[bytes, str] | None = None
) -> list[str]:
    """What is a secret in one of the texts is masked in all. `secrets` gains its kind by value."""
    known = {m.value: m for text in texts for m in scanner.to_mask(text.encode())}.values()
    if secrets is not None:
        secrets.update((match.value, match.kind) for match in known)
    key = os.urandom(16)  # With it, a secret that was replaced by another shows as a change.
    return [scanner.mask(text, key, known) for text in texts] if known else texts


def mask_of_copies(secrets: dict[bytes, str]) -> Callable[[str], str]:
    """A function that masks bare copies of the secrets that `masked` has collected."""
    copied = {value: kind for value, kind in secrets.items() if is_distinctive(value)}
    return Secrets(copied, None).without if copied else str


def _changes(
    timeline: Timeline, wanted: set[str], scanner: Scanner, secrets: dict[bytes, str]
) -> Iterator[HistoryEntry]:
    versions = timeline.versions
    texts = masked(scanner, [version.content or "" for version in versions], secrets)
    before: Version | None = None
    old_text, old_path = "", None
    for version, path, text in zip(versions, timeline.paths(), texts, strict=True):
        if version.id in wanted:
            note = None
            if version.redacted_at:
                note = "It is redacted."
            elif version.operation != "created" and not (before and before.state):
                fate = "is redacted" if before else "has expired"
                note = f"The version before it {fate}" + (
                    ", so this is the whole text." if text else "."
                )
            lines = unified(old_text, text, old_path or path or "", path or "")
            yield HistoryEntry(
                msgspec.structs.replace(version, content=None),
                path,
                old_path if old_path != path else None,
                () if version.redacted_at else tuple(lines),
                note,
            )
        before, old_text, old_path = version, text, path
