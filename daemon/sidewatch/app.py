"""Build the parts of the daemon, start them, and stop them in order."""

import asyncio
import contextlib
import gc
import math
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from aiohttp import web

from sidewatch import __version__
from sidewatch.config import credentials, sources
from sidewatch.config.settings import Settings
from sidewatch.config.tables import Address
from sidewatch.errors import SidewatchError
from sidewatch.export import alertmanager
from sidewatch.export.courier import Courier
from sidewatch.export.forwarder import Forwarder
from sidewatch.hub import parcel
from sidewatch.hub.inbox import Delivery, Inbox
from sidewatch.hub.receiver import Receiver
from sidewatch.journal import acks, database, purges
from sidewatch.journal.known_patterns import KnownPatterns
from sidewatch.journal.memory import MemoryJournal, MemoryReader
from sidewatch.journal.shortfall import ShortfallFile
from sidewatch.journal.spans import SpanJournal, SpanReader
from sidewatch.memory.monitor import Monitor
from sidewatch.metrics import server
from sidewatch.metrics.catalog import STORE_MEMORY_SECONDS, Catalog
from sidewatch.metrics.server import Status
from sidewatch.net import http_server
from sidewatch.otlp.gate import Gate
from sidewatch.otlp.grpc_receiver import GrpcReceiver
from sidewatch.otlp.http_receiver import HttpReceiver
from sidewatch.otlp.refusals import Overloaded
from sidewatch.pipeline.intake import Intake
from sidewatch.pipeline.note_eraser import NoteEraser
from sidewatch.pipeline.recorder import Recorder
from sidewatch.runtime import allocator, log, service_manager
from sidewatch.runtime.reporter import Reporter
from sidewatch.runtime.threads import Loop, until
from sidewatch.traces import convention

if TYPE_CHECKING:
    from sidewatch.export.fleet.sender import FleetSender

logger = structlog.get_logger()

PULSE_SECONDS = 1.0
TRIM_SECONDS = 10.0
"""How often freed memory goes back to the kernel. Until then it counts against a memory limit."""
STAGE_SECONDS = 2.0
"""The longest wait in each of three stages of a stop. The fourth has `drain_seconds`.

By default, all four end within the 10 s that a container gets.
"""


def run(load_settings: Callable[[], Settings]) -> None:
    """Serve until SIGTERM or SIGINT. Raises SidewatchError if the daemon cannot start."""
    # gRPC's core would write a line of plain text into the JSON log for each failed TLS handshake.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    allocator.tune()
    # A thread that calls stat() in a loop gets the interpreter back this soon after each call.
    sys.setswitchinterval(0.0005)
    # A batch holds thousands of objects for a moment, none of which needs the collector.
    gc.freeze()
    gc.set_threshold(10_000)
    # Each mount and each hook holds descriptors, and the usual soft limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with log.never_blocking():
        asyncio.run(_serve(load_settings))


async def _serve(load_settings: Callable[[], Settings]) -> None:
    loop, stop, hangup = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    for number, event in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, hangup)):
        loop.add_signal_handler(number, event.set)
    daemon = Daemon(load_settings())
    await daemon.start()
    while not stop.is_set():
        if hangup.is_set():
            hangup.clear()
            daemon.reload(load_settings)
        daemon.pulse()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), PULSE_SECONDS if daemon.announced else 0.02)
    await daemon.stop()


