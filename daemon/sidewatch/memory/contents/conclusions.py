"""What comes of a check: one finding for each match in a store, and more about the change."""

import time
from functools import partial
from typing import Any

import msgspec
import structlog

from sidewatch import __version__
from sidewatch.config import fingerprints
from sidewatch.config.settings import Settings
from sidewatch.content import SECRET, Scanner
from sidewatch.content.rules import built_in
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Finding, stable_id
from sidewatch.findings.rules import RULES
from sidewatch.findings.rules.content import LOCAL_ONLY
from sidewatch.memory.contents.examining import Examined, Hit
from sidewatch.memory.contents.jobs import CheckedMount, Job
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.grouping import Grouper
from sidewatch.memory.verdicts.outcomes import (
    Amendment,
    Notice,
    Outcome,
    Report,
    SecretsHeld,
    VersionSeen,
)
from sidewatch.metrics.catalog import Catalog
from sidewatch.stores import versions
from sidewatch.stores.checked import Checked, Sighting
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import EarlierChecks
from sidewatch.text import from_path

log = structlog.get_logger()

MAX_ALONE = 40
"""The most findings of one rule that a burst in one mount gives. One more stands for the rest."""
QUIET_SECONDS = 5.0
MAX_NEW_ADDRESSES = 10
MAX_AFTER_DOWNLOADS = 1000


class Results(msgspec.Struct):
    """All that the checks have come up with, for the caller to report and save."""

    outcomes: list[tuple[MountRecord, Outcome]] = []
    holdings: dict[str, versions.Holdings] = {}
    """By the id of the mount."""
    checked: dict[tuple[str, bytes], Checked] = {}
    sightings: dict[str, Sighting] = {}
    replacements: set[str] = set()
    """The hashes of versions that were edited elsewhere, whose copies must outlast the mount."""


class Conclusions:
    """Holds the matches in a version against what earlier checks found. Reports the new ones."""

    def __init__(self, settings: Settings, earlier: EarlierChecks, metrics: Catalog) -> None:
        self._earlier, self._metrics, self._rules = earlier, metrics, ""
        self.results, self._raised = Results(), set[str]()
        self._fingerprints = fingerprints.load(settings)
        self._grouper = Grouper(QUIET_SECONDS, "`sidewatch memory scan` lists them.")
        self.configure(settings)

    def configure(self, settings: Settings) -> bool:
        """Returns whether the same text may now give other findings."""
        self._content = content = settings.content
        try:
            self._fingerprints = fingerprints.load(settings)
        except SidewatchError as error:
            log.warning("key_unreadable", message=f"{error}. The old key stays")
        key, before = self._fingerprints.of(""), self._rules
        self._rules = stable_id(__version__, built_in(), content.rules, content.off, key)
        return self._rules != before

    def scanner(self, mount: MountRecord) -> Scanner:
        return self._content.scanner(mount.store, mount.store_id)

    def take_results(self) -> Results:
        results, self.results, self._raised = self.results, Results(), set()
        return results

    def recall(self, job: Job) -> bool:
        """Conclude a job from an earlier check of its version, if that one still stands."""
        key = _file_id(job), job.seen.sha256
        known = self.results.checked.get(key) or self._earlier.checked(*key)
        if not known or known.rules != self._rules_for(job.mount.record):
            return False
        if stands := all(map(self._has_finding, known.finding_ids)):
            _add_to_inventory(job, known)
        return stands

    def examined(self, job: Job, examined: Examined) -> None:
        """Conclude a job from its check.

        A secret or an address is new to a store only if the rest of it, which may be behind in
        line, lacks it. So what depends on that waits for the mount's downloads.
        """
        mount, change = job.mount, job.seen.change
        may_wait = mount.downloads and change and len(mount.after_downloads) < MAX_AFTER_DOWNLOADS
        if may_wait and any(self._is_written_again(job, hit) for hit in examined.hits):
            mount.after_downloads.append(partial(self._note_hits, job, examined.hits))
        else:
            self._note_hits(job, examined.hits)
        if may_wait and any(examined.addresses.values()):
            mount.after_downloads.append(partial(self._note_addresses, job, examined.addresses))
        else:
            self._note_addresses(job, examined.addresses)
        if change and examined.change_fields:
            self._add(mount, Amendment(change.id, examined.change_fields))
            if "origins" in examined.change_fields:
                self._metrics.copied_changes.add((mount.record.store,))

    def missed(self, job: Job, message: str) -> None:
        self._add(job.mount, Notice("content_unchecked", message))
        job.mount.inventory.has_unchecked = True
        _add_to_inventory(job, Checked(time.time(), "", ()))

    def held(self, mount: CheckedMount, held: SecretsHeld) -> None:
        """Report the secrets that the hook has kept from the server."""
        job = Job(mount, VersionSeen(held.path, b""))
        for secret in held.secrets:
            self._report(job, Hit(SECRET, *secret), held.call)

    def _note_hits(self, job: Job, hits: list[Hit]) -> None:
        sightings = [self._report(job, hit, {}) for hit in hits]
        found = dict.fromkeys(each.finding_id for each in sightings if each.finding_id)
        checked = Checked(time.time(), self._rules_for(job.mount.record), tuple(found))
        if not job.is_urgent and self._earlier.knows_file(_file_id(job)):
            self.results.replacements.add(job.seen.sha256.hex())
        if not any(each.held for each in sightings):  # Or check again if it reaches the server.
            self.results.checked[_file_id(job), job.seen.sha256] = checked
        _add_to_inventory(job, checked)

    def _report(self, job: Job, hit: Hit, call: dict[str, Any]) -> Sighting:
        """Raise the finding for one match, unless one stands for it. Returns what stands for it."""
        key, on_server = self._key(job, hit), _is_on_server(job)
        known, is_back = self._sighting(key), self._is_written_again(job, hit)
        if known and not is_back and not (known.held and on_server):
            return known
        is_local = hit.rule == SECRET and hit.sure and not on_server
        # Such a finding says that the server never had it, so a leak needs another.
        finding_id = stable_id(key, "held") if is_local else key
        # A finding with this id may be about an earlier time that the text was there.
        if is_back or (known and self._has_finding(finding_id)):
            finding_id = stable_id(finding_id, _session(job))
        if not self._has_finding(finding_id):
            finding = _finding(job, hit, finding_id, self._fingerprints.of(hit.digest), call)
            kind = job.mount.record.id, finding.rule, finding.severity, finding.held
            finding = self._grouper.add(kind, [finding], MAX_ALONE, time.monotonic()) or finding
            self._raised.add(finding_id := finding.id)
            self._add(job.mount, Report(finding=finding))
        sighting = self.results.sightings[key] = Sighting(finding_id, is_local, _session(job))
        return sighting

    def _is_written_again(self, job: Job, hit: Hit) -> bool:
        """True if a later session wrote a secret that was reported and that its store had lost."""
        is_written = job.seen.change or not job.seen.sha256
        if hit.rule != SECRET or not (hit.is_new and is_written):
            return False
        known = self._sighting(self._key(job, hit))
        is_earlier = known is not None and known.session != _session(job)
        return bool(known and is_earlier and known.finding_id not in job.mount.finding_ids)

    def _note_addresses(self, job: Job, addresses: dict[str, tuple[int, int] | None]) -> None:
        record, new = job.mount.record, []
        for address, place in addresses.items():
            key = self._fingerprints.of(f"{record.identity.key} {address}")
            if place and not self._sighting(key):
                new.append(place)
            self.results.sightings[key] = Sighting()
        if (change := job.seen.change) and new:
            self._add(job.mount, Amendment(change.id, {"new_addresses": new[:MAX_NEW_ADDRESSES]}))
            self._metrics.new_addresses.add((record.store,), len(new))

    def _add(self, mount: CheckedMount, outcome: Outcome) -> None:
        self.results.outcomes.append((mount.record, outcome))

    def _key(self, job: Job, hit: Hit) -> str:
        """Stands for one match in one store."""
        return stable_id(job.mount.record.identity.key, self._fingerprints.of(hit.digest))

    def _sighting(self, key: str) -> Sighting | None:
        """One whose finding has aged out is forgotten with it, so that it is reported anew."""
        found = self.results.sightings.get(key) or self._earlier.sighting(key)
        is_stale = found and found.finding_id and not self._has_finding(found.finding_id)
        return None if is_stale else found

    def _has_finding(self, finding_id: str) -> bool:
        return finding_id in self._raised or self._earlier.has_finding(finding_id)

    def _rules_for(self, mount: MountRecord) -> str:
        """Stands for the rules of one store. Settings choose them by its name, which can change."""
        return stable_id(self._rules, mount.store)


