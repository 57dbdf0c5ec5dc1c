"""File events, read on the caller's own thread through watchdog's inotify layer.

A verdict needs every event up to a known moment. watchdog's Observer cannot promise that: it
hands events through three threads, holds a move for half a second, searches its queue for each
rename, and only logs when it runs out of watches.
"""

import ctypes
import functools
import os
from collections.abc import Iterator

from watchdog.observers.inotify_c import (
    InotifyConstants,
    InotifyFD,
    WatchDescriptor,
    inotify_add_watch,
    inotify_rm_watch,
)

from sidewatch.memory.verdicts.path_activity import Event

IN = InotifyConstants
_EVENTS: dict[int, Event] = {
    IN.IN_CREATE: Event.CREATED,
    IN.IN_MOVED_TO: Event.MOVED_IN,
    IN.IN_MODIFY: Event.WRITTEN,
    IN.IN_CLOSE_WRITE: Event.CLOSED,
    IN.IN_DELETE: Event.DELETED,
    IN.IN_MOVED_FROM: Event.MOVED_OUT,
    IN.IN_ATTRIB: Event.TOUCHED,
}
_MASK = sum(_EVENTS) | IN.IN_ONLYDIR | IN.IN_EXCL_UNLINK
_READ_BYTES = 256 * 1024
_MAX_READS = 24
"""Enough for a full kernel queue of the default 16,384 events, with the longest names."""


@functools.cache
def events_in(mask: int) -> list[Event]:
    """Mostly one. A write that also clears a setuid bit is two."""
    return [event for bit, event in _EVENTS.items() if mask & bit]


class Inotify(InotifyFD):
    """Never started as a thread."""

    def __init__(self) -> None:
        super().__init__()
        os.set_blocking(self.fileno(), False)

    def fileno(self) -> int:
        return self._inotify_fd

    def watch(self, folder_fd: int) -> int:
        watch = inotify_add_watch(self.fileno(), b"/proc/self/fd/%d" % folder_fd, _MASK)
        if watch < 0:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        return watch

    def unwatch(self, watch: int) -> None:
        inotify_rm_watch(self.fileno(), WatchDescriptor(watch))

    def drain(self) -> Iterator[tuple[int, int, int, bytes]]:
        """Each waiting event, as its watch, mask, cookie and name."""
        for _ in range(_MAX_READS):
            try:
                buffer = os.read(self.fileno(), _READ_BYTES)
            except BlockingIOError:
                return
            yield from self._parse_event_buffer(buffer)
            if len(buffer) < _READ_BYTES - 512:
                return

    def release(self) -> None:
        self._close_resources()
