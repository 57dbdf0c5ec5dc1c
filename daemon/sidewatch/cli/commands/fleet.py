"""`sidewatch fleet`: set up the fleet's database, and look after its hosts."""

import os
import time
from urllib.parse import quote, urlsplit

import click

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.journal.acks import RETIRED, Ack, user
from sidewatch.journal.filtering import matches
from sidewatch.journal.queries import Records
from sidewatch.review import words


@click.group()
def fleet() -> None:
    """Set up the database that keeps the records of many hosts, and list those hosts."""


@fleet.command()
@click.argument("url")
@click.option(
    "--keep-days",
    type=click.FloatRange(0, 36_500, min_open=True),
    metavar="DAYS",
    help="How long records stay.  [default: as before, or 30]",
)
@click.option("--writer", default="sidewatch_writer", show_default=True, metavar="ROLE")
@click.option("--reader", default="sidewatch_reader", show_default=True, metavar="ROLE")
@options.config
def init(url: str, keep_days: float | None, writer: str, reader: str, config: object) -> None:
    """Make or upgrade the schema and its two roles.

    URL is that of a role that may create schemas and roles. The passwords of the two are set from
    SIDEWATCH_WRITER_PASSWORD and SIDEWATCH_READER_PASSWORD. A new role without one gets a
    random password, which is shown once.
    """
    from sidewatch.export.fleet import connection, schema

    roles = (
        schema.DatabaseRole(name, os.environ.get(f"SIDEWATCH_{part}_PASSWORD", "").strip() or None)
        for name, part in ((writer, "WRITER"), (reader, "READER"))
    )
    outcome = schema.init(connection.parse(url), next(roles), next(roles), keep_days)
    done = "is current" if outcome.version_before == schema.VERSION else "was made or upgraded"
    output.line(f"The schema {done}, and keeps records for {outcome.keep_days:g} days.")
    output.line()
    output.line("For each sidecar's settings:")
    output.line("  [fleet]")
    output.line(f'  url = "{_as_role(url, writer, outcome.made_up.get(writer))}"')
    output.line("For the commands and for Grafana:")
    reading = _as_role(url, reader, outcome.made_up.get(reader))
    output.line(f"  export {options.FLEET_VARIABLE}='{reading}'")
    if outcome.made_up:
        output.note("The new passwords are shown only this once.")


@fleet.command()
@options.as_json
@options.records
def hosts(settings: Settings, records: Records, as_json: bool) -> None:
    """List the hosts that have reported, and say which have gone silent."""
    found = records.hosts()
    if as_json:
        for host in found:
            output.record(host)
    elif found:
        rows = [
            (
                h.name,
                "retired" if h.retired else h.state,
                *(t and words.moment(t) for t in (h.first_seen, h.last_seen)),
                h.unsent or None,
            )
            for h in found
        ]
        output.table(("HOST", "STATE", "FIRST SEEN", "LAST SEEN", "UNSENT"), rows)


@fleet.command()
@click.argument("names", metavar="HOST...", nargs=-1, required=True)
@options.records
def retire(settings: Settings, records: Records, names: tuple[str, ...]) -> None:
    """Confirm that silent hosts are gone, so that answers about later times no longer name them.

    A HOST may be a glob.
    """
    silent = {host.name for host in records.hosts() if host.state == "silent"}
    for name in names:
        if not any(matches(name, each) for each in silent):
            raise SidewatchError(f"{records.place} has no silent host {name}")
    chosen = sorted(each for each in silent if any(matches(name, each) for name in names))
    records.acknowledge([Ack(id=RETIRED + each, time=time.time(), by=user()) for each in chosen])
    output.line(f"Retired: {', '.join(chosen)}")


def _as_role(url: str, role: str, password: str | None) -> str:
    parts = urlsplit(url.strip())
    login = quote(role, safe="") + (f":{password}" if password else "")
    own = ("user=", "password=", "passfile=", "sslcert=", "sslkey=", "sslpassword=")
    query = "&".join(each for each in parts.query.split("&") if not each.startswith(own))
    database = parts.path if parts.path.strip("/") or "dbname=" in query else f"/{parts.username}"
    place = f"{parts.netloc.rpartition('@')[2]}{database}"
    return f"{parts.scheme}://{login}@{place}" + (f"?{query}" if query else "")
