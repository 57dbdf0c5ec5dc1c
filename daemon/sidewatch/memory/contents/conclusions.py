"""What comes of a job: findings, more about its change, and a line in its mount's record."""

import time
from collections import deque

from sidewatch import __version__
from sidewatch.config import fingerprints
from sidewatch.config.settings import Settings
from sidewatch.content import SECRET, Scanner
from sidewatch.content.rules import built_in
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import stable_id
from sidewatch.memory.contents.backlog import Job
from sidewatch.memory.contents.examining import Examined, Hit
from sidewatch.memory.contents.remembered import Remembered
from sidewatch.memory.contents.reporting import Place, Reporting
from sidewatch.memory.contents.watch import Watch, version
from sidewatch.memory.journal_writer import JournalWriter
from sidewatch.memory.verdicts.hook_evidence import Held
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter
from sidewatch.stores.checked import Checked, Sighting
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import from_path

MAX_NEW_ADDRESSES = 10
MAX_WAITING_FOR_DOWNLOADS = 1000

_Addresses = dict[str, tuple[int, int] | None]


class Conclusions:
    def __init__(
        self,
        settings: Settings,
        writer: JournalWriter,
        remembered: Remembered,
        metrics: Catalog,
        reporter: Reporter,
    ) -> None:
        self._writer, self._remembered = writer, remembered
        self._metrics, self._reporter = metrics, reporter
        self.reporting = Reporting(writer, remembered, fingerprints.load(settings))
        self.stirred: set[Watch] = set()
        """Those whose records may be out of date."""
        self._addresses: deque[tuple[Job, _Addresses]] = deque()
        self._rewrites: deque[tuple[Job, Examined]] = deque()
        """Changes with a known secret, which is new again only if no download has it."""
        self._rules = ""
        self.configure(settings)
        for outcome in ("checked", "known", "missed"):
            metrics.content_checks.add((outcome,), 0)

    def configure(self, settings: Settings) -> bool:
        """Returns whether the same text may now give other findings."""
        self._content = content = settings.content
        try:
            self.reporting.fingerprints = fingerprints.load(settings)
        except SidewatchError as error:
            self._reporter.notice("key_unreadable", f"{error}. The old key stays")
        key, before = self.reporting.fingerprints.of(""), self._rules
        self._rules = stable_id(__version__, built_in(), content.rules, content.off, key)
        return self._rules != before

    def scanner(self, mount: MountRecord) -> Scanner:
        return self._content.scanner(mount.store, mount.store_id)

    def recall(self, job: Job) -> bool:
        """Conclude the job from an earlier check of its version, if that one still stands."""
        record = job.watch.record
        known = self._remembered.checked(record, job.path, job.sha256)
        if not known or known.rules != self._rules_for(record):
            return False
        if stands := all(map(self._writer.has_finding, known.finding_ids)):
            self._done(job, "known", known)
        return stands

    def examined(self, job: Job, examined: Examined) -> None:
        if job.held:
            self._held(job.watch, job.held)
        elif (
            job.watch.has_downloads
            and len(self._rewrites) < MAX_WAITING_FOR_DOWNLOADS
            and self.reporting.may_be_written_again(_place(job), examined.hits)
        ):
            self._rewrites.append((job, examined))
        else:
            self._conclude(job, examined)

    def _conclude(self, job: Job, examined: Examined) -> None:
        record, change, remembered = job.watch.record, job.change, self._remembered
        sightings = self.reporting.report(_place(job), examined.hits)
        found = tuple(each.finding_id for each in sightings if each.finding_id)
        checked = Checked(time.time(), self._rules_for(record), found)
        if not job.is_urgent and remembered.knows_file(record, job.path):
            # It was edited elsewhere, so only a copy can tell later which lines it kept.
            remembered.keep_copy(job.sha256)
        if not any(each.held for each in sightings):  # Or check again if it reaches the server.
            remembered.note_checked(record, job.path, job.sha256, checked)
        if change and examined.change_fields:
            self._writer.amend("changes", change.id, **examined.change_fields)
            if "origins" in examined.change_fields:
                self._metrics.copied_changes.add((record.store,))
        if any(examined.addresses.values()):
            self._addresses.append((job, examined.addresses))
        else:
            self._note_addresses(job, examined.addresses)
        self._done(job, "checked", checked)

    def missed(self, job: Job, why: str) -> None:
        if job.held:
            self._held(job.watch, job.held)
            return
        store = job.watch.record.store
        message = f"the content of {from_path(job.path)} in {store} was not checked: {why}"
        self._reporter.notice("content_unchecked", message, store, store=store)
        job.watch.inventory.has_unchecked = True
        self._done(job, "missed", Checked(time.time(), "", ()))

    def _held(self, watch: Watch, held: Held) -> None:
        call = {"tool": held.tool, "tool_call_id": held.tool_call_id, "link": "tool_call"}
        place = Place(watch.record, held.path, None, guarded=True, call=call if held.tool else {})
        place = place._replace(present=watch.finding_ids)
        self.reporting.report(place, [Hit(SECRET, *each) for each in held.secrets])

    def update_records(self) -> None:
        for _ in range(len(self._rewrites)):
            job, examined = self._rewrites.popleft()
            if job.watch.has_downloads:
                self._rewrites.append((job, examined))
            else:
                self._conclude(job, examined)
        for watch in self.stirred:
            if watch.update_record() and not watch.holds_findings:
                self._writer.note(watch.record)
        self.stirred.clear()

    def _done(self, job: Job, outcome: str, checked: Checked) -> None:
        watch = job.watch
        watch.downloads -= not job.is_urgent
        watch.inventory.add(version(job.path, job.sha256), checked.time, checked.finding_ids)
        watch.finding_ids.update(checked.finding_ids)
        self.stirred.add(watch)
        self._metrics.content_checks.add((outcome,))
        # An address is new only if the rest of the store, which may be behind in line, lacks it.
        waiting = self._addresses
        while waiting and (
            not waiting[0][0].watch.has_downloads or len(waiting) > MAX_WAITING_FOR_DOWNLOADS
        ):
            self._note_addresses(*waiting.popleft())

    def _note_addresses(self, job: Job, addresses: _Addresses) -> None:
        record, new = job.watch.record, []
        for address, place in addresses.items():
            key = self.reporting.fingerprints.of(f"{record.identity.key} {address}")
            if place and not self._remembered.sighting(key):
                new.append(place)
            self._remembered.note_sighting(key, Sighting())
        if job.change and new:
            self._writer.amend("changes", job.change.id, new_addresses=new[:MAX_NEW_ADDRESSES])
            self._metrics.new_addresses.add((record.store,), len(new))

    def _rules_for(self, mount: MountRecord) -> str:
        """Settings choose rules by the folder's name, which can change."""
        return stable_id(self._rules, mount.store)


def _place(job: Job) -> Place:
    record, change = job.watch.record, job.change
    on_server = job.uploaded or job.watch.hook.is_on_server(job.path, job.sha256)
    on_server |= bool(change and change.uploaded)
    is_local = change is not None and change.verdict == "local"
    guarded = record.guards.hold_secrets and is_local and not on_server
    # With no guard, the next sync takes whatever is in a store that may be written.
    was_downloaded = not change and not job.watch.is_bypass(job.path, job.sha256)
    on_server |= not record.guards.hold_secrets and (is_local or was_downloaded)
    present = job.watch.finding_ids if change else None
    return Place(record, job.path, job.sha256, change, on_server, guarded, present=present)
