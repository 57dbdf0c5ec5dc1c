"""Route the kernel's events to whoever watches each folder."""

import contextlib
import errno
import functools
import os
import time
from collections import defaultdict
from typing import Protocol

import structlog

from sidewatch.config.memory import Memory
from sidewatch.disk.inotify import IN, Inotify
from sidewatch.errors import SidewatchError
from sidewatch.memory.fs import fanotify
from sidewatch.memory.verdicts.settle import Event
from sidewatch.metrics.catalog import Catalog

log = structlog.get_logger()

Window = tuple[float, float]
"""The times of day between which an event happened."""
_Watch = tuple[Inotify, int]
_EVENTS: dict[int, Event] = {
    IN.IN_CREATE: Event.CREATED,
    IN.IN_MOVED_TO: Event.MOVED_IN,
    IN.IN_MODIFY: Event.WRITTEN,
    IN.IN_CLOSE_WRITE: Event.CLOSED,
    IN.IN_DELETE: Event.DELETED,
    IN.IN_MOVED_FROM: Event.MOVED_OUT,
    IN.IN_ATTRIB: Event.TOUCHED,
}


class Watcher(Protocol):
    """Takes the events of the folders that it has asked for, by their paths below its own."""

    def on_file(self, path: str, event: Event, cookie: int, window: Window) -> None: ...

    def on_folder(self, path: str, event: Event, window: Window) -> None: ...

    def on_write(self, path: str, write: fanotify.Write) -> None: ...

    def on_events_lost(self) -> None: ...


class Events:
    """The daemon's inotify queues and its fanotify group, with the watcher of each folder."""

    def __init__(self, settings: Memory, metrics: Catalog) -> None:
        self._metrics = metrics
        self._routes: dict[_Watch | bytes, tuple[Watcher, str]] = {}
        """By inotify watch, and by the handle of a fanotify mark."""
        self._parting: set[_Watch | bytes] = set()
        """Routes that last for one more drain: a scan can overtake a folder's last events."""
        self._held: defaultdict[Watcher, dict[str, tuple[_Watch | None, bytes | None]]]
        self._held = defaultdict(dict)
        self._drained = time.time()
        self.fanotify = _open_fanotify(settings)
        metrics.writer_identity.set((), self.fanotify is not None)
        # Two queues, so that a flood elsewhere cannot overflow that of the stores which the
        # settings call read_only. One that only a hook does has a manifest, and needs no events.
        self._queues: list[Inotify] = []
        try:
            while len(self._queues) < 2:
                self._queues.append(Inotify())
        except OSError as error:
            log.warning(
                "inotify_unavailable", message=f"{error}; raise fs.inotify.max_user_instances"
            )

    @property
    def descriptors(self) -> list[int]:
        return [source.fileno() for source in (*self._queues, self.fanotify) if source]

    def watch(
        self, watcher: Watcher, folder: str, fd: int, own_queue: bool, by_writer: bool
    ) -> bool:
        """Watch one folder. Returns whether writers will be named, or raises OSError."""
        watch, mark = self._held[watcher].get(folder, (None, None))
        if by_writer and self.fanotify and (handle := fanotify.handle(fd)):
            with contextlib.suppress(OSError):
                if handle not in self._routes:
                    self.fanotify.mark(fd)
                self._reroute(mark, handle, watcher, folder)
                mark = handle
        self._held[watcher][folder] = watch, mark
        if not self._queues:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        queue = self._queues[0 if own_queue else -1]
        current = queue, queue.watch(fd)
        self._reroute(watch, current, watcher, folder)
        self._held[watcher][folder] = current, mark
        return mark is not None

    def keep_only(self, watcher: Watcher, folders: set[str]) -> None:
        held = self._held[watcher]
        for folder in held.keys() - folders:
            for key in held.pop(folder):
                self._release(key, watcher, folder)
        if not held:
            del self._held[watcher]

    def drain(self) -> int:
        """Deliver everything that has happened so far. Returns the number of events."""
        count, earliest, self._drained = 0, self._drained, time.time()
        for queue in self._queues:
            events = list(queue.drain())
            count += len(events)
            window = min(earliest, latest := time.time()), latest
            for watch, mask, cookie, name in events:
                if mask & IN.IN_Q_OVERFLOW:
                    self._overflowed(queue)
                elif name and (route := self._routes.get((queue, watch))):
                    watcher, path = route[0], f"{route[1]}/{os.fsdecode(name)}"
                    for event in _events_in(mask):
                        if mask & IN.IN_ISDIR:
                            watcher.on_folder(path, event, window)
                        else:
                            watcher.on_file(path, event, cookie, window)
        for write in self.fanotify.drain() if self.fanotify else ():
            if not write.folder:
                self._metrics.recoveries.add(("writer_overflow",))
            elif write.name != "." and (route := self._routes.get(write.folder)):
                route[0].on_write(f"{route[1]}/{write.name}", write)
        while self._parting:
            del self._routes[self._parting.pop()]
        return count

    def note_quiet(self) -> None:
        """No descriptor had anything a moment ago, so the next event is younger than that."""
        self._drained = time.time() - 0.01

    def close(self) -> None:
        for queue in self._queues:
            queue.close()
        if self.fanotify:
            self.fanotify.close()

    def _reroute(
        self, old: _Watch | bytes | None, new: _Watch | bytes, watcher: Watcher, folder: str
    ) -> None:
        if old != new:
            self._release(old, watcher, folder)
        self._routes[new] = watcher, folder
        self._parting.discard(new)

    def _release(self, key: _Watch | bytes | None, watcher: Watcher, folder: str) -> None:
        if key and self._routes.get(key) == (watcher, folder):  # Or it has moved, and is in use.
            self._parting.add(key)
            if isinstance(key, tuple):
                key[0].unwatch(key[1])

    def _overflowed(self, queue: Inotify) -> None:
        self._metrics.recoveries.add(("overflow",))
        for watcher, held in self._held.items():
            if any(watch and watch[0] is queue for watch, _ in held.values()):
                watcher.on_events_lost()


@functools.cache
def _events_in(mask: int) -> list[Event]:
    """The events in a mask. That is mostly one, but a write that clears a setuid bit is two."""
    return [event for bit, event in _EVENTS.items() if mask & bit]


def _open_fanotify(settings: Memory) -> fanotify.Fanotify | None:
    if settings.writer_identity == "off":
        return None
    try:
        return fanotify.Fanotify()
    except OSError as error:
        why = f"fanotify needs CAP_SYS_ADMIN and Linux 5.9 or later ({error.strerror})"
        if settings.writer_identity == "required":
            raise SidewatchError(f'memory.writer_identity is "required", but {why}') from error
        log.info(
            "writer_identity_off", message=f"findings will not name the process that wrote: {why}"
        )
        return None
