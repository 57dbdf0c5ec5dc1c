"""Read and write a store's folder. No link in it is ever followed, and no mount in it entered."""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

MAX_DEPTH = 32
"""A memory's path has 20 segments at most. The daemon stops here too, and names the same path."""
MAX_READ_BYTES = 1024 * 1024
"""Ten times the largest memory."""
FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


class Entry(NamedTuple):
    status: os.stat_result
    content: bytes | None = None
    """Of a regular file that can be read and is not too large."""


def is_plain(path: str) -> bool:
    """Whether a path from the API names something inside the store."""
    names = path.split("/")
    return not names[0] and "\0" not in path and not {"", ".", ".."} & set(names[1:])


@contextlib.contextmanager
def opened(name: str, flags: int, parent: int | None = None) -> Iterator[int]:
    descriptor = os.open(name, flags, 0o600, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def mount_id(descriptor: int) -> bytes | None:
    """Unlike the device number, this also tells a bind mount from the folder around it."""
    with contextlib.suppress(OSError), opened(f"/proc/self/fdinfo/{descriptor}", os.O_RDONLY) as fd:
        return os.read(fd, 4096).partition(b"mnt_id")[2].partition(b"\n")[0]
    return None


def check_same_mount(parent: int, folder: int) -> None:
    if mount_id(folder) != mount_id(parent):
        raise OSError(errno.EXDEV, "something is mounted there")


def set_folder_mode(parent: int, name: str, mode: int) -> None:
    """Set it by descriptor, since chmod follows links. O_PATH opens one with no permissions."""
    with opened(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, parent) as folder:
        check_same_mount(parent, folder)
        os.chmod(f"/proc/self/fd/{folder}", mode)


class Folder:
    """Paths are spelt as the API does. The store's own folder is the empty path."""

    def __init__(self, path: str) -> None:
        self.root, self.name = os.path.split(os.path.realpath(path))
        self.path = os.path.join(self.root, self.name)

    @contextlib.contextmanager
    def parent(
        self, path: str, modes: Mapping[str, int] | None = None
    ) -> Iterator[tuple[int, str]]:
        """The open folder that holds a path, and the path's name in it.

        With `modes`, where a folder's path ends in a slash, missing folders are made.
        """
        *folders, name = (self.name + path).split("/")
        with contextlib.ExitStack() as stack:
            parent = stack.enter_context(opened(self.root, os.O_PATH | os.O_DIRECTORY))
            for depth, each in enumerate(folders, 1):
                if modes is not None:
                    mode = modes.get("/".join(["", *folders[1:depth], ""]), 0o700)
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(each, mode, dir_fd=parent)
                parent = stack.enter_context(opened(each, FOLDER_FLAGS, parent))
            yield parent, name

    def read(self, path: str, watch: Callable[[int], None] | None = None) -> Entry | None:
        """None if nothing is there. Raises OSError if that cannot be told."""
        try:
            with self.parent(path) as (parent, name):
                return _read(parent, name, watch)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise

    def replace(self, path: str, content: bytes, modes: Mapping[str, int]) -> None:
        """Put a new file at a path in one step. What `modes` does not name is private."""
        # The workers' own kind of name, so that neither they nor the daemon take it for a memory.
        temporary = f".secure-fs-tmp-{secrets.token_hex(8)}"
        with self.parent(path, modes) as (parent, name):
            self.check_mount(parent)
            try:
                with opened(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, parent) as descriptor:
                    os.fchmod(descriptor, modes.get(path, 0o600))
                    with open(descriptor, "wb", closefd=False) as file:
                        file.write(content)
                os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
            except OSError:
                with contextlib.suppress(OSError):
                    os.unlink(temporary, dir_fd=parent)
                raise

    def check_mount(self, folder: int) -> None:
        """Raise OSError if an open folder belongs to something that is mounted in the store."""
        with opened(self.root, os.O_PATH) as root:
            check_same_mount(root, folder)

    def walk(
        self, watch: Callable[[int], None] | None = None
    ) -> Iterator[tuple[str, os.stat_result, bool]]:
        """Each path with its status, and whether it is a folder whose entries follow."""
        try:
            with opened(self.root, os.O_PATH | os.O_DIRECTORY) as root:
                status = os.lstat(self.name, dir_fd=root)
                yield from _walk(root, mount_id(root), self.name, "", status, watch)
        except OSError as error:
            if error.errno not in ABSENT:
                raise


def _read(parent: int, name: str, watch: Callable[[int], None] | None) -> Entry:
    status = os.lstat(name, dir_fd=parent)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_READ_BYTES:
        return Entry(status)
    try:
        # Without O_NONBLOCK, a FIFO that took the file's place just now would hang the worker.
        with opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, parent) as descriptor:
            if watch:
                watch(descriptor)
            status = os.fstat(descriptor)
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                return Entry(status, file.read(status.st_size))
    except PermissionError:
        return Entry(status)


def _walk(
    parent: int,
    mount: bytes | None,
    name: str,
    path: str,
    status: os.stat_result,
    watch: Callable[[int], None] | None,
) -> Iterator[tuple[str, os.stat_result, bool]]:
    with contextlib.ExitStack() as stack:
        names = None
        if stat.S_ISDIR(status.st_mode) and path.count("/") < MAX_DEPTH:
            with contextlib.suppress(OSError):
                folder = stack.enter_context(opened(name, FOLDER_FLAGS, parent))
                if mount_id(folder) == mount:
                    if watch:
                        watch(folder)
                    names = os.listdir(folder)
        yield path, status, names is not None
        for each in names or ():
            try:
                found = os.lstat(each, dir_fd=folder)
            except OSError:
                continue
            if stat.S_ISDIR(found.st_mode):
                yield from _walk(folder, mount, each, f"{path}/{each}", found, watch)
            else:
                yield f"{path}/{each}", found, False
