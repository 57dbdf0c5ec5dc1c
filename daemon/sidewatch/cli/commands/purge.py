"""`sidewatch purge`: erase content from the journal or the fleet's database."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.journal import purges
from sidewatch.journal.archive import daemon_runs
from sidewatch.journal.database import NoJournal
from sidewatch.journal.erasure import JournalStorage, Storage
from sidewatch.review import lookup
from sidewatch.review.customer import Customer
from sidewatch.review.customer_purge import purge_customer
from sidewatch.review.purging import Erased, ErasedCopies, Purge, erase_copies
from sidewatch.stores import versions
from sidewatch.text import first_few, from_path, plural, printable

MAX_LISTED = 20
Confirm = Callable[[str], None]


@click.command()
@click.option("--store", metavar="NAME", help="Only this store, by its exact folder, id or name.")
@options.customer_folder
@click.option(
    "--session", metavar="ID", help="Only what this session wrote, and the content of its spans."
)
@click.option(
    "--finding", metavar="ID", help="Only this finding's text, in every copy and every span."
)
@click.option(
    "--spans",
    is_flag=True,
    help="With --store, also its records and its part of the spans. Alone, every span: stop the"
    " daemon first.",
)
@click.option("--lost-files", is_flag=True, help="Also the only copies of files that were lost.")
@click.option("--fleet", metavar="URL", help="Also from the fleet's database, as its owner.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@options.settings
def purge(
    settings: Settings,
    store: str | None,
    path_prefix: str | None,
    session: str | None,
    finding: str | None,
    spans: bool,
    lost_files: bool,
    fleet: str | None,
    yes: bool,
) -> None:
    """Erase the journal's copies of memory content, or all that it has of one customer.

    --store with --spans, --path-prefix or --fleet erases a customer: notes, paths and names, with
    their findings, changes and mounts. Otherwise those records stay, but show no diff.

    The only copy of a file that never reached the server is kept and named, unless you give
    --lost-files. The exit status is 1 if a customer needs a second run.
    """
    state = Path(settings.state_dir)
    choices = [each for each in (store, session, finding) if each is not None]
    if not all(choices) or fleet == "":  # An unset shell variable must not mean all, or nothing.
        raise SidewatchError("--store, --session, --finding and --fleet cannot be empty")
    if (session or finding) and (len(choices) > 1 or spans):
        raise SidewatchError(
            "give --session or --finding with no other filter; each covers spans too"
        )
    if path_prefix and not store:
        raise SidewatchError("--path-prefix needs --store")
    if spans and not store and daemon_runs(state):
        raise SidewatchError("stop the daemon before erasing all spans, or name a --store")

    with contextlib.ExitStack() as stack:
        storages = _open(stack, state, fleet)
        places = " and ".join(str(state) if _is_journal(each) else each.place for each in storages)

        def confirm(what: str) -> None:
            what += ", with the only copies of lost files" * lost_files
            with contextlib.suppress(click.Abort):  # With no terminal, there is no answer.
                if yes or click.confirm(printable(f"Erase from {places}, for good, {what}?")):
                    return
            raise SidewatchError("nothing was erased. To erase with no question, add --yes")

        if session or finding:
            _erase_content(settings, storages, fleet, session, finding, lost_files, confirm)
        elif store and (spans or path_prefix or fleet):
            _erase_customer(settings, storages, from_path(store), path_prefix, lost_files, confirm)
        else:
            _erase_copies(storages, store and from_path(store), spans, lost_files, confirm)


def _open(stack: contextlib.ExitStack, state: Path, fleet: str | None) -> list[Storage]:
    """Open the journal and then the fleet's database, before anything is erased from either."""
    storages: list[Storage] = []
    try:
        storages.append(stack.enter_context(contextlib.closing(JournalStorage(state))))
    except NoJournal:
        if not fleet:
            raise
        output.note(f"There is no journal in {state}, so this is for the fleet's database alone.")
    if fleet:
        from sidewatch.export.fleet.erasure import FleetStorage

        storages.append(stack.enter_context(contextlib.closing(FleetStorage(fleet))))
    return storages


def _erase_copies(
    storages: list[Storage], store: str | None, spans: bool, lost_files: bool, confirm: Confirm
) -> None:
    customer = Customer(storages, store, None) if store else None
    if customer and not customer.folders:
        raise _unknown(storages, customer)
    confirm(f"the copies of {store or 'every store'}" + ", and all spans of every run" * spans)
    for storage in storages:
        chosen = {
            copy.sha256
            for copy in storage.copies()
            if not customer
            or copy.store in customer.folders
            or versions.short(copy.sha256) in customer.own.contents
        }
        copies = erase_copies(storage, chosen, lost_files)
        erased_spans = storage.erase_spans() if spans else 0
        storage.compact()
        output.line(f"Erased the copies of {plural(copies.erased, 'file')} from {storage.place}.")
        _tell_kept(copies)
        if spans:
            output.line(f"Erased {plural(erased_spans, 'span')}.")
    if store:
        output.note(
            "The store's name and paths stay in its records, and its notes in spans. To erase a"
            " customer, add --spans."
        )


