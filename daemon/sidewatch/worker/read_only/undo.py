"""Put a read_only store back to what the server gave."""

import contextlib
import errno
import os
import stat
import time

from sidewatch.worker.aside import Aside
from sidewatch.worker.folder import Folder, set_folder_mode
from sidewatch.worker.read_only.comparison import Comparison, Difference
from sidewatch.worker.served import Served, sha256_of

PULL_SECONDS = 1.0
"""How long the worker has to act on an answer before the hook does it in the worker's place."""


class Undo:
    """It only ever writes the newest version, so it and a pull end at the same bytes."""

    def __init__(
        self, folder: Folder, served: Served, comparison: Comparison, workdir: str
    ) -> None:
        self._workdir = workdir
        self.aside = Aside(workdir)
        """Holds what the latest repair removed or overwrote."""
        self._folder, self._served, self._comparison = folder, served, comparison

    def repair(self, differences: list[Difference]) -> dict[str, str]:
        """Returns the paths that are not back, each with the reason."""
        failed, self.aside = {}, Aside(self._workdir)
        # Folders are opened up first, and what is in a memory's way goes before that is written.
        for each in sorted(differences, key=lambda d: (not d.is_folder, d.operation != "create")):
            try:
                if each.is_folder and each.mode is not None:
                    self._restore_mode(each.path)
                elif each.is_folder:
                    self._remove(each.path)
                else:
                    self._restore(each.path)
            except (OSError, RecursionError) as error:
                failed[each.path] = getattr(error, "strerror", None) or "it is nested too deeply"
        return failed

    def finish_pulls(self) -> None:
        """A pull that arrived and was taken back unseen looks like one that never came.

        The worker would not fetch it again. Nobody can be blamed, so this is not reported.
        """
        served, due = self._served, time.monotonic() - PULL_SECONDS
        for path, since in list(served.arriving.items()):
            if since < due and len(served.versions[path]) > 1:
                self.aside = Aside(self._workdir)
                served.arriving[path] = float("inf")  # One try: the disk may refuse the name.
                with contextlib.suppress(OSError):
                    self._restore(path, may_remove_folder=False)

    def _restore(self, path: str, may_remove_folder: bool = True) -> None:
        if (version := self._served.newest(path)) is None:
            if path not in self._served.folders or not self._is_folder(path):
                self._remove(path)
        elif (content := self._served.content(version)) is None:
            raise OSError(errno.ENODATA, "the hook could keep no copy of it")
        else:
            self._make_way()
            if may_remove_folder and self._is_folder(path):
                self._remove(path)
            self._keep(path)
            self._folder.replace(path, content, self._comparison.modes)
        self._comparison.restored(path)

    def _is_folder(self, path: str) -> bool:
        entry = self._folder.read(path)
        return entry is not None and stat.S_ISDIR(entry.status.st_mode)

    def _make_way(self) -> None:
        """For the store's own folder, which may be gone with those above it, or be a link now."""
        self._check_root()
        os.makedirs(self._folder.root, exist_ok=True)
        if not self._is_folder(""):
            self._remove("")

    def _check_root(self) -> None:
        if os.path.realpath(self._folder.root) != self._folder.root:
            raise OSError(errno.ELOOP, "a folder above the store was replaced by a link")

    def _keep(self, path: str) -> None:
        """Put aside what is about to be overwritten, unless the server gave it."""
        if self._holds_own_content(path):
            with self._folder.parent(path) as (parent, name):
                self._folder.check_mount(parent)
                self.aside.keep(parent, name, self._folder.name + path)

    def _holds_own_content(self, path: str) -> bool:
        if (entry := self._folder.read(path)) is None:
            return False
        served = {version.sha256 for version in self._served.versions.get(path, ()) if version}
        return entry.content is None or sha256_of(entry.content) not in served

    def _remove(self, path: str) -> None:
        self._check_root()
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            self._folder.parent(path) as (parent, name),
        ):
            self._folder.check_mount(parent)
            if self._holds_own_content(path):
                self.aside.move(parent, name, self._folder.name + path)
            else:
                os.unlink(name, dir_fd=parent)

    def _restore_mode(self, path: str) -> None:
        self._check_root()
        with self._folder.parent(path) as (parent, name):
            set_folder_mode(parent, name, self._comparison.modes[f"{path}/"])
