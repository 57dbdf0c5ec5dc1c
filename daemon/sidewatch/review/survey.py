"""The stores as they are on disk now, with what the journal knows of each."""

import heapq
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sidewatch.config.memory import Memory
from sidewatch.disk.folder import Folder
from sidewatch.disk.layout import MARKER, store_id_in
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.queries import Records
from sidewatch.memory.mounts.roots import expand
from sidewatch.memory.verdicts import messages
from sidewatch.stores import limits
from sidewatch.stores.files import Entry, Problem
from sidewatch.stores.mounts import Access, Guards, MountRecord
from sidewatch.text import from_path

LARGEST = 10
FORECAST_DAYS = 365


class FileFacts(msgspec.Struct, omit_defaults=True):
    path: str
    bytes: int
    reason: str | None = None
    message: str | None = None


class PrefixFacts(msgspec.Struct):
    prefix: str
    files: int
    bytes: int


class StoreFacts(msgspec.Struct, kw_only=True):
    """One store's size, access and files at risk, as `sidewatch stores` shows them.

    The lists are empty for a store that is not mounted, and follow the path prefix.
    """

    store: str
    store_id: str | None
    host: str | None = None
    root: str
    mounted: bool
    access: Access
    evidence: str | None
    """What verdicts on it rest on, or None if no daemon is watching it."""
    guards: Guards
    files: int | None
    """The number of files. It is None, like `bytes`, if the folder cannot be read."""
    bytes: int | None
    max_files: int
    on_disk: bool = False
    """True if its folder was read for this answer."""
    last_seen: float | None = None
    stuck: str | None = None
    files_per_day: float | None = None
    days_left: float | None = None
    largest: list[FileFacts] = []
    at_risk: list[FileFacts] = []
    prefixes: list[PrefixFacts] = []
    unreadable: list[str] = []

    @property
    def fill(self) -> float:
        return (self.files or 0) / self.max_files

    @property
    def forecast_days(self) -> float | None:
        """The days until it is full, if that is within a year. Recent growth says no more."""
        is_near = self.days_left is not None and self.days_left <= FORECAST_DAYS
        return self.days_left if is_near else None


class Survey:
    """Gathers the facts of each store, from its folder and from the journal."""

    def __init__(
        self, settings: Memory, journal: MemoryReader | None, watched: bool, host: str | None = None
    ) -> None:
        """With this `host`'s name, a mount that another host sent to a hub keeps its own limit."""
        self._host = host
        self._settings, self._journal, self._watched = settings, journal, watched
        live = journal.live_mounts().values() if journal else ()
        self._live = {record.folder_identity: record for record in live}
        # The daemon may have been given its roots by a flag.
        in_use = [
            r.root for r in self._live.values() if watched and r.had_folder and not r.is_canary
        ]
        self.roots = list(
            {os.path.realpath(r): r for r in [*in_use, *expand(settings.roots)[0]]}.values()
        )
        self.unreadable_roots: list[str] = []

    def stores(self, name: str | None = None, prefix: str = "/") -> list[StoreFacts]:
        """The stores under the roots, then those that only the journal knows of."""
        found = [
            facts
            for root, entry in self._folders()
            if (facts := self.at(root, entry, prefix, name))
        ]
        ids, names = {facts.store_id for facts in found}, {facts.store for facts in found}
        if not self._journal:
            return found
        for record in self._journal.latest_mounts():
            is_mounted = record.store_id in ids if record.store_id else record.store in names
            if not (record.is_canary or is_mounted) and _is_called(record, name):
                # A mount that only its hook can see is mounted all the same.
                found.append(facts := self._facts(record, self._watched and not record.ended))
                if facts.mounted and record.had_folder and self._is_closed(record.root):
                    facts.unreadable = ["/"]
        return found

    def at(self, root: str, entry: str, prefix: str, name: str | None = None) -> StoreFacts | None:
        try:
            folder = Folder(os.path.join(root, entry))
        except OSError:
            return None
        try:
            record = self._record(root, entry, folder)
            if not _is_called(record, name):
                return None
            facts = self._facts(record, mounted=True)
            facts.on_disk = True
            self._measure(facts, record, dict(_read(folder, facts.unreadable)), prefix)
            return facts
        finally:
            folder.close()

    def history(self, facts: StoreFacts) -> list[tuple[int, int, int]]:
        """The hour, files and bytes of each sample."""
        key = facts.store_id or facts.store
        return self._journal.growth(key, limits.GROWTH_WINDOW_HOURS) if self._journal else []

    def _folders(self) -> Iterator[tuple[str, str]]:
        for root in self.roots:
            try:
                yield from ((root, e) for e in sorted(os.listdir(root)) if e != "lost+found")
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError:
                self.unreadable_roots.append(root)

    def _is_closed(self, root: str) -> bool:
        return os.path.realpath(root) in map(os.path.realpath, self.unreadable_roots)

    def _record(self, root: str, entry: str, folder: Folder) -> MountRecord:
        if record := self._live.get(folder.identity):
            return record
        record = MountRecord(id="", root=from_path(root), store=from_path(entry), started=0)
        try:
            record.store_id = store_id_in(folder.read(MARKER).data or b"")
        except OSError:
            record.store_id = None
        if record.identity.is_named(self._settings.read_only):
            record.access = "read_only"
        return record

    def _facts(self, record: MountRecord, mounted: bool) -> StoreFacts:
        watched = mounted and self._watched and bool(record.id)
        theirs = record.max_files if self._host and record.host != self._host else None
        max_files = theirs or self._settings.max_files
        return _recorded(record, mounted, watched, max_files, self._journal)

    def _measure(
        self, facts: StoreFacts, record: MountRecord, entries: dict[str, Entry], prefix: str
    ) -> None:
        sizes = {path: entry.size for path, entry in entries.items() if entry.kind == "file"}
        if facts.unreadable and not record.scanned:
            facts.files = facts.bytes = None
        elif not facts.unreadable:
            facts.files, facts.bytes = len(sizes), sum(sizes.values())
        facts.days_left = limits.days_left(facts.files or 0, facts.max_files, facts.files_per_day)
        chosen = {path: size for path, size in sizes.items() if is_under(path, prefix)}
        largest = heapq.nlargest(LARGEST, sorted(chosen), key=chosen.__getitem__)
        facts.largest = [FileFacts(from_path(path), chosen[path]) for path in largest]
        facts.prefixes = _by_prefix(chosen, prefix)
        if facts.access != "read_only":
            judged = self._journal.histories(record.id) if self._journal and record.id else {}
            for path, entry in sorted(entries.items()):
                written = judged[path].contents.get(entry.sha256) if path in judged else None
                known = written.problem if written else None
                if is_under(path, prefix) and (risk := self._risk(path, entry, known)):
                    facts.at_risk.append(FileFacts(from_path(path), entry.size, *risk))

    def _risk(self, path: str, entry: Entry, known: Problem | None) -> tuple[str, str] | None:
        limit = self._settings.max_file_bytes
        if problem := limits.problem(path, entry, limit) or known:
            cause, remedy = messages.explain(problem, path, entry.size, self._settings)
            return problem, f"Cannot be saved: {cause}. {remedy}."
        if entry.size >= limit * limits.NEAR:
            return "near_limit", f"At {entry.size / limit:.0%} of the size limit. Split it soon."
        return None


