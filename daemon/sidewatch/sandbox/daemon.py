"""The daemon's own parts, put together for one worker: no fixed address, and a private journal."""

import asyncio
import logging
import math
import os
import socket
import threading
import time
from pathlib import Path

import structlog
from msgspec.structs import replace

from sidewatch.config import fingerprints
from sidewatch.config.settings import Journal, Settings
from sidewatch.config.spans import Otlp
from sidewatch.config.tables import MIB
from sidewatch.journal.known_patterns import KnownPatterns
from sidewatch.journal.memory import MemoryJournal, MemoryReader
from sidewatch.journal.spans import SpanJournal
from sidewatch.memory.monitor import Monitor
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp.gate import Gate
from sidewatch.pipeline.intake import Intake
from sidewatch.pipeline.note_eraser import NoteEraser
from sidewatch.pipeline.recorder import Recorder
from sidewatch.runtime import log
from sidewatch.runtime.reporter import Reporter
from sidewatch.runtime.threads import until
from sidewatch.sandbox.link import HubLink
from sidewatch.sandbox.packer import Packer
from sidewatch.sandbox.sender import HubSender
from sidewatch.sandbox.span_port import SpanPort
from sidewatch.stores.sessions import SessionReport
from sidewatch.traces import convention
from sidewatch.worker.connection import RETRY_SECONDS

logger = structlog.get_logger()

LOOK_SECONDS = 0.1
STAGE_SECONDS = 2.0
JOURNAL_BYTES, COPY_BYTES, REQUEST_BYTES = 64 * MIB, 32 * MIB, 4 * MIB
"""Low, as a sandbox's temporary folder is often in memory."""
MAX_ROOTS = 64


class SandboxDaemon:
    """Watches the folders that its worker's hook names, and sends what it finds to a hub."""

    def __init__(self, given: Settings, hub: HubLink, folder: str, hook_socket: str) -> None:
        self._settings = settings = _private(given, folder, hook_socket)
        _configure_log(settings)
        state, rules = Path(folder), convention.load(settings.conventions)
        (state / fingerprints.OWN_KEY_FILE).write_bytes(hub.secret)
        self._metrics = metrics = Catalog(settings.metrics.max_series)
        self._reporter = reporter = Reporter(metrics)
        reporter.is_accepted = lambda finding: finding.id in settings.content.accepted
        spans, memory = SpanJournal(state), MemoryJournal(state)
        recorder = Recorder(settings, rules, spans, MemoryReader.open(state), metrics, reporter)
        eraser = NoteEraser(spans, MemoryReader.open(state), rules)
        patterns = KnownPatterns(state)
        self._intake = Intake(
            settings, recorder, spans, eraser, [], {}, patterns, metrics, reporter
        )
        reporter.listeners.append(lambda _: self._intake.wake())
        self._packer = Packer(settings, rules, patterns, metrics)
        self._sender = HubSender(hub.remote, self._packer, metrics, reporter)
        self._monitor = Monitor(
            settings, memory, metrics, reporter, self._note_session, patterns.add
        )
        # Every connection is open by now. With no name, the journal is out of the shell's reach,
        # and is gone however this process ends.
        for file in state.glob("*.db*"):
            file.unlink()

    async def serve(self, span_socket: socket.socket, stopping: threading.Event) -> None:
        """Work until `stopping` is set, and then drain."""
        gate = Gate(self._intake.submit, REQUEST_BYTES, "", self._metrics, self._reporter)
        port = SpanPort(self._settings.otlp, gate, self._metrics)
        for loop in (self._monitor, self._intake, self._sender):
            loop.start()
        # Spans wait at their port until the hook has told of the patterns that mask them.
        await until(lambda: self._has_heard_hook() or stopping.is_set(), 4 * RETRY_SECONDS)
        await port.open(span_socket)
        while not stopping.is_set():
            self._follow_mounts()
            self._reporter.summarize(time.monotonic())
            await asyncio.sleep(LOOK_SECONDS)
        # After a very short session, the hook has yet to find the socket and repeat what it saw.
        await until(self._has_heard_hook, 4 * RETRY_SECONDS)
        await port.close()
        await self._drain()

    def _note_session(self, report: SessionReport, worker_uid: int | None = None) -> None:
        self._intake.note_session(report, worker_uid)
        if self._packer.note_session(report):
            self._sender.nudge()

    def _has_heard_hook(self) -> bool:
        return any(client.ready for client in list(self._monitor.listener.clients))

    def _follow_mounts(self) -> None:
        """Watch each folder in which the hook says that the worker has mounted a store."""
        mounts = [each.record for each in list(self._monitor.registry.mounts.values())]
        own = [mount for mount in mounts if mount.token_sha256]
        self._packer.own_stores.update(mount.store for mount in own)
        known = self._settings.memory.roots
        if new := {mount.root for mount in own}.difference(known):
            roots = (*known, *sorted(new))[-MAX_ROOTS:]
            self._settings = replace(
                self._settings, memory=replace(self._settings.memory, root=roots)
            )
            self._monitor.reload(self._settings)

    async def _drain(self) -> None:
        self._monitor.stop()
        await until(lambda: self._monitor.ended, STAGE_SECONDS)
        self._intake.wind_down(for_good=True)
        await until(self._intake.wound_down.is_set, STAGE_SECONDS)
        self._sender.hurry()
        await until(lambda: self._sender.is_done, self._settings.drain_seconds)
        self._sender.stop()
        self._intake.stop()
        self._reporter.summarize(math.inf)
        unsent = self._sender.unsent() + sum(self._monitor.unsaved.values())
        if unsent:
            why = self._sender.trouble or "it did not answer in time (drain_seconds)"
            message = (
                f"{unsent:,} records never reached the hub, and are lost: {why}."
                " Each finding is in this log"
            )
            logger.error("records_lost", message=message, unsent=unsent)


def _private(settings: Settings, folder: str, hook_socket: str) -> Settings:
    """Keep what the settings say about judging, and replace all that names a place."""
    copy_bytes = min(settings.memory.keep_content_bytes, COPY_BYTES)
    level = "warning" if settings.log.level == "info" else settings.log.level
    return replace(
        settings,
        state_dir=folder,
        log=replace(settings.log, level=level),
        otlp=Otlp(grpc="127.0.0.1:0", http="127.0.0.1:0", max_request_bytes=REQUEST_BYTES),
        journal=Journal(max_bytes=JOURNAL_BYTES, keep_notes=True),
        memory=replace(
            settings.memory, root=(), hook_socket=hook_socket, keep_content_bytes=copy_bytes
        ),
        forward=(),
        alertmanager=None,
        fleet=None,
    )


def _configure_log(settings: Settings) -> None:
    """Set up the daemon's log, and leave that of `wrap` as it is."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    handlers, level = logging.root.handlers[:], logging.root.level
    log.configure(settings.log)
    logging.basicConfig(handlers=handlers, level=level, force=True)
