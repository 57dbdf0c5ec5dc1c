"""Find the memory roots, and the store folders in them, as they come and go."""

import errno
import glob
import os
import time
from pathlib import Path

import structlog

from sidewatch.config.settings import Settings
from sidewatch.findings.records import stable_id
from sidewatch.memory.fs import fanotify
from sidewatch.memory.fs.events import Events
from sidewatch.memory.fs.folder import Folder, identity
from sidewatch.memory.mounts.gaps import Gaps
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.mounts.root import Root, changed_ns
from sidewatch.memory.mounts.saved import HOOK_SECONDS, Saved
from sidewatch.memory.mounts.schedule import Schedule
from sidewatch.metrics.catalog import Catalog
from sidewatch.stores.mounts import CANARY_ROOT, MountRecord
from sidewatch.stores.saving import StoreJournal
from sidewatch.text import from_path

log = structlog.get_logger()

MAX_MOUNTS = 8192
LATE_SECONDS = 2.0
LIST_SECONDS = 60.0
"""A root is listed this often even if neither an event nor its ctime shows a change."""


def expand(patterns: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The paths that the settings name now, and the patterns that name nothing."""
    found = {
        p: sorted(glob.glob(p)) if glob.has_magic(p) and not os.path.isdir(p) else [p]
        for p in patterns
    }
    return [path for paths in found.values() for path in paths], [p for p in found if not found[p]]


def mount_id(name: str, folder: Folder) -> str:
    return stable_id(name, fanotify.handle(folder.fd) or folder.identity)


class Roots:
    def __init__(
        self, settings: Settings, events: Events, journal: StoreJournal, metrics: Catalog
    ) -> None:
        self.configure(settings)
        self._canary = str(Path(settings.state_dir, CANARY_ROOT))
        self._events, self._journal, self._metrics = events, journal, metrics
        self._roots: dict[tuple[int, int], Root] = {}
        self._changed: dict[Root, None] = {}
        self.list_all_at = 0.0
        self.mounts: dict[Mount, Root] = {}
        """Those whose folder is in place."""
        self.leaving: dict[Mount, Root] = {}
        self.states: dict[str, str] = {}
        """For each path or pattern: watched, missing or unreadable."""
        self.schedule: Schedule[Mount] = Schedule()
        self.saved, self.gaps = Saved(journal), Gaps()
        self.unsaved: dict[str, int] = {}
        """When roots last changed, for the next start to compare with."""

    def configure(self, settings: Settings) -> None:
        self.settings, self._configured_at = settings, time.time()

    @property
    def has_work(self) -> bool:
        return bool(self._changed or self.leaving)

    @property
    def skipped(self) -> bool:
        """Whether some folder is not watched, for MAX_MOUNTS or the limit on open files."""
        return any(root.skipped for root in self._roots.values())

    @property
    def is_steady(self) -> bool:
        """No root can appear or go without an event: each is named, watched and has a mount."""
        named = self.settings.memory.roots
        roots = [root for root in self._roots.values() if not root.is_canary]
        is_all = len(roots) == len(named) and not any(map(glob.has_magic, named))
        return is_all and all(root.watched and root.mounts and not root.skipped for root in roots)

    @property
    def listed(self) -> dict[str, tuple[int, int]]:
        roots = self._roots.values()
        return {from_path(root.path): root.identity for root in roots if not root.is_new}

    def root_at(self, root_id: tuple[int, int]) -> Root | None:
        if root_id not in self._roots:
            self.discover()
        return self._roots.get(root_id)

    def mount_at(self, root: Root, name: str) -> Mount | None:
        """The mount that is, or just was, under that name."""
        if name not in ("", ".", "..") and "/" not in name and "\0" not in name:
            root.suspect(name)
        self.sync()
        return root.mounts.get(name) or root.leaving.get(name)

    def confirm(self, mount: Mount) -> None:
        """Have it leave if its folder is no longer in the root."""
        if root := self.mounts.get(mount):
            self._check(root, mount.folder.name)

    def discover(self) -> None:
        paths, unmatched = expand(self.settings.memory.roots)
        states, current = dict.fromkeys(unmatched, "missing"), set()
        if list_all := time.monotonic() >= self.list_all_at:
            self.list_all_at = time.monotonic() + LIST_SECONDS
        for path in (*paths, self._canary):
            try:
                status = os.stat(path)
                root = self._roots.get(identity(status))
                root = root or Root(path, path == self._canary, self._changed)
                self._roots[root.identity] = root
                current.add(root.identity)
                self._watch(root)
                if list_all or root.skipped or root.listed_ns != changed_ns(status):
                    root.list_names()
                states[path] = "unreadable" if root.unreadable else "watched"
            except (FileNotFoundError, NotADirectoryError):
                states[path] = "missing"
            except OSError:
                states[path] = "unreadable"
        for key in self._roots.keys() - current:
            self._drop(self._roots.pop(key))
        del states[self._canary]
        for path, state in states.items() - self.states.items():
            (log.info if state == "watched" else log.warning)(f"root_{state}", root=from_path(path))
        self.states = states

    def sync(self) -> None:
        """Open and let go of folders, for every name that is suspected."""
        for root in list(self._changed):
            del self._changed[root]
            names, root.to_check = sorted(root.to_check), set()
            for name in names:
                self._check(root, name)
            missed, root.missed = root.missed, []
            for name in missed:
                self._note_missed(root, name)
            if root.is_new and not root.unreadable:
                self._compare_with_saved(root)
            if root.has_had_read_only:
                self.unsaved[from_path(root.path)] = changed_ns(os.fstat(root.fd))

    def forget(self, mount: Mount) -> None:
        root = self.leaving.pop(mount)
        if root.leaving.get(mount.folder.name) is mount:
            del root.leaving[mount.folder.name]

    def note_read_only(self, mount: Mount) -> None:
        root = self.mounts.get(mount)
        if root and not (root.has_had_read_only or root.is_canary):
            root.has_had_read_only = True
            self._changed[root] = None

    def close(self) -> None:
        for mount in (*self.mounts, *self.leaving):
            mount.close()
        for root in self._roots.values():
            os.close(root.fd)

    def _watch(self, root: Root) -> None:
        if not root.watched:
            try:
                self._events.watch(root, "", root.fd, own_queue=True, by_writer=not root.is_canary)
                root.watched = True
            except OSError:
                root.listed_ns = None  # It is listed at each discovery instead.

    def _drop(self, root: Root) -> None:
        if root.mounts:
            self._metrics.recoveries.add(("root_replaced",))
        for mount in list(root.mounts.values()):
            self._leave(root, mount)
        self._events.keep_only(root, set())
        self._events.drain()
        for name in (*root.missed, *root.unopened):
            self._note_missed(root, name)
        self._changed.pop(root, None)
        os.close(root.fd)

    def _check(self, root: Root, name: str) -> None:
        try:
            found = identity(os.stat(name, dir_fd=root.fd, follow_symlinks=False))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
                root.unreadable, root.listed_ns = True, None
                return
            found = None
        if (mount := root.mounts.get(name)) and mount.folder.identity != found:
            self._leave(root, mount)
        root.skipped.discard(name)
        if found and name not in root.mounts and name != "lost+found":
            self._open(root, name)
        root.checked(name)

    def _leave(self, root: Root, mount: Mount) -> None:
        mount.life.leave(moved=mount.folder.has_contents)
        root.leaving[mount.folder.name] = root.mounts.pop(mount.folder.name)
        self.leaving[mount] = self.mounts.pop(mount)

    def _open(self, root: Root, name: str) -> None:
        try:
            if len(self.mounts) >= MAX_MOUNTS:
                raise OSError(errno.EMFILE, "too many mounts")
            folder = Folder(name, root.fd)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                root.skipped.add(name)
            return
        self._events.drain()  # Who made it is in the queue.
        root.unopened.discard(name)
        record = self.saved.mounts.pop(key := mount_id(name, folder), None)
        known, is_new = self._journal.files(key) if record else {}, record is None
        if record is None:
            record = self._new_record(root, name, key)
            record.worker = root.take_worker(name)
        elif not fanotify.handle(folder.fd):  # Its inode number may be another session's by now.
            record.worker = record.hook_process = record.token_sha256 = None
        mount = Mount(record, folder, known, self.settings.memory, self._events, self.schedule.wake)
        root.mounts[name], self.mounts[mount] = mount, root
        if record.scanned:
            mount.state.download_until = 0
            mount.scanner.lose_events()
        elif root.is_new:
            mount.scanner.baseline = True
        if root.is_new and mount.state.has_marker:
            mount.hook.expected_until = time.monotonic() + HOOK_SECONDS
        if is_new and mount.is_read_only and (reason := self._why_found_late(root, mount)):
            self.gaps.suspect(record, reason)
        mount.scanner.advance(deadline=0)  # The sooner it is watched, the fewer events are missed.
        log.info("store_mounted", store=record.store, root=record.root)

    def _why_found_late(self, root: Root, mount: Mount) -> str | None:
        """What was done to its files before the first look cannot be told from the download."""
        if root.is_new and mount.record.root in self.saved.roots:
            return "mounted_while_stopped"
        late = time.time() - max(self.settings.memory.settle_seconds, LATE_SECONDS)
        since = self._configured_at if root.is_new else 0
        return "mounted_while_behind" if since < mount.marked_at < late else None

    def _new_record(self, root: Root, name: str, key: str = "") -> MountRecord:
        return MountRecord(
            id=key or stable_id(root.path, name, time.time_ns()),
            host=self.settings.host,
            root=from_path(root.path),
            root_identity=root.identity,
            store=from_path(name),
            started=time.time(),
            is_canary=root.is_canary,
        )

    def _note_missed(self, root: Root, name: str) -> None:
        """It came and went between two looks. Its last mount is the best guess at what it was."""
        record = self._new_record(root, name)
        last = self._journal.last_mount(record.store) or record
        record.store_id, record.display_name = last.store_id, last.display_name
        if last.access == "read_only" or record.identity.is_named(self.settings.memory.read_only):
            record.access = "read_only"
        self.gaps.suspect(record, "behind", missed=True)

    def _compare_with_saved(self, root: Root) -> None:
        """A root that changed while sidewatch was stopped, in no way that shows, had a session."""
        root.is_new, path = False, from_path(root.path)
        if (saved := self.saved.roots.pop(path, None)) is None:
            return
        root.has_had_read_only = True
        went = any(record.root == path for record in self.saved.mounts.values())
        came = any(not mount.record.scanned for mount in root.mounts.values())
        status = os.fstat(root.fd)
        if changed_ns(status) != saved and not (went or came):
            record = self._new_record(root, "")
            record.access = "read_only"
            self.gaps.suspect(record, "root_changed")
