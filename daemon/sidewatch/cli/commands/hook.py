"""`sidewatch hook`: print the memory hook for TypeScript workers."""

from importlib.resources import files
from pathlib import Path

import click

from sidewatch.cli import options


@click.command()
@options.config
def hook(config: Path | None) -> None:
    """Print the memory hook for TypeScript workers.

    \b
    sidewatch hook > memory-hook.ts
    """
    click.echo(files("sidewatch.worker").joinpath("memory-hook.ts").read_bytes(), nl=False)
