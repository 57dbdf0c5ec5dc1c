"""The commands, and what they print. Nothing outside this package exits."""

import importlib
import os
import re
import signal
import sqlite3
from pathlib import Path
from typing import Any

import click

from sidewatch import __version__
from sidewatch.errors import SidewatchError
from sidewatch.text import printable

_FOLDER = Path(__file__).with_name("commands")


class _Failure(click.ClickException):
    exit_code = 2  # 1 is an answer: a violation, or a failed check.


class _Commands(click.Group):
    """Each command is a module, imported on use, so that the daemon carries none of the others."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(file.stem for file in _FOLDER.glob("[a-z]*.py"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{__name__}.commands.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(name)) for name in self.list_commands(ctx)])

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


def _summary(name: str) -> str:
    """The first line of a command's help, read without the second that its imports take."""
    source = (_FOLDER / f"{name}.py").read_text()
    [line] = re.findall(rf'(?ms)^def {name}\(.*?"""([^\n"]+)', source)
    return str(line)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="sidewatch")
def main() -> None:
    """Watch self-hosted agent workers: their spans, and their memory stores."""
