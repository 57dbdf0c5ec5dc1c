"""The ports that the daemon listens on, and the servers that it calls."""

import contextlib
import errno
import functools
import socket
from collections.abc import Callable, Iterator

from sidewatch.config.export import Fleet, Forward, Remote
from sidewatch.config.settings import Settings
from sidewatch.config.tables import Address
from sidewatch.doctor.results import Result, fail, ok, warn
from sidewatch.doctor.running import DaemonState
from sidewatch.errors import SidewatchError
from sidewatch.export import senders
from sidewatch.net.http_client import Client


def ports(settings: Settings, daemon: DaemonState) -> Iterator[Result]:
    otlp = settings.otlp
    listeners = {
        "otlp.grpc": otlp.grpc,
        "otlp.http": otlp.http,
        "metrics.listen": settings.metrics.listen,
    }
    seen: dict[Address, str] = {}
    for setting, text in listeners.items():
        if not text:
            continue
        address = Address.parse(setting, text)
        if address.port and seen.setdefault(address, setting) != setting:
            message = f"{seen[address]} and {setting} are both {address}."
            yield fail("ports", message, "Give each a port of its own.")
            continue
        yield _port(setting, address, daemon)
        protected = otlp.cert_file or otlp.token_file or otlp.token_env
        if setting != "metrics.listen" and not (protected or address.is_loopback):
            message = f"{setting} takes spans from the network with no TLS and no token."
            yield warn("ports", message, "Set otlp.token_file and otlp.cert_file, or use loopback.")


def remotes(settings: Settings, daemon: DaemonState) -> Iterator[Result]:
    """Check each server with an empty request, which proves the address, TLS and credentials."""
    for forward in settings.forward:
        yield _remote("back_ends", functools.partial(_back_end, forward), daemon)
    if settings.alertmanager:
        for member in settings.alertmanager.members:
            yield _remote("alertmanager", functools.partial(_alertmanager, member), daemon)
    if settings.fleet:
        yield _remote("fleet", functools.partial(_fleet, settings.fleet), daemon)


def _port(setting: str, address: Address, daemon: DaemonState) -> Result:
    name = f"{address} ({setting})"
    try:
        _try_to_bind(address)
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None)
        if daemon.running and code in (errno.EADDRINUSE, errno.EACCES):
            return ok("ports", f"{name} is served.")
        if code != errno.EADDRINUSE:
            why = getattr(error, "strerror", error)
            fix = f"Set {setting} to an address of this machine, with a port over 1023."
            return fail("ports", f"Cannot listen on {name}: {why}.", fix)
        fix = f"Stop what `ss -ltnp sport = :{address.port}` shows, or change {setting}."
        return fail("ports", f"{name} is in use.", fix)
    if daemon.running and address.port:
        fix = f"Restart it: a reload does not change {setting}."
        return fail("ports", f"The daemon does not listen on {name}.", fix)
    return ok("ports", f"{name} is free.")


def _try_to_bind(address: Address) -> None:
    """Bind an address without listening, so as not to take it from a daemon that is starting."""
    flags = socket.AI_PASSIVE
    family, kind, _, _, where = socket.getaddrinfo(*address, 0, socket.SOCK_STREAM, 0, flags)[0]
    with socket.socket(family, kind) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(where)


def _remote(check: str, probe: Callable[[], Result], daemon: DaemonState) -> Result:
    try:
        return probe()
    except SidewatchError as error:
        return secret_problem(check, error, daemon)


def secret_problem(check: str, error: SidewatchError, daemon: DaemonState) -> Result:
    if daemon.running:  # It may have been given a secret that this shell was not.
        return warn(check, f"Not checked: {error}.", "Run doctor with the daemon's secrets.")
    return fail(check, f"{error}.", "Provide it where the settings say, for the daemon's user.")


def _back_end(forward: Forward) -> Result:
    with contextlib.closing(senders.sender(forward)) as sender:
        answer = sender.send(b"")
    if answer.kind == "accepted":
        return ok("back_ends", f"{forward.label} takes OTLP over {forward.protocol}.")
    if answer.kind == "retry":
        fix = "Check that it is up, its `endpoint`, `protocol`, `ca_file` and headers. Spans wait."
        return fail("back_ends", f"{forward.label} is not taking requests: {answer.detail}", fix)
    fix = "Check its `endpoint` and `protocol`. Spans that it refuses are dropped."
    return fail("back_ends", f"{forward.label} refuses requests: {answer.detail}", fix)


def _alertmanager(settings: Remote) -> Result:
    client = Client(settings, "/api/v2/alerts", {"content-type": "application/json"})
    with contextlib.closing(client):
        reply = client.post(b"[]")
    if reply.ok:
        return ok("alertmanager", f"{settings.endpoint} takes alerts.")
    fix = "Check that it is up, and alertmanager.endpoint, `ca_file` and the headers."
    return fail("alertmanager", f"{settings.endpoint} does not take alerts: {reply.detail}", fix)


def _fleet(settings: Fleet) -> Result:
    from sidewatch.export.fleet import connection, sender

    address = sender.address_of(settings)
    may_more = "SELECT has_table_privilege('sidewatch.findings', 'SELECT, UPDATE, DELETE')"
    try:
        with connection.explained(), connection.connect(address) as db:
            sender.add(db, {}, settings.timeout_seconds)
            [(is_mighty,)] = db.execute(may_more)
    except SidewatchError as error:
        return fail("fleet", f"{error}.", "Check fleet.url and its password. Records wait.")
    if is_mighty:
        message = "fleet.url has a role that can read or change records, and so could an agent."
        return warn("fleet", message, "Use the writer that `sidewatch fleet init` makes.")
    return ok("fleet", "The database takes records, from a role that can only add.")
