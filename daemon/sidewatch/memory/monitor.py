"""The thread that owns the stores, the hook socket and memory.db."""

import contextlib
import math
import os
import select
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import structlog

from sidewatch.config.settings import Settings
from sidewatch.memory.contents.checks import ContentChecks
from sidewatch.memory.fs import processes
from sidewatch.memory.fs.events import Events
from sidewatch.memory.gauges import Gauges, Host
from sidewatch.memory.hook.bindings import Bindings
from sidewatch.memory.hook.listener import HookListener
from sidewatch.memory.journal_writer import JournalWriter
from sidewatch.memory.mounts import pacing
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.mounts.roots import Roots
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.floods import Floods
from sidewatch.memory.verdicts.outcomes import FileNotice
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter
from sidewatch.runtime.threads import Loop
from sidewatch.stores.mounts import CANARY_ROOT, MountRecord
from sidewatch.stores.saving import StoreJournal
from sidewatch.stores.sessions import SessionReport

log = structlog.get_logger()

SCAN_SLICE_SECONDS = 0.01
GATHER_SECONDS, MAX_GATHER_SECONDS = 0.001, 0.015
"""In a stream of events, a pause that grows with each step turns many small ones into a few."""
STREAM_SECONDS = 0.025
"""News that follows other news this soon is part of a stream."""
FROZEN_SECONDS = 0.5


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
        self._journal = journal
        self._reloaded: Settings | None = None
        with contextlib.suppress(OSError):
            Path(settings.state_dir, CANARY_ROOT).mkdir(exist_ok=True)
        self._events = Events(settings.memory, metrics)
        self.listener = HookListener(settings.memory.hook_socket, metrics, reporter)
        self.roots = Roots(settings, self._events, journal, metrics)
        self._writer = JournalWriter(settings, journal, metrics, reporter)
        self._checks = ContentChecks(settings, self._writer, metrics, reporter, self.wake)
        self._writer.follower = self._checks.following
        for record in self.roots.saved.mounts.values():  # Only its hook can vouch for the gap.
            record.holdings = msgspec.structs.replace(record.holdings, all_reads=False)
        self._bindings = Bindings(self.listener, self.roots, self._writer, reporter, on_session)
        self._gauges = Gauges(metrics, journal)
        self._alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._poll = select.poll()
        for fd in (*self._events.descriptors, self.listener.fileno(), self._alarm):
            self._poll.register(fd, select.POLLIN)
        self._discovery, self._upkeep = pacing.Pace(*pacing.DISCOVERY), pacing.Pace(*pacing.UPKEEP)
        self._rescans = pacing.rescans(settings.memory, [])
        self._departing: set[Mount] = set()
        """Gone, with findings still held."""
        self._streak, self._stirred_at = 0, 0.0
        self._awake_by = math.inf
        for reason in ("overflow", "root_replaced", "error"):
            metrics.recoveries.add((reason,), 0)

    @property
    def unsaved(self) -> dict[str, int]:
        """How many records of each kind wait for a journal that cannot be written."""
        return self._writer.unsaved

    def reload(self, settings: Settings) -> None:
        self._reloaded = settings
        self.wake()

    def wake(self) -> None:
        os.eventfd_write(self._alarm, 1)

    def recover(self) -> None:
        self._metrics.recoveries.add(("error",))
        self._bindings.start_over()
        self.roots.list_all_at = 0
        for mount in (*self.roots.mounts, *self._departing):
            mount.wake()
        for mount in self.roots.mounts:
            mount.scanner.restart()
            for path in list(mount.state.pending):
                mount.state.suspect(path, time.monotonic())

    def step(self) -> None:
        stirred = self._wait()
        now = time.monotonic()
        if now > self._awake_by + FROZEN_SECONDS:
            # The worker may have been frozen too, and its teardown must not look stalled.
            for mount in self.roots.mounts:
                mount.state.last_removal = max(mount.state.last_removal, now - 0.25)
        if now > self._stirred_at + STREAM_SECONDS:
            self._streak = 0
        if stirred and self._catch_up():
            self._streak, self._stirred_at = self._streak + 1, now
        self._look_around(now)
        self._advance(sorted(self.roots.schedule.take(now), key=lambda m: not m.is_read_only), now)
        self._report_gaps(now)
        self._checks.advance(verdicts_due=self.roots.schedule.next_due <= now)
        if self._save_at() <= time.monotonic():
            self._save()

    def finish(self) -> None:
        # What is left unjudged is found by the next start's rescan, unless it is torn down first.
        self._catch_up()
        self._look_around(now := time.monotonic())
        for mount in (*self.roots.mounts, *self._departing):
            if mount.life.in_place:
                self._judge_due(mount, now)
                mount.update_record()
            self._collect(mount, everything=True)
        self._report_gaps(math.inf)
        self._save()
        self._checks.finish()
        self._save()
        self.close()

    def close(self) -> None:
        self._checks.close()
        self.listener.close()
        self.roots.close()
        self._events.close()
        self._journal.close()

    def _wait(self) -> bool:
        """Returns whether there may be events or messages."""
        roots, now = self.roots, time.monotonic()
        due = min(
            roots.schedule.next_due, roots.gaps.next_due, self._checks.due_at, self._save_at()
        )
        due = now if roots.has_work else min(due, self._discovery.due, self._upkeep.due)
        self._awake_by = max(now, due)
        if due <= now:
            return True
        if self._streak > 2:
            time.sleep(min(self._streak * GATHER_SECONDS, MAX_GATHER_SECONDS))
        ready = self._poll.poll(max(0, due - time.monotonic()) * 1000)
        if not ready:
            self._events.note_quiet()
        elif any(fd == self._alarm for fd, _ in ready):
            os.eventfd_read(self._alarm)
        return bool(ready)

    def _catch_up(self) -> bool:
        """Take in all that has happened. A message's file events are known before it is applied."""
        received = self.listener.drain()
        events = self._events.drain()
        if received:
            self._bindings.apply(received)
        return bool(received or events)

    def _look_around(self, now: float) -> None:
        roots = self.roots
        if settings := self._reloaded:
            self._reloaded, self._writer.settings = None, settings
            roots.configure(settings)
            self._discovery.due = self._upkeep.due = 0
            self._checks.configure(settings)
            for mount in roots.mounts:
                mount.configure(settings.memory)
        if now >= self._discovery.due:
            with self._discovery.working():
                roots.discover()
                hooks = sum(client.ready for client in self.listener.clients)
                host = Host(roots.states, self._bindings.unwatched, roots.skipped, hooks)
                self._gauges.publish_host(host)
        if moved := roots.has_work:
            roots.sync()
            self._retire_leaving()
        if now >= self._upkeep.due:
            with self._upkeep.working():
                self._keep_up(now)
            if roots.is_steady:  # Waking is most of what an idle daemon costs.
                self._discovery.due = max(self._discovery.due, self._upkeep.due)
        elif moved:
            self._bindings.find_folders()

    def _keep_up(self, now: float) -> None:
        roots = self.roots
        self.listener.upkeep(now)
        self._checks.keep_up(now)
        self._bindings.find_folders()
        for record in roots.saved.take_gone(roots.listed, now) if roots.saved.mounts else ():
            self._end_saved(record)
        rescans, before = pacing.rescans(roots.settings.memory, roots.mounts), self._rescans
        self._rescans = rescans
        workers = {m: m.record.hook_process or m.record.worker for m in roots.mounts}
        alive = {each: processes.is_alive(each) for each in set(workers.values()) if each}
        for mount, worker in workers.items():
            if worker and mount.worker_alive != alive[worker]:
                mount.worker_alive = alive[worker]
                mount.wake()
            elif rescans.seconds < before.seconds / 2:
                mount.wake()

    def _advance(self, mounts: list[Mount], now: float) -> None:
        """Verdicts for all of them first, and then as much scanning as a slice allows."""
        roots, rescans = self.roots, self._rescans
        for mount in mounts:
            if mount.life.in_place and (mount.state.missing or mount.scanner.requested):
                roots.confirm(mount)
            if mount.life.in_place:
                was_stuck = mount.record.stuck
                mount.tick(now, rescans)
                self._judge_due(mount, now)
                if mount.record.needs_clearing and not was_stuck:
                    self._writer.raise_finding(messages.stuck_finding(mount.record, time.time()))
        deadline = time.monotonic() + SCAN_SLICE_SECONDS
        for mount in mounts:
            if mount in roots.leaving:
                continue
            if mount.life.in_place:
                mount.scan(0 if mount.state.busy else deadline, rescans)
                mount.update_record()
                if mount.is_read_only:
                    roots.note_read_only(mount)
            self._collect(mount)
            if (due := mount.due_at(now, rescans)) is None:
                roots.schedule.remove(mount)
            elif due <= now:
                mount.wake()
            else:
                roots.schedule.wake_at(mount, due)

    def _judge_due(self, mount: Mount, now: float) -> None:
        if snapshots := mount.read_due(now):
            self._catch_up()
            mount.observe(snapshots)

    def _collect(self, mount: Mount, everything: bool = False) -> None:
        if self._writer.collect(mount, everything):
            self._gauges.note(mount)
            self._departing.discard(mount)
        elif mount.record.ended:
            self._departing.add(mount)

    def _retire_leaving(self) -> None:
        if not (gone := list(self.roots.leaving)):
            return
        self._discovery.hasten()
        # Twice, so that the second brings every announcement behind the first one's events.
        self._catch_up()
        self._catch_up()
        for mount in gone:
            self.roots.forget(mount)
            self._bindings.mount_left(mount)
            self._departing.add(mount)
            unscanned = not mount.scanner.completed_at
            if gap := mount.end():
                self.roots.gaps.suspect(mount.record, gap)
            if unscanned:
                self._writer.note_missed(mount.record)
            log.info("store_removed", store=mount.record.store, root=mount.record.root)

    def _end_saved(self, record: MountRecord) -> None:
        """Its folder went while the daemon was stopped."""
        files, floods = self._journal.files(record.id).items(), Floods()
        lost = [FileNotice("file_lost", p, e, e.problem, "", e.finding_id) for p, e in files]
        floods.add([notice for notice in lost if notice.problem], 0)
        self._writer.take(record, floods.release(math.inf, busy=False))
        if not record.stuck:
            self.roots.gaps.suspect(record, "stopped")
        record.ended = time.time()
        self._writer.note(record)

    def _report_gaps(self, now: float) -> None:
        for gap in self.roots.gaps.take_due(now):
            if gap.missed:
                self._writer.note_missed(gap.record)
            if gap.record.access == "read_only" and not gap.record.is_canary:
                self._writer.raise_once(messages.gap_finding(gap.record, gap.reason, time.time()))

    def _save_at(self) -> float:
        waiting = self._gauges.has_news or self._bindings.owes_receipts or self.roots.unsaved
        return self._writer.due_at(wanted=bool(waiting) or not self.ready)

    def _save(self) -> None:
        if self.roots.gaps.next_due == math.inf:  # Or a crash would lose the gaps that wait.
            self._writer.note_roots(self.roots.unsaved)
        self._writer.save()
        if self._writer.writable:
            self._bindings.send_receipts()
        self._gauges.publish()
        mounts = self.roots.mounts
        self.ready = self.ready or all(m.record.scanned and not m.scanner.busy for m in mounts)
