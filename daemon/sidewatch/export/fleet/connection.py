"""Reach the database, and say what went wrong without quoting a password."""

import contextlib
import re
import socket
import threading
from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from sidewatch.errors import SidewatchError
from sidewatch.text import shorten

Connection = psycopg.Connection[tuple[Any, ...]]
Address = dict[str, Any]

_NO_SCHEMA = (errors.InvalidSchemaName, errors.UndefinedFunction, errors.UndefinedTable)
_SERVERS_SHARE = 0.9
"""The part of a timeout after which the server gives up, so that its error names the cause."""


def parse(url: str, timeout_seconds: float = 10) -> Address:
    try:
        address: Address = conninfo_to_dict(url.strip())
    except (psycopg.Error, UnicodeError):
        address = {}
    # A password with a bare @ or / spills into these, which errors quote.
    spilled = "@" in f"{address.get('host')}{address.get('dbname')}"
    if spilled or not re.fullmatch(r"[\d,]*", address.get("port", "")) or "://" not in url:
        address = {}
    if not address:
        raise SidewatchError(
            "the fleet's URL must be postgresql://USER@HOST/DATABASE, with any special character"
            " of a password percent-encoded"
        )
    timeout = max(2, round(timeout_seconds))
    return {"connect_timeout": timeout, "application_name": "sidewatch"} | address


def connect(address: Address) -> Connection:
    """Open a connection that keeps no state on the server, so that a pooler may stand between."""
    options: Address = address | {"client_encoding": "UTF8"}
    return psycopg.connect(autocommit=True, prepare_threshold=None, **options)


@contextlib.contextmanager
def transaction(db: Connection, seconds: float) -> Iterator[None]:
    """A transaction that both ends give up on after `seconds`.

    The server needs a limit of its own: while it waits for a lock, it does not notice that its
    client has gone, and keeps the connection.
    """
    limit = max(1, int(seconds * 1000 * _SERVERS_SHARE))
    with _deadline(db, seconds), db.transaction():
        db.execute(
            f"SET LOCAL statement_timeout = {limit};"
            f" SET LOCAL idle_in_transaction_session_timeout = {limit}".encode()
        )
        yield


@contextlib.contextmanager
def _deadline(db: Connection, seconds: float) -> Iterator[None]:
    """Close the socket after `seconds`. A server that hangs still answers TCP."""
    with socket.fromfd(db.fileno(), socket.AF_INET, socket.SOCK_STREAM) as same:

        def cut() -> None:
            with contextlib.suppress(OSError):
                same.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def why(error: psycopg.Error) -> str:
    if isinstance(error, _NO_SCHEMA):
        return "it has no sidewatch schema, or an old one. Run `sidewatch fleet init URL` as owner"
    said = error.diag.message_primary or str(error).partition("Multiple connection attempts")[0]
    said = shorten(" ".join(said.split()), 300)
    if isinstance(error, errors.InsufficientPrivilege):
        return f"{said}. Sidecars use the writer, commands the reader, and `fleet init` the owner"
    return said


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise SidewatchError(f"cannot use the fleet's database: {why(error)}") from error
