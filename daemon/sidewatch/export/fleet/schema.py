"""Make or upgrade the database: its tables, its two roles, and how long it keeps records."""

import secrets
from pathlib import Path
from typing import NamedTuple

import psycopg
from psycopg import sql

from sidewatch.errors import SidewatchError
from sidewatch.export.fleet import connection
from sidewatch.export.fleet.connection import Address, Connection

VERSION = 2
_ONE_AT_A_TIME = int.from_bytes(b"SWCH")
_GRANTS = """
REVOKE ALL ON SCHEMA sidewatch FROM PUBLIC, {writer}, {reader};
REVOKE ALL ON ALL TABLES IN SCHEMA sidewatch FROM PUBLIC, {writer}, {reader};
REVOKE ALL ON ALL SEQUENCES IN SCHEMA sidewatch FROM PUBLIC, {writer}, {reader};
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA sidewatch FROM PUBLIC, {writer}, {reader};
GRANT USAGE ON SCHEMA sidewatch TO {writer}, {reader};
GRANT EXECUTE ON FUNCTION sidewatch.add, sidewatch.needing_no_alert TO {writer};
GRANT SELECT ON ALL TABLES IN SCHEMA sidewatch TO {reader};
GRANT EXECUTE ON FUNCTION sidewatch.acknowledge TO {reader};
"""


class DatabaseRole(NamedTuple):
    name: str
    password: str | None = None
    """Its password. With None an existing role keeps its own, and a new one gets a random one."""


class InitResult(NamedTuple):
    version_before: int
    keep_days: float
    made_up: dict[str, str]
    """The passwords of the new roles that were given none."""


def init(
    address: Address, writer: DatabaseRole, reader: DatabaseRole, keep_days: float | None
) -> InitResult:
    """Make or upgrade the database. It changes nothing unless all works, and may be run again."""
    with connection.explained(), _connect_or_create(address) as db, db.transaction():
        [(encoding, user)] = db.execute("SELECT current_setting('server_encoding'), current_user")
        if encoding not in ("UTF8", "SQL_ASCII"):  # Which keeps any bytes, and is initdb's under C.
            raise SidewatchError(f"the database's encoding is {encoding}; make one with UTF8")
        if db.info.server_version < 140_000:
            raise SidewatchError("the fleet's database needs PostgreSQL 14 or later")
        if len({user, writer.name, reader.name}) < 3:
            raise SidewatchError("the owner, the writer and the reader must be three roles")
        db.execute("SELECT pg_advisory_xact_lock(%s)", [_ONE_AT_A_TIME])
        before = _migrate(db)
        made_up = {role.name: word for role in (writer, reader) if (word := _make_role(db, role))}
        names = {"writer": sql.Identifier(writer.name), "reader": sql.Identifier(reader.name)}
        db.execute(sql.SQL(_GRANTS).format(**names))
        keep = (
            "UPDATE sidewatch.settings SET keep_days = coalesce(%s, keep_days), trimmed = 'epoch'"
        )
        [(days,)] = db.execute(f"{keep} RETURNING keep_days", [keep_days])
    return InitResult(before, days, made_up)


def _connect_or_create(address: Address) -> Connection:
    try:
        return connection.connect(address)
    except psycopg.OperationalError as error:
        if f'database "{address.get("dbname")}" does not exist' not in str(error):
            raise
    with connection.connect(address | {"dbname": "postgres"}) as db:
        create = sql.SQL("CREATE DATABASE {} ENCODING 'UTF8' TEMPLATE template0")
        db.execute(create.format(sql.Identifier(address["dbname"])))
    return connection.connect(address)


def _migrate(db: Connection) -> int:
    [(exists,)] = db.execute("SELECT to_regclass('sidewatch.settings') IS NOT NULL")
    [(version,)] = db.execute("SELECT version FROM sidewatch.settings") if exists else [(0,)]
    if version > VERSION:
        raise SidewatchError(
            f"the database has schema {version}, from a newer sidewatch; this one makes {VERSION}."
            " It can write and read there, but `fleet init` takes the newer one"
        )
    for number in range(version + 1, VERSION + 1):
        db.execute(Path(__file__).with_name(f"schema-{number}.sql").read_bytes())
        db.execute("UPDATE sidewatch.settings SET version = %s", [number])
    return int(version)


def _make_role(db: Connection, role: DatabaseRole) -> str | None:
    name, made_up = sql.Identifier(role.name), None
    if not db.execute("SELECT FROM pg_roles WHERE rolname = %s", [role.name]).rowcount:
        db.execute(sql.SQL("CREATE ROLE {} LOGIN").format(name))
        made_up = None if role.password else secrets.token_urlsafe(24)
    if password := role.password or made_up:
        # Hashed here, so that the server's log cannot have it.
        hashed = db.pgconn.encrypt_password(password.encode(), role.name.encode(), b"scram-sha-256")
        db.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(name, hashed.decode()))
    return made_up
