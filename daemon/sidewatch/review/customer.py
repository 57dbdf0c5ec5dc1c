"""Tell one customer's records, copies and sessions from everybody else's.

A customer is a store, or one folder of a store that several share.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Change, Finding, Link
from sidewatch.journal.erasure import Body, JournalStorage, MountedFile, Storage
from sidewatch.stores import versions
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import from_path
from sidewatch.traces.runs import Run

_ABOUT_STORES = ("findings", "changes", "mounts")
_TYPES = {"findings": Finding, "changes": Change, "mounts": MountRecord, "runs": Run, "links": Link}
_HASHES = ("sha256", "before_sha256", "after_sha256")


@dataclass
class Belongings:
    """What the records tie to one side: to the customer, or to everybody else."""

    ids: set[str] = field(default_factory=set)
    """The ids of findings and changes."""
    paths: set[tuple[str, str]] = field(default_factory=set)
    """The paths of files, each with the folder of its store."""
    contents: dict[bytes, str] = field(default_factory=dict)
    """By `versions.short`, the folder of a store that has had that content."""
    calls: set[str] = field(default_factory=set)
    """The ids of tool calls, and of their spans."""
    sessions: set[str] = field(default_factory=set)
    """The ids of the sessions and traces that worked for this side."""

    def add_record(self, record: Body) -> None:
        store = record["store"]
        self.ids.add(record["id"])
        for sha256 in filter(None, map(record.get, _HASHES)):
            self.contents[versions.short(sha256)] = store
        if "verdict" in record or "change_id" in record:  # Others are about what was downloaded.
            self.add_calls(record)

    def add_calls(self, *calls: Body) -> None:
        for call in calls:
            self.calls.update(filter(None, map(call.get, ("tool_call_id", "span_id"))))
            self.sessions.update(filter(None, map(call.get, ("session_id", "trace_id"))))


class Customer:
    """What a journal, a fleet's database or both know of one customer, and of the others."""

    def __init__(self, storages: Sequence[Storage], name: str, prefix: str | None) -> None:
        """`name` is a store's id, folder or name. `prefix` has a slash at each end."""
        self.name, self.prefix = name, prefix
        self.own, self.others = Belongings(), Belongings()
        self.store_ids: set[str] = set()
        self.folders: set[str] = set()
        self.display_names: set[str] = set()
        self.mount_points: set[str] = set()
        """The paths at which the store was mounted."""
        self.other_names: set[str] = set()
        self.other_mount_points: set[str] = set()
        self.shared_folders: set[str] = set()
        """The store's folders that another store has had too."""
        self.mounted_by: set[str] = set()
        """The ids of the sessions and traces that had the store."""
        self.session_of_trace: dict[str, str] = {}
        self.hosts: set[str] = set()
        self.live_mounts: dict[str, MountRecord] = {}
        """The journal's mounts that have not ended, and have had the customer's files."""
        self._storages = storages
        self._find_store(name)
        if self.folders:
            self._sort_records()
            self._sort_mounts()

    def is_in_store(self, record: Body) -> bool:
        if store_id := record.get("store_id"):
            return store_id in self.store_ids
        folder = record.get("store")
        is_mounted = record.get("session_id") in self.mounted_by
        return folder in self.folders and (folder not in self.shared_folders or is_mounted)

    def has_path(self, path: str) -> bool:
        """Whether a path in the store is the customer's."""
        return self.prefix is None or f"{path}/".startswith(self.prefix)

    def owns(self, record: Body) -> bool:
        """Whether a finding, change or mount is about the customer alone, or moves their file."""
        if not self.is_in_store(record):
            return False
        if self.prefix is None:
            return True
        if "root" in record:  # A mount is the whole store's.
            return False
        if many := record.get("paths"):
            return all(map(self.has_path, many))
        return any(map(self.has_path, _paths(record)))

    def _records(self, *tables: str) -> Iterator[tuple[str, Body]]:
        for storage in self._storages:
            yield from _readable(storage, tables)

    def _find_store(self, name: str) -> None:
        """Find the store by an exact name. A glob or part of an id could take in another's."""
        known: defaultdict[tuple[str, str | None, str | None], set[str]] = defaultdict(set)
        for _, record in self._records(*_ABOUT_STORES):
            if folder := record.get("store"):
                sessions = known[folder, record.get("store_id"), record.get("display_name")]
                sessions.update(filter(None, [record.get("session_id")]))
        named = [identity for identity in known if name in identity]
        self.store_ids = {store_id for _, store_id, _ in named if store_id}
        if len(self.store_ids) > 1:
            listed = ", ".join(sorted(self.store_ids))
            raise SidewatchError(f"several stores are called {name}; give the id of one: {listed}")
        for identity, sessions in known.items():
            folder, store_id, display_name = identity
            if store_id in self.store_ids or identity in named:
                self.folders.add(folder)
                self.display_names.update(filter(None, [display_name]))
                self.mounted_by |= sessions
            elif store_id:
                self.shared_folders.add(folder)
        self.shared_folders &= self.folders

    def _sort_records(self) -> None:
        links = []
        for table, record in self._records("findings", "changes", "runs", "links"):
            if table == "links":
                links.append(record)
            elif table == "runs":
                self._note_run(record)
            elif store := record.get("store"):
                (self.own if self.owns(record) else self.others).add_record(record)
                in_store = self.is_in_store(record)
                for path in _paths(record):
                    self._side(in_store, path).paths.add((store, path))
                if in_store:
                    self.mounted_by.update(
                        filter(None, map(record.get, ("session_id", "trace_id")))
                    )
                else:
                    self.other_names.add(store)
        for link in links:
            if link["kind"] == "tool_call":
                (self.own if link["id"] in self.own.ids else self.others).add_calls(*link["calls"])
        self.mounted_by |= self.own.sessions

    def _note_run(self, run: Body) -> None:
        traces = run["trace_id"], *run.get("call_traces", ())
        if session_id := run.get("session_id"):
            self.session_of_trace.update(dict.fromkeys(traces, session_id))
        if not self.store_ids.isdisjoint(run.get("store_ids", ())):
            self.mounted_by.update([session_id] if session_id else traces)

    def _sort_mounts(self) -> None:
        files: defaultdict[str, list[MountedFile]] = defaultdict(list)
        for file in self._storages[0].mounted_files():
            files[file.mount_id].append(file._replace(path=from_path(file.path)))
        for storage in self._storages:
            for _, record in _readable(storage, ["mounts"]):
                self._note_mount(record, files[record["id"]], isinstance(storage, JournalStorage))
        places = {
            versions.place_of(versions.version(path, None)): self._side(True, path)
            for store, path in self.own.paths | self.others.paths
            if store in self.folders
        }
        for _, record in self._records("mounts"):
            self._note_holdings(record, places)

    def _note_mount(self, record: Body, files: list[MountedFile], may_be_live: bool) -> None:
        mount, in_store = msgspec.convert(record, MountRecord), self.is_in_store(record)
        paths = [*mount.paths, *(file.path for file in files)]
        for path in paths:
            self._side(in_store, path).paths.add((mount.store, path))
        for _, path, sha256 in files:
            if sha256:
                self._side(in_store, path).contents[versions.short(sha256)] = mount.store
        if not in_store:
            self.other_names.update(filter(None, (mount.store, mount.display_name)))
            self.other_mount_points.add(f"{mount.root}/{mount.store}")
            if mount.session_id and mount.access != "read_only" and self.prefix is None:
                self.others.sessions.add(mount.session_id)
            return
        self.mount_points.add(f"{mount.root}/{mount.store}")
        # A sandbox's journal ends with it, and its hub's has the records.
        self.hosts.update(filter(None, [mount.hub or mount.host]))
        has_files = self.prefix is None or any(map(self.has_path, paths))
        if may_be_live and has_files and not mount.ended:
            self.live_mounts[mount.id] = mount

    def _note_holdings(self, record: Body, places: dict[bytes, Belongings]) -> None:
        """Give each version that a mount has held to the customer or to the others.

        A mount lists versions by a hash of their path, so a folder's are known by its paths.
        """
        mount, in_store = msgspec.convert(record, MountRecord), self.is_in_store(record)

        def side_of(version: bytes) -> Belongings | None:
            if in_store and self.prefix:
                return places.get(versions.place_of(version))
            return self.own if in_store else self.others

        for version in versions.split(mount.holdings.versions):
            if side := side_of(version):
                side.contents[versions.content_of(version)] = mount.store
        for read in mount.holdings.reads:
            for version in versions.split(read.versions):
                if side := side_of(version):
                    side.calls.add(read.tool_call_id)
                    if in_store and mount.session_id:
                        side.sessions.add(mount.session_id)

    def _side(self, in_store: bool, path: str) -> Belongings:
        return self.own if in_store and self.has_path(path) else self.others


def _readable(storage: Storage, tables: Sequence[str]) -> Iterator[tuple[str, Body]]:
    """Yield the records of these tables, but for any that a faulty sender has put into a fleet."""
    for table, record in storage.bodies():
        if table in tables:
            try:
                msgspec.convert(record, _TYPES[table])
                for sha256 in filter(None, map(record.get, _HASHES)):
                    versions.short(sha256)
            except (msgspec.ValidationError, ValueError):
                continue
            yield table, record


def _paths(record: Body) -> list[str]:
    return list(
        filter(None, (record.get("path"), record.get("renamed_to"), *record.get("paths", ())))
    )
