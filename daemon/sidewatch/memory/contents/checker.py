"""Decide which versions need a check, hand them to a thread, and return what it finds.

All of this runs on the memory thread, in short slices and after the verdicts.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from sidewatch.config.settings import Settings
from sidewatch.disk.layout import MARKER
from sidewatch.findings.records import Change, Finding
from sidewatch.memory.contents import wipes
from sidewatch.memory.contents.conclusions import Conclusions, Results
from sidewatch.memory.contents.examining import MAX_BYTES, Examined, Task, examine
from sidewatch.memory.contents.jobs import Backlog, CheckedMount, FreshBytes, Job
from sidewatch.memory.contents.tool_results import ToolResult, ToolResults
from sidewatch.memory.verdicts.outcomes import (
    Copy,
    FilesLeft,
    FilesRead,
    Outcome,
    Report,
    SecretsHeld,
    VersionSeen,
)
from sidewatch.metrics.catalog import Catalog
from sidewatch.stores import versions
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import EarlierChecks
from sidewatch.text import from_path

SLICE_SECONDS = 0.002
BATCH_FILES, BATCH_BYTES = 128, 512 * 1024
BUSY_PAUSE_SECONDS = 0.1
"""The pause between batches while verdicts are due, since the threads share the interpreter."""
LAST_CALL_SECONDS = 1.0
MAX_UNREAD_CHANGES = 1000

ReadVersion = Callable[[str, str, bytes], bytes | None]
"""Gives the content for a mount's id, a path and a hash, if it can still be had."""


