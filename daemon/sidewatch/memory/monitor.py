"""The thread that owns the stores, the hook socket and memory.db."""

import contextlib
import os
import select
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import structlog

from sidewatch.config.settings import Settings
from sidewatch.content.patterns import Patterns
from sidewatch.disk.layout import MARKER
from sidewatch.memory.contents.checker import MAX_UNREAD_CHANGES, Checker
from sidewatch.memory.fs import processes
from sidewatch.memory.fs.events import Events
from sidewatch.memory.gauges import Gauges, Host
from sidewatch.memory.hook.listener import HookListener
from sidewatch.memory.journal_writer import JournalWriter
from sidewatch.memory.mounts import pacing
from sidewatch.memory.mounts.hooks import Hooks
from sidewatch.memory.mounts.registry import Registry
from sidewatch.memory.mounts.roots import Roots
from sidewatch.memory.mounts.watch import Watch
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.mount import Mount
from sidewatch.memory.verdicts.outcomes import Moment
from sidewatch.memory.verdicts.settle import NEVER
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
"""File events that follow others this soon are part of a stream."""
HOOKS_WAIT_SECONDS = 0.04
"""After a message, the next ones gather for this long, unless a file event comes. It is shorter
than a hook waits at a full socket."""
FROZEN_SECONDS = 0.5
"""A step that comes this much too late shows that the process was frozen."""


