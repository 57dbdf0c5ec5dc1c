"""Ask inotify whether anything touched a large store, which spares a look at each of its files."""

import contextlib
import weakref
from pathlib import Path

from sidewatch.disk.inotify import Inotify

SHARE_OF_WATCHES = 4
"""A worker takes a quarter of its user's watches at the most. The daemon may need the rest."""


class Watches:
    """The watches on one store. If any cannot be set up, it never says that all is quiet."""

    _all: "weakref.WeakSet[Watches]" = weakref.WeakSet()

    def __init__(self, count: int) -> None:
        self._count, self._inotify = count, None
        with contextlib.suppress(OSError):
            limit = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
            if count + sum(other._count for other in self._all) <= limit // SHARE_OF_WATCHES:
                self._inotify = Inotify()
                self._all.add(self)

    def add(self, fd: int) -> None:
        try:
            if self._inotify:
                self._inotify.watch(fd)
        except OSError:
            self.close()

    def were_quiet(self) -> bool:
        """Whether nothing has happened since this was last asked."""
        return self._inotify is not None and not list(self._inotify.drain())

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify, self._count = None, 0
