"""`sidewatch usage`: show how stores' memories are read and written."""

from collections import Counter

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.journal.queries import Filter, Records
from sidewatch.review import scope, words
from sidewatch.review.usage import MemoryUse, StoreUse, of_stores
from sidewatch.text import plural


@click.command()
@click.argument("store", metavar="[STORE]", required=False)
@options.since()
@options.as_json
@options.records
def usage(
    settings: Settings, records: Records, store: str | None, since: float | None, as_json: bool
) -> None:
    """Show which memories are read, repeated or stale.

    STORE is a folder name, a store id, or a glob. Without it, each store gets one row. A memory is
    "never read" only if a hook saw every read in every mount of the period.
    """
    with records.snapshot():
        found = list(
            of_stores(records, Filter(store=store, since=since), settings.content.scanner())
        )
    if store and not found:
        raise SidewatchError(f"{records.place} has no mount of {store} in this period")
    if not found:
        output.note(f"There is no mount in {records.place} in this period.")
    elif as_json:
        for use in found:
            output.record(use)
    elif store:
        for use in found:
            _print_one(use)
    else:
        _print_table(found)
    for sentence in scope.of_journal(records, since, None):
        output.note(sentence)


def _print_table(found: list[StoreUse]) -> None:
    rows = []
    for use in found:
        counts = Counter(memory.read for memory in use.memories)
        reads = counts["read"], counts["never read"], counts["not known"] + use.unlisted
        last = max((memory.last_read or 0 for memory in use.memories), default=0)
        repeated = len(use.repeated_lines) if use.texts_compared else "not known"
        last_read = words.moment(last) if last else None
        rows.append((use.store, use.mounts, *reads, last_read, repeated, _writes(use)))
    heads = "STORE", "MOUNTS", "READ", "NEVER READ", "NOT KNOWN", "LAST READ", "REPEATED LINES"
    output.table((*heads, "WRITES"), rows)
    output.note("`sidewatch usage STORE` lists a store's memories.")


def _print_one(use: StoreUse) -> None:
    output.line(use.store, bold=True)
    unseen = use.mounts_with_unseen_reads
    why = "Seeing a read takes `wrap` or the Python hook. What a tool like bash reads is not seen."
    output.fields(
        {
            "id": use.store_id,
            "mounts": f"{use.mounts:,} since {words.moment(use.since)}",
            "unseen reads": f"possible in {plural(unseen, 'mount')}. {why}" if unseen else None,
            "writes": _writes(use),
        }
    )
    output.line()
    if use.memories:
        output.table(("PATH", "LAST READ", "SESSIONS", "LAST WRITTEN"), map(_row, use.memories))
    if use.unlisted:
        output.line(f"Of {use.unlisted:,} more, nothing is known.")
    output.line()
    total = len(use.memories) + use.unlisted
    compared = f"in the {use.texts_compared:,} of {total:,} memories whose text is kept"
    output.line(f"{plural(len(use.repeated_lines), 'repeated line')} {compared}", bold=True)
    if use.repeated_lines:
        rows = [(each.times, each.text, ", ".join(each.paths)) for each in use.repeated_lines]
        output.table(("TIMES", "LINE", "WHERE"), rows)
    output.line()


def _row(memory: MemoryUse) -> tuple[object, ...]:
    return (
        memory.path or "(path not recorded)",
        words.moment(memory.last_read) if memory.last_read else memory.read,
        memory.sessions or None,
        memory.last_written and words.moment(memory.last_written),
    )


def _writes(use: StoreUse) -> str:
    if use.changes:
        return plural(use.changes, "change")
    if use.never_written:
        return "attached writable, never written"
    return "none seen" if use.never_written is None else "read_only"
