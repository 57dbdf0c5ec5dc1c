"""Ask inotify whether anything touched a large store, which spares a look at each of its files."""

import contextlib
import ctypes
import os
import weakref
from pathlib import Path

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVE, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF = 0x400, 0x800
_CHANGES = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVE | _CREATE | _DELETE | _DELETE_SELF | _MOVE_SELF
SHARE_OF_WATCHES = 4
"""A worker takes a quarter of its user's watches at the most. The daemon may need the rest."""


class Watches:
    """One that cannot be set up, or cannot watch something, never says that all is quiet."""

    _all: "weakref.WeakSet[Watches]" = weakref.WeakSet()

    def __init__(self, count: int) -> None:
        self._descriptor, self._count = -1, count
        with contextlib.suppress(OSError, ValueError, AttributeError):
            limit = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
            if count + sum(other._count for other in self._all) <= limit // SHARE_OF_WATCHES:
                self._libc = ctypes.CDLL(None)
                self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
                self._all.add(self)

    def add(self, opened: int) -> None:
        if self._descriptor >= 0:
            path = b"/proc/self/fd/%d" % opened
            if self._libc.inotify_add_watch(self._descriptor, path, _CHANGES) < 0:
                self.close()

    def were_quiet(self) -> bool:
        """Since this was last asked."""
        quiet = self._descriptor >= 0
        with contextlib.suppress(BlockingIOError):
            while self._descriptor >= 0 and os.read(self._descriptor, 65536):
                quiet = False
        return quiet

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor, self._count = -1, 0
