"""`memory dream`: start a dream on a store, and show what it wrote."""

import sys

import click

from sidewatch.api import dreams, history, stores
from sidewatch.api.dreams import DreamChange, Request
from sidewatch.api.records import Dream, Store
from sidewatch.api.workspace import Workspace
from sidewatch.cli.memory import scan
from sidewatch.cli.memory import terminal as shared
from sidewatch.cli.memory.stores import print_resources
from sidewatch.cli.memory.terminal import Terminal
from sidewatch.errors import SidewatchError
from sidewatch.review.diffs import unified
from sidewatch.text import plural

MAX_INSTRUCTIONS = 4096


@click.command()
@shared.store
@click.option(
    "--session",
    "session_ids",
    multiple=True,
    metavar="ID",
    callback=shared.not_empty,
    help="A session to learn from. Repeatable.  [default: the store's latest]",
)
@click.option(
    "--latest",
    type=click.IntRange(1, dreams.MAX_SESSIONS),
    default=10,
    show_default=True,
    metavar="N",
    help="How many sessions to take, if none is named.",
)
@click.option("--model", default="claude-opus-5", show_default=True, callback=shared.not_empty)
@click.option("--instructions", metavar="TEXT", help="What to merge, keep or drop.")
@click.option("--again", is_flag=True, help="Start a dream though the last one has completed.")
@click.option("--cancel", is_flag=True, help="Cancel the store's dream.")
@click.option("--wait/--no-wait", default=True, help="Follow the dream to its end.")
@click.option("--diff", is_flag=True, help="Show how each memory differs.")
@shared.yes
@shared.connected
def dream(
    workspace: Workspace,
    terminal: Terminal,
    store_name: str,
    session_ids: tuple[str, ...],
    latest: int,
    model: str,
    instructions: str | None,
    again: bool,
    cancel: bool,
    wait: bool,
    diff: bool,
    yes: bool,
) -> None:
    """Consolidate a store into a new one, and review that.

    A dream takes minutes to hours, and goes on if this command ends; run it again to follow the
    dream or to see its result. The exit status is 1 if it failed, or its output has a finding.
    """
    request = Request(model, instructions or None, list(dict.fromkeys(session_ids)))
    if len(request.session_ids) > dreams.MAX_SESSIONS:
        raise click.UsageError(f"a dream takes at most {dreams.MAX_SESSIONS} sessions")
    if len(instructions or "") > MAX_INSTRUCTIONS:
        raise click.UsageError(f"--instructions takes at most {MAX_INSTRUCTIONS:,} characters")
    store = stores.find(workspace, store_name)
    known = dreams.of_store(workspace, store)
    active = next((each for each in known if each.is_active), None)
    if cancel:
        if not active:
            terminal.line(f"Nothing to do. No dream is reading {store}.")
            return
        terminal.line(f"Cancel {active.id}, begun {shared.moment(active.created_at)}.")
        terminal.confirm("Cancel it?", yes)
        current = dreams.cancel(workspace, active)
    elif active:
        terminal.line(f"{active.id} is reading {store} already, so no other dream is started.")
        current = active
    elif known and known[0].status == "completed" and request.is_met_by(known[0]) and not again:
        current = known[0]
        terminal.line(
            f"This dream was begun {shared.moment(current.created_at)}; --again starts another."
        )
    else:
        request = _plan(workspace, terminal, store, request, latest, known)
        terminal.confirm("Start the dream?", yes)
        current = dreams.start(workspace, store, request, known)
    if current.is_active and not cancel:
        terminal.line(f"{current.id} goes on if this command ends. With --cancel, this stops it.")
    if current.is_active and not wait:
        return
    current = _follow(workspace, terminal, current)
    if current.status == "completed":
        sys.exit(1 if _review(workspace, terminal, store, current, diff) else 0)
    if current.status == "failed":
        terminal.line(dreams.explanation(current), fg="red")
    if current.output_id and current.output_id != store.id:
        terminal.line(
            f"It left the partial store {current.output_id}. Do not attach it; archive it."
        )
    sys.exit(0 if cancel and current.status == "canceled" else 1)


def _plan(
    workspace: Workspace,
    terminal: Terminal,
    store: Store,
    request: Request,
    latest: int,
    known: list[Dream],
) -> Request:
    if store.archived_at:
        raise SidewatchError(f"{store} is archived, and a dream cannot read it")
    ids = request.session_ids or dreams.latest_sessions(workspace, store, latest, known)
    if not ids:
        raise SidewatchError(f"no finished session has used {store}; name one with --session")
    if known and known[0].status == "failed":
        terminal.line(f"The last dream, {known[0].id}, failed. {dreams.explanation(known[0])}")
    terminal.line(
        f"Start a dream with {request.model} on {store} and {plural(len(ids), 'session')}:"
    )
    for session_id in ids:
        terminal.line(f"  {session_id}")
    terminal.line(
        "It writes a new store, and is billed at the model's prices for all that it reads."
    )
    terminal.live_sessions(
        workspace, store, "What they write from now on will not be in the output."
    )
    return request._replace(session_ids=ids)


def _follow(workspace: Workspace, terminal: Terminal, current: Dream) -> Dream:
    shown = None
    for look in dreams.follow(workspace, current):
        used = look.usage
        read = used.input_tokens + used.cache_read_input_tokens + used.cache_creation_input_tokens
        text = f"{look.id} {look.status}: {read:,} tokens read, {used.output_tokens:,} written"
        if text != shown:
            terminal.line(shown := text)
    return look


def _review(
    workspace: Workspace, terminal: Terminal, source: Store, done: Dream, diff: bool
) -> int:
    """Returns the number of findings in the output."""
    result = done.output_id and workspace.store(done.output_id)
    if not result:
        raise SidewatchError(f"the output of {done.id} is gone; --again starts another dream")
    differences, same = dreams.compare(workspace, source, result)
    terminal.line(f"{result}, beside {source}: {len(differences):,} differ, {same:,} are the same.")
    for each in differences:
        sizes = " -> ".join(f"{m.content_size_bytes:,}" for m in (each.before, each.after) if m)
        terminal.line(f"  {each.word:7}  {each.path}  ({sizes} bytes)")
        if diff:
            _show_diff(workspace, terminal, source, result, each)
    since = workspace.versions(source, created_at_gte=done.created_at)
    if late := sorted({v.path for v in since if v.path and v.created_at >= done.created_at}):
        terminal.line(
            "Written to the input since the dream began, so carry these over:", fg="yellow"
        )
        for path in late:
            terminal.line(f"  {path}")
    findings = scan.report(workspace, terminal, result)
    if findings:
        terminal.line("Deal with these findings before any session attaches the output.", fg="red")
    else:
        terminal.line("Read it, as the checks find only blatant cases. To switch to it, attach:")
        print_resources((result, "read_write"))
    return findings


def _show_diff(
    workspace: Workspace, terminal: Terminal, source: Store, result: Store, each: DreamChange
) -> None:
    pairs = (source, each.before), (result, each.after)
    read = [memory and workspace.memory(store, memory.id) for store, memory in pairs]
    texts = [(memory.content if memory else None) or "" for memory in read]
    old, new = history.masked(terminal.settings.content.scanner(), texts)
    terminal.diff(unified(old, new, each.path, each.path))
