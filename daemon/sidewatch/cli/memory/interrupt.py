"""`memory interrupt`: interrupt sessions on the server."""

import click

from sidewatch.api.workspace import Workspace
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.terminal import Terminal
from sidewatch.errors import SidewatchError


@click.command()
@shared.session
@shared.yes
@shared.connected
def interrupt(workspace: Workspace, terminal: Terminal, session_id: str, yes: bool) -> None:
    """Stop what a session's agent is doing."""
    session = workspace.session(session_id)
    if not session:
        raise SidewatchError(f"the workspace of this key has no session {session_id}")
    if not session.is_live:
        terminal.line(f"Nothing to do. {session.id} has ended.")
        return
    terminal.line(f"Interrupt {session.id}, which is {session.status}.")
    terminal.confirm("Interrupt it?", yes)
    workspace.interrupt(session.id)
    terminal.line("Sent the interrupt. A new message would set the agent going again.")
    terminal.line(
        "Its worker uploads its changes once more as it stops. Repair the stores after that."
    )
