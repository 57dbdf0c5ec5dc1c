"""The commands, and what they print. Nothing outside this package exits."""

import importlib
import os
import signal
import sqlite3
from typing import Any

import click

from sidewatch import __version__
from sidewatch.errors import SidewatchError
from sidewatch.text import printable

COMMANDS = (
    "run",
    "demo",
    "doctor",
    "explain",
    "runs",
    "findings",
    "changes",
    "stores",
    "report",
    "recover",
    "purge",
    "check",
    "hook",
)


class _Failure(click.ClickException):
    exit_code = 2  # 1 is an answer: a violation, or a failed check.


class _Commands(click.Group):
    """Each command is a module, imported on use, so that the daemon carries none of the others."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SidewatchError as error:
            raise _Failure(printable(str(error))) from error
        except sqlite3.Error as error:
            raise _Failure(f"the journal cannot be used: {error}") from error
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or the last flush would fail as well.
            if isinstance(error, BrokenPipeError):
                ctx.exit(128 + signal.SIGPIPE)
            raise _Failure(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="sidewatch")
def main() -> None:
    """Watch self-hosted agent workers: their spans, and their memory stores."""
