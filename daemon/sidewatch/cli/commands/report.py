"""`sidewatch report`: write one HTML page about a period."""

import os
import stat
import sys
import tempfile
import time
from pathlib import Path

import click
from click.core import ParameterSource

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.journal.queries import Records
from sidewatch.report import page
from sidewatch.report.gathering import gather
from sidewatch.review.narrowed import OneSession, OneStore


@click.command()
@click.option(
    "--output",
    "-o",
    "file",
    default="sidewatch-report.html",
    show_default=True,
    metavar="FILE",
    help="The file to write or replace; - for standard output.",
)
@options.since("24h")
@click.option(
    "--session", metavar="ID", help="Include only this session's records, from its start."
)
@click.option(
    "--store", metavar="STORE", help="Include only this store's records; by folder or id."
)
@click.option(
    "--content",
    is_flag=True,
    help="Include prompts, exception text, tool arguments and the lines of diffs.",
)
@options.records
def report(
    settings: Settings,
    records: Records,
    file: str,
    since: float,
    session: str | None,
    store: str | None,
    content: bool,
) -> None:
    """Write an HTML report of what needs attention."""
    now = time.time()
    if since > now:
        raise SidewatchError("--since is in the future")
    if session is not None and store is not None:
        raise click.UsageError("give --session or --store, not both")
    if "" in (session, store):  # An unset variable in a script must not share everyone's records.
        raise click.UsageError("--session and --store need a name, and this one is empty")
    if store:
        records = OneStore(records, store)
    elif session:
        records = OneSession(records, session)
        if click.get_current_context().get_parameter_source("since") is ParameterSource.DEFAULT:
            since = min(records.started or since, now) - 1
    facts = gather(settings, max(0, since), now, content, records)
    html = page.render(facts).encode()
    if file == "-":
        sys.stdout.buffer.write(html)
        return
    try:
        _replace(Path(file), html)
    except OSError as error:
        raise SidewatchError(
            f"cannot write {file}: {error.strerror}; name another with -o, or use `-o - > FILE`"
        ) from error
    output.line(f"Wrote {file}. {facts.headline}.")


def _replace(path: Path, data: bytes) -> None:
    """Write a file through a new one, so that it is whole and private whatever was there."""
    if os.path.lexists(path) and not stat.S_ISREG(path.lstat().st_mode):
        raise SidewatchError(f"{path} is not a regular file; name one, or - for standard output")
    descriptor, temporary = tempfile.mkstemp(prefix=".sidewatch-report-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
