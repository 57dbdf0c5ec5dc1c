"""The options that several commands share."""

import contextlib
import difflib
import functools
import math
import re
import time
import unicodedata
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sidewatch.config import sources
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.findings.rules import RULES
from sidewatch.text import from_path

if TYPE_CHECKING:
    from sidewatch.journal.queries import Records

FLEET_VARIABLE = "SIDEWATCH_READER_URL"
Command = Callable[..., None]
_DAYS = {"today": 0, "yesterday": 1}
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_AGE = re.compile(
    r"(\d{1,9}(?:\.\d+)?) ?([smhdw]|(?:sec|second|min|minute|hour|day|week)s?)(?: ago)?"
)

config = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),  # Its check ignores capabilities.
    metavar="FILE",
    help=f"Settings file.  [default: {sources.DEFAULT_FILE}, if it exists]",
)
state_dir = click.option("--state-dir", metavar="DIR", help="The folder of the journal.")
memory_root = click.option(
    "--memory-root", multiple=True, metavar="DIR", help="A folder of stores, or a glob. Repeatable."
)
read_only = click.option(
    "--read-only", multiple=True, metavar="NAME", help="A store that must not change. Repeatable."
)
fleet = click.option(
    "--fleet",
    metavar="URL",
    envvar=FLEET_VARIABLE,
    show_envvar=True,
    help="Ask the fleet's database, not this host's journal.",
)
host = click.option("--host", metavar="NAME", help="Only from this host, or glob.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
limit = click.option(
    "--limit",
    "-n",
    type=click.IntRange(0, 10**9),
    default=50,
    show_default=True,
    metavar="N",
    help="Show the latest N; 0 for all.",
)


def load(given: dict[str, Any]) -> Settings:
    return sources.load(given["config"], flags(given))


def flags(given: dict[str, Any]) -> dict[str, Any]:
    memory = {"root": given.get("memory_root"), "read_only": given.get("read_only")}
    memory = {key: list(values) for key, values in memory.items() if values}
    tables = {"state_dir": given.get("state_dir"), "memory": memory}
    return {key: value for key, value in tables.items() if value}


def settings(command: Command) -> Command:
    """Add --config and --state-dir, and pass what they and their kin come to as `settings`."""

    @config
    @state_dir
    @functools.wraps(command)
    def with_settings(**given: Any) -> None:
        loaded = load(given)
        for name in ("config", "state_dir", "memory_root", "read_only"):
            given.pop(name, None)
        command(settings=loaded, **given)

    return with_settings


def records(command: Command) -> Command:
    """Give a command the options of `settings`, --fleet and --host, and pass it `records`."""

    @fleet
    @host
    @settings
    @functools.wraps(command)
    def with_records(settings: Settings, fleet: str | None, host: str | None, **given: Any) -> None:
        # Records spell bytes that are not UTF-8 in this way.
        given |= {k: from_path(v) for k, v in given.items() if isinstance(v, str) and k != "file"}
        given |= {k: given[k].strip() for k in ("session", "tool", "store") if given.get(k)}
        if (given.get("since") or 0) > (given.get("until") or math.inf):
            raise click.BadParameter("it must be earlier than --until", param_hint="--since")
        with contextlib.closing(open_records(settings, fleet, host and from_path(host))) as place:
            try:
                if given.get("store"):
                    given["store"] = _store_called(given["store"], place)
                command(settings=settings, records=place, **given)
            except SidewatchError:  # "There is no such run" needs it as much as an empty list.
                with contextlib.suppress(SidewatchError):
                    tell_scope(place)
                raise
            asked = click.get_current_context().params
            tell_scope(place, asked.get("since"), asked.get("until"))

    return with_records


def _store_called(name: str, records: "Records") -> str:
    """Return the folder of the store that a name means, as in `memory.read_only`."""
    from sidewatch.cli import output
    from sidewatch.journal.queries import Filter

    if any(next(each(Filter(store=name)), None) for each in (records.mounts, records.findings)):
        return name
    known = {mount.store: mount.identity for mount in records.latest_mounts()}
    match sorted(folder for folder, identity in known.items() if identity.is_named([name])):
        case [folder]:
            return folder
        case [first, second, *_]:
            raise SidewatchError(f"{name} names several stores, such as {first} and {second}")
    alike = difflib.get_close_matches(name, known, 1)
    hint = f"Did you mean {alike[0]}?" if alike else "`sidewatch stores` lists the stores."
    output.note(f"No store called {name} has a mount or a finding in {records.place}. {hint}")
    return name


def open_records(settings: Settings, fleet: str | None, host: str | None) -> "Records":
    from sidewatch.journal.archive import Archive

    if fleet:
        from sidewatch.export.fleet.reader import FleetRecords

        return FleetRecords(fleet, host)
    kept_since = time.time() - settings.journal.max_age_days * 86_400
    return Archive(settings.state_dir, host, settings.host, kept_since)


def tell_scope(records: "Records", since: float | None = None, until: float | None = None) -> None:
    from sidewatch.cli import output
    from sidewatch.review.scope import scope

    _, covers, gaps = scope(records, since, until)
    for sentence in filter(None, (covers, *gaps)):
        output.note(sentence)


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    words = text.strip().lower()
    if (ago := _AGE.fullmatch(words)) is not None:
        return max(0, time.time() - float(ago[1]) * _UNITS[ago[2][0]])
    if (days := _DAYS.get(words)) is not None:
        day = date.today() - timedelta(days=days)
        return datetime(day.year, day.month, day.day).timestamp()
    if words == "now":
        return time.time()
    try:
        return _iso_time(words.upper())
    except (ValueError, OverflowError) as error:
        raise click.BadParameter(
            "give an age, as 90m, 12h or 7d; today or yesterday; or a time, as 2026-03-01T08:00"
        ) from error


def _iso_time(text: str) -> float:
    """Parse an ISO time, which may end in the local zone's name, as commands print it."""
    stamp, _, zone = text.rpartition(" ")
    if zone in ("UTC", "GMT"):
        return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp()
    if zone in map(str.upper, time.tzname):
        # An hour comes twice when summer time ends, and the name tells which.
        both = [datetime.fromisoformat(stamp).replace(fold=fold).astimezone() for fold in (0, 1)]
        return max(both, key=lambda each: str(each.tzname()).upper() == zone).timestamp()
    return datetime.fromisoformat(text).timestamp()


def since(default: str | None = None) -> Callable[[Command], Command]:
    help = "An age (90m, 12h, 7d), today, yesterday, or an ISO time."
    return click.option(
        "--since", default=default, show_default=True, metavar="WHEN", callback=_moment, help=help
    )


until = click.option(
    "--until",
    metavar="WHEN",
    callback=_moment,
    help="The end of the period, in the same forms as --since.",
)
tool = click.option("--tool", metavar="NAME", help="Only with this tool.")
store = click.option("--store", metavar="NAME", help="Only about this store, by folder or id.")
session = click.option("--session", metavar="ID", help="Only in this session.")


def _customer_folder(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    """Check a folder and put a slash at each end, so that /acme never takes in /acme-2."""
    if text is None:
        return None
    segments = [each for each in unicodedata.normalize("NFC", from_path(text)).split("/") if each]
    if not "".join(segments).strip() or {".", ".."} & set(segments) or "*" in text:
        raise click.BadParameter("give one folder of the store, such as /customers/acme/")
    return "/".join(["", *segments, ""])


customer_folder = click.option(
    "--path-prefix",
    metavar="PREFIX",
    callback=_customer_folder,
    help="Only this folder of the store, such as /customers/acme/.",
)


def filters(command: Command) -> Command:
    """The fields of a Filter."""
    status = click.Choice(["success", "failure", "abandoned", "unknown"], case_sensitive=False)
    rule = click.Choice(list(RULES), case_sensitive=False)
    for option in (
        session,
        store,
        click.option("--rule", type=rule, metavar="RULE", help="Only with a finding of this rule."),
        tool,
        click.option("--model", metavar="NAME", help="Only runs that used this model."),
        click.option(
            "--version", metavar="VERSION", help="Only this version of an agent or service."
        ),
        click.option("--agent", metavar="NAME", help="Only runs of this agent."),
        click.option("--service", metavar="NAME", help="Only runs of this service.name."),
        click.option("--kind", "task_kind", metavar="KIND", help="Only runs of this task.kind."),
        click.option("--class", "failure_class", metavar="CLASS", help="Only this failure class."),
        click.option("--status", type=status, help="Only runs with this outcome."),
        until,
        since(),
    ):
        command = option(command)
    return command
