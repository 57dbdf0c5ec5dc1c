"""How a store is used: which memories are read, which lines recur, and whether it is written."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal

import msgspec

from sidewatch.content import Scanner
from sidewatch.disk.layout import WHOLE_STORE
from sidewatch.findings.records import Change, Finding
from sidewatch.findings.rules.read_only import COVERAGE_GAP
from sidewatch.journal.queries import Filter, Records
from sidewatch.stores import versions
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.path_notes import RENEW_SECONDS

MIN_LINE = 20
"""A shorter line, such as a heading, recurs by design."""


class MemoryUse(msgspec.Struct, kw_only=True):
    path: str | None
    """The memory's path, or None if the records have only a hash of it."""
    read: Literal["read", "never read", "not known"]
    sessions: int
    """How many were seen to read it."""
    last_read: float | None
    last_written: float | None


class RepeatedLine(msgspec.Struct):
    text: str
    times: int
    paths: list[str]


class StoreUse(msgspec.Struct, kw_only=True):
    """How one store was read and written in a period."""

    store: str
    store_id: str | None
    since: float
    """When the first of the mounts began that this rests on."""
    mounts: int
    mounts_with_unseen_reads: int
    writable_mounts: int
    changes: int
    never_written: bool | None
    """True if it was attached writable and no session wrote. None if a write could be unseen."""
    memories: list[MemoryUse]
    """The memories of its last mount, the longest unread first."""
    unlisted: int
    """How many more memories it has, of which the records say nothing."""
    repeated_lines: list[RepeatedLine]
    texts_compared: int
    """How many of the memories have a copy, in which repeated lines were sought."""


def of_stores(records: Records, wanted: Filter, scanner: Scanner) -> Iterator[StoreUse]:
    """Yield the use of each store that was mounted in the period, by name."""
    # A mount leaves out the paths that another has named that day.
    earlier = msgspec.structs.replace(wanted, since=wanted.since and wanted.since - RENEW_SECONDS)
    mounts = sorted((m for m in records.mounts(earlier) if not m.is_canary), key=_BY_START)
    ids = {mount.store: mount.store_id for mount in mounts if mount.store_id}

    def key(record: MountRecord | Change | Finding) -> str | None:
        return record.store_id or ids.get(record.store or "") or record.store

    by_store: defaultdict[str | None, list[MountRecord]] = defaultdict(list)
    for mount in mounts:
        by_store[key(mount)].append(mount)
    changes: defaultdict[str | None, list[Change]] = defaultdict(list)
    for change in records.changes(wanted):
        if change.verdict == "local":  # Any other never reached the server.
            changes[key(change)].append(change)
    gaps = set(map(key, records.findings(msgspec.structs.replace(wanted, rule=COVERAGE_GAP.name))))
    for store, own in sorted(by_store.items(), key=lambda each: each[1][-1].store):
        named = {path: mount.started for mount in own for path in mount.paths}
        if in_period := [m for m in own if not m.ended or m.ended >= (wanted.since or 0)]:
            has_gap = store in gaps or None in gaps
            yield _Store(in_period, named, changes[store][::-1], has_gap).use(records, scanner)


_BY_START = attrgetter("started")


