"""A store's folder as the worker knows it: by its path, with the writes that guards need."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterator, Mapping

from sidewatch.disk.folder import DIRECTORY, File, Folder, opened, place


class StoreFolder:
    """Whichever folder is at a store's path. No link in it is followed, and no mount written to."""

    def __init__(self, path: str) -> None:
        self.root, self.name = os.path.split(os.path.realpath(path))
        self.path = os.path.join(self.root, self.name)
        self._folder: Folder | None = None

    def find(self) -> Folder | None:
        """The folder that is at the path now. It stays open until another takes its place."""
        try:
            if not (self._folder and self._folder.place == place(os.lstat(self.path))):
                found = Folder(self.path)
                self.close()
                self._folder = found
        except (FileNotFoundError, NotADirectoryError):
            return None
        return self._folder

    def read(self, path: str) -> File:
        folder = self.find()
        return folder.read(path) if folder else File("nothing")

    def close(self) -> None:
        if self._folder:
            self._folder.close()
        self._folder = None

    @contextlib.contextmanager
    def parent(
        self, path: str, modes: Mapping[str, int] | None = None
    ) -> Iterator[tuple[int, str]]:
        """The open folder that holds a path, and the path's name in it, for a write.

        With `modes`, where a folder's path ends in a slash, missing folders are made.
        """
        if os.path.realpath(self.root) != self.root:
            raise OSError(errno.ELOOP, "a folder above the store was replaced by a link")
        *folders, name = (self.name + path).split("/")
        with contextlib.ExitStack() as stack:
            parent = root = stack.enter_context(opened(self.root, os.O_PATH | os.O_DIRECTORY))
            for depth, each in enumerate(folders, 1):
                if modes is not None:
                    mode = modes.get("/".join(["", *folders[1:depth], ""]), 0o700)
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(each, mode, dir_fd=parent)
                parent = stack.enter_context(opened(each, os.O_PATH | DIRECTORY, parent))
                _check_same_mount(root, parent)
            yield parent, name

    def replace(self, path: str, content: bytes, modes: Mapping[str, int]) -> None:
        """Put a new file at a path in one step. What `modes` does not name is private."""
        # The workers' own kind of name, so that neither they nor the daemon take it for a memory.
        temporary = f".secure-fs-tmp-{secrets.token_hex(8)}"
        with self.parent(path, modes) as (parent, name):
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


def set_folder_mode(parent: int, name: str, mode: int) -> None:
    """Set the permissions of a folder in the open folder `parent`, without following a link.

    chmod follows links, so it is given a descriptor. O_PATH opens a folder that has no permissions.
    """
    with opened(name, os.O_PATH | DIRECTORY, parent) as folder:
        _check_same_mount(parent, folder)
        os.chmod(f"/proc/self/fd/{folder}", mode)


def _check_same_mount(parent: int, folder: int) -> None:
    if _mount_id(folder) != _mount_id(parent):
        raise OSError(errno.EXDEV, "something is mounted there")


def _mount_id(descriptor: int) -> bytes | None:
    """The kernel's number for a descriptor's mount. Unlike the device, it tells a bind mount."""
    with contextlib.suppress(OSError), opened(f"/proc/self/fdinfo/{descriptor}", os.O_RDONLY) as fd:
        return os.read(fd, 4096).partition(b"mnt_id")[2].partition(b"\n")[0]
    return None
