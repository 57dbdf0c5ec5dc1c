"""`memory scan`: run the content checks on a store on the server."""

import sys

import click

from sidewatch.api import scanning, stores
from sidewatch.api.records import Store
from sidewatch.api.scanning import Hit, ScanResult
from sidewatch.api.workspace import Workspace
from sidewatch.cli import options, output
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.terminal import Terminal
from sidewatch.stores.limits import NEAR
from sidewatch.text import plural


@click.command()
@click.argument("names", metavar="STORE...", nargs=-1, required=True, callback=shared.not_empty)
@options.as_json
@shared.connected
def scan(workspace: Workspace, terminal: Terminal, names: tuple[str, ...], as_json: bool) -> None:
    """Run the content checks on stores and their old versions.

    It also says how full each store is. The exit status is 1 on a finding.
    """
    found = {store.id: store for store in (stores.find(workspace, name) for name in names)}
    hits = [report(workspace, terminal, store, as_json) for store in found.values()]
    sys.exit(1 if any(hits) else 0)


def report(workspace: Workspace, terminal: Terminal, store: Store, as_json: bool = False) -> int:
    """Scan one store, print what it holds, and return the number of findings."""
    found = scanning.scan(workspace, store, terminal.settings.content.scanner(*store.names))
    for hit in found.hits:
        if as_json:
            output.record(_record(terminal, store, hit))
        else:
            line = "name" if hit.in_path else hit.match.line
            place = f"{store.name}:{terminal.masked(hit.path)}:{line}"
            output.line(f"{place}: {hit.match.rule} ({hit.match.kind}), {_where(hit)}")
    say = terminal.note if as_json else terminal.line
    count = plural(len(found.hits), "finding") if found.hits else "no finding"
    say(f"{store}: {count} in {plural(found.versions, 'version')}")
    if found.old_instructions:
        lines = plural(found.old_instructions, "line")
        say(f"  Only old versions, which no session reads, hold {lines} like an instruction.")
    for text in _fill(terminal, found):
        say(f"  {text}")
    return len(found.hits)


def _where(hit: Hit) -> str:
    old = plural(hit.old_versions, "old version")
    if not hit.is_live:
        return f"only in {old}, the latest {hit.version_id}"
    return f"live, and in {old}" if hit.old_versions else "live"


def _record(terminal: Terminal, store: Store, hit: Hit) -> dict[str, object]:
    return {
        "store": store.name,
        "store_id": store.id,
        "path": terminal.masked(hit.path),
        "rule": hit.match.rule,
        "kind": hit.match.kind,
        "line": 0 if hit.in_path else hit.match.line,
        "live": hit.is_live,
        "version_id": hit.version_id,
        "old_versions": hit.old_versions,
    }


def _fill(terminal: Terminal, found: ScanResult) -> list[str]:
    limits, count = terminal.settings.memory, len(found.sizes)
    lines = [f"Fill: {count:,} of {limits.max_files:,} memories ({count / limits.max_files:.0%})."]
    if count >= NEAR * limits.max_files:
        lines[0] += " `sidewatch memory rotate` makes a fresh store."
    by_size = sorted(found.sizes.items(), key=lambda pair: -pair[1])
    near = [pair for pair in by_size if pair[1] >= NEAR * limits.max_file_bytes]
    for path, size in near or by_size[:1]:
        share = f"{size:,} of {limits.max_file_bytes:,} bytes ({size / limits.max_file_bytes:.0%})"
        lines.append(f"{'Near the limit' if near else 'Largest'}: {path}, {share}.")
    return lines
