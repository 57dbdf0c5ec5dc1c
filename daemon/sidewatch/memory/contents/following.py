"""Follow the mounts and their hooks, and make a job of each version that is new to a mount."""

import time
import weakref

import msgspec

from sidewatch.findings.records import Change
from sidewatch.memory.contents.backlog import Backlog, FreshBytes, Job
from sidewatch.memory.contents.conclusions import Conclusions
from sidewatch.memory.contents.examining import MAX_BYTES
from sidewatch.memory.contents.tool_results import ToolResult, ToolResults
from sidewatch.memory.contents.watch import Watch, version
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.verdicts.hook_evidence import Held, HookEvidence, Reading
from sidewatch.metrics.catalog import Catalog
from sidewatch.stores.files import MARKER
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import StoreJournal

MAX_UNREAD_CHANGES = 1000


class Following:
    def __init__(self, conclusions: Conclusions, journal: StoreJournal, metrics: Catalog) -> None:
        self.backlog, self.fresh, self.results = Backlog(), FreshBytes(), ToolResults()
        self._conclusions, self._metrics = conclusions, metrics
        self._watches: weakref.WeakKeyDictionary[object, Watch] = weakref.WeakKeyDictionary()
        self._listed: weakref.WeakSet[Mount] = weakref.WeakSet()
        self._behind: weakref.WeakSet[Mount] = weakref.WeakSet()
        self._changes: dict[str, list[tuple[str, Change]]] = {}
        """By mount, until it is next seen."""
        self._unread: dict[tuple[str, str, bytes], Change] = {}
        """Changes whose file could not be read, for when the same version turns up again."""
        self._resume(journal)

    def saw_bytes(self, sha256: bytes, data: bytes) -> None:
        self.fresh.add(sha256, data[:MAX_BYTES], time.monotonic())

    def saw_change(self, record: MountRecord, path: str, change: Change) -> None:
        if change.sha256 and path != MARKER:
            self._changes.setdefault(record.id, []).append((path, change))

    def saw_result(
        self, session_id: str, tool: str, call_id: str, at: float, hashes: bytes
    ) -> None:
        # The time of a tool that the service runs is from its clock, which may be ahead.
        result = ToolResult(tool, call_id, min(at, time.time()), hashes)
        if lost := self.results.add(session_id, result, self._mounted):
            self._metrics.forgotten_results.add((), lost)

    def saw_mount(self, mount: Mount) -> None:
        """Call after its changes were passed on, and while `unsaved` still names its paths."""
        record = mount.record
        if record.is_canary:
            return
        if (watch := self._watches.get(mount)) is None:
            watch = self._watches[mount] = Watch(record, mount.hook, mount)
        watch.hook = mount.hook
        self._offer_changes(watch)
        if mount.floods.holds:  # Some of its changes have yet to be passed on.
            return
        if record.ended or not (watch.is_behind and self.backlog):
            self._offer_files(watch, mount)
        self._take_news(watch)

    def saw_only_hook(self, subject: object, record: MountRecord, hook: HookEvidence) -> None:
        """`subject` stands for a mount whose folder sidewatch does not have."""
        if (watch := self._watches.get(subject)) is None:
            watch = self._watches[subject] = Watch(record, hook)
        self._offer_changes(watch)
        self._take_news(watch)

    def call_those_behind(self) -> None:
        """The first may take all the room, so each stays behind until its files are in."""
        for mount in () if self.backlog else self._behind:
            mount.wake()

    def start_over(self) -> None:
        """The rules have changed, so all that is mounted is to be checked again."""
        self._listed.clear()
        for watch in self._watches.values():
            watch.forget_all()

    def try_again_later(self, job: Job) -> None:
        if not job.watch.record.ended:
            job.watch.forget(job.path, job.sha256)
        if job.change:
            self._unread[job.watch.record.identity.key, job.path, job.sha256] = job.change
            if len(self._unread) > MAX_UNREAD_CHANGES:
                del self._unread[next(iter(self._unread))]

    def trim(self, now: float) -> None:
        self.fresh.trim(now)
        self.results.forget_ended(now, self._mounted)

    def _mounted(self) -> set[str | None]:
        return {w.record.session_id for w in self._watches.values() if not w.record.ended}

    def _resume(self, journal: StoreJournal) -> None:
        """Take up the changes that a stop or a crash left unchecked."""
        for change in journal.latest_changes(MAX_UNREAD_CHANGES):
            if not change.sha256 or change.added is not None or change.path == MARKER:
                continue
            if mount := journal.last_mount(change.store):
                ids = {"session_id": change.session_id, "store_id": change.store_id}
                watch = Watch(msgspec.structs.replace(mount, **ids), HookEvidence())
                watch.keeps_record = False
                job = Job(watch, change.path, bytes.fromhex(change.sha256), change)
                has_copy = journal.content(change.sha256) is not None
                (self._add if has_copy else self.try_again_later)(job)

    def _offer_files(self, watch: Watch, mount: Mount) -> None:
        state = mount.state
        paths = state.unsaved if mount in self._listed and not watch.is_behind else state.entries
        self._listed.add(mount)
        self._behind.discard(mount)
        watch.is_behind = False
        for path in paths:
            if self.backlog.is_crowded and not watch.record.ended:
                watch.is_behind = True
                self._behind.add(mount)
                return
            if (entry := state.present(path)) and entry.kind == "file" and entry.sha256:
                self._offer_if_new(watch, path, entry.sha256)

    def _offer_changes(self, watch: Watch) -> None:
        for path, change in self._changes.pop(watch.record.id, ()):
            sha256 = bytes.fromhex(change.sha256 or "")
            watch.is_new(path, sha256)
            self._add(Job(watch, path, sha256, change))

    def _offer_if_new(self, watch: Watch, path: str, sha256: bytes) -> None:
        if path != MARKER and watch.is_new(path, sha256):
            change = self._unread.pop((watch.record.identity.key, path, sha256), None)
            self._add(Job(watch, path, sha256, change))

    def _take_news(self, watch: Watch) -> None:
        hook = watch.hook
        news, hook.news = hook.news, []
        for each in news:
            if isinstance(each, Reading):
                shown = (version(path, sha256) for path, sha256 in each.files)
                watch.inventory.add_read(each.tool, each.tool_call_id, each.time, shown)
            elif watch.is_settling(each.path) or watch.awaits(each):
                # Its change, which names the call, comes first.
                hook.news.append(each)
            elif isinstance(each, Held):
                self._add(Job(watch, each.path, b"", held=each))
            elif watch.is_new(each.path, each.sha256) or watch.record.guards.hold_secrets:
                self._add(Job(watch, each.path, each.sha256, uploaded=True))
        if watch.record.ended:  # It may have gone before all of it was read.
            for path, sha256 in hook.manifest.versions():
                self._offer_if_new(watch, path, sha256)
        self._conclusions.stirred.add(watch)

    def _add(self, job: Job) -> None:
        job.watch.downloads += not job.is_urgent
        if not self.backlog.add(job):
            self._metrics.dropped.add(("content_checks",))
            self._conclusions.missed(job, "too many files were waiting")
