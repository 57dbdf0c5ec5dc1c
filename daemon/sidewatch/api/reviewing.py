"""What agents wrote in a store since its last review, as one net change for each memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from sidewatch.api import history, timelines
from sidewatch.api.records import Store, Version
from sidewatch.api.review_marks import EPOCH, Mark, Marks, folder_key
from sidewatch.api.timelines import Timeline
from sidewatch.api.workspace import PAGE_SIZE, Workspace
from sidewatch.config.settings import Settings
from sidewatch.content import INSTRUCTION, Scanner
from sidewatch.errors import SidewatchError
from sidewatch.review.diffs import unified


class Scope(NamedTuple):
    """The part of each store to review."""

    folder: str
    since: datetime | None
    """If given, versions from then on are shown even if they have been reviewed."""
    until: datetime | None


@dataclass(frozen=True)
class Flag:
    """Something new in a memory that a content check found."""

    rule: str
    kind: str
    where: str


@dataclass(frozen=True)
class NetChange:
    """What became of one memory, from before an agent's first unreviewed write to its last version.

    Operators' versions in between are part of it, so a line that was reverted no longer shows.
    """

    store: Store
    path: str
    operation: str
    renamed_from: str | None
    versions: list[Version]
    """Oldest first, without their texts."""
    diff: tuple[str, ...]
    """The lines of the diff, with secrets masked."""
    flags: list[Flag]
    note: str | None


@dataclass
class Review:
    """What there is to read in one store."""

    store: Store
    changes: list[NetChange] = field(default_factory=list)
    mark: Mark | None = None
    """The mark that covers these changes, and no later one."""


def review(
    workspace: Workspace,
    stores: Iterable[Store],
    scope: Scope,
    settings: Settings,
) -> list[Review]:
    """Read the unreviewed changes of each store. It writes nothing."""
    secrets: dict[bytes, str] = {}
    reviews = [_review(workspace, store, scope, settings, secrets) for store in stores]
    mask = history.mask_of_copies(secrets)
    for each in reviews:
        each.changes = [replace(c, diff=tuple(map(mask, c.diff))) for c in each.changes]
    return reviews


def mark_done(workspace: Workspace, store: Store, mark: Mark) -> None:
    """Add a mark to the store's metadata, which is read again for what colleagues marked since."""
    now = workspace.store(store.id)
    if not now or now.archived_at:
        raise SidewatchError("it is archived or deleted, so the review cannot be recorded in it")
    if changes := Marks(now).changes_to_add(mark):
        workspace.set_metadata(now, changes)


def _review(
    workspace: Workspace,
    store: Store,
    scope: Scope,
    settings: Settings,
    secrets: dict[bytes, str],
) -> Review:
    """One store's review. `secrets` gains the kind of each secret in it, by value."""
    folder, since, until = scope
    marks = Marks(store)
    listed = _list_versions(workspace, store, since or marks.reviewed_until(folder), until)
    times = Counter(version.created_at for version in listed)
    unreviewed = [
        version
        for timeline in timelines.by_memory(listed).values()
        for version, path in zip(timeline.versions, timeline.paths(), strict=True)
        if not version.is_by_operator
        and (path or "/").startswith(folder)
        and (since or not marks.cover(version, path or "/", times))
    ]
    if not unreviewed:
        return Review(store)
    end, ids = max(times), {version.id for version in unreviewed}
    found = Review(store, mark=Mark(folder_key(store, folder), since or EPOCH, end, times[end]))
    checks, masks = settings.content.scanner(*store.names), settings.content.scanner()
    texts = history.versions_of(workspace, store, {version.memory_id for version in unreviewed})
    for memory_id, timeline in timelines.by_memory(v for v in texts if v.created_at <= end).items():
        if not timeline.is_certain(timeline.versions[-1]):
            memory = workspace.memory(store, memory_id)
            timeline = Timeline(timeline.versions, [memory.memory_version_id] if memory else [])
        if first := next((v for v in timeline.versions if v.id in ids), None):
            found.changes.append(_net_change(store, timeline, first, checks, masks, secrets))
    return found


def _list_versions(
    workspace: Workspace, store: Store, start: datetime | None, end: datetime | None
) -> list[Version]:
    """Every version from `start` up to the newest that is returned, with none missing between."""
    listed = list(workspace.versions(store, created_at_gte=start, created_at_lte=end))
    if len(listed) <= PAGE_SIZE:
        return listed
    # Pages come in no order, so one that was written meanwhile may belong on a page already read.
    end = max(version.created_at for version in listed)
    return list(workspace.versions(store, created_at_gte=start, created_at_lte=end))


def _net_change(
    store: Store,
    timeline: Timeline,
    first: Version,
    checks: Scanner,
    masks: Scanner,
    secrets: dict[bytes, str],
) -> NetChange:
    versions = [v for v in timeline.versions if timeline.rank(v) >= timeline.rank(first)]
    before, last = timeline.before(first), versions[-1]
    path = timeline.paths()[-1] or first.memory_id
    # Every text takes part, as one in between may be the only one that gives a secret away.
    texts = [(each.content if each else None) or "" for each in (before, *versions)]
    old, *_, new = history.masked(masks, texts, secrets)
    note = None
    if first.operation != "created" and not (before and before.state):
        note = "The version before is redacted or has expired, so this is the whole text."
    elif old == new:
        note = "No net change to the text."
    operation = "created" if first.operation == "created" else "modified"
    return NetChange(
        store,
        path,
        "deleted" if last.operation == "deleted" else operation,
        before.path if before and before.path != path else None,
        [msgspec.structs.replace(version, content=None) for version in versions],
        tuple(unified(old, new, path, path)),
        _flags(checks, before, versions),
        note,
    )


def _flags(checks: Scanner, before: Version | None, versions: list[Version]) -> list[Flag]:
    """What is new in the last version, and the secrets that only the ones before it still hold."""
    old_text, old_path = (before.content, before.path) if before else (None, None)
    flags: dict[bytes, Flag] = {}
    for version in reversed(versions):
        is_last = version is versions[-1] and version.operation != "deleted"
        for new, old, in_path in (
            (version.content, old_text, False),
            (version.path, old_path, True),
        ):
            for match in checks.scan((new or "").encode(), before=(old or "").encode()):
                if is_last:
                    where = "in its name" if in_path else f"on line {match.line}"
                elif match.rule != INSTRUCTION:
                    where = f"only in the old version {version.id}"
                else:
                    continue
                flags.setdefault(match.identity, Flag(match.rule, match.kind, where))
    return list(flags.values())