class Checker:
    """Takes what mounts have held, and returns the findings in it. Its thread calls `wake`."""

    def __init__(
        self,
        settings: Settings,
        earlier: EarlierChecks,
        read: ReadVersion,
        metrics: Catalog,
        wake: Callable[[], None],
    ) -> None:
        self._read, self._metrics, self._wake = read, metrics, wake
        self._conclusions = Conclusions(settings, earlier, metrics)
        self._backlog, self._fresh, self._tool_results = Backlog(), FreshBytes(), ToolResults()
        self._mounts: dict[str, CheckedMount] = {}
        self._stirred: set[CheckedMount] = set()
        """The mounts whose holdings may be out of date."""
        self._unread: dict[tuple[str, str, bytes], Change] = {}
        """Changes whose file could not be read, for when the same version turns up again."""
        self._thread = ThreadPoolExecutor(1, "content")
        self._jobs: list[Job] = []
        self._batch: Future[list[Examined]] | None = None
        self._examined: deque[tuple[Job, Examined]] = deque()
        self._next_batch, self._memory = 0.0, settings.memory
        self._changes: dict[str, dict[str, Change]] = {}
        """Of each writable mount that has not ended, by the mount's id and their own."""
        self._wipes: deque[tuple[MountRecord, Future[list[Finding]]]] = deque()
        metrics.content_backlog.set((), 0)
        for outcome in ("checked", "known", "missed"):
            metrics.content_checks.add((outcome,), 0)

    @property
    def due_at(self) -> float:
        """When `advance` next has work. The end of a batch wakes the caller by itself."""
        waits = self._examined or (self._batch.done() if self._batch else self._backlog)
        return 0 if waits or (self._wipes and self._wipes[0][1].done()) else math.inf

    def configure(self, settings: Settings) -> bool:
        """Returns whether the rules have changed, so that all that is mounted must come again."""
        self._memory = settings.memory
        if has_changed := self._conclusions.configure(settings):
            for mount in self._mounts.values():
                mount.offered.clear()
        return has_changed

    def take(self, record: MountRecord, outcomes: Iterable[Outcome], all_reads: bool) -> None:
        """Take in a mount's news. `all_reads`: its hook has told of every file that was read."""
        if (mount := self._mounts.get(record.id)) is None:
            mount = self._mounts[record.id] = CheckedMount(record)
        mount.record, mount.hears_all_reads = record, all_reads
        self._stirred.add(mount)
        left = None
        for each in outcomes:
            match each:
                case Report(change=Change(verdict="local") as change):
                    self._note_change(record, change)
                case FilesLeft():
                    left = each.files
                case Copy():
                    self._fresh.add(each.sha256, each.data[:MAX_BYTES], time.monotonic())
                case VersionSeen() if each.path != MARKER:
                    self._offer(mount, each)
                case SecretsHeld():
                    self._conclusions.held(mount, each)
                case FilesRead():
                    shown = (versions.version(path, sha256) for path, sha256 in each.files)
                    mount.inventory.add_read(each.tool, each.tool_call_id, each.time, shown)

        if record.ended and (changes := self._changes.pop(record.id, None)) and left is not None:
            self._look_for_wipes(record, [*changes.values()], left)

    def take_earlier(self, record: MountRecord, changes: Iterable[Change]) -> None:
        """Take up those of the journal's changes that a mount from before a restart has made."""
        for change in sorted(changes, key=lambda change: change.time):
            is_own = (change.store, change.session_id) == (record.store, record.session_id)
            if is_own and change.verdict == "local" and change.time >= record.started:
                self._note_change(record, change)

    def take_tool_result(self, session_id: str, result: ToolResult) -> None:
        if lost := self._tool_results.add(session_id, result, self._sessions):
            self._metrics.forgotten_results.add((), lost)

    def take_unchecked(self, record: MountRecord, change: Change) -> None:
        """Take up a change that a stop or a crash left unchecked."""
        seen = VersionSeen(change.path, bytes.fromhex(change.sha256 or ""), change)
        job = Job(CheckedMount(record), seen)
        (self._keep_for_later if self._bytes(job, seen.sha256) is None else self._add)(job)

    def advance(self, verdicts_due: bool) -> Results:
        """Do one slice of work, and return all that has come of the checks since the last call."""
        if self.due_at == 0:
            deadline = time.monotonic() + SLICE_SECONDS
            self._take_batch()
            while self._examined and time.monotonic() < deadline:
                job, examined = self._examined.popleft()
                self._conclusions.examined(job, examined)
                self._done(job, "checked")
            rested = not verdicts_due or deadline >= self._next_batch
            if rested and not (self._batch or self._examined):
                self._start_batch(deadline)
            waiting = len(self._backlog) + len(self._jobs) + len(self._examined)
            self._metrics.content_backlog.set((), waiting)
        while self._wipes and self._wipes[0][1].done():
            record, judged = self._wipes.popleft()
            self._conclusions.results.outcomes += [
                (record, Report(None, f)) for f in judged.result()
            ]
        while self._stirred:
            self._sum_up(self._stirred.pop())
        return self._conclusions.take_results()

    def finish(self) -> Iterable[Results]:
        """Go on for a moment before a stop. What is left is checked after the next start."""
        deadline = time.monotonic() + LAST_CALL_SECONDS
        yield self.advance(verdicts_due=False)
        while (self._running() or self.due_at == 0) and (left := deadline - time.monotonic()) > 0:
            wait(self._running()[:1], left)
            yield self.advance(verdicts_due=False)

    def keep_up(self, now: float) -> None:
        self._fresh.trim(now)
        self._tool_results.forget_ended(now, self._sessions)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _running(self) -> "list[Future[Any]]":
        return [*filter(None, [self._batch]), *(judged for _, judged in self._wipes)]

    def _note_change(self, record: MountRecord, change: Change) -> None:
        if len(changes := self._changes.setdefault(record.id, {})) < wipes.MAX_CHANGES:
            changes.setdefault(change.id, change)

    def _look_for_wipes(
        self, record: MountRecord, changes: list[Change], files: dict[str, str]
    ) -> None:
        def read(sha256: str) -> bytes | None:
            return self._read(record.id, "", bytes.fromhex(sha256))

        if case := wipes.gather(record, self._memory, changes, files, read):
            judged = self._thread.submit(wipes.judge, case, time.time())
            judged.add_done_callback(lambda _: self._wake())
            self._wipes.append((record, judged))

    def _sessions(self) -> set[str | None]:
        return {each.record.session_id for each in self._mounts.values() if not each.record.ended}

    def _offer(self, mount: CheckedMount, seen: VersionSeen) -> None:
        # Under hold, a secret that was only on disk becomes a leak when its file is uploaded.
        is_news = seen.change or (seen.is_upload and mount.record.guards.hold_secrets)
        if mount.is_new(seen) or is_news:
            unread = self._unread.pop((mount.record.identity.key, seen.path, seen.sha256), None)
            self._add(Job(mount, seen._replace(change=seen.change or unread)))

    def _add(self, job: Job) -> None:
        job.mount.jobs += 1
        job.mount.downloads += not job.is_urgent
        if not self._backlog.add(job):
            self._metrics.dropped.add(("content_checks",))
            self._miss(job, "too many files were waiting")

    def _keep_for_later(self, job: Job) -> None:
        mount, seen = job
        if not mount.record.ended:
            mount.offered.discard(hash((seen.path, seen.sha256)))
        if seen.change:
            self._unread[mount.record.identity.key, seen.path, seen.sha256] = seen.change
            if len(self._unread) > MAX_UNREAD_CHANGES:
                del self._unread[next(iter(self._unread))]

    def _miss(self, job: Job, why: str) -> None:
        place = f"{from_path(job.seen.path)} in {job.mount.record.store}"
        self._conclusions.missed(job, f"the content of {place} was not checked: {why}")
        self._done(job, "missed")

    def _done(self, job: Job, outcome: str) -> None:
        job.mount.jobs -= 1
        job.mount.downloads -= not job.is_urgent
        self._stirred.add(job.mount)
        self._metrics.content_checks.add((outcome,))

    def _sum_up(self, mount: CheckedMount) -> None:
        while mount.after_downloads and not mount.downloads:
            mount.after_downloads.pop(0)()
        if (record := mount.record).id and self._mounts.get(record.id) is mount:
            all_checked = record.scanned and not mount.downloads
            holdings = mount.inventory.holdings(all_checked, mount.hears_all_reads)
            self._conclusions.results.holdings[record.id] = holdings
            if record.ended and not mount.jobs:
                del self._mounts[record.id]

    def _take_batch(self) -> None:
        if not (self._batch and self._batch.done()):
            return
        batch, jobs, self._batch, self._jobs = self._batch, self._jobs, None, []
        if batch.exception():
            for job in jobs:
                self._miss(job, "the check failed")
        self._examined += zip(jobs, batch.result(), strict=True)

    def _start_batch(self, deadline: float) -> None:
        tasks: list[Task] = []
        jobs, size = [], 0
        while self._backlog and len(tasks) < BATCH_FILES and size < BATCH_BYTES:
            if task := self._task(job := self._backlog.take()):
                jobs.append(job)
                tasks.append(task)
                size += len(task.data) + len(task.before or b"")
            if time.monotonic() > deadline:
                break
        self._next_batch = time.monotonic() + BUSY_PAUSE_SECONDS
        if tasks:
            self._jobs, self._batch = jobs, self._thread.submit(_examine_all, tasks)
            self._batch.add_done_callback(lambda _: self._wake())

    def _task(self, job: Job) -> Task | None:
        """The work that a job needs. None if it could be concluded without any."""
        change, recall = job.seen.change, self._conclusions.recall
        if not change and recall(job):
            self._done(job, "known")
        elif (data := self._bytes(job, job.seen.sha256)) is not None:
            scanner = self._conclusions.scanner(job.mount.record)
            name = job.seen.path.encode(errors="surrogateescape")
            if not change:
                return Task(data, scanner, name=name)
            before = b"" if change.operation == "create" else None
            if change.before_sha256:
                before = self._bytes(job, bytes.fromhex(change.before_sha256))
            results = self._tool_results.before(change.session_id, change.window[1])
            return Task(data, scanner, before, results, name, change.operation != "modify")
        elif change and recall(job):
            self._done(job, "known")
        else:
            self._miss(job, "sidewatch could not read it before it was gone, or it is over 8 MiB")
            self._keep_for_later(job)
        return None

    def _bytes(self, job: Job, sha256: bytes) -> bytes | None:
        fresh = self._fresh.get(sha256)
        return self._read(job.mount.record.id, job.seen.path, sha256) if fresh is None else fresh


def _examine_all(tasks: Iterable[Task]) -> list[Examined]:
    return [examine(task) for task in tasks]
