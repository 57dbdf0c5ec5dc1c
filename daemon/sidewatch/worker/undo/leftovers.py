"""Move what earlier sessions left to the private folder, where later ones do not find it.

A hook with undo claims each store's folder: it marks it with an extended attribute, and holds a
lock on it that the kernel drops when the process ends. A mark with no lock proves that the owner is
gone. A folder with no mark may belong to a living worker with no such hook, so it is never moved.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterable

from sidewatch import aside_folders
from sidewatch.disk.folder import DIRECTORY, opened
from sidewatch.worker.connection import log
from sidewatch.worker.folder import StoreFolder
from sidewatch.worker.undo.aside import Aside

_MARK = "user.sidewatch.claimed"


def claim(path: str) -> int | None:
    """Mark and lock a folder. Returns the descriptor that holds the lock, or None on failure."""
    with contextlib.suppress(OSError), opened(path, os.O_RDONLY | DIRECTORY) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.setxattr(descriptor, _MARK, b"1")
        return os.dup(descriptor)
    return None


def clear(workdir: str, stores: Iterable[str] = ()) -> None:
    """Move these stores' folders, and what undo has put aside, unless a living hook holds them."""
    with contextlib.suppress(OSError):
        aside_folders.private()  # Before any shell starts, or that one would not hide it.
    for folder in stores:
        _move_if_unclaimed(folder, needs_mark=True)
    top = aside_folders.in_reach(workdir)
    with contextlib.suppress(OSError), opened(top, os.O_RDONLY | DIRECTORY) as descriptor:
        for name in os.listdir(descriptor):
            _move_if_unclaimed(os.path.join(top, name), needs_mark=False)


def _move_if_unclaimed(path: str, needs_mark: bool) -> None:
    with contextlib.suppress(OSError), opened(path, os.O_RDONLY | DIRECTORY) as descriptor:
        if needs_mark:
            os.getxattr(descriptor, _MARK)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(descriptor), os.lstat(path)):
            return  # Another hook has moved it, and this is its worker's new folder.
        aside = Aside(lambda: aside_folders.new_folder(aside_folders.private()))
        try:
            with StoreFolder(path).parent("") as (parent, name):
                aside.move(parent, name, name)
            log.warning("sidewatch moved %s, which a session left, to %s", path, aside.folder)
        except (OSError, RecursionError) as error:
            why = getattr(error, "strerror", "it is nested too deeply")
            log.warning(
                "sidewatch cannot move %s, which a session left: %s. Move it by hand", path, why
            )
