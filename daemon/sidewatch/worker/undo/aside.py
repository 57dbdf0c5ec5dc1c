"""Keep what undo takes out of a store, whole."""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable

from sidewatch.disk.folder import DIRECTORY, opened
from sidewatch.worker.folder import set_folder_mode


class Aside:
    """The place for all that one repair takes away. `make_folder` is called when it is needed.

    Each method raises OSError, and leaves the original, if that cannot be kept.
    """

    def __init__(self, make_folder: Callable[[], str]) -> None:
        self.folder: str | None = None
        self._make_folder = make_folder

    def keep(self, parent: int, name: str, path: str) -> None:
        """Keep a file or link of the open folder `parent` as `path`. A FIFO has nothing to keep."""
        mode = os.lstat(name, dir_fd=parent).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return
        target = self._place_for(path)
        try:
            os.link(name, target, src_dir_fd=parent, follow_symlinks=False)
        except OSError:  # Another filesystem, or one without hard links.
            _copy(parent, name, target)

    def move(self, parent: int, name: str, path: str) -> None:
        """Keep and then remove a file or a whole folder. It follows no link and enters no mount."""
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            self.keep(parent, name, path)
            os.unlink(name, dir_fd=parent)
            return
        set_folder_mode(parent, name, 0o700)
        with opened(name, os.O_RDONLY | DIRECTORY, parent) as folder:
            names = os.listdir(folder)
            if not names:
                with contextlib.suppress(OSError):  # An empty folder is not worth a failed undo.
                    os.mkdir(self._place_for(path))
            for each in names:
                with contextlib.suppress(FileNotFoundError):
                    self.move(folder, each, f"{path}/{each}")
        os.rmdir(name, dir_fd=parent)

    def _place_for(self, path: str) -> str:
        try:
            self.folder = self.folder or self._make_folder()
            target = os.path.join(self.folder, path)
            os.makedirs(os.path.dirname(target), exist_ok=True)
        except OSError as error:  # With no errno, so that no caller takes the original for gone.
            raise OSError(None, f"it cannot be put aside: {error.strerror}") from error
        return target


def _copy(parent: int, name: str, target: str) -> None:
    with opened(name, os.O_PATH | os.O_NOFOLLOW, parent) as descriptor:
        mode, source = os.fstat(descriptor).st_mode, f"/proc/self/fd/{descriptor}"
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(name, dir_fd=parent), target)
            return
        if not mode & stat.S_IRUSR:
            os.chmod(source, mode | stat.S_IRUSR)
        try:
            shutil.copy2(source, target)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(target)
            raise
