"""Turn matches into findings: one for each match in a store, and a few for a flood of them."""

import time
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import msgspec

from sidewatch.config.fingerprints import Fingerprints
from sidewatch.content import SECRET
from sidewatch.findings.records import Change, Finding, stable_id
from sidewatch.findings.rules import RULES
from sidewatch.findings.rules.content import LOCAL_ONLY
from sidewatch.memory.contents.examining import Hit
from sidewatch.memory.contents.remembered import Remembered
from sidewatch.memory.journal_writer import JournalWriter
from sidewatch.memory.verdicts import messages
from sidewatch.stores.checked import Sighting
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import from_path, plural

MAX_OF_A_FILE = 10
MAX_OF_A_BURST = 40
"""Findings of one rule in one mount. One more stands for the rest."""
QUIET_SECONDS, LONGEST_BURST_SECONDS = 5.0, 60.0


class Place(NamedTuple):
    """A version of a file, and how it came to be there."""

    mount: MountRecord
    path: str
    sha256: bytes | None
    """None for an upload that left no file."""
    change: Change | None = None
    on_server: bool = False
    guarded: bool = False
    """The hook keeps a new, sure secret in it from the server."""
    call: dict[str, Any] = {}
    """Fields that name the tool call, where there is no change to link it by."""
    present: Container[str] | None = None
    """Of a version that the session wrote: the findings whose text its mount has held before."""

    @property
    def session(self) -> str:
        return self.mount.session_id or self.mount.id


class _Burst:
    def __init__(self, now: float) -> None:
        self.began = self.last = now
        self.findings = self.further = 0
        self.summary: Finding | None = None
        self.paths: set[str] = set()

    def is_over(self, now: float) -> bool:
        return now > min(self.last + QUIET_SECONDS, self.began + LONGEST_BURST_SECONDS)


class Reporting:
    def __init__(self, writer: JournalWriter, remembered: Remembered, key: Fingerprints) -> None:
        self.fingerprints = key
        self._writer, self._remembered = writer, remembered
        self._bursts: dict[tuple[str, str, str, bool], _Burst] = {}

    def report(self, place: Place, hits: Iterable[Hit]) -> list[Sighting]:
        """Returns what stands for the matches now, each once."""
        now, in_file = time.monotonic(), Counter[str]()
        sightings: dict[Sighting, None] = {}
        for hit in hits:
            fingerprint, key = self._identify(place, hit)
            known = self._remembered.sighting(key)
            sighting = known or Sighting()
            is_back = bool(known and _is_written_again(place, hit, known))
            if not known or is_back or (known.held and place.on_server):
                held = place.guarded and hit.sure and hit.is_new
                is_local = hit.rule == SECRET and hit.sure and not place.on_server
                # Such a finding says that the server never had it, so a leak needs another.
                finding_id = stable_id(key, "held") if held or is_local else key
                # A finding with this id may be about an earlier time that the text was there.
                if is_back or (known and self._writer.has_finding(finding_id)):
                    finding_id = stable_id(finding_id, place.session)
                if not self._writer.has_finding(finding_id):
                    in_file[hit.rule] += 1
                    finding = _finding(place, hit, finding_id, fingerprint, held)
                    finding_id = self._raise(finding, in_file[hit.rule], now)
                sighting = Sighting(finding_id, held or is_local, place.session)
            if sighting is not known:
                self._remembered.note_sighting(key, sighting)
            sightings[sighting] = None
        return list(sightings)

    def may_be_written_again(self, place: Place, hits: Iterable[Hit]) -> bool:
        """True if a secret of an earlier session is in nothing else that was checked so far."""
        for hit in hits:
            known = self._remembered.sighting(self._identify(place, hit)[1])
            if known and _is_written_again(place, hit, known):
                return True
        return False

    def _identify(self, place: Place, hit: Hit) -> tuple[str, str]:
        """The match's fingerprint, and its key in this store."""
        fingerprint = self.fingerprints.of(hit.digest)
        return fingerprint, stable_id(place.mount.identity.key, fingerprint)

    def forget_bursts(self, now: float) -> None:
        self._bursts = {key: each for key, each in self._bursts.items() if not each.is_over(now)}

    def _raise(self, finding: Finding, in_file: int, now: float) -> str:
        """Returns the id of the finding that reports it."""
        where = f"{finding.store} {finding.session_id}"
        kind = where, finding.rule, finding.severity, bool(finding.held)
        if kind not in self._bursts or self._bursts[kind].is_over(now):
            self._bursts[kind] = _Burst(now)
        burst = self._bursts[kind]
        burst.last = now
        if in_file <= MAX_OF_A_FILE and burst.findings < MAX_OF_A_BURST:
            burst.findings += 1
            self._writer.raise_finding(finding)
            return finding.id
        burst.further += 1
        burst.paths.add(finding.path or "")
        if burst.summary is None:
            message = f"{finding.message} More follow, too many for a finding each."
            burst.summary = msgspec.structs.replace(finding, message=message, files=1)
            self._writer.raise_finding(burst.summary)
        elif burst.further > 1:
            self._amend_summary(burst, burst.summary)
        return burst.summary.id

    def _amend_summary(self, burst: _Burst, summary: Finding) -> None:
        files = len(burst.paths)
        message = (
            f"{summary.message} With this one there are {burst.further:,}, in"
            f" {plural(files, 'file')}; `sidewatch memory scan` lists them."
        )
        self._writer.amend("findings", summary.id, message=message, files=files)


def _is_written_again(place: Place, hit: Hit, known: Sighting) -> bool:
    """True if a later session wrote a secret that was reported and that its store had lost."""
    if hit.rule != SECRET or not hit.is_new or place.present is None:
        return False
    return known.session != place.session and known.finding_id not in place.present


def _finding(place: Place, hit: Hit, finding_id: str, fingerprint: str, held: bool) -> Finding:
    fields = dict(place.call)
    if (change := place.change) and hit.is_new:
        fields = {"change_id": change.id, "operation": change.operation, "writer": change.writer}
        fields["before_sha256"] = change.before_sha256
        outcome = ""
        if change.verdict == "bypass":
            fields["reason"], outcome = LOCAL_ONLY, " It is in the local copy only."
    else:
        outcome = " sidewatch did not see it written."
    if hit.source:
        fields |= {"origin_tool": hit.source.tool, "origin_call_id": hit.source.tool_call_id}
    # A change that could not be read in its own mount is checked in a later session's.
    by = change.session_id if change and hit.is_new else place.mount.session_id
    rule, part = RULES[hit.rule], f"Line {hit.line}" if hit.line else "The name"
    if held:
        outcome = " The hook keeps it from the server."
    return messages.finding(
        msgspec.structs.replace(place.mount, session_id=by),
        rule if hit.sure and place.on_server else rule.as_ticket(),
        {"outcome": outcome, "part": part, "holds": "holds" if hit.sure else "may hold"},
        time.time(),
        id=finding_id,
        path=from_path(place.path),
        line=hit.line or None,
        kind=hit.kind,
        fingerprint=fingerprint,
        held=held or None,
        after_sha256=place.sha256.hex() if place.sha256 else None,
        **fields,
    )
