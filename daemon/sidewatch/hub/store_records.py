"""Put senders' mounts, changes, copies and findings about stores into the hub's memory.db."""

import hashlib
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from sidewatch.findings.records import Change, Finding, Link, LinkedCall, stable_id
from sidewatch.findings.rules.read_only import COVERAGE_GAP
from sidewatch.hub.contents import Contents
from sidewatch.hub.ids import Ids
from sidewatch.hub.parcel import MAX_OPEN
from sidewatch.journal.memory import MemoryJournal
from sidewatch.journal.senders import KnownSender
from sidewatch.memory.verdicts import messages
from sidewatch.stores.checked import Sighting
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.saving import Table, Update

T = TypeVar("T", Finding, Change)

_FIXED = ("time", "rule", "severity", "store", "path", "operation", "host", "withdrawn")
"""A later version of a record cannot change these."""
_KEPT_DIGITS = 16


class StoreRecords:
    """The records of one commit, as they are gathered."""

    def __init__(self, journal: MemoryJournal, hub: str, now: float) -> None:
        self.update = Update()
        self.links: dict[str, Link] = {}
        """The link of each change, by the change's id. Links are saved in spans.db."""
        self.grown: list[tuple[Finding, int]] = []
        """Each finding that stands for many files, with how many of them are new."""
        self._journal, self._hub, self._now = journal, hub, now

    def add(self, contents: Contents, sender: KnownSender, ids: Ids) -> None:
        copies = contents.parcel.copies
        for finding in contents.findings:
            if not is_about_spans(finding):
                self._add_finding(translated(finding, ids), copies)
        mounts = self._open_mounts(sender) if contents.changes else []
        mounts += [self._add_mount(mount, sender, ids) for mount in contents.mounts]
        by_place = {(mount.store, mount.session_id): mount for mount in mounts}
        for change in contents.changes:
            mount = by_place.get((change.store, change.session_id))
            self._add_change(translated(change, ids), copies, mount)

    def end_mounts(self, sender: KnownSender) -> list[MountRecord]:
        """End the mounts that a sender has left open, and return them."""
        mounts = [replace(mount, ended=sender.heard) for mount in self._open_mounts(sender)]
        self.update.mounts.update((mount.id, mount) for mount in mounts)
        sender.mounts = set()
        return mounts

    def add_gaps(self, sender: KnownSender, mounts: list[MountRecord]) -> None:
        """Report a silent sender: for each read_only store, or else once for the session."""
        places = [(m.session_id, m.store, m.store_id) for m in mounts if m.access == "read_only"]
        sessions = {*sender.sessions.values(), *(mount.session_id for mount in mounts)}
        others = [(each, None, None) for each in sessions - {place[0] for place in places}]
        traces = {session: trace_id for trace_id, session in sender.sessions.items()}
        for session, store, store_id in (*places, *others):
            words = {
                "what": f"The sandbox {sender.host}",
                "cause": f"went silent while session {session} had {store or 'its stores'}",
            }
            finding = COVERAGE_GAP.finding(
                words,
                id=stable_id(sender.id, session, store),
                time=self._now,
                host=sender.host,
                session_id=session,
                trace_id=traces.get(session or ""),
                store=store,
                store_id=store_id,
                reason="sandbox_silent",
            )
            self._add_new(finding)

    def _add_finding(self, finding: Finding, copies: dict[str, bytes]) -> None:
        known = self.update.findings.get(finding.id) or self._journal.finding(finding.id)
        if not known and finding.fingerprint and self._is_repeat(finding):
            return
        finding = self._with_copies(finding, copies)
        self.update.cited.update(filter(None, (finding.before_sha256, finding.after_sha256)))
        if known:
            self._amend("findings", finding)
        else:
            # Alerts look back from now, and the sandbox's clock or an outage must not hide it.
            self._add_new(replace(finding, time=self._now, withdrawn=None))
        counted = (known.files or 0) if known else 0
        if finding.paths and (finding.files or 0) > counted:
            self.grown.append((replace(finding, time=self._now), (finding.files or 0) - counted))

    def _add_new(self, finding: Finding) -> None:
        if not self._journal.has_finding(finding.id):
            self.update.findings.setdefault(finding.id, finding)

    def _is_repeat(self, finding: Finding) -> bool:
        """Whether this match, in a file that the sandbox only downloaded, has been reported.

        Every sandbox that mounts the store finds it. All that an alert says has to be the same.
        """
        place = finding.store, finding.store_id, finding.path, finding.fingerprint
        key = stable_id(*place, finding.rule, finding.kind, finding.severity, finding.held)
        first = self._first_report(key)
        if first and (first in self.update.findings or self._journal.has_finding(first)):
            if not (finding.change_id or finding.held):
                self.update.sightings[finding.id] = Sighting(first)
                return True
        else:
            self.update.sightings[key] = Sighting(finding.id)
        return False

    def _first_report(self, key: str) -> str | None:
        sighting = self.update.sightings.get(key) or self._journal.checks.sighting(key)
        return sighting.finding_id if sighting else None

    def _add_mount(self, mount: MountRecord, sender: KnownSender, ids: Ids) -> MountRecord:
        flagged = {
            version: tuple(self._first_report(each) or each for each in map(ids.record, findings))
            for version, findings in mount.holdings.flagged.items()
        }
        mount = replace(
            mount,
            id=ids.record(mount.id),
            hub=self._hub,
            started=min(mount.started, self._now),
            updated=self._now,
            ended=min(mount.ended, self._now) if mount.ended else None,
            holdings=replace(mount.holdings, flagged=flagged),
            # These would be taken for folders, users and processes of the hub's machine.
            root_identity=None,
            folder_identity=None,
            worker=None,
            worker_uid=None,
            hook_process=None,
            is_canary=False,
        )
        sender.mounts.discard(mount.id)
        if not mount.ended and len(sender.mounts) < MAX_OPEN:
            sender.mounts.add(mount.id)
        elif not mount.ended:
            mount.ended = self._now
        self.update.mounts[mount.id] = mount
        return mount

    def _add_change(
        self, change: Change, copies: dict[str, bytes], mount: MountRecord | None
    ) -> None:
        change = self._with_copies(change, copies)
        if change.finding_id:
            change = replace(
                change, finding_id=self._first_report(change.finding_id) or change.finding_id
            )
        if link := _link_of(change):
            self.links[change.id] = link
        if change.id in self.update.changes or self._journal.change(change.id):
            self._amend("changes", change)
            return
        self.update.changes[change.id] = replace(change, time=min(change.time, self._now))
        if mount and change.verdict == "local" and not change.expected:
            self._check_first_write(mount)

    def _check_first_write(self, mount: MountRecord) -> None:
        """Raise the ticket that only the hub can, as a sandbox knows no earlier mount."""
        is_news = mount.attached_as == "read_write" and not mount.mismatch_reported
        if is_news and self._journal.was_only_read_only(mount.store_id, self.update):
            self._add_new(messages.first_write_finding(mount, self._now))

    def _open_mounts(self, sender: KnownSender) -> list[MountRecord]:
        found = (self.update.mounts.get(key) or self._journal.mount(key) for key in sender.mounts)
        return [mount for mount in found if mount]

    def _with_copies(self, record: T, copies: dict[str, bytes]) -> T:
        """Keep a record's copies, and return it with the hashes that they are kept under.

        A masked copy cannot be checked against the file's hash. It is kept under one that begins
        like the file's and goes on as its own, so that nobody can put another text in its place.
        """
        hashes: dict[str, Any] = {}
        for field in ("before_sha256", "after_sha256" if isinstance(record, Finding) else "sha256"):
            sha256 = getattr(record, field)
            if (data := copies.get(sha256)) is not None:
                hashes[field] = (
                    sha256[:_KEPT_DIGITS] + hashlib.sha256(data).hexdigest()[_KEPT_DIGITS:]
                )
                self.update.contents[bytes.fromhex(hashes[field])] = record.store or "", data
        return replace(record, **hashes)

    def _amend(self, table: Table, record: Finding | Change) -> None:
        fields = {k: v for k, v in msgspec.to_builtins(record).items() if k not in _FIXED}
        self.update.amendments.setdefault((table, record.id), {}).update(fields)


