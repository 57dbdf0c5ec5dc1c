"""Read a store's folder. The agent controls what is in it, and the daemon may outrank the agent.

So no link is followed, no special file is opened, and a bounded number of bytes is read.
"""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from itertools import islice
from operator import attrgetter

from sidewatch.stores.files import Entry, Snapshot
from sidewatch.stores.limits import MAX_READ_BYTES

MAX_DEPTH = 32
"""A folder this deep counts as one special file. The API allows 20 segments."""
SCAN_CHUNK = 256

_DIRECTORY = os.O_DIRECTORY | os.O_NOFOLLOW
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ESTALE, errno.ENAMETOOLONG)

_stamped = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")

Listing = dict[str, int]
"""The stamp of each path."""


def stamp(status: os.stat_result) -> int:
    return hash(_stamped(status))


def identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


class Folder:
    """Holds the folder itself, so that a new one under the same name is never read by mistake."""

    def __init__(self, name: str, parent_fd: int | None = None) -> None:
        self.name = name
        self.fd = os.open(name, os.O_PATH | _DIRECTORY, dir_fd=parent_fd)
        status = os.fstat(self.fd)
        self.identity, self.owner = identity(status), status.st_uid

    @property
    def has_contents(self) -> bool:
        """True of a folder that was moved away, as it is not of one that was removed."""
        try:
            with _opened(".", os.O_RDONLY, self.fd) as fd:
                return bool(os.listdir(fd))
        except OSError:
            return False

    def close(self) -> None:
        os.close(self.fd)

    def read(self, path: str) -> Snapshot:
        """Raises OSError only if the path is there, or may be, and cannot be read."""
        folder, _, name = path.rpartition("/")
        try:
            with self._open(folder) as fd:
                return _read(fd, name, too_deep=path.count("/") >= MAX_DEPTH)
        except OSError as error:
            if error.errno not in _GONE:
                raise
            return Snapshot(None, 0)

    def walk(
        self,
        top: str,
        on_folder: Callable[[str, int], None],
        on_error: Callable[[str, OSError], None],
    ) -> Iterator[Listing]:
        """Yield all but folders, a few at a time. `on_folder` runs before each one is listed."""
        pending = [top]
        while pending:
            folder = pending.pop()
            try:
                with self._open(folder) as parent, _opened(".", os.O_RDONLY, parent) as fd:
                    on_folder(folder, fd)
                    yield from _list(folder, fd, pending)
            except OSError as error:
                if error.errno not in _GONE:
                    on_error(folder, error)

    @contextlib.contextmanager
    def _open(self, folder: str) -> Iterator[int]:
        with contextlib.ExitStack() as stack:
            fd = self.fd
            for name in folder.split("/")[1:]:
                fd = stack.enter_context(_opened(name, os.O_PATH | _DIRECTORY, fd))
            yield fd


@contextlib.contextmanager
def _opened(name: str, flags: int, dir_fd: int | None) -> Iterator[int]:
    fd = os.open(name, flags, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        os.close(fd)


def _list(folder: str, fd: int, subfolders: list[str]) -> Iterator[Listing]:
    prefix, may_descend = folder + "/", folder.count("/") + 1 < MAX_DEPTH
    with os.scandir(fd) as listing:
        while items := [*islice(listing, SCAN_CHUNK)]:
            chunk: Listing = {}
            for item in items:  # Most of what an idle daemon does, so `stamp` is written out.
                try:
                    if may_descend and item.is_dir(follow_symlinks=False):
                        subfolders.append(prefix + item.name)
                    else:
                        chunk[prefix + item.name] = hash(_stamped(item.stat(follow_symlinks=False)))
                except FileNotFoundError:
                    continue
            yield chunk
    yield {}  # A pause even in a tree of empty folders.


def _read(folder_fd: int, name: str, too_deep: bool) -> Snapshot:
    try:
        # O_PATH pins the inode without opening it, so it cannot be swapped for a FIFO or a device.
        pinned = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder_fd)
    except FileNotFoundError:
        return Snapshot(None, os.fstat(folder_fd).st_ctime)
    try:
        status = os.fstat(pinned)
        if stat.S_ISREG(status.st_mode):
            with _opened(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK, None) as fd:
                return _file(os.read(fd, min(status.st_size, MAX_READ_BYTES)), status)
        if stat.S_ISLNK(status.st_mode):
            target = hashlib.sha256(b"link " + os.readlink(b"", dir_fd=pinned)).digest()
            return Snapshot(Entry("link", 0, stamp(status), target), status.st_ctime)
        if stat.S_ISDIR(status.st_mode) and not too_deep:
            return Snapshot(None, status.st_ctime)
        return Snapshot(Entry("special", 0, stamp(status), b"special"), status.st_ctime)
    finally:
        os.close(pinned)


def _file(data: bytes, status: os.stat_result) -> Snapshot:
    if status.st_size > MAX_READ_BYTES:
        digest = hashlib.sha256(data + b"%d %d" % (status.st_size, status.st_mtime_ns)).digest()
        return Snapshot(Entry("file", status.st_size, stamp(status), digest), status.st_ctime)
    try:
        is_text = data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        is_text = False
    entry = Entry("file", len(data), stamp(status), hashlib.sha256(data).digest(), is_text)
    return Snapshot(entry, status.st_ctime, data, stat.S_IMODE(status.st_mode))
