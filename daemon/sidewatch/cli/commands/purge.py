import contextlib
from pathlib import Path

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.journal import erasure
from sidewatch.journal.archive import Archive, daemon_runs
from sidewatch.review import lookup
from sidewatch.review.purging import Erased, Purge
from sidewatch.text import plural, printable


@click.command()
@options.store
@click.option("--session", metavar="ID", help="Only what it wrote, and the content of its spans.")
@click.option("--finding", metavar="ID", help="Only what it names, in every copy and every span.")
@click.option(
    "--spans", is_flag=True, help="Also every span, forwarded or not. Stop the daemon first."
)
@click.option("--lost-files", is_flag=True, help="Also the only copies of files that were lost.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@options.settings
def purge(
    settings: Settings,
    store: str | None,
    session: str | None,
    finding: str | None,
    spans: bool,
    lost_files: bool,
    yes: bool,
) -> None:
    """Erase the journal's copies of memory content.

    Findings, runs and the audit trail stay, but diffs can no longer be shown. The only copy of a
    file that never reached the server is kept and named, unless you give --lost-files.
    """
    state = Path(settings.state_dir)
    choices = [each for each in (store, session, finding) if each is not None]
    if not all(choices):  # An unset shell variable must not come to mean everything.
        raise SidewatchError("--store, --session and --finding cannot be empty")
    if (session or finding) and (len(choices) > 1 or spans):
        raise SidewatchError("--session and --finding each stand alone, and cover spans too")

    def confirm(what: str) -> None:
        what += ", with the only copies of lost files" * lost_files
        if not (yes or click.confirm(printable(f"Erase from {state}, for good, {what}?"))):
            raise SidewatchError("nothing was erased")

    if session or finding:
        with contextlib.closing(Archive(state, own_host=settings.host)) as archive:
            named = lookup.finding(archive, finding) if finding else None
            confirm(f"the content of {f'finding {named.id}' if named else f'session {session}'}")
            chosen = Purge(settings, archive, lost_files)
            _tell(chosen.finding(named) if named else chosen.session(session or ""))
        return
    if spans and daemon_runs(state):
        raise SidewatchError("stop the daemon before erasing spans")
    confirm(f"the copies of {store or 'every store'}" + ", and all spans of every run" * spans)
    # The copies first: that refuses a store which it does not know, before any span is gone.
    copies = erasure.erase_copies(state, store, lost_files)
    output.line(f"Erased the copies of {plural(copies.erased, 'file')}.")
    _tell_kept(copies)
    if spans:
        output.line(f"Erased {plural(erasure.erase_spans(state), 'span')}.")


def _tell(erased: Erased) -> None:
    copies, spans = plural(erased.copies.erased, "file"), plural(erased.spans, "span")
    output.line(f"Erased the copies of {copies}, and the content of {spans}.")
    _tell_kept(erased.copies)
    output.note(
        "What the store still holds is copied again at its next mount, and what was forwarded is"
        " still in your back ends."
    )


def _tell_kept(copies: erasure.ErasedCopies) -> None:
    if copies.kept:
        output.line(
            f"Kept the only copy of {plural(len(copies.kept), 'file')} that the server never got."
            " Write out what you need, then run this again with --lost-files:",
            fg="yellow",
        )
    for finding in copies.kept:
        output.line(f"  {finding.store}  {finding.path}  sidewatch recover {finding.id}")
