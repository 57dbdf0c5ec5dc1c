"""Find out whether the daemon of these settings runs, and what it says of itself."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from sidewatch.config.export import Remote
from sidewatch.config.settings import Settings
from sidewatch.config.tables import Address
from sidewatch.doctor.results import Result, fail, ok, user, warn
from sidewatch.errors import SidewatchError
from sidewatch.journal.archive import daemon_runs
from sidewatch.net.http_client import Client

ANSWER_SECONDS = 5
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_READ_THE_LOG = "Read the daemon's log (`journalctl -u sidewatch`), then restart it."


class _Health(msgspec.Struct):
    loops: dict[str, bool]


class _Readiness(msgspec.Struct):
    running: bool
    roots: dict[str, str]


class Report(msgspec.Struct):
    """What a running daemon says of itself: its roots, and the samples of a scrape."""

    roots: dict[str, str]
    samples: list[Sample]

    def labels(self, metric: str, value: float = 1) -> list[dict[str, str]]:
        """The labels of each series of `sidewatch_METRIC` that has this value."""
        name = f"sidewatch_{metric}"
        return [s.labels for s in self.samples if s.name == name and s.value == value]

    def total(self, metric: str) -> float:
        return sum(s.value for s in self.samples if s.name == f"sidewatch_{metric}")


class DaemonState(msgspec.Struct):
    """What doctor has found out about the daemon of these settings."""

    running: bool
    state: Result
    report: Report | None = None
    """What it says of itself, or None if it is not running or does not answer."""


def find(settings: Settings) -> DaemonState:
    locked = daemon_runs(Path(settings.state_dir))
    if locked is False:
        return _stopped(settings)
    state = health(settings)
    if state.status != "ok":
        return DaemonState(True, state) if locked else _stopped(settings)
    try:
        readiness = msgspec.json.decode(_get(settings, "/readyz"), type=_Readiness)
        if not readiness.running:  # A scrape now could be taken for Prometheus's last one.
            return DaemonState(
                True, fail("daemon", "The daemon is starting or stopping.", "Try again soon.")
            )
        return DaemonState(True, state, Report(readiness.roots, list(_scrape(settings))))
    except (SidewatchError, ValueError) as error:
        return DaemonState(
            True, fail("daemon", f"The daemon stopped answering: {error}.", _READ_THE_LOG)
        )


def health(settings: Settings) -> Result:
    address = settings.metrics.listen
    try:
        loops = msgspec.json.decode(_get(settings, "/healthz"), type=_Health).loops
    except (SidewatchError, ValueError) as error:
        why = error if isinstance(error, SidewatchError) else "another program does"
        fix = f"Give doctor the daemon's settings, with --config. If it has them: {_READ_THE_LOG}"
        return fail("daemon", f"sidewatch does not answer on {address}: {why}.", fix)
    if stalled := [name for name, advancing in loops.items() if not advancing]:
        return fail(
            "daemon", f"These threads of the daemon are stuck: {', '.join(stalled)}.", _READ_THE_LOG
        )
    return ok("daemon", f"It answers on {address}, and none of its threads is stuck.")


def _stopped(settings: Settings) -> DaemonState:
    message = f"No daemon is using {settings.state_dir}, so access is checked as {user()}."
    fix = "Start it (`systemctl start sidewatch`, or `sidewatch run`) and run doctor again."
    return DaemonState(False, warn("daemon", message, fix))


def _scrape(settings: Settings) -> Iterator[Sample]:
    for family in text_string_to_metric_families(_get(settings, "/metrics").decode()):
        yield from family.samples


def _get(settings: Settings, path: str) -> bytes:
    host, port = Address.parse("metrics.listen", settings.metrics.listen)
    url = f"http://{Address(_LOOPBACK.get(host, host), port)}{path}"
    remote = Remote(endpoint=url, timeout_seconds=ANSWER_SECONDS)
    with contextlib.closing(Client(remote, "", {}, direct=True)) as client:
        reply = client.get([])
    if reply.status is None:
        raise SidewatchError(reply.detail)
    return reply.body
