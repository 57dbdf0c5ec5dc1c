"""Decide which versions need a check, hand them to a thread, and pass on what it finds.

All of this runs on the memory thread, in short slices and after the verdicts.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from sidewatch.config.settings import Settings
from sidewatch.content import Scanner
from sidewatch.memory.contents.backlog import Job
from sidewatch.memory.contents.conclusions import Conclusions
from sidewatch.memory.contents.examining import Examined, Task, examine
from sidewatch.memory.contents.following import Following
from sidewatch.memory.contents.remembered import Remembered
from sidewatch.memory.journal_writer import JournalWriter
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter

SLICE_SECONDS = 0.002
BATCH_FILES, BATCH_BYTES = 128, 512 * 1024
BUSY_PAUSE_SECONDS = 0.1
"""Between batches while verdicts are due, since the two threads share the interpreter."""
LAST_CALL_SECONDS = 1.0


class ContentChecks:
    def __init__(
        self,
        settings: Settings,
        writer: JournalWriter,
        metrics: Catalog,
        reporter: Reporter,
        wake: Callable[[], None],
    ) -> None:
        self._metrics, self._wake = metrics, wake
        self._remembered = Remembered(writer)
        self._conclusions = Conclusions(settings, writer, self._remembered, metrics, reporter)
        self.following = Following(self._conclusions, writer.journal, metrics)
        self._thread = ThreadPoolExecutor(1, "content")
        self._jobs: list[Job] = []
        self._batch: Future[list[Examined]] | None = None
        self._examined: deque[tuple[Job, Examined]] = deque()
        self._next_batch = 0.0
        self._backlog = self.following.backlog
        metrics.content_backlog.set((), 0)

    @property
    def due_at(self) -> float:
        """The end of a batch wakes the monitor by itself."""
        waits = self._examined or (self._batch.done() if self._batch else self._backlog)
        return 0 if waits else math.inf

    def configure(self, settings: Settings) -> None:
        if self._conclusions.configure(settings):
            self.following.start_over()

    def advance(self, verdicts_due: bool) -> None:
        if self.due_at == 0:
            deadline = time.monotonic() + SLICE_SECONDS
            self._take_batch()
            while self._examined and time.monotonic() < deadline:
                self._conclusions.examined(*self._examined.popleft())
            rested = not verdicts_due or deadline >= self._next_batch
            if rested and not (self._batch or self._examined):
                self._start_batch(deadline)
            self.following.call_those_behind()
            waiting = len(self._backlog) + len(self._jobs) + len(self._examined)
            self._metrics.content_backlog.set((), waiting)
        self._conclusions.update_records()

    def keep_up(self, now: float) -> None:
        self.following.trim(now)
        self._conclusions.reporting.forget_bursts(now)

    def finish(self) -> None:
        """What is left is checked after the next start, or when the store is next mounted."""
        deadline = time.monotonic() + LAST_CALL_SECONDS
        while (self._batch or self.due_at == 0) and (left := deadline - time.monotonic()) > 0:
            wait([self._batch] if self._batch else [], left)
            self.advance(verdicts_due=False)
        self._conclusions.update_records()

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _take_batch(self) -> None:
        if not (self._batch and self._batch.done()):
            return
        batch, jobs, self._batch, self._jobs = self._batch, self._jobs, None, []
        for job in jobs if batch.exception() else ():
            self._conclusions.missed(job, "the check failed")
        self._examined += zip(jobs, batch.result(), strict=True)

    def _start_batch(self, deadline: float) -> None:
        tasks: list[Task] = []
        jobs, size = [], 0
        while self._backlog and len(tasks) < BATCH_FILES and size < BATCH_BYTES:
            job = self._backlog.take()
            if job.held:
                jobs.append(job)
                tasks.append(Task(b"", Scanner()))
            elif task := self._task(job):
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
        change, record = job.change, job.watch.record
        if not change and self._conclusions.recall(job):
            return None
        data = self._bytes(job.sha256)
        if data is None and (data := job.watch.read(job.path, job.sha256)) is None:
            if not (change and self._conclusions.recall(job)):
                self._conclusions.missed(job, "it was gone before it was read, or is over 8 MiB")
                self.following.try_again_later(job)
            return None
        scanner = self._conclusions.scanner(record)
        name = job.path.encode(errors="surrogateescape")
        if not change:
            return Task(data, scanner, name=name)
        before = b"" if change.operation == "create" else None
        if change.before_sha256:
            before = self._bytes(bytes.fromhex(change.before_sha256))
        results = self.following.results.before(change.session_id, change.window[1])
        return Task(data, scanner, before, results, name, change.operation != "modify")

    def _bytes(self, sha256: bytes) -> bytes | None:
        fresh = self.following.fresh.get(sha256)
        return self._remembered.copy(sha256) if fresh is None else fresh


def _examine_all(tasks: Iterable[Task]) -> list[Examined]:
    return [examine(task) for task in tasks]
