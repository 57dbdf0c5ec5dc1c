"""The commands, and what they print. Nothing outside this package exits.

`commands/` has one module for each command, and `memory/` those under `sidewatch memory`. `options`
has the options that they share, and `output` makes text safe to print.
"""

import importlib
import os
import signal
import sqlite3
from typing import Any

import click

from sidewatch import __version__
from sidewatch.errors import SidewatchError
from sidewatch.text import printable

SUMMARIES = {
    "ack": "Mark findings as seen, so that they no longer need attention.",
    "changes": "List the local changes to stores, or show one in full with its diff.",
    "check": "Check saved spans against the span convention.",
    "demo": "Show sidewatch at work on a small agent that misbehaves.",
    "doctor": "Check this installation, and give the fix for each failure.",
    "explain": "Say where and why a run failed.",
    "exposure": "List the sessions that mounted or read what a finding or change wrote.",
    "findings": "List the problems found, or show one with its diff and what to do.",
    "fleet": "Set up the database that keeps the records of many hosts, and list those hosts.",
    "hook": "Print the memory hook for TypeScript workers.",
    "memory": "Inspect and repair stores on the server.",
    "purge": "Erase the journal's copies of memory content, or all that it has of one customer.",
    "recover": "Get back the file of a finding or a change, from sidewatch's copy.",
    "report": "Write an HTML report of what needs attention.",
    "run": "Run the daemon.",
    "runs": "List the runs that have ended, or are running.",
    "scan": "Look for secrets and planted instructions in files.",
    "settings": "Print the settings in effect, and where each came from.",
    "stores": "Show how full the stores are, and which files are at risk.",
    "summary": "Compare the last day's runs and findings with the day before.",
    "usage": "Show which memories are read, repeated or stale.",
    "wrap": "Run a worker, unchanged, and guard its stores.",
}
"""Each command, and the first line of its help. Importing them all to ask would take a second."""


class _Failure(click.ClickException):
    exit_code = 2  # 1 is an answer: a violation, or a failed check.


class _Commands(click.Group):
    """The group of all commands. It imports each on use, so that the daemon carries no other."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        module = importlib.import_module(f"{__name__}.commands.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(sorted(SUMMARIES.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SidewatchError as error:
            raise _Failure(printable(str(error))) from error
        except sqlite3.Error as error:
            raise _Failure(
                f"the journal cannot be used: {error}. Run `sidewatch doctor`"
            ) from error
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Keeps the last flush from failing.
            if isinstance(error, BrokenPipeError):
                ctx.exit(128 + signal.SIGPIPE)
            raise _Failure(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="sidewatch")
def main() -> None:
    """Watch self-hosted agent workers: their spans, and their memory stores."""
