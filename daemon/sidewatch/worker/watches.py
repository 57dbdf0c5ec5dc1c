"""Ask inotify whether anything has touched a store, which spares a look at each of its files."""

import functools
import os
import threading
from collections import defaultdict
from pathlib import Path

from sidewatch.disk.inotify import IN, Inotify

SHARE_OF_WATCHES = 4
"""A worker takes a quarter of its user's watches at the most. The daemon may need the rest."""


class Watches:
    """The watches on one store. If any cannot be set up, it never says that all is quiet.

    Nor does it before its first event, as writes from inside some sandboxes make none.
    """

    def __init__(self) -> None:
        self.is_touched = self.has_had_event = self._has_failed = False
        self._numbers: set[int] = set()

    def add(self, fd: int) -> None:
        """Watch an open file, or the entries of an open folder."""
        try:
            if not self._has_failed:
                self._numbers.add(_queue(os.getpid()).watch(fd, self))
        except OSError:
            self.close()

    def were_quiet(self) -> bool:
        """Whether nothing has happened since this was last asked."""
        if self._numbers:
            _queue(os.getpid()).deliver()
        was_touched, self.is_touched = self.is_touched, False
        return self.has_had_event and not (was_touched or self._has_failed)

    def close(self) -> None:
        if self._numbers:
            _queue(os.getpid()).unwatch(self._numbers, self)
        self._numbers, self._has_failed = set(), True


class _Queue:
    """The events of all stores of a process. A user may have only 128 queues, by default."""

    def __init__(self) -> None:
        limit = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
        self._inotify, self._lock = Inotify(), threading.Lock()
        self._most = limit // SHARE_OF_WATCHES
        self._owners: defaultdict[int, set[Watches]] = defaultdict(set)

    def watch(self, fd: int, owner: Watches) -> int:
        with self._lock:
            if len(self._owners) >= self._most:
                raise OSError("the worker has used its share of inotify watches")
            self._owners[number := self._inotify.watch(fd)].add(owner)
        return number

    def unwatch(self, numbers: set[int], owner: Watches) -> None:
        with self._lock:
            for number in numbers:
                self._owners[number].discard(owner)
                if not self._owners[number]:
                    del self._owners[number]
                    self._inotify.unwatch(number)

    def deliver(self) -> None:
        with self._lock:
            for number, mask, *_ in self._inotify.drain():
                touched = self._owners if mask & IN.IN_Q_OVERFLOW else [number]
                for each in touched:
                    for owner in self._owners.get(each, ()):
                        owner.is_touched = owner.has_had_event = True


@functools.cache
def _queue(pid: int) -> _Queue:
    """Return the queue of this process. A fork that shared one would take its parent's events."""
    return _Queue()
