import os
import posixpath
import sys

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.journal.archive import Archive
from sidewatch.review import lookup
from sidewatch.text import plural, printable


@click.command()
@click.argument("finding_id", metavar="ID")
@click.option(
    "--output",
    "-o",
    "file",
    metavar="FILE",
    help="A new file, or - for standard output.  [default: the memory's own name]",
)
@click.option("--before", is_flag=True, help="The file as it was before the change.")
@options.settings
def recover(settings: Settings, finding_id: str, file: str | None, before: bool) -> None:
    """Write out the journal's copy of the file in a finding."""
    archive = Archive(settings.state_dir)
    finding = lookup.finding(archive, finding_id)
    sha256 = (
        finding.before_sha256 if before or finding.operation == "delete" else finding.after_sha256
    )
    if not sha256:
        raise SidewatchError(f"finding {finding.id} has no such version of a regular file")
    if (data := archive.memory.content(sha256)) is None:
        raise SidewatchError(
            f"the journal has no copy of {finding.path}: it was purged, was over 8 MiB, or is"
            " outside memory.keep_content_bytes or journal.max_age_days"
        )
    if file == "-":
        if sys.stdout.isatty():
            raise SidewatchError(
                "a file's bytes could act on the terminal; pipe them, or name a file"
            )
        sys.stdout.buffer.write(data)
        return
    # The agent chose the name, and a dotfile in a home folder may be run.
    file = file or printable(posixpath.basename(finding.path or "")).lstrip(".-") or finding.id
    try:
        with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as target:
            target.write(data)
    except OSError as error:
        raise SidewatchError(
            f"cannot write {file}: {error.strerror}; name another with -o"
        ) from error
    output.line(f"Wrote {plural(len(data), 'byte')} of {finding.path} in {finding.store} to {file}")