class Monitor(Loop):
    """Waits for file events, hook messages and timers, and gives each mount with work a turn."""

    def __init__(
        self,
        settings: Settings,
        journal: StoreJournal,
        metrics: Catalog,
        reporter: Reporter,
        on_session: Callable[[SessionReport, int], None] = lambda *_: None,
        on_patterns: Callable[[Patterns], None] = lambda _: None,
    ) -> None:
        super().__init__("memory", metrics)
        self.ready = False
        self._journal, self._reporter = journal, reporter
        self._reloaded: Settings | None = None
        with contextlib.suppress(OSError):
            Path(settings.state_dir, CANARY_ROOT).mkdir(exist_ok=True)
        self._events = Events(settings.memory, metrics)
        self.listener = HookListener(settings.memory.hook_socket, metrics, reporter)
        self._writer = writer = JournalWriter(settings, journal, metrics, reporter)
        self.registry = registry = Registry(settings, writer)
        self.roots = Roots(registry, self._events, journal, metrics)
        self._checker = Checker(settings, writer, self._read_version, metrics, self.wake)
        on_result = self._checker.take_tool_result
        self._hooks = Hooks(
            self.listener, registry, self.roots, writer, on_session, on_result, on_patterns
        )
        self._gauges = Gauges(metrics, journal)
        self._alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._poll, self._hooks_wait_until = select.poll(), 0.0
        for fd in (*self._events.descriptors, self.listener.fileno(), self._alarm):
            self._poll.register(fd, select.POLLIN)
        self._discovery, self._upkeep = pacing.Pace(*pacing.DISCOVERY), pacing.Pace(*pacing.UPKEEP)
        self._rescans = pacing.rescans(settings.memory, [])
        self._streak, self._stirred_at, self._awake_by = 0, 0.0, NEVER
        for reason in ("overflow", "root_replaced", "error", "mount_missed"):
            metrics.recoveries.add((reason,), 0)
        self._resume_checks()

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
        self._hooks.start_over()
        self.roots.list_all_at = 0
        for mount in self.registry.mounts.values():
            self.registry.schedule.wake(mount)
        for watch in self.registry.watches.values():
            watch.scanner.restart()
            for path in list(watch.view.pending):
                watch.view.suspect(path, time.monotonic())

    def step(self) -> None:
        stirred, schedule = self._wait(), self.registry.schedule
        now = time.monotonic()
        if now > self._awake_by + FROZEN_SECONDS:
            # The worker may have been frozen too, and its teardown must not look stalled.
            for watch in self.registry.watches.values():
                watch.view.last_removal = now
        if now > self._stirred_at + STREAM_SECONDS:
            self._streak = 0
        if stirred and self._catch_up():
            self._streak, self._stirred_at = self._streak + 1, now
        self._look_around(now)
        self._advance(sorted(schedule.take(now), key=lambda mount: not mount.is_read_only), now)
        self._report_gaps(now)
        self._writer.take_results(self._checker.advance(verdicts_due=schedule.next_due <= now))
        if self._save_at() <= time.monotonic():
            self._save()

    def finish(self) -> None:
        # What is left unjudged is found by the next start's rescan, unless it is torn down first.
        self._catch_up()
        self._look_around(now := time.monotonic())
        self._catch_up()  # A hook has by now named each folder that this look has missed.
        for watch in list(self.registry.watches.values()):
            self._judge_due(watch, now)
        for mount in list(self.registry.mounts.values()):
            if not mount.record.token_sha256:  # No later start could tell that it had a gap.
                mount.give_up_hook(_moment())
            elif not mount.record.had_folder:  # The next start hears its end, or reports its gap.
                self.roots.gaps.explain(mount.record)
            self._collect(mount, everything=True)
        self._report_gaps(NEVER)
        self._save()
        for results in self._checker.finish():
            self._writer.take_results(results)
        self._save()
        self.close()

    def close(self) -> None:
        self._checker.close()
        self.listener.close()
        self.roots.close()
        self._events.close()
        self._journal.close()

    def _wait(self) -> bool:
        """Sleep until something is due or happens. True if there may be events or messages."""
        roots, now = self.roots, time.monotonic()
        timers = self.registry.schedule.next_due, roots.gaps.next_due, self._checker.due_at
        due = min(*timers, self._save_at(), self._discovery.due, self._upkeep.due)
        due = now if roots.has_work else due
        self._awake_by = max(now, due)
        if due <= now:
            return True
        if self._streak > 2:
            time.sleep(min(self._streak * GATHER_SECONDS, MAX_GATHER_SECONDS))
        hooks_wait = now < self._hooks_wait_until
        self._poll.modify(self.listener.fileno(), 0 if hooks_wait else select.POLLIN)
        due = min(due, self._hooks_wait_until) if hooks_wait else due
        ready = self._poll.poll(max(0, due - time.monotonic()) * 1000)
        if not ready:
            self._events.note_quiet()
        elif any(fd == self._alarm for fd, _ in ready):
            os.eventfd_read(self._alarm)
        return bool(ready) or hooks_wait

    def _catch_up(self) -> bool:
        """Take in all that has happened, and return whether there were file events.

        A message's file events are known before it is applied.
        """
        received = self.listener.drain()
        events = self._events.drain()
        if received:
            self._hooks_wait_until = time.monotonic() + HOOKS_WAIT_SECONDS
            self._hooks.apply(received)
        return bool(events)

    def _look_around(self, now: float) -> None:
        roots = self.roots
        if settings := self._reloaded:
            self._reloaded = None
            self._configure(settings)
        if now >= self._discovery.due:
            with self._discovery.working():
                roots.discover()
                hooks = sum(client.ready for client in self.listener.clients)
                has_old_hook = now < self.listener.old_hook_until
                self._gauges.publish_host(Host(roots.states, roots.skipped, hooks, has_old_hook))
        if roots.has_work:
            roots.sync()
            self._retire_leaving()
        if now >= self._upkeep.due:
            with self._upkeep.working():
                self._keep_up(now)
            if roots.is_steady:  # Waking is most of what an idle daemon costs.
                self._discovery.due = max(self._discovery.due, self._upkeep.due)

    def _configure(self, settings: Settings) -> None:
        self._writer.settings = self.registry.settings = settings
        self._discovery.due = self._upkeep.due = 0
        self.roots.configured_at, has_new_rules = time.time(), self._checker.configure(settings)
        for mount in self.registry.mounts.values():
            mount.configure(settings.memory)
            if has_new_rules:
                mount.offer_files()
            self.registry.schedule.wake(mount)

    def _keep_up(self, now: float) -> None:
        registry = self.registry
        self.listener.upkeep(now)
        self._checker.keep_up(now)
        self.roots.stop_awaiting(now)
        before = self._rescans
        self._rescans = rescans = pacing.rescans(registry.settings.memory, registry.watches)
        workers = {m: m.record.hook_process or m.record.worker for m in registry.mounts.values()}
        alive = {each: processes.is_alive(each) for each in set(workers.values()) if each}
        for mount, worker in workers.items():
            if worker and mount.worker_alive != alive[worker]:
                mount.worker_alive = alive[worker]
                registry.schedule.wake(mount)
            elif rescans.seconds < before.seconds / 2:
                registry.schedule.wake(mount)

    def _advance(self, mounts: list[Mount], now: float) -> None:
        """Verdicts for all of them first, and then as much scanning as a slice allows."""
        registry, rescans = self.registry, self._rescans
        for mount in mounts:
            watch = registry.watches.get(mount)
            if watch and not watch.has_left and (watch.view.missing or watch.scanner.requested):
                self.roots.confirm(watch)
            if watch is None:
                mount.tick(Moment(now, time.time()))
            elif not watch.has_left:
                watch.tick(Moment(now, time.time()), rescans)
                self._judge_due(watch, now)
        deadline = time.monotonic() + SCAN_SLICE_SECONDS
        for mount in mounts:
            watch = registry.watches.get(mount)
            if watch and watch.has_left:
                continue
            if watch:
                watch.scan(0 if watch.view.busy else deadline, rescans)
                if mount.is_read_only:
                    self.roots.note_read_only(watch)
            if not (watch and watch.view.is_readable) and not mount.awaits_folder:
                self._hooks.ask_for_content(mount)
            if self._collect(mount):
                continue
            # A mount whose timer has run out may be waiting for a scan. It must not spin.
            due = max(mount.due_at(), now + SCAN_SLICE_SECONDS)
            if (due := min(due, watch.due_at(rescans)) if watch else due) <= now:
                registry.schedule.wake(mount)
            else:
                registry.schedule.wake_at(mount, due)

    def _judge_due(self, watch: Watch, now: float) -> None:
        """Look, catch up, then judge."""
        if files := watch.read_due(now):
            self._catch_up()
            at = _moment()
            for path, file in files:
                watch.mount.look(path, file, at)

    def _collect(self, mount: Mount, everything: bool = False) -> bool:
        """Pass on what a mount has come up with. Returns True if it is over, and so removed."""
        at, record = _moment(), mount.record
        if is_over := mount.is_over:
            mount.end(at)
            self.registry.remove(mount)
            if not mount.was_read:
                self._note_missed(record)
        outcomes = mount.take_outcomes(at, everything or is_over)
        self._writer.take(record, outcomes)
        if not mount.trail.batch:  # Its state must not be saved ahead of the changes that made it.
            self._writer.note_state(mount)
            self._gauges.note(mount, self.registry.watches.get(mount))
        if not record.is_canary:
            self._checker.take(msgspec.structs.replace(record), outcomes, mount.hears_all_reads)
        return is_over

    def _retire_leaving(self) -> None:
        if not (gone := list(self.roots.leaving)):
            return
        self._discovery.hasten()
        # Twice, so that the second brings every announcement behind the first one's events.
        self._catch_up()
        self._catch_up()
        for watch in gone:
            self.roots.forget(watch)
            watch.finish(_moment())
            self.registry.schedule.wake(watch.mount)
            log.info("store_removed", store=watch.mount.record.store, root=watch.mount.record.root)

    def _report_gaps(self, now: float) -> None:
        for record, reason, *_ in self.roots.gaps.take_due(now):
            if record.store:
                self._note_missed(record)
            if record.access == "read_only" and not record.is_canary:
                self._writer.raise_finding(messages.gap_finding(record, reason, time.time()))

    def _note_missed(self, record: MountRecord) -> None:
        self._metrics.recoveries.add(("mount_missed",))
        message = (
            f"{record.store} was mounted and removed before sidewatch could look at all of"
            " it, so changes to it may be missing"
        )
        self._reporter.notice("mount_missed", message, record.store, store=record.store)

    def _read_version(self, mount_id: str, path: str, sha256: bytes) -> bytes | None:
        """A version's content for the checks: the journal's copy, or else the file itself."""
        mount, copy = self.registry.mounts.get(mount_id), self._writer.copy(sha256)
        watch = self.registry.watches.get(mount) if mount else None
        return watch.read_version(path, sha256) if copy is None and watch else copy

    def _resume_checks(self) -> None:
        """Hand the checks the changes from before a stop or a crash that they still need."""
        changes = self._journal.latest_changes(MAX_UNREAD_CHANGES)
        for record in self._journal.live_mounts().values():
            self._checker.take_earlier(record, changes)
        for change in changes:
            is_unchecked = change.sha256 and change.added is None and change.path != MARKER
            if is_unchecked and (last := self._journal.last_mount(change.store)):
                ids = {"session_id": change.session_id, "store_id": change.store_id}
                self._checker.take_unchecked(msgspec.structs.replace(last, **ids), change)

    def _save_at(self) -> float:
        waiting = self._gauges.has_news or self._hooks.receipts or self.roots.unsaved
        return self._writer.due_at(wanted=bool(waiting) or not self.ready)

    def _save(self) -> None:
        if self.roots.gaps.next_due == NEVER:  # Or a crash would lose the gaps that wait.
            self._writer.note_roots(self.roots.unsaved)
        self._writer.save()
        if self._writer.writable:
            self._hooks.send_receipts()
        self._gauges.publish()
        watches = self.registry.watches.values()
        self.ready = self.ready or all(each.is_scanned for each in watches)


def _moment() -> Moment:
    return Moment(time.monotonic(), time.time())
