"""Everything that the page shows. Without `content`, no prompt or memory text gets this far."""

import contextlib
import time

import msgspec

from sidewatch.config.settings import Settings
from sidewatch.journal.archive import Archive
from sidewatch.journal.queries import Filter, Records
from sidewatch.report import attention, contents, coverage, findings, outcomes, waterfalls
from sidewatch.report.attention import Concern
from sidewatch.report.contents import Contents
from sidewatch.report.coverage import Coverage
from sidewatch.report.findings import Findings
from sidewatch.report.outcomes import Outcomes
from sidewatch.report.waterfalls import Waterfall
from sidewatch.review import summary, summary_tables
from sidewatch.review.narrowed import Narrowed, OneSession
from sidewatch.review.scope import Scope, scope
from sidewatch.review.stories import Stories
from sidewatch.text import plural

_DRAWN = ("Failures by class", "Failures by tool", "Findings")
"""The tables of a summary that the page has a section for."""


class Facts(msgspec.Struct, kw_only=True):
    """All that the page's templates are given."""

    host: str
    subject: str | None
    """The one session or store that the page is about."""
    scope: Scope
    since: float
    now: float
    content: bool
    retention_days: float
    concerns: list[Concern]
    coverage: Coverage
    outcomes: Outcomes
    waterfalls: list[Waterfall]
    findings: Findings
    contents: Contents
    changes: list[str]
    tables: list[summary_tables.Table]

    @property
    def is_empty(self) -> bool:
        return not (self.coverage.in_use or self.outcomes.total)

    @property
    def headline(self) -> str:
        if count := len(self.concerns):
            return f"{plural(count, 'thing')} {'needs' if count == 1 else 'need'} attention"
        return "No run and no store was seen" if self.is_empty else "Nothing needs attention"


def gather(
    settings: Settings, since: float, now: float, content: bool, records: Records | None = None
) -> Facts:
    """Gather a period's facts from `records`, or else from the journal in the settings."""
    with contextlib.ExitStack() as stack:
        records = records or stack.enter_context(contextlib.closing(Archive(settings.state_dir)))
        covered = coverage.check(settings, records, since)
        stack.enter_context(records.snapshot())
        ended = outcomes.count(records, since, now)
        stories, scanner = Stories(records, settings), settings.content.scanner()
        found = findings.collect(records, since, content, scanner, stories)
        said = contents.collect(records, since, content, scanner)
        drawn = [waterfalls.draw(stories.tell(run), records, content) for run in ended.examples()]
        compared = summary.compare(
            records, Filter(since=since, until=now), stories if content else None
        )
        reach = scope(records, since)
    covered.sort_stores({store for counts in found.counts.values() for store in counts})
    hosts = plural(len({host.name for host in reach.hosts}), "host")
    fleet_days = round((time.time() - records.kept_since) / 86_400, 1)
    concerns = [
        *attention.failing_tools(compared.failing_tools),
        *attention.concerns(covered, ended, found, said, reach, compared.needs_attention),
    ]
    has_past = not isinstance(records, OneSession)
    return Facts(
        host=hosts if covered.is_fleet else settings.host,
        subject=records.title if isinstance(records, Narrowed) else None,
        scope=reach,
        since=since,
        now=now,
        content=content,
        retention_days=fleet_days if covered.is_fleet else settings.journal.max_age_days,
        concerns=concerns,
        coverage=covered,
        outcomes=ended,
        waterfalls=drawn,
        findings=found,
        contents=said,
        changes=compared.changes[len(compared.failing_tools) :] if has_past else [],
        tables=[
            t for t in summary_tables.tables(compared) if ended.total and t.title not in _DRAWN
        ],
    )