def of_fleet(settings: Memory, records: Records, name: str | None = None) -> list[StoreFacts]:
    """Each store as its last mount was recorded. No folder is read, so the lists are empty."""
    return [
        _recorded(
            record,
            not record.ended,
            not record.ended,
            record.max_files or settings.max_files,
            records,
        )
        for record in records.latest_mounts()
        if not record.is_canary and _is_called(record, name)
    ]


def _recorded(
    record: MountRecord,
    mounted: bool,
    watched: bool,
    max_files: int,
    history: MemoryReader | Records | None,
) -> StoreFacts:
    samples = history.growth(record.identity.key, limits.GROWTH_WINDOW_HOURS) if history else []
    per_day = limits.files_per_day([sample[:2] for sample in samples])
    return StoreFacts(
        store=record.store,
        store_id=record.store_id,
        host=record.host,
        root=record.root,
        mounted=mounted,
        access=record.access,
        evidence=record.evidence if watched else None,
        guards=record.guards_in_force,
        files=record.files,
        bytes=record.bytes,
        max_files=max_files,
        last_seen=None if mounted else record.updated,
        stuck=record.stuck if mounted and record.needs_clearing else None,
        files_per_day=per_day,
        days_left=limits.days_left(record.files, max_files, per_day),
    )


def normal_prefix(text: str) -> str:
    """Return a folder with a slash at each end, so that /notes never matches /notes-old/a.md."""
    return "/".join(["", *filter(None, text.split("/")), ""])


def is_under(path: str, prefix: str) -> bool:
    return (path + "/").startswith(prefix)


def folder_of(name: str) -> tuple[str, str] | None:
    """The root and the entry, if a store was named by its path."""
    if "/" not in name and name != ".":
        return None
    path = Path(name).resolve()
    return (str(path.parent), path.name) if path.is_dir() else None


def _is_called(record: MountRecord, name: str | None) -> bool:
    if not name or (name.startswith("memstore_") and (record.store_id or "").startswith(name)):
        return True
    return record.identity.is_named([name])


def _read(folder: Folder, unreadable: list[str]) -> Iterator[tuple[str, Entry]]:
    def failed(path: str, _: OSError) -> None:
        unreadable.append(from_path(path) or "/")

    for listing in folder.walk("", lambda *_: None, failed):
        for path in listing:
            try:
                if path != MARKER and (file := folder.read(path)).sha256:
                    yield path, Entry.of(file)
            except OSError as error:
                failed(path, error)


def _by_prefix(sizes: dict[str, int], prefix: str) -> list[PrefixFacts]:
    """Total the files by folder, one level below a prefix, which stands for its own files."""
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for path, size in sizes.items():
        segment, slash, _ = path[len(prefix) :].partition("/")
        groups[prefix + segment + slash if slash else prefix].append(size)
    found = [PrefixFacts(from_path(key), len(each), sum(each)) for key, each in groups.items()]
    return sorted(found, key=lambda facts: (-facts.bytes, facts.prefix))
