"""`memory scrub`: take secrets out of a store's memories and versions."""

import os
import select
import sys
import termios
import tty
from collections import Counter

import click

from sidewatch.api import choosing, scanning, stores
from sidewatch.api.records import Store
from sidewatch.api.scanning import Secret
from sidewatch.api.scrubbing import Scrub, SecretHolders, Secrets
from sidewatch.api.workspace import Workspace
from sidewatch.cli import options
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.terminal import Terminal
from sidewatch.errors import SidewatchError
from sidewatch.stores.limits import MAX_FILE_BYTES
from sidewatch.text import plural

MIN_LITERAL = 6
PASTE_SECONDS = 0.1
MIN_LENGTH_FOR_A_HINT = 20
"""The plan shows the first four characters of a secret that has at least this many."""


@click.command(context_settings={"allow_extra_args": True})
@shared.store
@click.option("--stdin", is_flag=True, help="Take out the text on standard input, and only that.")
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="Only this kind. Repeatable.")
@click.option(
    "--only",
    "places",
    multiple=True,
    metavar="PLACE",
    callback=shared.not_empty,
    help="Only the secret at this place, from the plan or from `findings ID`. Repeatable.",
)
@click.option(
    "--delete", is_flag=True, help="In an archived store, delete the memories that hold it."
)
@options.state_dir
@shared.yes
@shared.connected
def scrub(
    workspace: Workspace,
    terminal: Terminal,
    store_name: str,
    stdin: bool,
    kinds: tuple[str, ...],
    places: tuple[str, ...],
    delete: bool,
    yes: bool,
) -> None:
    """Take secrets out of a store for good.

    It takes the secrets that `scan` finds and the matches of your own rules, except those that were
    accepted. Each memory is overwritten with the rest of its text, each version that held one is
    redacted, and the store is read back. Redaction cannot be undone.
    """
    if click.get_current_context().args:  # Click's own error would quote it.
        raise click.UsageError("give one STORE; a secret goes on standard input, with --stdin")
    if stdin and (kinds or places):
        raise click.UsageError("--kind and --only choose among what `scan` finds; omit --stdin")
    literal = Secrets({_literal(): "secret"}, None) if stdin else None
    store = stores.find(workspace, store_name)
    secrets = literal or _found(workspace, terminal, store, kinds, places)
    if secrets:
        terminal.masks.insert(0, secrets.without)
    work = secrets and Scrub(workspace, store, secrets, delete)
    if not work or not (survey := work.survey()):
        what = "that text" if stdin else "a secret to take out"
        terminal.line(f"Nothing to do. No memory or version of {store} holds {what}.")
        _limits(terminal)
        return
    _show(terminal, store, survey, delete)
    _show_bare_words(terminal, work.bare_words)
    terminal.live_sessions(workspace, store, shared.PUT_BACK)
    terminal.confirm(f"Redact {plural(len(survey.versions), 'version')}, for good?", yes)
    left = work.run(survey)
    verb = "Deleted" if store.archived_at else "Overwrote"
    files, versions = plural(work.overwritten, "file"), plural(work.redacted, "version")
    terminal.line(f"{verb} {files} and redacted {versions}.")
    terminal.left(f"{len(left):,} left:", left)
    if not left:
        where = "as a secret any more" if work.bare_words else "any more"
        terminal.line(f"Read back: no memory or version of {store} holds it {where}.")
    _limits(terminal)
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
    """Read a secret unseen: one line and all that was pasted with it, which `getpass` drops."""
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
    workspace: Workspace,
    terminal: Terminal,
    store: Store,
    kinds: tuple[str, ...],
    places: tuple[str, ...],
) -> Secrets | None:
    """Scan the store, list the texts that are to go, and return them."""
    scanner = terminal.settings.content.scanner(*store.names)
    found = choosing.chosen(store, scanning.secrets(workspace, store, scanner), kinds, places)
    if not found:
        return None
    accepted = set() if places else _accepted(terminal, store, found)
    doomed = {each.match.value: each.match.kind for each in found if each not in accepted}
    secrets = Secrets(doomed, scanner)
    terminal.table(
        ["TEXT", "KIND", "FOUND IN", "ACTION", "PLACE, FOR --only"],
        (
            [
                _hint(each.match.value),
                each.match.kind,
                secrets.without(each.path),
                "keep: accepted" if each in accepted else "take out",
                each.places[0],
            ]
            for each in found
        ),
    )
    return secrets if doomed else None


def _accepted(terminal: Terminal, store: Store, found: list[Secret]) -> set[Secret]:
    try:
        is_accepted = choosing.acceptance(terminal.settings, store)
    except SidewatchError as error:
        raise SidewatchError(
            f"cannot tell which texts were accepted: {error}. Run this as the daemon's user, name"
            " the secret with --only, or give an empty folder as --state-dir"
        ) from error
    return {each for each in found if is_accepted(each.match)}


def _hint(value: bytes) -> str:
    """Enough of a secret to tell it from another, and too little to use or to guess it."""
    text = value.decode(errors="replace")
    start = text[:4] if len(text) >= MIN_LENGTH_FOR_A_HINT else ""
    return f"{start}… ({plural(len(text), 'character')})"


def _show_bare_words(terminal: Terminal, paths: set[str]) -> None:
    if paths:
        terminal.line(
            "The same text stays where no rule takes it for a secret, as it could be an ordinary"
            " word. If it is the secret there too, scrub it with --stdin:",
            fg="yellow",
        )
    for path in sorted(paths):
        terminal.line(f"  {path}")


def _show(terminal: Terminal, store: Store, survey: SecretHolders, delete: bool) -> None:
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


def _limits(terminal: Terminal) -> None:
    terminal.line("This command cannot:")
    for text in (
        "revoke the credential. Do that at its provider, as sessions could read it.",
        "clear the transcripts of the sessions that wrote or read it.",
        "reach copies: in stores that a dream made from this one, in your trace back end, or in"
        " a host's journal (`sidewatch purge --finding ID`).",
    ):
        terminal.line(f"  - {text}")
