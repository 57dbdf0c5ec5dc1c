"""`sidewatch run`: start the daemon."""

from typing import Any

import click

from sidewatch.cli import options


@click.command()
@options.config
@options.memory_root
@options.read_only
@options.state_dir
def run(**given: Any) -> None:
    """Run the daemon.

    SIGTERM stops it, and SIGHUP reloads its settings.
    """
    from sidewatch import app  # Imported late, so that `--help` does not wait for gRPC.

    app.run(lambda: options.load(given))
