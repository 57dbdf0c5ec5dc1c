"""Put a read_only store back to what the server gave."""

import contextlib
import errno
import os
import secrets
import stat
import time

from sidewatch.worker.folder import FOLDER_FLAGS, Folder, mount_id, opened
from sidewatch.worker.read_only.comparison import Comparison, Difference
from sidewatch.worker.served import Served

PULL_SECONDS = 1.0
"""How long the worker has to act on an answer before the hook does it in the worker's place."""


class Undo:
    """It only ever writes the newest version, so it and a pull end at the same bytes."""

    def __init__(self, folder: Folder, served: Served, comparison: Comparison) -> None:
        self._folder, self._served, self._comparison = folder, served, comparison

    def repair(self, differences: list[Difference]) -> dict[str, str]:
        """Returns the paths that are not back, each with the reason."""
        failed = {}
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
            self._write(path, content)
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

    def _write(self, path: str, content: bytes) -> None:
        # The workers' own kind of name, so that neither they nor the daemon take it for a memory.
        temporary = f".secure-fs-tmp-{secrets.token_hex(8)}"
        with self._folder.parent(path, self._comparison.modes) as (parent, name):
            self._check_mount(parent)
            try:
                with opened(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, parent) as descriptor:
                    os.fchmod(descriptor, self._comparison.modes.get(path, 0o600))
                    with open(descriptor, "wb", closefd=False) as file:
                        file.write(content)
                os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
            except OSError:
                with contextlib.suppress(OSError):
                    os.unlink(temporary, dir_fd=parent)
                raise

    def _remove(self, path: str) -> None:
        self._check_root()
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            self._folder.parent(path) as (parent, name),
        ):
            self._check_mount(parent)
            _remove(parent, name)

    def _restore_mode(self, path: str) -> None:
        self._check_root()
        with self._folder.parent(path) as (parent, name):
            _set_folder_mode(parent, name, self._comparison.modes[f"{path}/"])

    def _check_mount(self, folder: int) -> None:
        with opened(self._folder.root, os.O_PATH) as root:
            _check_same_mount(root, folder)


def _check_same_mount(parent: int, folder: int) -> None:
    if mount_id(folder) != mount_id(parent):
        raise OSError(errno.EXDEV, "something is mounted there")


def _set_folder_mode(parent: int, name: str, mode: int) -> None:
    """By descriptor, since chmod follows links. O_PATH opens a folder that has no permissions."""
    with opened(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, parent) as folder:
        _check_same_mount(parent, folder)
        os.chmod(f"/proc/self/fd/{folder}", mode)


def _remove(parent: int, name: str) -> None:
    """Unlike `shutil.rmtree`, this gets into a folder with no permissions and stops at a mount."""
    if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        os.unlink(name, dir_fd=parent)
        return
    _set_folder_mode(parent, name, 0o700)
    with opened(name, FOLDER_FLAGS, parent) as folder:
        for each in os.listdir(folder):
            with contextlib.suppress(FileNotFoundError):
                _remove(folder, each)
    os.rmdir(name, dir_fd=parent)
