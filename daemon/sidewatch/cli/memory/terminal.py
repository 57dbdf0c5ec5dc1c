"""What the memory commands share: the connection, printing without secrets, and asking first."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import click
from rich import progress
from rich.console import Console

from sidewatch.api import stores
from sidewatch.api.records import Failure, Store
from sidewatch.api.restoring import Left
from sidewatch.api.workspace import Workspace
from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.text import plural, printable

T = TypeVar("T")
RECENT = timedelta(hours=1)
"""How long an idle session may still have a worker, or be about to go on."""
MAX_SESSIONS_LISTED = 20

yes = click.option("--yes", "-y", is_flag=True, help="Carry out the plan without asking.")


def not_empty(_: click.Context, __: click.Parameter, value: Any) -> Any:
    """Refuse an empty name, so that an unset shell variable never means every store, or none."""
    for text in value if isinstance(value, tuple) else [value]:
        if text is not None and not (text.strip(" .") and text.isprintable()):
            raise click.BadParameter("it is empty, or has a character that no name has")
    return value


store = click.argument("store_name", metavar="STORE", callback=not_empty)
session = click.argument("session_id", metavar="SESSION", callback=not_empty)


class Terminal:
    """A memory command's output and questions. All is masked: a path can hold a secret too."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.masks: list[Callable[[str], str]] = [settings.content.scanner().mask]
        self._bar: progress.Progress | None = None

    def masked(self, text: str) -> str:
        for mask in self.masks:
            text = mask(text)
        return text

    def line(self, text: str = "", **style: Any) -> None:
        output.line(self.masked(text), **style)

    def note(self, text: str) -> None:
        output.note(self.masked(text))

    def table(self, heads: Sequence[str], rows: Iterable[Sequence[str | None]]) -> None:
        output.table(heads, ([cell and self.masked(cell) for cell in row] for row in rows))

    def diff(self, lines: Iterable[str]) -> None:
        """Print a diff of texts that are masked already, less the two lines that name the file."""
        for text in list(lines)[2:]:
            output.line(f"    {text}", fg=output.DIFF_COLORS.get(text[:1]))

    def track(self, items: Iterable[T], label: str) -> Iterator[T]:
        """A bar for the outermost piece of work, if a person is there to see it."""
        if self._bar or not sys.stderr.isatty():
            yield from items
            return
        bar = self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        total = len(items) if isinstance(items, Sized) else None
        task = bar.add_task(printable(self.masked(label)), total=total)
        bar.start()
        try:
            for item in items:
                yield item
                bar.advance(task)
        finally:
            if self._bar is bar:
                self.close()

    def close(self) -> None:
        """Take the bar away. An error can leave the work that it follows unfinished."""
        if self._bar:
            self._bar.stop()
        self._bar = None

    def live_sessions(self, workspace: Workspace, store: Store, consequence: str) -> None:
        """List the store's running and recent sessions, and count those that are long idle."""
        try:
            sessions = stores.live_sessions(workspace, store)
        except Failure as failure:
            if failure.ends_the_run:
                raise
            self.line(f"The live sessions on {store} could not be listed: {failure}", fg="yellow")
            return
        since = datetime.now(UTC) - RECENT
        active = [each for each in sessions if each.is_active_since(since)]
        active.sort(key=lambda each: each.status == "idle")
        if active:
            self.line(
                f"{store} has {plural(len(active), 'live session')}. {consequence}", fg="yellow"
            )
        for each in active[:MAX_SESSIONS_LISTED]:
            self.line(f"  {each.id}  {each.status}  {each.access(store.id)}")
        if len(active) > MAX_SESSIONS_LISTED:
            self.line(f"  and {len(active) - MAX_SESSIONS_LISTED:,} others")
        if idle := len(sessions) - len(active):
            count = f"{idle:,} more" if active else f"{idle:,}"
            self.line(f"Sessions on {store} that have been idle for over an hour: {count}.")

    def confirm(self, question: str, yes: bool) -> None:
        """Returns only if the plan is to be carried out."""
        at_terminal = sys.stdin is not None and sys.stdin.isatty()
        if yes or (at_terminal and click.confirm(printable(self.masked(question)), err=True)):
            return
        self.line("Nothing was changed." + " To carry this out, add --yes." * (not at_terminal))
        sys.exit(1)

    def left(self, heading: str, left: Sequence[Left]) -> None:
        if left:
            self.line(heading, fg="yellow")
        for each in left:
            self.line(f"  {each.store.name}  {each.path}  {each.why}")


PUT_BACK = (
    "A live session can save the old text again. `sidewatch memory interrupt SESSION` stops one."
)


def moment(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Add --config, and pass a workspace and a terminal first."""

    @options.config
    @functools.wraps(command)
    def with_workspace(**given: Any) -> None:
        try:
            from sidewatch.api.connection import Connection
        except ImportError as error:
            how = "install it with: pip install 'sidewatch[api]'"
            raise SidewatchError(f"this command needs the anthropic package; {how}") from error
        terminal = Terminal(options.load(given))
        del given["config"]
        given.pop("state_dir", None)
        try:
            with contextlib.closing(Connection()) as connection, contextlib.closing(terminal):
                command(Workspace(connection, terminal.track), terminal, **given)
        except SidewatchError as error:
            raise SidewatchError(terminal.masked(str(error))) from error
        except KeyboardInterrupt:
            terminal.note("Interrupted. Run the command again to go on from here.")
            sys.exit(130)

    return with_workspace
