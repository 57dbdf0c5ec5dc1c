"""`sidewatch stores`: show the stores, their sizes and their files at risk."""

import contextlib
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.journal.archive import daemon_runs
from sidewatch.journal.database import NoJournal
from sidewatch.journal.memory import MemoryReader
from sidewatch.review import survey, words
from sidewatch.review.survey import StoreFacts, Survey
from sidewatch.text import first_few

MAX_ROWS = 30


@click.command()
@click.argument("name", metavar="[STORE]", required=False)
@click.option("--path-prefix", metavar="PREFIX", help="Only below this folder, such as /notes/.")
@options.memory_root
@options.read_only
@options.as_json
@options.fleet
@options.host
@options.settings
def stores(
    settings: Settings,
    name: str | None,
    path_prefix: str | None,
    as_json: bool,
    fleet: str | None,
    host: str | None,
) -> None:
    """Show how full the stores are, and which files are at risk.

    STORE is a folder name, a store id, or the path of a store's folder. No daemon is needed.
    """
    if {"*", "?"} & set(path_prefix or ""):
        raise click.BadParameter("give a folder, not a glob", param_hint="--path-prefix")
    is_elsewhere = host and not fnmatchcase(settings.host.lower(), host.lower())
    if fleet or is_elsewhere:
        if path_prefix:
            raise click.UsageError("--path-prefix reads a store's folder, so only on its own host")
        with contextlib.closing(options.open_records(settings, fleet, host)) as records:
            if not (fleet or records.hosts()):
                raise SidewatchError(f"this is {settings.host}; --fleet asks about other hosts")
            options.tell_scope(records)
            found = survey.of_fleet(settings.memory, records, name)
        _print(found, name, "", f"in {records.place}", as_json)
        return
    state, prefix = Path(settings.state_dir), survey.normal_prefix(path_prefix or "")
    try:
        journal = MemoryReader.open(state)
    except NoJournal:
        journal = None
    except SidewatchError as error:
        output.note(f"Only the folders are shown, with no history: {error}")
        journal = None
    view = Survey(settings.memory, journal, bool(daemon_runs(state)), settings.host)
    folder = survey.folder_of(name or "")
    if folder and os.path.join(*folder) in map(os.path.realpath, view.roots):
        folder = name = None
    found = [*filter(None, [view.at(*folder, prefix)])] if folder else view.stores(name, prefix)
    if closed := view.unreadable_roots + [facts.store for facts in found if facts.unreadable]:
        output.note(
            f"This user cannot read all of {first_few(closed)}, so files at risk may be missing"
            " here. Run as the worker's user, or as root."
            " `sidewatch doctor` says what the daemon sees."
        )
    if prefix != "/":
        found = _on_disk(found)
    where = f"under {', '.join(view.roots or settings.memory.roots)} or in the journal"
    _print(found, name, path_prefix and prefix, where, as_json)
    if not found:
        output.note("To look in another folder, give --memory-root.")


def _on_disk(found: list[StoreFacts]) -> list[StoreFacts]:
    """Return the stores whose folders were read. The journal has only the others' totals."""
    why = "--path-prefix reads a store's folder, and there is none here for"
    if unread := [facts.store for facts in found if not facts.on_disk]:
        names = first_few(unread)
        if len(unread) == len(found):
            raise SidewatchError(f"{why} {names}. `sidewatch memory pull` makes one")
        output.note(f"Left out: {why} {names}.")
    return [facts for facts in found if facts.on_disk]


def _print(
    found: list[StoreFacts], name: str | None, prefix: str | None, where: str, as_json: bool
) -> None:
    if name and not found:
        raise SidewatchError(f"there is no store called {name} {where}")
    if not found:
        output.note(f"There is no store {where}.")
    elif as_json:
        for facts in found:
            output.record(facts)
    elif name or prefix:
        for facts in found:
            _print_one(facts, prefix or "/")
    else:
        print_table(found)


def print_table(found: list[StoreFacts]) -> None:
    several_roots = len({facts.root for facts in found if facts.mounted}) > 1
    heads = (
        "STORE",
        "STATE",
        "ACCESS",
        "EVIDENCE",
        "GUARDS",
        "FILES",
        "FILL",
        "SIZE",
        "GROWTH",
        "DAYS LEFT",
        "AT RISK",
        "ROOT",
    )
    rows = [
        (
            facts.store,
            _state(facts),
            facts.access,
            facts.evidence,
            str(facts.guards),
            "?" if facts.files is None else f"{facts.files:,}",
            "?" if facts.files is None else f"{facts.fill:.1%}",
            "?" if facts.bytes is None else words.size(facts.bytes),
            None if facts.files_per_day is None else f"{facts.files_per_day:+,.0f}/day",
            None if facts.forecast_days is None else f"{facts.forecast_days:,.0f}",
            len(facts.at_risk) or None,
            facts.root if several_roots and facts.mounted else None,
        )
        for facts in found
    ]
    output.table(heads, rows)


def _state(facts: StoreFacts) -> str:
    if not facts.mounted:
        return f"last seen {words.moment(facts.last_seen or 0)}"
    if facts.stuck or facts.files is None:
        return "stuck" if facts.stuck else "unreadable"
    return "mounted" if facts.evidence else "not watched"


def _print_one(facts: StoreFacts, prefix: str) -> None:
    growth = "not known until there is a day of history"
    if facts.files_per_day is not None:
        days = facts.forecast_days
        growth = f"{facts.files_per_day:+,.1f} files a day"
        if days is not None:
            growth += f"; {words.full_in(days)}"
    files = facts.files is not None and f"{facts.files:,} of {facts.max_files:,} ({facts.fill:.1%})"
    output.line(facts.store, bold=True)
    output.fields(
        {
            "id": facts.store_id,
            "host": facts.host,
            "root": facts.root,
            "state": _state(facts),
            "access": facts.access,
            "evidence": facts.evidence,
            "guards": str(facts.guards),
            "files": files or None,
            "size": None if facts.bytes is None else words.size(facts.bytes),
            "growth": growth,
            "cannot read": first_few(facts.unreadable),
        }
    )
    _section(
        "At risk",
        ("PATH", "BYTES", "RISK"),
        [(f.path, f"{f.bytes:,}", f.message) for f in facts.at_risk],
    )
    _section("Largest files", ("PATH", "BYTES"), [(f.path, f"{f.bytes:,}") for f in facts.largest])
    by_prefix = [(p.prefix, f"{p.files:,}", words.size(p.bytes)) for p in facts.prefixes]
    _section("By prefix", ("PREFIX", "FILES", "SIZE"), by_prefix)
    output.line()
    if facts.mounted and prefix != "/" and not (facts.largest or facts.at_risk):
        output.line(f"No file is under {prefix}")


def _section(title: str, heads: tuple[str, ...], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        output.line()
        output.line(title, bold=True)
        output.table(heads, rows[:MAX_ROWS])
    if len(rows) > MAX_ROWS:
        output.line(f"and {len(rows) - MAX_ROWS:,} more; --json has them all")
