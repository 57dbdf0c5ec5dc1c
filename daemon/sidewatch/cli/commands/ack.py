"""`sidewatch ack`: mark findings as seen."""

import time

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.journal.acks import MAX_NOTE, Ack, user
from sidewatch.journal.queries import Records
from sidewatch.review import lookup
from sidewatch.text import from_path


@click.command()
@click.argument("finding_ids", metavar="ID...", nargs=-1, required=True)
@click.option("--note", metavar="TEXT", help="Why it needs no more attention.")
@options.as_json
@options.records
def ack(
    settings: Settings,
    records: Records,
    finding_ids: tuple[str, ...],
    note: str | None,
    as_json: bool,
) -> None:
    """Mark findings as seen, so that they no longer need attention.

    A finding about what a memory says is accepted for good. The start of an ID is enough.
    """
    if note and len(note) > MAX_NOTE:
        raise SidewatchError(f"the note is over {MAX_NOTE:,} characters")
    found = {each.id: each for each in (lookup.finding(records, start) for start in finding_ids)}
    note = note and settings.content.scanner().mask(from_path(note))
    seen = [
        Ack(id=each.id, time=time.time(), by=user(), note=note, for_good=bool(each.fingerprint))
        for each in found.values()
    ]
    records.acknowledge(seen)
    for each in seen:
        if as_json:
            output.record(each)
        else:
            done = "Accepted for good" if each.for_good else "Seen"
            output.line(f"{done}: {each.id} {found[each.id].rule}")
