"""`sidewatch scan`: run the content checks on local files."""

import codecs
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from sidewatch.cli import options, output
from sidewatch.disk.folder import MAX_READ_BYTES
from sidewatch.text import from_path, plural


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--store",
    metavar="NAME",
    help="Use the rules of this store.  [default: those of the folders that a file is in]",
)
@options.as_json
@options.config
def scan(paths: tuple[str, ...], store: str | None, as_json: bool, **given: object) -> None:
    """Look for secrets and planted instructions in files.

    A PATH is a file or a folder; - is standard input. Inside a folder, links, special files and
    .git are passed over. The exit status is 1 on a finding, and 2 if a file could not be checked.
    """
    content = options.load(given).content
    mask = content.scanner().mask
    files = findings = 0
    unchecked = []

    def give_up(name: str, why: str | None) -> None:
        unchecked.append(name)
        output.note(f"cannot check {mask(from_path(name))}: {why}")

    for name in dict.fromkeys(file for path in paths for file in _files(path, give_up)):
        try:
            with click.open_file(name, "rb") as file:
                data = file.read(MAX_READ_BYTES + 1)
        except OSError as error:
            give_up(name, error.strerror)
            continue
        if len(data) > MAX_READ_BYTES:
            give_up(name, f"it is over {MAX_READ_BYTES // 2**20} MiB")
            continue
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            give_up(name, "it is UTF-16, and a memory is UTF-8")
            continue
        files += 1
        stores = [store] if store else Path(os.path.abspath(name)).parent.parts
        shown = mask(from_path(name))
        for match in content.scanner(*stores).scan(data):
            findings += 1
            if as_json:
                output.record(
                    {"path": shown, "rule": match.rule, "kind": match.kind, "line": match.line}
                )
            else:
                output.line(f"{shown}:{match.line}: {match.rule} ({match.kind})")
    say = output.note if as_json else output.line
    say(f"{plural(files, 'file')}: {plural(findings, 'finding') if findings else 'no finding'}")
    sys.exit(2 if unchecked else 1 if findings else 0)


def _files(path: str, give_up: Callable[[str, str | None], None]) -> Iterator[str]:
    if path == "-" or not os.path.isdir(path):
        yield path
        return
    folders = [path]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            give_up(folder, error.strerror)
            continue
        yield from (entry.path for entry in entries if entry.is_file(follow_symlinks=False))
        inner = [e.path for e in entries if e.is_dir(follow_symlinks=False) and e.name != ".git"]
        folders += reversed(inner)
