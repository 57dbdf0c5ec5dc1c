"""File events, read on the caller's own thread through watchdog's inotify functions.

A verdict needs every event up to a known moment. watchdog's Observer cannot promise that: it
hands events through three threads, holds a move for half a second, searches its queue for each
rename, and only logs when it runs out of watches.
"""

import ctypes
import os
import struct
from collections.abc import Iterator

from watchdog.observers.inotify_c import (
    InotifyConstants,
    WatchDescriptor,
    inotify_add_watch,
    inotify_init,
    inotify_rm_watch,
)

IN = InotifyConstants
_CHANGES = (
    IN.IN_CREATE | IN.IN_DELETE | IN.IN_MOVE | IN.IN_MODIFY | IN.IN_CLOSE_WRITE | IN.IN_ATTRIB
)
_EVENT = struct.Struct("iIII")  # The watch, the mask, the cookie and the length of the name.
_READ_BYTES = 256 * 1024
_MAX_READS = 24
"""Enough for a full kernel queue of the default 16,384 events, with the longest names."""


class Inotify:
    """One queue of the kernel's events. Raises OSError where a limit of the kernel is reached."""

    def __init__(self) -> None:
        self._fd = checked(inotify_init())
        os.set_inheritable(self._fd, False)
        os.set_blocking(self._fd, False)

    def fileno(self) -> int:
        return self._fd

    def watch(self, fd: int) -> int:
        """Ask for each change to an open file, or to the entries of an open folder."""
        path = b"/proc/self/fd/%d" % fd
        return checked(inotify_add_watch(self._fd, path, _CHANGES | IN.IN_EXCL_UNLINK))

    def unwatch(self, watch: int) -> None:
        inotify_rm_watch(self._fd, WatchDescriptor(watch))

    def drain(self) -> Iterator[tuple[int, int, int, bytes]]:
        """Each waiting event, as its watch, mask, cookie and name."""
        for _ in range(_MAX_READS):
            try:
                buffer, end = os.read(self._fd, _READ_BYTES), 0
            except BlockingIOError:
                return
            while end < len(buffer):
                watch, mask, cookie, length = _EVENT.unpack_from(buffer, end)
                end += _EVENT.size + length
                yield watch, mask, cookie, buffer[end - length : end].rstrip(b"\0")
            if len(buffer) < _READ_BYTES - 512:
                return

    def close(self) -> None:
        os.close(self._fd)


def checked(result: int) -> int:
    """The result of a call to libc. Raises OSError if the call failed."""
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result
