import time
from typing import Any

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.journal.queries import Filter, Records
from sidewatch.review import summary_tables, words
from sidewatch.review.scope import of_journal
from sidewatch.review.summary import compare

DEFAULT_SECONDS = 86_400


@click.command()
@options.filters
@options.as_json
@options.records
def summary(settings: Settings, records: Records, as_json: bool, **wanted: Any) -> None:
    """Say what changed since the period before.

    The period is the last 24 hours unless --since or --until says otherwise. It is held against
    the one of the same length that ended as it began.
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
        found = compare(records, Filter(**wanted))
    if as_json:
        output.record(found)
        return
    for each in found.needs_attention:
        output.line(f"{each.title}. {each.detail} See `{each.command}`.", bold=True)
    quiet = "Nothing changed much." if found.now.runs else "No run ended in this period."
    for sentence in found.changes or [quiet]:
        output.line(sentence, bold=True)
    output.line()
    length = words.duration(until - since)
    output.line(f"From {words.moment(since)} to {words.moment(until)}, beside the {length} before")
    for title, heads, rows in summary_tables.tables(found):
        output.line()
        output.line(title, bold=True)
        output.table(heads, rows)
    if found.before.runs and found.before.since < records.kept_since:
        output.note("Retention has removed a part of the period before, so its counts are low.")
    for sentence in of_journal(records, since, until):
        output.note(sentence)
