"""Put aside the store folder that a dead worker left, which would fail every later session.

A hook with undo claims each folder: it marks it with an extended attribute, and holds a lock on it
that the kernel drops when the process ends. A mark with no lock proves that the owner is gone.
A folder with no mark may belong to a living worker that has no such hook, so it is never moved.
"""

import contextlib
import fcntl
import os

from sidewatch.disk.folder import DIRECTORY, opened
from sidewatch.worker.connection import log
from sidewatch.worker.folder import StoreFolder
from sidewatch.worker.undo.aside import Aside

_MARK = "user.sidewatch.claimed"


def claim(path: str) -> int | None:
    """Returns the descriptor that holds the claim until it is closed, or None if there is none."""
    with contextlib.suppress(OSError), opened(path, os.O_RDONLY | DIRECTORY) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.setxattr(descriptor, _MARK, b"1")
        return os.dup(descriptor)
    return None


def put_aside(path: str, workdir: str) -> str | None:
    """Move the folder at `path` if its owner is gone. Returns where it is now."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = stack.enter_context(opened(path, os.O_RDONLY | DIRECTORY))
            os.getxattr(descriptor, _MARK)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(descriptor), os.lstat(path)):
                return None  # Another hook has moved it, and this is its worker's new folder.
        except OSError:
            return None
        aside = Aside(workdir)
        try:
            with StoreFolder(path).parent("") as (parent, name):
                aside.move(parent, name, name)
        except OSError as error:
            log.warning("sidewatch cannot move %s, which a worker left: %s", path, error.strerror)
            return None
    log.warning("sidewatch moved %s, which a worker left, to %s", path, aside.folder)
    return aside.folder
