"""`sidewatch summary`: set a period beside the one before it."""

import time
from typing import Any

import click
import msgspec

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.journal.queries import Filter, Records
from sidewatch.review import side_by_side, summary_tables, words
from sidewatch.review.scope import of_journal
from sidewatch.review.stories import Stories
from sidewatch.review.summary import compare

DEFAULT_SECONDS = 86_400


@click.command()
@click.option(
    "--by",
    type=click.Choice(side_by_side.GROUPINGS, case_sensitive=False),
    help="Set the period's runs side by side, in these groups.",
)
@options.filters
@options.as_json
@options.records
def summary(
    settings: Settings, records: Records, by: str | None, as_json: bool, **wanted: Any
) -> None:
    """Compare the last day's runs and findings with the day before.

    The period is the last 24 hours unless --since or --until says otherwise. It is compared with
    the one of the same length that ended as it began. With --by, its runs are compared with each
    other.
    """
    until = time.time() if wanted["until"] is None else wanted["until"]
    since = until - DEFAULT_SECONDS if wanted["since"] is None else wanted["since"]
    if since >= until:
        raise click.BadParameter(
            "it must be earlier than --until, and than now", param_hint="--since"
        )
    wanted.update(since=since, until=until)
    click.get_current_context().params.update(wanted)  # So that the coverage is of this period.
    with records.snapshot():
        found = compare(records, Filter(**wanted), Stories(records, settings))
        groups = side_by_side.groups(records, Filter(**wanted), by) if by else []
    if as_json:
        output.record(msgspec.to_builtins(found) | ({"by": by, "groups": groups} if by else {}))
        return
    about_tools = len(found.failing_tools)
    for sentence in found.changes[:about_tools]:
        output.line(sentence, bold=True)
    for each in found.needs_attention:
        output.line(f"{each.title}. {each.detail} See `{each.command}`.", bold=True)
    quiet = "Nothing changed much." if found.now.runs else "No run ended in this period."
    for sentence in (found.changes or [quiet])[about_tools:]:
        output.line(sentence, bold=True)
    output.line()
    beside = "" if by else f", compared with the {words.duration(until - since)} before"
    output.line(f"From {words.moment(since)} to {words.moment(until)}{beside}")
    tables = side_by_side.tables(groups, by) if by else summary_tables.tables(found)
    for title, heads, rows in tables:
        output.line()
        output.line(title, bold=True)
        output.table(heads, rows)
    if found.before.runs and found.before.since < records.kept_since:
        output.note(
            "Records from part of the period before have expired, so its counts are too low."
        )
    for sentence in of_journal(records, since, until):
        output.note(sentence)
