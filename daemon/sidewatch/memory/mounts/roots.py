"""Find the memory roots, and the store folders in them, as they come and go."""

import glob
import os
import time
from pathlib import Path

import structlog

from sidewatch.config.memory import Memory
from sidewatch.findings.records import stable_id
from sidewatch.memory.fs import fanotify, processes
from sidewatch.memory.fs.events import Events, Window
from sidewatch.memory.fs.folder import Folder, identity
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.verdicts.path_activity import Event
from sidewatch.metrics.catalog import Catalog
from sidewatch.stores.mounts import MountRecord, Process
from sidewatch.stores.saving import StoreJournal
from sidewatch.text import from_path

log = structlog.get_logger()

MAX_MOUNTS = 512
HOOK_SECONDS = 3.0
"""How long a verdict waits for a hook to reconnect, as after a restart."""


def expand(patterns: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The paths that the settings name now, and the patterns that name nothing."""
    found = {
        p: sorted(glob.glob(p)) if glob.has_magic(p) and not os.path.isdir(p) else [p]
        for p in patterns
    }
    return [path for paths in found.values() for path in paths], [p for p in found if not found[p]]


def mount_id(name: str, folder: Folder) -> str:
    return stable_id(name, fanotify.handle(folder.fd) or folder.identity)


class Root:
    def __init__(self, path: str, is_canary: bool) -> None:
        # A root may be a link. It is never resolved to a name, which /proc/PID/root would defeat.
        self.path, self.is_canary = path, is_canary
        self.fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.identity = identity(os.fstat(self.fd))
        self.mounts: dict[str, Mount] = {}
        self.changed = self.is_new = True
        self.watched = self.unreadable = False
        self.skipped = 0
        self.makers: dict[str, Process | None] = {}
        self.heirs: dict[str, Process] = {}
        """Workers whose folders were wiped. Their shell, if it makes the next, is no worker."""
        self.leaving: dict[str, Mount] = {}

    def on_file(self, path: str, event: Event, cookie: int, window: Window) -> None:
        """A file beside the stores is not in any of them."""

    def on_folder(self, path: str, event: Event) -> None:
        self.changed = True

    def on_write(self, path: str, write: fanotify.Write) -> None:
        if not write.mask & fanotify.ON_FOLDER:
            return
        mount = self.leaving.get(path[1:]) or self.mounts.get(path[1:])
        # Only the first removal is this folder's. A later one is of another under the same name.
        if write.mask & fanotify.REMOVED and mount and not mount.is_removed:
            mount.is_removed = True
            mount.remover = mount.other_writer(write.pid) if mount.state.has_marker else None
            if mount.remover and mount.record.worker and not mount.record.stuck:
                self.heirs[path[1:]] = mount.record.worker
        if write.mask & fanotify.CREATE and len(self.makers) < MAX_MOUNTS:
            self.makers[path[1:]] = processes.identify(write.pid)

    def on_events_lost(self) -> None:
        self.changed = True

    def worker_of(self, name: str) -> Process | None:
        heir, maker = self.heirs.pop(name, None), self.makers.pop(name, None)
        if heir and processes.is_alive(heir):
            return heir if maker is None or heir.pid in processes.ancestors(maker.pid) else maker
        return maker


class Roots:
    def __init__(
        self,
        settings: Memory,
        canary: Path,
        events: Events,
        journal: StoreJournal,
        metrics: Catalog,
    ) -> None:
        self.settings, self._canary = settings, str(canary)
        self._events, self._journal, self._metrics = events, journal, metrics
        self._roots: dict[tuple[int, int], Root] = {}
        self.states: dict[str, str] = {}
        """For each path or pattern: watched, missing or unreadable."""
        self.leaving: list[Mount] = []
        """Gone from the disk, and yet to be judged for the last time."""
        self.saved = journal.live_mounts()
        """Mounts from before a restart that have not been found again."""

    @property
    def skipped(self) -> int:
        """Folders that are not watched, for MAX_MOUNTS."""
        return sum(root.skipped for root in self._roots.values())

    def owner_of(self, root_id: tuple[int, int]) -> int | None:
        root = self._roots.get(root_id)
        return os.fstat(root.fd).st_uid if root else None

    @property
    def mounts(self) -> list[Mount]:
        return [mount for root in self._roots.values() for mount in root.mounts.values()]

    def mount_at(self, root_id: tuple[int, int], name: str) -> tuple[bool, Mount | None]:
        """Whether the root is watched, and the mount that is, or just was, under that name."""
        if root_id not in self._roots:
            self.discover()
        if (root := self._roots.get(root_id)) is None:
            return False, None
        self._list(root)
        return True, root.mounts.get(name) or root.leaving.get(name)

    def discover(self) -> None:
        paths, unmatched = expand(self.settings.roots)
        states, current = dict.fromkeys(unmatched, "missing"), {}
        for path in (*paths, self._canary):
            try:
                key = identity(os.stat(path))
                root = self._roots.get(key) or Root(path, path == self._canary)
                current[root.identity] = self._roots[root.identity] = root
                self._watch(root)
                states[path] = "unreadable" if root.unreadable else "watched"
            except (FileNotFoundError, NotADirectoryError):
                states[path] = "missing"
            except OSError:
                states[path] = "unreadable"
        for key in self._roots.keys() - current.keys():
            self._drop(self._roots.pop(key))
        del states[self._canary]
        for path, state in states.items() - self.states.items():
            (log.info if state == "watched" else log.warning)(f"root_{state}", root=from_path(path))
        self.states = states

    def sync(self, everything: bool = False) -> None:
        for root in self._roots.values():
            if root.changed or everything:
                self._list(root)

    def forget(self, mount: Mount) -> None:
        self.leaving.remove(mount)
        for root in self._roots.values():
            root.leaving = {name: m for name, m in root.leaving.items() if m is not mount}

    def close(self) -> None:
        for root in self._roots.values():
            for mount in root.mounts.values():
                mount.close()
            os.close(root.fd)

    def _watch(self, root: Root) -> None:
        if not root.watched:
            try:
                self._events.watch(root, "", root.fd, guarded=True, by_writer=not root.is_canary)
                root.watched = True
            except OSError:
                root.changed = True  # It is listed at each discovery instead.

    def _drop(self, root: Root) -> None:
        if root.mounts:
            self._metrics.recoveries.add(("root_replaced",))
        for mount in root.mounts.values():
            mount.moved = mount.folder.has_contents
            self.leaving.append(mount)
        self._events.keep_only(root, set())
        os.close(root.fd)

    def _list(self, root: Root) -> None:
        root.changed = False
        found = {}
        try:
            with os.scandir(root.fd) as listing:
                for item in listing:
                    if item.is_dir(follow_symlinks=False) and item.name != "lost+found":
                        found[item.name] = identity(item.stat(follow_symlinks=False))
        except FileNotFoundError:
            root.changed = os.fstat(root.fd).st_nlink > 0  # A folder went during the listing.
            return
        except OSError:
            root.unreadable = True
            return
        root.unreadable, root.skipped = False, 0
        for name, mount in list(root.mounts.items()):
            if found.get(name) != mount.folder.identity:
                mount.moved = mount.folder.has_contents
                root.leaving[name] = root.mounts.pop(name)
                self.leaving.append(mount)
        if new := found.keys() - root.mounts.keys():
            self._events.drain()  # Who made them is in the queue.
            room = MAX_MOUNTS - len(self.mounts)
            root.skipped = max(0, len(new) - room)
            for name in sorted(new)[: max(0, room)]:
                self._open(root, name)
        root.is_new = False

    def _open(self, root: Root, name: str) -> None:
        try:
            folder = Folder(name, root.fd)
        except OSError:
            return
        record = self.saved.pop(key := mount_id(name, folder), None)
        known = self._journal.files(key) if record else {}
        if record is None:
            record = MountRecord(
                id=key,
                root=from_path(root.path),
                store=from_path(name),
                started=time.time(),
                worker=root.worker_of(name),
                is_canary=root.is_canary,
            )
        elif not fanotify.handle(folder.fd):  # Its inode number may be another session's by now.
            record.worker = record.hook_process = record.token_sha256 = None
        mount = root.mounts[name] = Mount(record, folder, known, self.settings, self._events)
        if record.scanned:
            mount.state.download_until = 0
            mount.scanner.lose_events()
        elif root.is_new:
            mount.scanner.baseline = True
        if root.is_new and mount.state.has_marker:
            mount.hook.expected_until = time.monotonic() + HOOK_SECONDS
        mount.scanner.advance(deadline=0)  # The sooner it is watched, the fewer events are missed.
        log.info("store_mounted", store=record.store, root=record.root)
