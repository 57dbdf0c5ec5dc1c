"""Who wrote, from fanotify(7). Only folders are marked, never a mount or a filesystem."""

import ctypes
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from sidewatch.disk.inotify import checked

MODIFY, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x8, 0x40, 0x80, 0x100, 0x200
OVERFLOW, ON_CHILD, ON_FOLDER = 0x4000, 0x0800_0000, 0x4000_0000
WROTE, REMOVED = MODIFY | MOVED_TO | CREATE, MOVED_FROM | DELETE

_CLOEXEC, _NONBLOCK, _UNLIMITED_QUEUE, _REPORT_DFID_NAME = 0x1, 0x2, 0x10, 0xC00
_MARK_ADD, _INFO_DFID_NAME = 0x1, 2
_AT_EMPTY_PATH, _AT_HANDLE_FID, _MAX_HANDLE_BYTES = 0x1000, 0x200, 128
_METADATA = struct.Struct("IBBHQii")
_INFO = struct.Struct("BBH8xI")  # The header, the filesystem id, and the length of the handle.
_READ_BYTES, _MAX_READS = 256 * 1024, 32

_libc = ctypes.CDLL(None, use_errno=True)


class Write(NamedTuple):
    folder: bytes
    """The handle of the folder. Empty if events were lost."""
    name: str
    mask: int
    pid: int
    """0 for a process outside the daemon's pid namespace."""


def handle(fd: int) -> bytes | None:
    """The kernel's handle for an inode. Unlike an inode number, it is never used again."""
    header, mount_id = struct.pack("I", _MAX_HANDLE_BYTES), ctypes.byref(ctypes.c_int())
    for flags in (_AT_HANDLE_FID, 0):  # overlayfs needs the first; before Linux 6.5 it is unknown.
        buffer = ctypes.create_string_buffer(header, 8 + _MAX_HANDLE_BYTES)
        if _libc.name_to_handle_at(fd, b"", buffer, mount_id, _AT_EMPTY_PATH | flags) == 0:
            [length] = struct.unpack_from("I", buffer)
            return buffer.raw[4 : 8 + length]
    return None


class Fanotify:
    def __init__(self) -> None:
        flags = _CLOEXEC | _NONBLOCK | _REPORT_DFID_NAME
        # Without CAP_SYS_ADMIN a group still opens, but every pid is 0. This flag needs it.
        os.close(checked(_libc.fanotify_init(flags | _UNLIMITED_QUEUE, os.O_RDONLY)))
        self._fd = checked(_libc.fanotify_init(flags, os.O_RDONLY))

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        os.close(self._fd)

    def mark(self, folder_fd: int) -> None:
        mask = ctypes.c_uint64(WROTE | REMOVED | CLOSE_WRITE | ON_CHILD | ON_FOLDER)
        checked(_libc.fanotify_mark(self._fd, _MARK_ADD, mask, folder_fd, b"."))

    def drain(self) -> Iterator[Write]:
        for _ in range(_MAX_READS):
            try:
                buffer = os.read(self._fd, _READ_BYTES)
            except BlockingIOError:
                return
            yield from _parse(buffer)
            if len(buffer) < _READ_BYTES - 1024:
                return


def _parse(buffer: bytes) -> Iterator[Write]:
    event = 0
    while event < len(buffer):
        event_length, _, _, header_length, mask, _, pid = _METADATA.unpack_from(buffer, event)
        if mask & OVERFLOW:
            yield Write(b"", "", mask, 0)
        info = event + header_length
        event += event_length
        while info < event:
            kind, _, info_length, handle_length = _INFO.unpack_from(buffer, info)
            if kind == _INFO_DFID_NAME:
                name_at = info + _INFO.size + 4 + handle_length
                name = buffer[name_at : buffer.index(0, name_at)]
                yield Write(buffer[info + _INFO.size : name_at], os.fsdecode(name), mask, pid)
            info += info_length
