"""Make a store's folder hold what the write rules allow."""

import contextlib
import itertools
import os
import stat
from collections.abc import Container

from sidewatch.disk.folder import opened
from sidewatch.disk.layout import MARKER
from sidewatch.worker.folder import StoreFolder


def put(disk: StoreFolder, path: str, text: bytes | None) -> None:
    """Leave this text at a path, or with None no file."""
    if text is None:
        with contextlib.suppress(FileNotFoundError), disk.parent(path) as (parent, name):
            os.unlink(name, dir_fd=parent)
    elif not (disk.read(path).kind == "file" and _overwrite(disk, path, text)):
        disk.replace(path, text, {})


def free_name(disk: StoreFolder, path: str, taken: Container[str]) -> str:
    """The path, with a number if it is taken: names with different secrets are masked alike."""
    stem, suffix = os.path.splitext(path)
    names = itertools.chain([path], (f"{stem}-{number}{suffix}" for number in itertools.count(2)))
    return next(n for n in names if n not in taken and disk.read(n).kind == "nothing")


def has_no_memory(disk: StoreFolder) -> bool:
    """Whether the marker is the only file that is left."""
    walk = os.walk(disk.path)
    paths = (os.path.join(parent, name) for parent, _, names in walk for name in names)
    return all(path == disk.path + MARKER for path in paths)


def _overwrite(disk: StoreFolder, path: str, text: bytes) -> bool:
    """Write in place, so that a job which has the file open can still append. False if unsafe."""
    with disk.parent(path) as (parent, name):
        status = os.lstat(name, dir_fd=parent)
        if status.st_nlink > 1 or not status.st_mode & stat.S_IWUSR:
            return False
        with (
            opened(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, parent) as descriptor,
            open(descriptor, "wb", closefd=False) as file,
        ):
            # Padded, so that a reader never finds the end of a secret behind the shorter text.
            file.write(text.ljust(status.st_size, b"\n"))
            file.truncate(len(text))
    return True
