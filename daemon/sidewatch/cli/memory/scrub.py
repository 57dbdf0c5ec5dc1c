import os
import select
import sys
import termios
import tty
from collections import Counter

import click

from sidewatch.api import scanning, stores
from sidewatch.api.records import Store
from sidewatch.api.scrubbing import Scrub, Secrets, Survey
from sidewatch.api.workspace import Workspace
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.terminal import Terminal
from sidewatch.content import INSTRUCTION
from sidewatch.errors import SidewatchError
from sidewatch.findings.remedies import quoted
from sidewatch.stores.limits import MAX_FILE_BYTES
from sidewatch.text import plural

MIN_LITERAL = 6
PASTE_SECONDS = 0.1


@click.command(context_settings={"allow_extra_args": True})
@shared.store
@click.option("--stdin", is_flag=True, help="Take out the text on standard input, and only that.")
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="Only this kind. Repeatable.")
@click.option(
    "--delete", is_flag=True, help="In an archived store, delete the memories that hold it."
)
@shared.yes
@shared.connected
def scrub(
    workspace: Workspace,
    terminal: Terminal,
    store_name: str,
    stdin: bool,
    kinds: tuple[str, ...],
    delete: bool,
    yes: bool,
) -> None:
    """Take secrets out of a store for good.

    It takes the secrets that `scan` finds and the matches of your own rules. Each memory is
    overwritten with the rest of its text, each version that held one is redacted, and the store is
    read back. Redaction cannot be undone.
    """
    if click.get_current_context().args:  # Click's own error would quote it.
        raise click.UsageError("give one STORE; a secret goes on standard input, with --stdin")
    if stdin and kinds:
        raise click.UsageError("--kind chooses among what `scan` finds, and cannot go with --stdin")
    literal = Secrets({_literal(): "secret"}, None) if stdin else None
    store = stores.find(workspace, store_name)
    secrets = literal or _found(workspace, terminal, store, kinds)
    if secrets:
        terminal.masks.insert(0, secrets.without)
    work = secrets and Scrub(workspace, store, secrets, delete)
    if not work or not (survey := work.survey()):
        what = "that text" if stdin else "a secret that the checks know"
        terminal.line(f"Nothing to do. No memory or version of {store} holds {what}.")
        _limits(terminal, store)
        return
    _show(terminal, store, survey, delete)
    terminal.live_sessions(workspace, store, shared.PUT_BACK)
    terminal.confirm(f"Redact {plural(len(survey.versions), 'version')}, for good?", yes)
    left = work.run(survey)
    verb = "Deleted" if store.archived_at else "Overwrote"
    files, versions = plural(work.overwritten, "file"), plural(work.redacted, "version")
    terminal.line(f"{verb} {files} and redacted {versions}.")
    terminal.left(f"{len(left):,} left:", left)
    if not left:
        terminal.line(f"Read back: no memory or version of {store} holds it any more.")
    _limits(terminal, store)
    sys.exit(1 if left else 0)


def _literal() -> bytes:
    try:
        if sys.stdin.isatty():
            text = _typed()
        else:
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
            if len(data) > MAX_FILE_BYTES:
                raise SidewatchError("standard input is longer than a memory can be")
            text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SidewatchError("standard input is not UTF-8 text") from None
    if len(text.strip()) < MIN_LITERAL:
        raise SidewatchError(
            f"give at least {MIN_LITERAL} characters; fewer would match other text"
        )
    return text.strip().encode()


def _typed() -> str:
    """One line, and all that was pasted with it. `getpass` would drop the rest unsaid."""
    keys = sys.stdin.fileno()
    before, hidden = termios.tcgetattr(keys), termios.tcgetattr(keys)
    hidden[tty.LFLAG] &= ~termios.ECHO
    try:
        termios.tcsetattr(keys, termios.TCSAFLUSH, hidden)
        click.echo("The secret (it is not shown): ", nl=False, err=True)
        data = os.read(keys, MAX_FILE_BYTES)
        tty.setcbreak(keys, termios.TCSANOW)
        while select.select([keys], [], [], PASTE_SECONDS)[0] and (more := os.read(keys, 4096)):
            data += more
    finally:
        termios.tcsetattr(keys, termios.TCSAFLUSH, before)
        click.echo(err=True)
    return data.decode()


def _found(
    workspace: Workspace, terminal: Terminal, store: Store, kinds: tuple[str, ...]
) -> Secrets | None:
    scanner = terminal.settings.content.scanner(*store.names)
    hits = scanning.scan(workspace, store, scanner).hits
    matches = [hit.match for hit in hits if hit.match.rule != INSTRUCTION]
    chosen = {match.value: match.kind for match in matches if not kinds or match.kind in kinds}
    if matches and not chosen:
        held = ", ".join(sorted({match.kind for match in matches}))
        raise SidewatchError(f"{store} holds no {' or '.join(kinds)}, but it holds: {held}")
    return Secrets(chosen, scanner) if chosen else None


def _show(terminal: Terminal, store: Store, survey: Survey, delete: bool) -> None:
    live = {holder.memory_id for holder in survey.live}
    archived = (
        "delete it, with the rest of its text" if delete else "leave it: the store is archived"
    )
    action = archived if store.archived_at else "overwrite"
    counts = Counter(holder.memory_id for holder in survey.versions)
    paths = {holder.memory_id: holder.path for holder in survey.versions + survey.live}
    marked = any(holder.values - holder.unmarked for holder in survey.versions)
    kinds: dict[str, set[str]] = {memory_id: set() for memory_id in counts}
    for holder in survey.versions:
        is_copy = marked and holder.unmarked == holder.values
        kinds[holder.memory_id] |= {f"a copy of a {k}" if is_copy else k for k in holder.kinds}
    terminal.table(
        ["PATH", "HOLDS", "LIVE MEMORY", "REDACT"],
        (
            [
                paths[each],
                ", ".join(sorted(kinds[each])),
                action * (each in live),
                plural(n, "version"),
            ]
            for each, n in counts.items()
        ),
    )


def _limits(terminal: Terminal, store: Store) -> None:
    terminal.line("This command cannot:")
    for text in (
        "revoke the credential. Do that at its provider, as sessions could read it.",
        "clear the transcripts of the sessions that wrote or read it.",
        "reach copies: in stores that a dream made from this one, in your trace back end, or in"
        f" a host's journal (`sidewatch purge --store {quoted(store.id)}`).",
    ):
        terminal.line(f"  - {text}")