def _erase_content(
    settings: Settings,
    storages: list[Storage],
    fleet: str | None,
    session: str | None,
    finding: str | None,
    lost_files: bool,
    confirm: Confirm,
) -> None:
    with contextlib.ExitStack() as stack:
        places = [
            options.open_records(settings, None if _is_journal(storage) else fleet, None)
            for storage in storages
        ]
        for records in places:
            stack.callback(records.close)
        named = None
        if finding:
            knowing = (each for each in places if each.findings_named(finding))
            named = lookup.finding(next(knowing, places[0]), finding)
        confirm(f"the content of {f'finding {named.id}' if named else f'session {session}'}")
        results = []
        for records, storage in zip(places, storages, strict=True):
            chosen = Purge(settings, records, storage, lost_files)
            results.append(chosen.finding(named) if named else chosen.session(session or ""))
    if not any(results):
        raise SidewatchError(
            f"{storages[-1].place} knows no session {session}; give its whole id, from"
            " `sidewatch runs`"
        )
    for storage, erased in zip(storages, results, strict=True):
        if erased:
            storage.compact()
            _tell(storage, erased)
    output.note(
        "What the store still holds is copied again at its next mount, and what was forwarded is"
        " still in your back ends."
    )


def _erase_customer(
    settings: Settings,
    storages: list[Storage],
    store: str,
    prefix: str | None,
    lost_files: bool,
    confirm: Confirm,
) -> None:
    state, has_fleet = Path(settings.state_dir), not _is_journal(storages[-1])
    customer = Customer(storages, store, prefix)
    if not (customer.folders or purges.was_erased(state, store)):
        raise _unknown(storages, customer)
    what = f"{prefix} in {store}" if prefix else store
    output.line(f"Findings and changes of {what}: {len(customer.own.ids):,}.")
    confirm(f"all notes, paths and names of {what}")
    output.note("Going through every record and span. A large journal takes minutes.")
    outcome = purge_customer(settings, storages, customer, lost_files)
    for storage, erased in zip(storages, outcome.erased, strict=True):
        _tell(storage, erased)

    output.line("This could not reach:", bold=True)
    beyond = [
        "the store on the server, unless you ran `sidewatch memory erase`: its next mount would"
        " bring all of it back",
        "the daemon's log, Prometheus, Alertmanager, and the spans that your back ends have",
        "reports, files from `recover` and `memory pull`, copies that a guard put aside in a"
        " workdir, backups, and the disk's free blocks",
    ]
    if has_fleet:
        beyond.append("PostgreSQL's write-ahead log, its archives, and its own log")
    elif settings.fleet:
        beyond.append("the fleet's database: run this again with --fleet and its owner's URL")
    own_host = {settings.host} if _is_journal(storages[0]) else set()
    if hosts := sorted(customer.hosts - own_host):
        names = first_few(hosts, MAX_LISTED)
        beyond.append(f"the journals of {names}: purge on each that has one, and the fleet last")
    if sessions := sorted(outcome.shared_sessions):
        names = first_few(sessions, MAX_LISTED)
        beyond.append(
            f"text that is in no known note, in sessions that served others too: {names}."
            " `purge --session ID` erases all of a session's content"
        )
    if outcome.naming_copies:
        beyond.append(f"others' notes that name this customer: {outcome.naming_copies:,}")
    for text in beyond:
        output.line(f"  - {text}")
    for text in outcome.left:
        output.line(f"  - {text}", fg="yellow")
    if outcome.left or any(erased.copies.kept for erased in outcome.erased):
        sys.exit(1)


def _is_journal(storage: Storage) -> bool:
    return isinstance(storage, JournalStorage)


def _unknown(storages: list[Storage], customer: Customer) -> SidewatchError:
    return SidewatchError(
        f"{storages[-1].place} knows no store {customer.name}; `sidewatch stores` lists them"
    )


def _tell(storage: Storage, erased: Erased) -> None:
    copies, spans = plural(erased.copies.erased, "file"), plural(erased.spans, "span")
    records = f"{plural(erased.records, 'record')}, " * bool(erased.records)
    output.line(
        f"Erased {records}the copies of {copies}, and the content of {spans} from {storage.place}."
    )
    _tell_kept(erased.copies)


def _tell_kept(copies: ErasedCopies) -> None:
    if copies.kept:
        output.line(
            f"Kept the only copy of {plural(len(copies.kept), 'file')} that the server never got."
            " Write out what you need, then run this again with --lost-files:",
            fg="yellow",
        )
    for finding in copies.kept:
        output.line(f"  {finding.store}  {finding.path}  sidewatch recover {finding.id}")