class _Store:
    """One store's mounts and changes, oldest first. A memory is known by the hash of its path."""

    def __init__(
        self,
        mounts: list[MountRecord],
        named: dict[str, float],
        changes: list[Change],
        has_gap: bool,
    ) -> None:
        """`named` says when each path was last noted in a mount."""
        self._mounts, self._changes, self._has_gap = mounts, changes, has_gap
        # A mount that has just begun, or that failed, lists nothing.
        self._last = next((m for m in mounts[::-1] if m.holdings.versions or m.scanned), mounts[-1])
        self._paths = {_place(path): path for path in named}
        self._reads: defaultdict[bytes, dict[str, float]] = defaultdict(dict)
        """For each memory, when each session was last seen to read it."""
        for mount in mounts:
            for read in mount.holdings.reads:
                for version in versions.split(read.versions):
                    readers = self._reads[versions.place_of(version)]
                    readers[mount.session_id or mount.id] = read.time
        self._contents = {
            versions.place_of(version): versions.content_of(version).hex()
            for version in versions.split(self._last.holdings.versions)
        }
        """For each memory that is there now, the start of its hash."""
        self._listed_at = self._last.started
        if not self._last.holdings.all_versions:  # A large store's mounts each name a part of it.
            self._listed_at -= RENEW_SECONDS
            recent = (_place(path) for path, when in named.items() if when >= self._listed_at)
            self._contents = dict.fromkeys(recent, "") | self._contents
        self._written: dict[bytes, float] = {}
        for change in changes:
            self._apply(change)

    def use(self, records: Records, scanner: Scanner) -> StoreUse:
        unseen = sum(not mount.holdings.all_reads for mount in self._mounts)
        writable = [mount for mount in self._mounts if mount.access == "read_write"]
        never_written: bool | None = False
        if not self._changes and any(mount.access != "read_only" for mount in self._mounts):
            is_seen = all(mount.scanned for mount in self._mounts) and not self._has_gap
            never_written = True if writable and is_seen else None
        memories = [self._memory(place, not (unseen or self._has_gap)) for place in self._contents]
        memories.sort(key=lambda memory: (memory.last_read or 0, memory.path or ""))
        texts = {
            self._paths.get(place, "?"): text
            for place, sha256 in self._contents.items()
            if (text := records.content(sha256)) is not None
        }
        return StoreUse(
            store=self._last.store,
            store_id=self._last.store_id,
            since=self._mounts[0].started,
            mounts=len(self._mounts),
            mounts_with_unseen_reads=unseen,
            writable_mounts=len(writable),
            changes=len(self._changes),
            never_written=never_written,
            memories=memories,
            unlisted=max(0, self._last.files - len(memories)),
            repeated_lines=_repeated_lines(texts, scanner),
            texts_compared=len(texts),
        )

    def _apply(self, change: Change) -> None:
        if change.path == WHOLE_STORE:
            return
        old, path = _place(change.path), change.renamed_to or change.path
        new = _place(path)
        self._paths[new], self._written[new] = path, change.time
        if new != old:
            self._reads[new] = self._reads[old] | self._reads[new]
        if change.time >= self._listed_at:  # What is older shows in the list.
            content = self._contents.pop(old, "")
            if change.operation != "delete":
                self._contents[new] = change.sha256 or content

    def _memory(self, place: bytes, all_reads_seen: bool) -> MemoryUse:
        reads = self._reads[place]
        return MemoryUse(
            path=self._paths.get(place),
            read="read" if reads else "never read" if all_reads_seen else "not known",
            sessions=len(reads),
            last_read=max(reads.values(), default=None),
            last_written=self._written.get(place),
        )


def _place(path: str) -> bytes:
    return versions.place_of(versions.version(path, None))


def _repeated_lines(texts: dict[str, bytes], scanner: Scanner) -> list[RepeatedLine]:
    """Return the lines that stand more than once, the commonest first, with secrets masked."""
    # A value that gives itself away in one memory is masked in all.
    known = [match for text in texts.values() for match in scanner.to_mask(text)]
    paths: defaultdict[str, list[str]] = defaultdict(list)
    shown: dict[str, str] = {}
    for path, text in sorted(texts.items()):
        for line in scanner.mask(text, known=known).decode(errors="replace").splitlines():
            words = " ".join(line.strip("\ufeff \t-*").split())
            if len(words) >= MIN_LINE and any(map(str.isalnum, words)):
                paths[words.casefold()].append(path)
                shown.setdefault(words.casefold(), words)
    repeated = (
        RepeatedLine(shown[line], len(where), list(dict.fromkeys(where)))
        for line, where in paths.items()
        if len(where) > 1
    )
    return sorted(repeated, key=lambda each: (-each.times, each.text))
