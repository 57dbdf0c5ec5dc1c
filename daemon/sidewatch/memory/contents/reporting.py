"""Turn matches into findings: one for each match in a store, and a few for a flood of them."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from sidewatch.config.fingerprints import Fingerprints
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
        self._bursts: dict[tuple[str, str, bool], _Burst] = {}

    def report(self, place: Place, hits: Iterable[Hit]) -> list[Sighting]:
        """Returns what stands for the matches now, each once."""
        now, in_file = time.monotonic(), Counter[str]()
        sightings: dict[Sighting, None] = {}
        for hit in hits:
            fingerprint = self.fingerprints.of(hit.digest)
            key = stable_id(place.mount.identity.key, fingerprint)
            known = self._remembered.sighting(key)
            sighting = known or Sighting()
            if not known or (known.held and place.on_server):
                held = place.guarded and hit.sure and hit.is_new
                # The finding of a hold says that the server never had it, so a leak needs another.
                finding_id = stable_id(key, "held") if held else key
                if not self._writer.has_finding(finding_id):
                    in_file[hit.rule] += 1
                    finding = _finding(place, hit, finding_id, fingerprint, held)
                    finding_id = self._raise(finding, in_file[hit.rule], now)
                sighting = Sighting(finding_id, held)
            if sighting is not known:
                self._remembered.note_sighting(key, sighting)
            sightings[sighting] = None
        return list(sightings)

    def forget_bursts(self, now: float) -> None:
        self._bursts = {key: each for key, each in self._bursts.items() if not each.is_over(now)}

    def _raise(self, finding: Finding, in_file: int, now: float) -> str:
        """Returns the id of the finding that reports it."""
        kind = f"{finding.store} {finding.session_id}", finding.rule, bool(finding.held)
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
    return messages.finding(
        msgspec.structs.replace(place.mount, session_id=by),
        RULES[hit.rule],
        {"outcome": " The hook keeps it from the server." if held else outcome},
        time.time(),
        id=finding_id,
        path=from_path(place.path),
        line=hit.line,
        kind=hit.kind,
        fingerprint=fingerprint,
        held=held or None,
        after_sha256=place.sha256.hex() if place.sha256 else None,
        **fields,
    )