class Daemon:
    """The running daemon: it builds and owns the listeners, the threads and the journal.

    Its methods run on the main thread: `start`, then `pulse` about once a second and `reload` at
    SIGHUP, and last `stop`.
    """

    def __init__(self, settings: Settings) -> None:
        log.configure(settings.log)
        self.announced = False
        self._settings = self._started_with = settings
        self._stopping, self._scraped = False, 0.0
        self._trimmed = time.monotonic()
        self._metrics = metrics = Catalog(settings.metrics.max_series)
        self._reporter = reporter = Reporter(metrics)
        log.count_drops(lambda: metrics.dropped.add(("log_line",)))
        rules, token = (
            convention.load(settings.conventions),
            credentials.receiver_token(settings.otlp),
        )
        self._tls = credentials.server_context(settings.otlp)

        state = Path(settings.state_dir)
        database.claim(state)
        reporter.is_accepted = acks.AcceptedFindings(state, lambda: self._settings.content.accepted)
        self._shortfall = ShortfallFile(state)
        self._spans, memory = SpanJournal(state), MemoryJournal(state)
        self._forwarders = [
            Forwarder(each, SpanReader.open(state), metrics, reporter) for each in settings.forward
        ]
        recorder = Recorder(
            settings, rules, self._spans, MemoryReader.open(state), metrics, reporter
        )
        self._cursors: dict[str, Callable[[], float]] = {}
        self._couriers: list[Courier] = [*self._forwarders, *self._build_pushers(state, memory)]
        self._fleet = self._build_fleet_sender(rules)
        eraser = NoteEraser(self._spans, MemoryReader.open(state), rules)
        self._patterns = KnownPatterns(state)
        self._intake = Intake(
            settings,
            recorder,
            self._spans,
            eraser,
            self._forwarders,
            self._cursors,
            self._patterns,
            metrics,
            reporter,
        )
        self._intake.inbox = self._inbox = Inbox(
            settings,
            self._spans,
            recorder,
            self._intake.checked_spans,
            metrics,
            reporter,
        )
        reporter.listeners.append(lambda finding: self._intake.wake() if finding.store else None)
        for finding in memory.latest_findings(time.time() - STORE_MEMORY_SECONDS):
            if not reporter.is_accepted(finding):
                metrics.note_time(finding)
        self._gate = Gate(
            self._intake.submit, settings.otlp.max_request_bytes, token, metrics, reporter
        )
        self._memory = memory
        self._grpc: GrpcReceiver | None = None
        self._http: http_server.Listener | None = None
        metrics.reload_ok.set((), 1)

    async def start(self) -> None:
        # The ports first: a start that fails on one has then logged nothing but its reason.
        if self._settings.otlp.grpc:
            self._grpc = GrpcReceiver(self._settings.otlp, self._gate, self._metrics)
            await self._grpc.start()
        try:
            self._start_the_rest()
        except SidewatchError:
            await self._stop_grpc(0)
            raise

    def _start_the_rest(self) -> None:
        settings, metrics = self._settings, self._metrics
        probes = server.Probes(metrics, self._health, self._readiness, self._note_scrape)
        self._probes = http_server.Listener(
            probes.handle, "metrics.listen", settings.metrics.listen, metrics
        )
        if settings.otlp.http:
            self._for_spans = HttpReceiver(self._gate)
            self._for_parcels = Receiver(self._gate, self._take_parcel)
            self._http = http_server.Listener(
                self._route, "otlp.http", settings.otlp.http, metrics, self._tls
            )
        self._monitor = Monitor(
            settings,
            self._memory,
            metrics,
            self._reporter,
            on_session=self._intake.note_session,
            on_patterns=self._patterns.add,
        )
        self._loops: list[Loop] = [self._monitor, self._intake, *self._couriers]
        for loop in self._loops:
            loop.start()

    async def _route(self, request: web.BaseRequest) -> web.Response:
        receiver = self._for_parcels if request.path == parcel.PATH else self._for_spans
        return await receiver.handle(request)

    def _take_parcel(self, delivery: Delivery) -> None:
        if self._stopping:
            delivery.answer(Overloaded("the hub is stopping; try again"))
            return
        self._inbox.add(delivery)
        self._intake.wake()

    def pulse(self) -> None:
        """Do the main thread's upkeep: log summaries, purge requests, health and the watchdog."""
        self._reporter.summarize(time.monotonic())
        log.own_up_to_drops()
        self._note_shortfall()
        for request in purges.requests(Path(self._started_with.state_dir)):
            self._forget(request)
        self._metrics.loop_up.replace(((name,), up) for name, up in self._advancing().items())
        if not self.announced and self._monitor.ready:
            self.announced = True
            self._announce()
        if self._health().ok:
            service_manager.notify("WATCHDOG=1")
        if time.monotonic() - self._trimmed >= TRIM_SECONDS:
            self._trimmed = time.monotonic()
            allocator.trim()

    def reload(self, load_settings: Callable[[], Settings]) -> None:
        """Read the settings again and hand them to each part. Bad ones change nothing."""
        try:
            settings, fixed = sources.reloaded(self._started_with, load_settings())
            rules = convention.load(settings.conventions)
            self._gate.token = credentials.receiver_token(settings.otlp)
        except SidewatchError as error:
            self._metrics.reload_ok.set((), 0)
            logger.error(
                "reload_failed", message=f"{error}. The old settings stay; correct this and reload"
            )
            return
        self._settings = self._inbox.settings = settings
        log.configure(settings.log)
        self._intake.reload(settings, rules)
        self._monitor.reload(settings)
        if self._fleet:
            self._fleet.reload(settings, rules)
        self._metrics.reload_ok.set((), 1)
        self._metrics.restart_pending.replace(((name,), 1) for name in fixed)
        if fixed:
            logger.warning(
                "restart_needed",
                message=f"a reload does not change {', '.join(fixed)}; restart sidewatch",
            )
        self._warn_if_open()
        logger.info("reloaded")

    async def stop(self) -> None:
        """Stop taking input, save and send what is left, wait for a last scrape, and end."""
        self._stopping = True
        service_manager.notify("STOPPING=1")
        logger.info("stopping")
        self._monitor.stop()
        if self._http:
            self._http.stop()
        await self._stop_grpc(STAGE_SECONDS)
        await until(lambda: self._monitor.ended, STAGE_SECONDS)
        await self._drain()
        final = time.monotonic()
        if patience := self._settings.metrics.last_scrape_seconds:
            service_manager.notify(f"EXTEND_TIMEOUT_USEC={int((patience + 5) * 1e6)}")
            if not await until(lambda: self._scraped > final, patience):
                logger.warning(
                    "no_last_scrape",
                    message=f"nothing scraped within {patience:g} s of the stop, so Prometheus"
                    " may lack the last findings; see `sidewatch findings`",
                )
        for loop in self._loops:
            loop.stop()
        await until(lambda: self._intake.ended, STAGE_SECONDS)
        for listener in filter(None, (self._http, self._probes)):
            await listener.close()
        self._reporter.summarize(math.inf)
        self._own_up_to_backlog()
        logger.info("stopped")

    async def _stop_grpc(self, grace: float) -> None:
        if self._grpc:
            await self._grpc.stop(grace)

    async def _drain(self) -> None:
        """Close the runs that have ended and send what is queued, within `drain_seconds`."""
        seconds = self._settings.drain_seconds
        deadline = time.monotonic() + seconds
        service_manager.notify(f"EXTEND_TIMEOUT_USEC={int((seconds + 5) * 1e6)}")
        self._intake.wind_down()
        await until(self._intake.wound_down.is_set, min(STAGE_SECONDS, seconds / 2))
        for courier in self._couriers:
            courier.hurry()
        await until(self._delivered, deadline - time.monotonic())

    def _forget(self, request: purges.Forget) -> None:
        """Drop what `purge` has erased from the journal from the queues and the metrics too."""
        for courier in self._couriers:
            courier.forget(request.findings)
        self._metrics.forget_customer(request.has_store, request.findings)

    def _note_shortfall(self) -> dict[str, int]:
        unsaved = {kind: count for kind, count in self._monitor.unsaved.items() if count}
        self._shortfall.update(bool(unsaved) or not self._intake.writable, unsaved)
        return unsaved

    def _own_up_to_backlog(self) -> None:
        """Log what could not be saved or sent before the stop."""
        unsaved = self._note_shortfall()
        unsent = {each.cargo: count for each in self._couriers if (count := each.unsent())}
        sentences = [
            f"{heading}: {', '.join(f'{kind} ({count:,})' for kind, count in counts.items())}."
            for heading, counts in (
                ("Lost, as the journal could not be written", unsaved),
                ("Not sent, and kept in the journal for the next start", unsent),
            )
            if counts
        ]
        if message := " ".join(sentences):
            logger.warning("stopped_with_backlog", message=message, unsaved=unsaved, unsent=unsent)

    def _build_pushers(self, state: Path, memory: MemoryReader) -> list[alertmanager.Pusher]:
        if not (settings := self._settings.alertmanager):
            return []
        spans = SpanReader.open(state)
        pusher = alertmanager.Pusher(
            settings, spans, memory, self._metrics, self._reporter, self._settings.host
        )
        self._cursors[alertmanager.CURSOR] = lambda: pusher.position
        self._cursors[alertmanager.STORE_PAGES_CURSOR] = lambda: pusher.store_pages.position
        return [pusher]

    def _build_fleet_sender(self, rules: convention.Convention) -> "FleetSender | None":
        if not self._settings.fleet:
            return None
        from sidewatch.export.fleet.sender import FleetSender

        sender = FleetSender(self._settings, rules, self._metrics, self._reporter)
        self._cursors |= sender.cursors
        self._couriers.append(sender)
        return sender

    def _receivers(self) -> dict[str, Address]:
        receivers = {"grpc": self._grpc, "http": self._http}
        return {name: each.address for name, each in receivers.items() if each}

    def _warn_if_open(self) -> None:
        for name, address in self._receivers().items():
            if not (address.is_loopback or self._tls or self._gate.token):
                message = (
                    f"otlp.{name} takes spans from the network with no TLS and no token."
                    " Set otlp.token_file and otlp.cert_file, or listen on loopback"
                )
                logger.warning("receiver_open", message=message, address=str(address))

    def _announce(self) -> None:
        self._warn_if_open()
        logger.info(
            "started",
            version=__version__,
            metrics=str(self._probes.address),
            **{name: str(address) for name, address in self._receivers().items()},
            hook_socket=str(self._monitor.listener.path or ""),
            state_dir=self._settings.state_dir,
        )
        service_manager.notify("READY=1")

    def _delivered(self) -> bool:
        return self._intake.wound_down.is_set() and all(each.settled for each in self._couriers)

    def _note_scrape(self, began: float) -> None:
        self._scraped = max(self._scraped, began)

    def _advancing(self) -> dict[str, bool]:
        """Whether each loop, and the gRPC server, is still at work."""
        parts: list[Loop | GrpcReceiver | None] = [*self._loops, self._grpc]
        return {part.name: part.advancing for part in parts if part}

    def _health(self) -> Status:
        loops = {name: up or self._stopping for name, up in self._advancing().items()}
        return Status(all(loops.values()), {"loops": loops})

    def _readiness(self) -> Status:
        """Answer the readiness probe. A missing root does not fail it: a worker may make it."""
        checks = {
            "running": self.announced and not self._stopping and self._health().ok,
            "journal_writable": self._intake.writable,
        }
        return Status(all(checks.values()), checks | {"roots": self._monitor.roots.states})
