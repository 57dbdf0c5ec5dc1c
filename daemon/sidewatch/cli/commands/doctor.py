"""`sidewatch doctor`: check the set-up, and print the results."""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import Any

import click
import msgspec

from sidewatch.cli import options
from sidewatch.doctor.results import Result, fail
from sidewatch.errors import SidewatchError
from sidewatch.text import from_path, plural, printable

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
_INDENT = 20


@click.command()
@options.config
@options.memory_root
@options.read_only
@options.state_dir
@click.option("--canary", is_flag=True, help="Also write to a test store, to send a real page.")
@click.option("--health", is_flag=True, help="Only ask the daemon if it is alive.")
@options.as_json
def doctor(canary: bool, health: bool, as_json: bool, **given: Any) -> None:
    """Check this installation, and give the fix for each failure.

    The daemon may be running or not. Without --canary nothing is changed, and no span or alert is
    sent. The exit status is 1 if a check fails.
    """
    if canary and health:
        raise click.UsageError("give --canary or --health, not both")
    counts: Counter[str] = Counter()
    for result in _results(given, canary, health):
        counts[result.status] += 1
        click.echo(_as_json(result) if as_json else _as_text(result))
    if not (as_json or health):
        click.echo(f"\n{plural(counts['fail'], 'failure')}, {plural(counts['warn'], 'warning')}.")
    if counts["fail"]:
        sys.exit(1)


def _results(given: dict[str, Any], canary: bool, health: bool) -> Iterable[Result]:
    try:
        settings = options.load(given)
    except SidewatchError as error:
        return [fail("settings", str(error), "Correct it; docs/settings.md lists every setting.")]
    if health:  # A container runs this twice a minute, so it does without the other imports.
        from sidewatch.doctor import running

        return [running.health(settings)]
    from sidewatch.doctor import checks

    return checks.run(settings, canary)


def _as_json(result: Result) -> bytes:
    fields = msgspec.structs.asdict(result).items()
    return msgspec.json.encode({name: from_path(text) for name, text in fields if text})


def _as_text(result: Result) -> str:
    # A pipe gets whole lines, for grep.
    width = max(40, shutil.get_terminal_size().columns - _INDENT) if sys.stdout.isatty() else 10**6
    lines = [
        line
        for text in filter(None, (result.message, result.fix and f"Fix: {result.fix}"))
        for line in textwrap.wrap(
            printable(text), width, break_long_words=False, break_on_hyphens=False
        )
    ]
    status = click.style(f"{result.status:<6}", fg=_COLOURS[result.status])
    return f"{status}{result.check:<{_INDENT - 6}}" + ("\n" + " " * _INDENT).join(lines)
