from pathlib import Path

import click

from sidewatch.cli import options, output
from sidewatch.config import Settings
from sidewatch.journal import erasure
from sidewatch.text import plural


@click.command()
@options.store
@click.option(
    "--spans", is_flag=True, help="Also every span, forwarded or not. Stop the daemon first."
)
@click.confirmation_option(prompt="Erase for good?", help="Do not ask.")
@options.settings
def purge(settings: Settings, store: str | None, spans: bool) -> None:
    """Erase the journal's copies of memory content.

    Findings, runs and the audit trail stay, but diffs and lost files can no longer be shown.
    """
    state = Path(settings.state_dir)
    if spans:
        output.line(f"Erased {plural(erasure.erase_spans(state), 'span')}.")
    output.line(f"Erased the copies of {plural(erasure.erase_copies(state, store), 'file')}.")
