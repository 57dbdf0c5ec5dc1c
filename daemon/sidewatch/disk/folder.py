"""Read a store's folder. The agent controls what is in it, and the reader may outrank the agent.

So no link is followed, no special file is opened, and a bounded number of bytes is read.
"""

import contextlib
import ctypes
import errno
import hashlib
import os
import stat
import struct
from collections.abc import Callable, Iterator
from itertools import islice
from operator import attrgetter
from typing import Literal, NamedTuple

MAX_DEPTH = 32
"""A folder this deep counts as one special file. The API allows 20 segments."""
MAX_READ_BYTES = 8 * 1024 * 1024
"""The most that is read of one file. A larger one is known by this much, its size and its time."""
SCAN_CHUNK = 256
GONE = b""
"""Stands in for the hash of a path that holds no file."""
DIRECTORY = os.O_DIRECTORY | os.O_NOFOLLOW

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ESTALE, errno.ENAMETOOLONG)
_AT_EMPTY_PATH, _STATX_BTIME = 0x1000, 0x800
_STATX = struct.Struct("I76xqI164x")  # The mask of what is known, and the birth time.
_libc = ctypes.CDLL(None)
_stamped = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")

Listing = dict[str, int]
"""The stamp of each path."""


class File(NamedTuple):
    """What one look at a path found."""

    kind: Literal["file", "link", "special", "folder", "nothing"]
    changed: float = 0
    """Its ctime. If nothing is there, the ctime of its folder, or 0 if that is gone too."""
    sha256: bytes = GONE
    size: int = 0
    stamp: int = 0
    """A number that changes whenever `stat` does."""
    mode: int = 0
    data: bytes | None = None
    """The content of a regular file that is not too large to read whole."""

    @property
    def is_text(self) -> bool:
        """Whether it is UTF-8, as far as it was read."""
        try:
            return not self.data or self.data.isascii() or bool(self.data.decode())
        except UnicodeDecodeError:
            return False


class Folder:
    """A store's folder, held open so that a new one under the same name is never read by mistake.

    `identity` names it for good, with the same text in every process that can see it. The kernel
    uses an inode number again, so the time of birth is part of it.
    """

    def __init__(self, name: str, parent_fd: int | None = None) -> None:
        self.name = name
        self.fd = os.open(name, os.O_PATH | DIRECTORY, dir_fd=parent_fd)
        status = os.fstat(self.fd)
        self.place, self.owner = place(status), status.st_uid
        self.identity = f"{status.st_dev}:{status.st_ino}:{_birth_ns(self.fd)}"

    @property
    def has_contents(self) -> bool:
        """Whether anything is in it. That tells a folder that was moved from a removed one."""
        try:
            with opened(".", os.O_RDONLY, self.fd) as fd:
                return bool(os.listdir(fd))
        except OSError:
            return False

    def close(self) -> None:
        os.close(self.fd)

    def read(self, path: str, on_open: Callable[[int], None] | None = None) -> File:
        """Look at one path. Raises OSError only if it is there, or may be, and cannot be read.

        `on_open` gets the descriptor of a regular file before its content is read.
        """
        fds, (parent, _, name) = [self.fd], path.rpartition("/")
        try:
            try:
                _descend(fds, parent)
                # O_PATH pins the inode unopened, so it cannot be swapped for a FIFO or a device.
                fds.append(os.open(name or ".", os.O_PATH | os.O_NOFOLLOW, dir_fd=fds[-1]))
            except OSError as error:
                if error.errno not in _ABSENT:
                    raise
                has_parent = len(fds) > parent.count("/")
                return File("nothing", os.fstat(fds[-1]).st_ctime if has_parent else 0)
            return _read(fds[-1], path.count("/") >= MAX_DEPTH, on_open)
        finally:
            _close(fds[1:])

    def walk(
        self,
        top: str,
        on_folder: Callable[[str, int], None],
        on_error: Callable[[str, OSError], None],
    ) -> Iterator[Listing]:
        """Yield all but folders, a few at a time. `on_folder` runs before each one is listed."""
        pending = [top]
        while pending:
            folder, fds = pending.pop(), [self.fd]
            try:
                _descend(fds, folder)
                fds.append(os.open(".", os.O_RDONLY, dir_fd=fds[-1]))
                on_folder(folder, fds[-1])
                yield from _list(folder, fds[-1], pending)
            except OSError as error:
                if error.errno not in _ABSENT:
                    on_error(folder, error)
            finally:
                _close(fds[1:])


def _descend(fds: list[int], folder: str) -> None:
    """Add a descriptor for each step from the last of `fds` to a folder. No link is followed."""
    for name in folder.split("/")[1:]:
        fds.append(os.open(name, os.O_PATH | DIRECTORY, dir_fd=fds[-1]))


def _close(fds: list[int]) -> None:
    for fd in fds:
        os.close(fd)


def place(status: os.stat_result) -> tuple[int, int]:
    """The device and the inode number, which name a file only for as long as it exists."""
    return status.st_dev, status.st_ino


@contextlib.contextmanager
def opened(name: str, flags: int, dir_fd: int | None = None) -> Iterator[int]:
    fd = os.open(name, flags, 0o600, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        os.close(fd)


def _birth_ns(fd: int) -> int:
    """When an inode was made, or 0 where the filesystem does not say. `os.stat` leaves it out."""
    found = ctypes.create_string_buffer(_STATX.size)
    if statx := getattr(_libc, "statx", None):
        statx(fd, b"", _AT_EMPTY_PATH, _STATX_BTIME, found)
    known, seconds, nanoseconds = _STATX.unpack(found)
    return seconds * 10**9 + nanoseconds if known & _STATX_BTIME else 0


def _list(folder: str, fd: int, subfolders: list[str]) -> Iterator[Listing]:
    prefix, may_descend = folder + "/", folder.count("/") + 1 < MAX_DEPTH
    with os.scandir(fd) as listing:
        while items := [*islice(listing, SCAN_CHUNK)]:
            chunk: Listing = {}
            for item in items:
                try:
                    if may_descend and item.is_dir(follow_symlinks=False):
                        subfolders.append(prefix + item.name)
                    else:
                        chunk[prefix + item.name] = hash(_stamped(item.stat(follow_symlinks=False)))
                except FileNotFoundError:
                    continue
            yield chunk
    yield {}  # A pause even in a tree of empty folders.


def _read(pinned: int, too_deep: bool, on_open: Callable[[int], None] | None) -> File:
    status = os.fstat(pinned)
    stamp, mode = hash(_stamped(status)), stat.S_IMODE(status.st_mode)
    if stat.S_ISLNK(status.st_mode):
        target = hashlib.sha256(b"link " + os.readlink(b"", dir_fd=pinned)).digest()
        return File("link", status.st_ctime, target, 0, stamp)
    if stat.S_ISDIR(status.st_mode) and not too_deep:
        return File("folder", status.st_ctime, mode=mode)
    if not stat.S_ISREG(status.st_mode):
        return File("special", status.st_ctime, hashlib.sha256(b"special").digest(), 0, stamp)
    if on_open:
        on_open(pinned)
    with opened(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK) as fd:
        data = os.read(fd, min(status.st_size, MAX_READ_BYTES))
    if status.st_size > MAX_READ_BYTES:
        digest = hashlib.sha256(data + b"%d %d" % (status.st_size, status.st_mtime_ns)).digest()
        return File("file", status.st_ctime, digest, status.st_size, stamp, mode)
    digest = hashlib.sha256(data).digest()
    return File("file", status.st_ctime, digest, len(data), stamp, mode, data)
