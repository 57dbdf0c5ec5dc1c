"""`sidewatch recover`: get the journal's copy of a file back."""

import hashlib
import os
import posixpath
import sys

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.journal.queries import Records
from sidewatch.review import diffs, tracing
from sidewatch.text import plural, printable


@click.command()
@click.argument("record_id", metavar="ID")
@click.option(
    "--output",
    "-o",
    "file",
    metavar="FILE",
    help="A new file, or - for standard output.  [default: the memory's own name]",
)
@click.option("--before", is_flag=True, help="The file as it was before the change.")
@options.records
def recover(
    settings: Settings, records: Records, record_id: str, file: str | None, before: bool
) -> None:
    """Get back the file of a finding or a change, from sidewatch's copy.

    The file is as it was, with any secret that it holds.
    """
    record = tracing.finding_or_change(records, record_id)
    is_gone = record.operation in ("delete", "rename")
    sha256 = record.before_sha256 if before or is_gone else record.after_sha256
    if not sha256:
        noun = type(record).__name__.lower()
        raise SidewatchError(f"{noun} {record.id} has no such version of a regular file")
    if (data := records.content(sha256)) is None:
        raise SidewatchError(f"{record.path} cannot be recovered, as {diffs.no_copy(records)}")
    if (own := hashlib.sha256(data).hexdigest()) != sha256:
        # A hub keeps a masked copy under a hash that ends as the copy's own.
        where = (
            "Its sandbox sent no other."
            if own[32:] == sha256[32:]
            else f"The journal on {record.host} has it whole."
        )
        output.note(f"Secrets are masked in this copy. {where}")
    if file == "-":
        if sys.stdout.isatty():
            raise SidewatchError(
                "the file is not printed, as it could control the terminal; pipe it, or give -o"
                " FILE"
            )
        sys.stdout.buffer.write(data)
        return
    # The agent chose the name, and a dotfile in a home folder may be run.
    file = file or printable(posixpath.basename(record.path or "")).lstrip(".-") or record.id
    try:
        with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as target:
            target.write(data)
    except OSError as error:
        raise SidewatchError(
            f"cannot write {file}: {error.strerror}; name another with -o"
        ) from error
    output.line(f"Wrote {plural(len(data), 'byte')} of {record.path} in {record.store} to {file}")
