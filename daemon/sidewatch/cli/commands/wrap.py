"""`sidewatch wrap`: run a worker with the hook and the guards around it."""

import asyncio
import logging
import os
import resource
import signal
import sys
from pathlib import Path
from typing import NoReturn

import click

from sidewatch.cli import options
from sidewatch.config import sources
from sidewatch.config.settings import Settings
from sidewatch.config.tables import Address
from sidewatch.errors import SidewatchError
from sidewatch.sandbox import link
from sidewatch.sandbox.thread import DaemonThread
from sidewatch.text import printable
from sidewatch.worker import memory_hook, outer_wrap
from sidewatch.worker.connection import log
from sidewatch.worker.wrap import environment, run
from sidewatch.worker.wrap.process import CannotStart
from sidewatch.worker.wrap.shells import Shells


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--confine", is_flag=True, help="Have the kernel refuse bash's writes to read_only stores."
)
@click.option(
    "--require-confinement",
    is_flag=True,
    help="As --confine, but refuse the work if this host cannot confine.",
)
@click.option(
    "--undo", is_flag=True, help="Undo changes to read_only stores before each tool result."
)
@click.option(
    "--hold-secrets", is_flag=True, help="Mask secrets in a memory before it is uploaded."
)
@click.option(
    "--write-rules",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Enforce the rules in this TOML file on read_write stores.",
)
@click.option(
    "--hub",
    metavar="URL",
    help="Watch the stores here too, and send the records to this sidewatch. Its token goes in"
    " SIDEWATCH_HUB_TOKEN, or in the file SIDEWATCH_HUB_TOKEN_FILE.  [env: SIDEWATCH_HUB_URL]",
)
@options.config
@click.argument("command", nargs=-1, required=True)
def wrap(
    command: tuple[str, ...],
    config: Path | None,
    hub: str | None,
    write_rules: Path | None,
    **flags: bool,
) -> None:
    """Run a worker, unchanged, and guard its stores.

    \b
    sidewatch wrap --confine --undo -- python worker.py
    sidewatch wrap --hub https://hub:4318 -- ant beta:worker run

    The worker's API calls go through a proxy on loopback, which tells the daemon what the memory
    hook would. With no flag it only observes. Signals and the exit status are passed on.
    """
    logging.basicConfig(format="sidewatch wrap: %(message)s")
    settings = _settings(config)
    scheme = "https" if settings.otlp.cert_file else "http"
    grpc, http = (_endpoint(scheme, each) for each in (settings.otlp.grpc, settings.otlp.http))
    hub_variables = link.variables(os.environ, hub)
    hook_socket = settings.memory.hook_socket
    if daemon := _own_daemon(settings, hub_variables):
        grpc, http, hook_socket = daemon.spans_url, daemon.spans_url, daemon.hook_socket
    variables = link.for_worker(os.environ, hub_variables)
    variables |= environment.tracing(os.environ, command[0], grpc, http)
    guards = environment.guards(os.environ, flags)
    variables[outer_wrap.GUARDS] = " ".join(guards)
    if rules := environment.write_rules(os.environ, write_rules):
        variables[outer_wrap.WRITE_RULES] = rules
    hook = memory_hook(
        hook_socket, undo="undo" in guards, hold_secrets="hold_secrets" in guards, write_rules=rules
    )
    if daemon:
        hook.send_all_content()
    shells = None
    if "confine" in guards or "require_confinement" in guards:
        shells = Shells(required="require_confinement" in guards, state_dir=settings.state_dir)
    try:
        work = run(command, variables, hook, shells)
        _end_as_the_worker(asyncio.run(daemon.beside(work) if daemon else work))
    except CannotStart as error:
        log.error("%s", printable(str(error)))
        sys.exit(error.status)


def _own_daemon(settings: Settings, hub_variables: dict[str, str]) -> DaemonThread | None:
    """Return the daemon that this process is to run, if it has a hub."""
    if link.URL not in hub_variables:
        return None
    try:
        return DaemonThread(settings, hub_variables)
    except OSError as error:
        log.error("nothing will reach the hub, as TMPDIR cannot be written: %s", error)
        return None


def _settings(config: Path | None) -> Settings:
    """Load the settings, or use the defaults if a file that nobody named is faulty.

    They only say where the daemon is, so a fault in the daemon's file stops no worker.
    """
    try:
        return sources.load(config)
    except SidewatchError as error:
        if config:
            raise
        log.warning("%s. Looking for the daemon at its default addresses.", printable(str(error)))
        return Settings()


def _endpoint(scheme: str, listens_on: str) -> str:
    if not listens_on:
        return ""
    host, port = Address.parse("otlp", listens_on)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://{Address(host, port)}"


def _end_as_the_worker(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would hold credentials.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    # The first process of a container cannot signal itself.
    sys.exit(128 - status if status < 0 else status)
