"""Join the memory half to the span half, through the journal."""

import time

import msgspec
import structlog

from sidewatch.findings.records import Change, Finding, Link
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.spans import SpanJournal
from sidewatch.traces.attribution import SPAN_DELAY_SECONDS, WAIT_SECONDS, Attribution

log = structlog.get_logger()

CURSOR = "memory findings"


class Linker:
    """Ties the changes in memory.db to tool calls, and passes findings on once they are tied.

    It runs on the intake thread, which is where tool calls are known.
    """

    def __init__(
        self, attribution: Attribution, memory: MemoryReader, spans: SpanJournal, host: str
    ) -> None:
        self._host = host
        self.attribution, self._memory, self._spans = attribution, memory, spans
        self.unsaved: dict[str, tuple[Change, Link]] = {}
        self.findings_sent = int(spans.cursors().get(CURSOR, 0))
        self._changes_read = memory.last_change_before(time.time() - WAIT_SECONDS)
        self.patience = SPAN_DELAY_SECONDS
        """How long a finding waits for its link before it goes downstream."""
        self._version = -1
        self._unsent: list[tuple[int, Finding]] = []
        self._began = time.time()
        if self.findings_sent > memory.last_finding():  # memory.db was replaced.
            self.findings_sent = 0

    def follow(self, now: float) -> None:
        """Read what is new in memory.db, and look for the tool call of each change."""
        if (version := self._memory.version()) != self._version:
            changes = self._memory.changes_after(self._changes_read)
            after = self._unsent[-1][0] if self._unsent else self.findings_sent
            findings = self._memory.findings_after(after) if len(self._unsent) < 5000 else None
            if not changes and findings == []:
                self._version = version
            self._unsent += findings or []
            self._changes_read = max([self._changes_read, *(seq for seq, _ in changes)])
            # A change that a sandbox has sent comes with its link, and no call here has made it.
            own = [change for _, change in changes if change.host in (None, self._host)]
            self.attribution.expect([(c, self._spans.link(c.id)) for c in own], now)
        self.relink(now)

    def relink(self, now: float) -> None:
        for change, link in self.attribution.links(now):
            self.unsaved[change.id] = change, link

    @property
    def has_work(self) -> bool:
        return bool(self.unsaved or self._unsent)

    def save(self, wall: float) -> list[tuple[int, Finding]]:
        """Write new links. Returns the findings that have their link, or have waited for it."""
        for change, link in self.unsaved.values():
            self._spans.save_link(change.id, link, wall)
        ready = []
        for seq, finding in self._unsent:
            known = self._spans.link(finding.change_id)
            waited = abs(wall - max(finding.time, self._began)) >= self.patience
            if finding.change_id and not (finding.span_id or known or waited):
                break
            ready.append((seq, finding.linked(known)))
        return ready

    def saved(self, sent: list[tuple[int, Finding]]) -> None:
        """Note that the commit of `save` has succeeded, and log the new links of findings."""
        for change, link in self.unsaved.values():
            if (
                change.verdict != "local"
                and change.finding_id in (None, change.id)
                and not change.expected
            ):
                fields = msgspec.to_builtins(change.link_fields(link))
                log.info("finding_linked", id=change.id, store=change.store, **fields)
        self.unsaved.clear()
        if sent:
            self.findings_sent = sent[-1][0]
            del self._unsent[: len(sent)]