def _add_to_inventory(job: Job, checked: Checked) -> None:
    """Add the version to those that its mount has held."""
    version = versions.version(from_path(job.seen.path), job.seen.sha256)
    job.mount.inventory.add(version, checked.time, checked.finding_ids)
    job.mount.finding_ids.update(checked.finding_ids)


def _file_id(job: Job) -> str:
    return stable_id(job.mount.record.identity.key, job.seen.path)


def _session(job: Job) -> str:
    return job.mount.record.session_id or job.mount.record.id


def _is_on_server(job: Job) -> bool:
    """With no guard, the next sync takes whatever is in a store that may be written."""
    change, is_guarded = job.seen.change, job.mount.record.guards.hold_secrets
    return job.seen.on_server or bool(change and change.verdict == "local" and not is_guarded)


def _finding(job: Job, hit: Hit, key: str, fingerprint: str, call: dict[str, Any]) -> Finding:
    record, (path, sha256, change, *_) = job.mount.record, job.seen
    fields, outcome, on_server = (
        dict(call),
        " sidewatch did not see who wrote it.",
        _is_on_server(job),
    )
    if change and hit.is_new:
        fields = {"change_id": change.id, "operation": change.operation, "writer": change.writer}
        fields |= {"before_sha256": change.before_sha256, **messages.calls_named_by(change)}
        # A change that could not be read in its own mount is checked in a later session's.
        record, outcome = msgspec.structs.replace(record, session_id=change.session_id), ""
        if change.verdict == "bypass":
            fields["reason"], outcome = LOCAL_ONLY, " It is in the local copy only."
    if hit.source:
        fields |= {"origin_tool": hit.source.tool, "origin_call_id": hit.source.tool_call_id}
    is_guarded = record.guards.hold_secrets and change and change.verdict == "local"
    if held := not sha256 or bool(is_guarded and hit.sure and hit.is_new and not on_server):
        outcome = " A guard keeps it from the server."
    rule, part = RULES[hit.rule], f"Line {hit.line}" if hit.line else "The name"
    return messages.finding(
        record,
        rule if hit.sure and on_server else rule.as_ticket(),
        {"outcome": outcome, "part": part, "holds": "holds" if hit.sure else "may hold"},
        time.time(),
        id=key,
        path=from_path(path),
        line=hit.line or None,
        kind=hit.kind,
        fingerprint=fingerprint,
        held=held or None,
        after_sha256=sha256.hex() or None,
        **fields,
    )
