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
@click.option("--yes", is_flag=True, help="Do not ask.")
@options.settings
def purge(
    settings: Settings,
    store: str | None,
    session: str | None,
    finding: str | None,
    spans: bool,
    yes: bool,
) -> None:
    """Erase the journal's copies of memory content.

    Findings, runs and the audit trail stay, but diffs and lost files can no longer be shown.
    """
    state = Path(settings.state_dir)
    choices = [each for each in (store, session, finding) if each is not None]
    if not all(choices):  # An unset shell variable must not come to mean everything.
        raise SidewatchError("--store, --session and --finding cannot be empty")
    if (session or finding) and (len(choices) > 1 or spans):
        raise SidewatchError("--session and --finding each stand alone, and cover spans too")

    def confirm(what: str) -> None:
        if not (yes or click.confirm(printable(f"Erase from {state}, for good, {what}?"))):
            raise SidewatchError("nothing was erased")

    if session or finding:
        with contextlib.closing(Archive(state, own_host=settings.host)) as archive:
            named = lookup.finding(archive, finding) if finding else None
            confirm(f"the content of {f'finding {named.id}' if named else f'session {session}'}")
            chosen = Purge(settings, archive)
            _tell(chosen.finding(named) if named else chosen.session(session or ""))
        return
    if spans and daemon_runs(state):
        raise SidewatchError("stop the daemon before erasing spans")
    confirm(f"the copies of {store or 'every store'}" + ", and all spans of every run" * spans)
    # The copies first: that refuses a store which it does not know, before any span is gone.
    output.line(f"Erased the copies of {plural(erasure.erase_copies(state, store), 'file')}.")
    if spans:
        output.line(f"Erased {plural(erasure.erase_spans(state), 'span')}.")


def _tell(erased: Erased) -> None:
    copies, spans = plural(erased.copies, "file"), plural(erased.spans, "span")
    output.line(f"Erased the copies of {copies}, and the content of {spans}.")
    output.note(
        "What the store still holds is copied again at its next mount, and what was forwarded is"
        " still in your back ends."
    )
