"""Find the memory roots, and the store folders in them, as they come and go."""

import errno
import glob
import os
import stat
import time
from pathlib import Path

import structlog

from sidewatch.disk.folder import Folder, place
from sidewatch.findings.records import stable_id
from sidewatch.memory.fs.events import Events
from sidewatch.memory.mounts.gaps import Gaps
from sidewatch.memory.mounts.registry import Registry
from sidewatch.memory.mounts.root import Root, changed_ns
from sidewatch.memory.mounts.watch import Watch
from sidewatch.memory.verdicts.hook_observer import FIRST_WORD_SECONDS
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime import descriptors
from sidewatch.stores.mounts import CANARY_ROOT, MountRecord
from sidewatch.stores.saving import StoreJournal
from sidewatch.text import from_path

log = structlog.get_logger()

MAX_MOUNTS = 8192
LATE_SECONDS = 2.0
"""A folder whose marker is older than this when it is found may have been changed by a tool."""
LIST_SECONDS = 60.0
"""A root is listed this often even if nothing shows a change. After a start, one that is absent
is also waited for this long, as before a volume mounts."""


def expand(patterns: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The paths that the settings name now, and the patterns that name nothing."""
    found = {
        p: sorted(glob.glob(p)) if glob.has_magic(p) and not os.path.isdir(p) else [p]
        for p in patterns
    }
    return [path for paths in found.values() for path in paths], [p for p in found if not found[p]]


class Roots:
    """The roots that the settings name. It gives each folder in them a watch, and takes it back."""

    def __init__(
        self, registry: Registry, events: Events, journal: StoreJournal, metrics: Catalog
    ) -> None:
        self._registry, self._events, self._journal = registry, events, journal
        self._metrics, self._canary = metrics, str(Path(registry.settings.state_dir, CANARY_ROOT))
        self._roots: dict[tuple[int, int], Root] = {}
        self._changed: dict[Root, None] = {}
        self._root_of: dict[Watch, Root] = {}
        self._saved_roots, self._started = journal.roots(), time.monotonic()
        self._awaited = [mount for mount in registry.mounts.values() if mount.awaits_folder]
        self.configured_at, self.list_all_at = time.time(), 0.0
        self.leaving: list[Watch] = []
        self.states: dict[str, str] = {}
        """For each path or pattern: watched, missing or unreadable."""
        self.gaps = Gaps()
        self.unsaved: dict[str, int] = {}
        """When roots last changed, for the next start to compare with."""

    @property
    def has_work(self) -> bool:
        return bool(self._changed or self.leaving)

    @property
    def skipped(self) -> bool:
        """Whether some folder is not watched, for MAX_MOUNTS or the limit on open files."""
        return any(root.skipped for root in self._roots.values())

    @property
    def is_steady(self) -> bool:
        """Whether every root is named, watched and in use, so none can change without an event."""
        named = self._registry.settings.memory.roots
        roots = [root for root in self._roots.values() if not root.is_canary]
        is_all = len(roots) == len(named) and not any(map(glob.has_magic, named))
        return is_all and all(root.watched and root.watches and not root.skipped for root in roots)

    def look_for(self, identity: tuple[int, int], name: str) -> Root | None:
        """Open the folder that a hook names, if it is in a root. Returns that root."""
        if identity not in self._roots:
            self.discover()
        root = self._roots.get(identity)
        if root and name not in ("", ".", "..") and "\0" not in name:
            root.suspect(name)
            self.sync()
        return root

    def confirm(self, watch: Watch) -> None:
        """Check that a watch's folder is still in its root. If not, the watch goes to `leaving`."""
        self._check(self._root_of[watch], watch.folder.name)

    def discover(self) -> None:
        """Find the roots that have come or gone, and suspect what has changed in them."""
        paths, unmatched = expand(self._registry.settings.memory.roots)
        states, current = dict.fromkeys(unmatched, "missing"), set()
        if list_all := time.monotonic() >= self.list_all_at:
            self.list_all_at = time.monotonic() + LIST_SECONDS
        for path in (*paths, self._canary):
            try:
                status = os.stat(path)
                root = self._roots.get(place(status))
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
                self.unsaved[root.name] = changed_ns(os.fstat(root.fd))

    def stop_awaiting(self, now: float) -> None:
        """Give up the mounts from before the start whose folders are not there any more."""
        is_late = now >= self._started + LIST_SECONDS
        for mount in self._awaited:
            root = self._roots.get(mount.record.root_identity or (0, 0))
            if mount.awaits_folder and (is_late or (root and not root.is_new)):
                mount.give_up_folder(now)
                self._registry.schedule.wake(mount)
        self._awaited = [mount for mount in self._awaited if mount.awaits_folder]

    def forget(self, watch: Watch) -> None:
        root = self._root_of.pop(watch)
        if root.leaving.get(watch.folder.name) is watch:
            del root.leaving[watch.folder.name]
        self.leaving.remove(watch)
        del self._registry.watches[watch.mount]

    def note_read_only(self, watch: Watch) -> None:
        root = self._root_of[watch]
        if not (root.has_had_read_only or root.is_canary):
            root.has_had_read_only = True
            self._changed[root] = None

    def close(self) -> None:
        for watch in self._root_of:
            watch.close()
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
        if root.watches:
            self._metrics.recoveries.add(("root_replaced",))
        for watch in list(root.watches.values()):
            self._leave(root, watch)
        self._events.keep_only(root, set())
        self._events.drain()
        for name in (*root.missed, *root.unopened):
            self._note_missed(root, name)
        self._changed.pop(root, None)
        os.close(root.fd)

    def _check(self, root: Root, name: str) -> None:
        try:
            found = place(os.stat(name, dir_fd=root.fd, follow_symlinks=False))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
                root.unreadable, root.listed_ns = True, None
                return
            found = None
        if (watch := root.watches.get(name)) and watch.folder.place != found:
            self._leave(root, watch)
        root.skipped.discard(name)
        if found and name not in root.watches and name != "lost+found":
            self._open(root, name)
        root.note_checked(name)

    def _leave(self, root: Root, watch: Watch) -> None:
        watch.has_left, watch.was_moved = True, watch.folder.has_contents
        root.leaving[watch.folder.name] = root.watches.pop(watch.folder.name)
        self.leaving.append(watch)

    def _open(self, root: Root, name: str) -> None:
        registry = self._registry
        try:
            folder = Folder(name, root.fd)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                root.skipped.add(name)
            return
        if len(registry.watches) >= MAX_MOUNTS or descriptors.is_reserved(folder.fd):
            folder.close()
            root.skipped.add(name)
            return
        self._events.drain()  # Who made it is in the queue.
        root.note_opened(folder, self._events.drain)
        draft = self._draft(root, name)
        mount = registry.for_folder(draft, folder)
        record, was_scanned = mount.record, mount.record.had_folder and mount.record.scanned
        known = self._journal.files(record.id) if record.had_folder else {}
        record.worker = record.worker if record.had_folder else root.take_worker(name)
        record.had_folder, record.root, record.scanned = True, root.name, was_scanned
        watch = Watch(mount, folder, known, self._events, registry.schedule.wake)
        root.watches[name] = registry.watches[mount] = watch
        self._root_of[watch] = root
        if was_scanned:
            watch.view.download.end()
            watch.scanner.lose_events()
        elif root.is_new:
            watch.scanner.baseline = True
        if record is draft and mount.is_read_only and not record.is_canary:
            mount.found_late = self._why_found_late(root, watch)
            if mount.found_late or (root.is_new and watch.view.has_marker):
                mount.expect_hook(time.monotonic() + FIRST_WORD_SECONDS)
        elif record is draft and not mount.is_read_only and registry.has_had_hook:
            # Its hook may be about to reconnect. Until then a pull would pass for a local change.
            mount.expect_hook(time.monotonic() + FIRST_WORD_SECONDS)
        watch.scanner.advance(watch, 0)  # The sooner it is watched, the fewer events are missed.
        registry.schedule.wake(mount)
        log.info("store_mounted", store=record.store, root=record.root)

    def _why_found_late(self, root: Root, watch: Watch) -> str | None:
        """Why what a tool did before the first look could not be told from the download."""
        if root.is_new and root.name in self._saved_roots:
            return "mounted_while_stopped"
        late = time.time() - max(self._registry.settings.memory.settle_seconds, LATE_SECONDS)
        since = self.configured_at if root.is_new else 0
        return "mounted_while_behind" if since < watch.marked_at < late else None

    def _draft(self, root: Root, name: str) -> MountRecord:
        return MountRecord(
            id=stable_id(root.path, name, time.time_ns()),
            host=self._registry.settings.host,
            root=root.name,
            root_identity=root.identity,
            store=from_path(name),
            started=time.time(),
            is_canary=root.is_canary,
        )

    def _note_missed(self, root: Root, name: str) -> None:
        """Suspect a gap for a folder that came and went unopened, taking it for its last mount."""
        record, named = self._draft(root, name), self._registry.settings.memory.read_only
        last = self._journal.last_mount(record.store) or record
        record.store_id, record.display_name = last.store_id, last.display_name
        if last.access == "read_only" or record.identity.is_named(named):
            record.access = "read_only"
        self._suspect_gap(root, record, "behind")

    def _compare_with_saved(self, root: Root) -> None:
        """Suspect a gap if a root changed during a stop, and no mount accounts for that."""
        root.is_new = False
        if (saved := self._saved_roots.pop(root.name, None)) is None:
            return
        root.has_had_read_only = True
        went = any(each.awaits_folder and each.record.root == root.name for each in self._awaited)
        came = any(not watch.mount.record.scanned for watch in root.watches.values())
        if changed_ns(os.fstat(root.fd)) != saved and not (went or came):
            record = self._draft(root, "")
            record.access = "read_only"
            self._suspect_gap(root, record, "root_changed")

    def _suspect_gap(self, root: Root, record: MountRecord, reason: str) -> None:
        status = os.fstat(root.fd)
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        self.gaps.suspect(record, reason, None if is_shared else status.st_uid)
