"""Everything that the page shows. Without `content`, no prompt or memory text gets this far."""

import contextlib
import socket

import msgspec

from sidewatch.config.settings import Settings
from sidewatch.journal.archive import Archive
from sidewatch.report import attention, coverage, findings, outcomes, waterfalls
from sidewatch.report.attention import Concern
from sidewatch.report.coverage import Coverage
from sidewatch.report.findings import Findings
from sidewatch.report.outcomes import Outcomes
from sidewatch.report.waterfalls import Waterfall
from sidewatch.review.stories import Stories
from sidewatch.text import plural
from sidewatch.traces import convention


class Facts(msgspec.Struct, kw_only=True):
    host: str
    since: float
    now: float
    content: bool
    retention_days: float
    concerns: list[Concern]
    coverage: Coverage
    outcomes: Outcomes
    waterfalls: list[Waterfall]
    findings: Findings

    @property
    def is_empty(self) -> bool:
        return not (self.coverage.in_use or self.outcomes.total)

    @property
    def headline(self) -> str:
        if count := len(self.concerns):
            return f"{plural(count, 'thing')} {'needs' if count == 1 else 'need'} attention"
        return "No run and no store was seen" if self.is_empty else "Nothing needs attention"


def gather(settings: Settings, since: float, now: float, content: bool) -> Facts:
    with contextlib.closing(Archive(settings.state_dir)) as archive:
        covered = coverage.check(settings, archive, since)
        # One snapshot of each database, so that counts and lists agree while the daemon writes.
        archive.spans.db.execute("BEGIN")
        archive.memory.db.execute("BEGIN")
        ended = outcomes.count(archive, since, now)
        found = findings.collect(archive, since, content)
        stories = Stories(archive, convention.load(settings.conventions))
        drawn = [waterfalls.draw(stories.tell(run), content) for run in ended.examples()]
    return Facts(
        host=socket.gethostname(),
        since=since,
        now=now,
        content=content,
        retention_days=settings.journal.max_age_days,
        concerns=attention.concerns(covered, ended, found),
        coverage=covered,
        outcomes=ended,
        waterfalls=drawn,
        findings=found,
    )
