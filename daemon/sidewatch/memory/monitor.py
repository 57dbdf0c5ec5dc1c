"""The thread that owns the stores, the hook socket and memory.db."""

import contextlib
import os
import select
import time
from collections.abc import Callable
from pathlib import Path

import structlog

from sidewatch.config.settings import Settings
from sidewatch.memory.fs.events import Events
from sidewatch.memory.gauges import Gauges
from sidewatch.memory.hook.bindings import Bindings
from sidewatch.memory.hook.listener import HookListener
from sidewatch.memory.journal_writer import JournalWriter
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.mounts.roots import Roots
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.settling import FileNotice
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter
from sidewatch.runtime.threads import Loop
from sidewatch.stores.mounts import CANARY_ROOT
from sidewatch.stores.saving import StoreJournal
from sidewatch.stores.sessions import SessionReport

log = structlog.get_logger()

DISCOVER_SECONDS = 0.25
UPKEEP_SECONDS = 1.0
SCAN_SLICE_SECONDS = 0.01
GATHER_SECONDS = 0.004
"""In a stream of events, a pause this long turns many small steps into a few."""
FROZEN_SECONDS = 0.75


class Monitor(Loop):
    def __init__(
        self,
        settings: Settings,
        journal: StoreJournal,
        metrics: Catalog,
        reporter: Reporter,
        on_session: Callable[[SessionReport], None] = lambda _: None,
    ) -> None:
        super().__init__("memory", metrics)
        self.ready = False
        self._journal, self._settings = journal, settings
        self._reloaded: Settings | None = None
        canary = Path(settings.state_dir, CANARY_ROOT)
        with contextlib.suppress(OSError):
            canary.mkdir(exist_ok=True)
        self._events = Events(settings.memory, metrics)
        self.listener = HookListener(settings.memory.hook_socket, metrics, reporter)
        self.roots = Roots(settings.memory, canary, self._events, journal, metrics)
        self._writer = JournalWriter(settings, journal, metrics, reporter)
        self._bindings = Bindings(self.listener, self.roots, self._writer, reporter)
        self._gauges = Gauges(metrics, journal)
        self._alarm = os.eventfd(0, os.EFD_CLOEXEC)
        self._poll = select.poll()
        for fd in (*self._events.descriptors, self.listener.fileno(), self._alarm):
            self._poll.register(fd, select.POLLIN)
        self._next_discovery = self._next_upkeep = 0.0
        self._last_step = time.monotonic()
        self._streak = 0
        self._stirred = True
        """Whether anything may have changed since the last record."""
        for reason in ("overflow", "root_replaced", "error"):
            metrics.recoveries.add((reason,), 0)

    @property
    def unsaved(self) -> dict[str, int]:
        """How many records of each kind wait for a journal that cannot be written."""
        return self._writer.unsaved

    def reload(self, settings: Settings) -> None:
        self._reloaded = settings

    def wake(self) -> None:
        os.eventfd_write(self._alarm, 1)

    def recover(self) -> None:
        self._metrics.recoveries.add(("error",))
        self._bindings.start_over()
        for mount in self.roots.mounts:
            mount.scanner.restart()
            for path in list(mount.state.pending):
                mount.state.suspect(path, time.monotonic())

    def step(self) -> None:
        self._wait()
        now = time.monotonic()
        if now - self._last_step > FROZEN_SECONDS:
            # The worker may have been frozen too, and its teardown must not look stalled.
            for mount in self.roots.mounts:
                mount.state.last_removal = max(mount.state.last_removal, now - 0.25)
        self._streak = self._streak + 1 if self._catch_up() else 0
        self._stirred |= bool(self._streak) or now >= self._next_upkeep or self._has_work
        self._look_around(now)
        for mount in sorted(self.roots.mounts, key=lambda mount: not mount.is_read_only):
            self._advance(mount, now)
        for mount in self._bindings.departed:
            self._writer.collect(mount)
        if self._stirred and self._writer.is_due:
            self._stirred = False
            self._record(now)
        self._last_step = time.monotonic()

    def finish(self) -> None:
        # What is left unjudged is found by the next start's rescan, unless it is torn down first.
        self._catch_up()
        self._look_around(time.monotonic())
        for mount in self.roots.mounts:
            self._judge_due(mount, time.monotonic())
        self._record(time.monotonic())
        self.close()

    def close(self) -> None:
        self.listener.close()
        self.roots.close()
        self._events.close()
        self._journal.close()

    @property
    def _has_work(self) -> bool:
        busy = (m.state.busy or m.scanner.busy or m.to_hash for m in self.roots.mounts)
        return bool(self.roots.leaving) or any(busy)

    def _wait(self) -> None:
        if self._has_work:
            return
        mounts = self.roots.mounts
        if self._streak > 2:
            time.sleep(GATHER_SECONDS)
        due = min([self._next_discovery, *filter(None, (m.state.next_due for m in mounts))])
        self._poll.poll(max(0, due - time.monotonic()) * 1000)

    def _catch_up(self) -> bool:
        """Take in all that has happened. A message's file events are known before it is applied."""
        messages = self.listener.drain()
        events = self._events.drain()
        for client, message in messages:
            self._bindings.apply(client, message)
        return bool(messages or events)

    def _look_around(self, now: float) -> None:
        if settings := self._reloaded:
            self._reloaded = None
            self._settings = self._writer.settings = settings
            self.roots.settings = settings.memory
            for mount in self.roots.mounts:
                mount.configure(settings.memory)
        if now >= self._next_discovery:
            self._next_discovery = now + DISCOVER_SECONDS
            self.roots.discover()
        upkeep = now >= self._next_upkeep
        deleting = any(mount.state.missing for mount in self.roots.mounts)
        self.roots.sync(everything=upkeep or deleting)
        if upkeep:
            self._next_upkeep = now + UPKEEP_SECONDS
            self._upkeep(now)
        if gone := list(self.roots.leaving):
            # Twice, so that the second brings every announcement behind the first one's events.
            self._catch_up()
            self._catch_up()
            for mount in gone:
                self.roots.forget(mount)
                self._retire(mount)

    def _upkeep(self, now: float) -> None:
        self.listener.upkeep(now)
        self._bindings.retry_unbound()
        for mount in self.roots.mounts:
            if mount.newly_stuck(now):
                self._writer.raise_finding(messages.stuck_finding(mount.record, time.time()))
        while self.roots.saved:  # Their folders went while the daemon was down.
            record = self.roots.saved.popitem()[1]
            for path, entry in self._journal.files(record.id).items():
                if entry.problem:
                    notice = FileNotice("file_lost", path, entry, entry.problem)
                    finding = messages.file_finding(
                        record, notice, self._settings.memory, time.time()
                    )
                    self._writer.raise_finding(finding)
            record.ended = time.time()
            self._writer.note(record)

    def _advance(self, mount: Mount, now: float) -> None:
        if mount in self.roots.leaving:
            return
        mount.tick(now)
        self._judge_due(mount, now)
        scanned = mount.scanner.advance(
            time.monotonic() + SCAN_SLICE_SECONDS * (not mount.state.busy)
        )
        if scanned and mount.is_read_only and mount.record.scanned and not mount.to_hash:
            guarded = sum(other.is_read_only for other in self.roots.mounts)
            budget = self._settings.memory.rescan_hash_bytes // max(1, guarded)
            mount.to_hash = mount.scanner.next_to_hash(budget)

    def _judge_due(self, mount: Mount, now: float) -> None:
        if snapshots := mount.read_due(now):
            self._stirred = True
            self._catch_up()
            mount.observe(snapshots)
        self._writer.collect(mount)

    def _retire(self, mount: Mount) -> None:
        if not mount.verdicts.gone:
            mount.update_record()
            mount.verdicts.folder_gone(time.monotonic(), time.time(), mount.remover, mount.moved)
            mount.close()
            if not mount.scanner.completed_at:
                self._writer.note_missed(mount.record)
            mount.record.ended = time.time()
            self._writer.note(mount.record)
            log.info("store_removed", store=mount.record.store, root=mount.record.root)
        self._writer.collect(mount)
        self._stirred = True

    def _record(self, now: float) -> None:
        mounts = self.roots.mounts
        for mount in mounts:
            mount.update_record()
            self._writer.note(mount.record)
        self._writer.save()
        self._gauges.publish(self.roots, self._bindings.unwatched, now)
        self._metrics.hook_connections.set((), sum(c.ready for c in self.listener.clients))
        self.ready = self.ready or all(m.record.scanned and not m.scanner.busy for m in mounts)
