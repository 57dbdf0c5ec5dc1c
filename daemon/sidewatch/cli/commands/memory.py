"""`sidewatch memory`: the group of the commands in `cli/memory/`."""

import click

from sidewatch.cli.memory import (
    dream,
    erase,
    folders,
    history,
    interrupt,
    restore,
    review,
    scan,
    scrub,
    stores,
)


@click.group()
def memory() -> None:
    """Inspect and repair stores on the server.

    These commands need the extra sidewatch[api] and a workspace key in ANTHROPIC_API_KEY, and use
    no daemon and no journal. Run them away from the worker, where no agent can read that key.

    A STORE is an id or a name. A command that writes shows its plan, and goes on only with --yes or
    an answer at a terminal. It can be run again. The exit status is 1 if something is left to do.
    """


for command in (
    review.review,
    history.history,
    folders.pull,
    folders.push,
    restore.revert,
    restore.rollback,
    restore.undo_session,
    scan.scan,
    scrub.scrub,
    erase.erase,
    stores.rotate,
    stores.archive,
    dream.dream,
    interrupt.interrupt,
):
    memory.add_command(command)
