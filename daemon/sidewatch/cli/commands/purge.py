from pathlib import Path

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.journal import erasure
from sidewatch.journal.archive import daemon_runs
from sidewatch.text import plural, printable


@click.command()
@options.store
@click.option(
    "--spans", is_flag=True, help="Also every span, forwarded or not. Stop the daemon first."
)
@click.option("--yes", is_flag=True, help="Do not ask.")
@options.settings
def purge(settings: Settings, store: str | None, spans: bool, yes: bool) -> None:
    """Erase the journal's copies of memory content.

    Findings, runs and the audit trail stay, but diffs and lost files can no longer be shown.
    """
    state = Path(settings.state_dir)
    if spans and daemon_runs(state):
        raise SidewatchError("stop the daemon before erasing spans")
    what = f"the copies of {store or 'every store'}" + ", and all spans of every run" * spans
    if not (yes or click.confirm(printable(f"Erase from {state}, for good, {what}?"))):
        raise SidewatchError("nothing was erased")
    # The copies first: that refuses a store which it does not know, before any span is gone.
    output.line(f"Erased the copies of {plural(erasure.erase_copies(state, store), 'file')}.")
    if spans:
        output.line(f"Erased {plural(erasure.erase_spans(state), 'span')}.")