def is_about_spans(finding: Finding) -> bool:
    """Whether a finding belongs in spans.db, beside the run that it is about."""
    return finding.store is None and finding.rule != COVERAGE_GAP.name


def translated(record: T, ids: Ids) -> T:
    """Return a finding or a change with the ids that the hub keeps it under."""
    fields: dict[str, Any] = {
        name: ids.record(own_id)
        for name in ("id", "change_id", "finding_id")
        if (own_id := getattr(record, name, None))
    }
    if isinstance(record, Finding):  # Its message may give a command with its id.
        fields["message"] = record.message.replace(record.id, fields["id"])
    calls = tuple(replace(call, trace_id=ids.trace(call.trace_id)) for call in record.candidates)
    trace_id = record.trace_id and ids.trace(record.trace_id)
    return replace(record, **fields, trace_id=trace_id, candidates=calls)


def _link_of(change: Change) -> Link | None:
    """Return the link that the sandbox had put into a change."""
    if change.link == "tool_call" and change.tool and change.trace_id and change.span_id:
        call = LinkedCall(**{name: getattr(change, name) for name in LinkedCall.__struct_fields__})
        return Link(kind="tool_call", calls=(call,))
    if change.link and change.candidates:
        kind: Any = "background" if change.link == "background" else "overlap"
        return Link(kind=kind, calls=change.candidates)
    return None
