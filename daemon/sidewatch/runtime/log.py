"""Logs on standard error: one JSON object a line, or aligned text on a terminal."""

import asyncio
import contextlib
import logging
import os
import queue
import select
import stat
import sys
import threading
from collections.abc import Callable, Iterator

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from sidewatch.config.settings import Log
from sidewatch.text import masked, printable

MAX_WAITING_BYTES = 1024 * 1024
FLUSH_SECONDS = 1.0
_DESCRIPTOR = 2


def configure(settings: Log) -> None:
    terminal = sys.stderr.isatty()
    render: list[Processor] = [structlog.processors.JSONRenderer()]
    if settings.format == "console" or (settings.format == "auto" and terminal):
        plain = structlog.dev.plain_traceback
        console = structlog.dev.ConsoleRenderer(
            colors=terminal, pad_event_to=16, sort_keys=False, exception_formatter=plain
        )
        render = [_escape, console]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            _mask,
            *render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(settings.level),
        logger_factory=lambda *_: _STDERR,
    )
    logging.basicConfig(handlers=[_Libraries()], level=logging.ERROR, force=True)


def _mask(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    """Mask each text of a line. A message, a name or an id can quote what an agent wrote."""
    return {key: masked(value) if isinstance(value, str) else value for key, value in event.items()}


def _escape(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    return {
        key: printable(value, "\n" if key == "exception" else "")
        if isinstance(value, str)
        else value
        for key, value in event.items()
    }


class Outlet:
    """Writes lines on a thread of its own, so that a reader who stops holds up nobody."""

    def __init__(
        self, descriptor: int, on_drop: Callable[[], None], max_bytes: int = MAX_WAITING_BYTES
    ) -> None:
        self._descriptor, self._on_drop, self._room = descriptor, on_drop, max_bytes
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._lock, self._dropped = threading.Lock(), 0
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def write(self, line: str) -> None:
        data = line.encode(errors="backslashreplace") + b"\n"
        with self._lock:
            if len(data) <= self._room:
                self._room -= len(data)
                self._lines.put(data)
                return
            self._dropped += 1
        self._on_drop()

    def take_dropped(self) -> int:
        """How many lines were dropped since the last call, once the reader has caught up."""
        with self._lock:
            dropped = self._dropped if self._lines.empty() else 0
            self._dropped -= dropped
            return dropped

    def close(self, seconds: float) -> None:
        self._lines.put(None)
        self._thread.join(seconds)

    def _run(self) -> None:
        writable = select.poll()
        writable.register(self._descriptor, select.POLLOUT)
        while line := self._lines.get():
            rest = line
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:  # Whoever made the pipe asked for that.
                    writable.poll()
                except OSError:
                    self._on_drop()
                    break
            with self._lock:
                self._room += len(line)


@contextlib.contextmanager
def never_blocking() -> Iterator[None]:
    """Inside it, a pipe, socket or terminal on standard error is written through an Outlet."""
    with contextlib.suppress(OSError):
        if not stat.S_ISREG(os.fstat(_DESCRIPTOR).st_mode):
            _STDERR.outlet = Outlet(_DESCRIPTOR, lambda: _STDERR.on_drop())
    try:
        yield
    finally:
        if _STDERR.outlet:
            _STDERR.outlet.close(FLUSH_SECONDS)


def count_drops(on_drop: Callable[[], None]) -> None:
    _STDERR.on_drop = on_drop


def own_up_to_drops() -> None:
    if _STDERR.outlet and (count := _STDERR.outlet.take_dropped()):
        message = (
            "log lines were dropped, as standard error was not being read; the journal has"
            " every finding"
        )
        structlog.get_logger().warning("lines_dropped", message=message, count=count)


class _Stderr:
    """Writes the log's lines, and survives a full disk or a closed pipe."""

    def __init__(self) -> None:
        self.outlet: Outlet | None = None
        self.on_drop: Callable[[], None] = lambda: None
        self._lock = threading.Lock()

    def msg(self, line: str) -> None:
        if self.outlet:
            self.outlet.write(line)
            return
        try:
            with self._lock:
                sys.stderr.write(line + "\n")
                sys.stderr.flush()
        except OSError:
            self.on_drop()

    debug = info = warning = error = critical = msg


_STDERR = _Stderr()


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError):
            return  # A request that was under way at the stop. Its sender tries again.
        structlog.get_logger().error(
            "library_error",
            library=record.name,
            message=record.getMessage(),
            exc_info=record.exc_info,
        )


class Throttle:
    """Lets through a few lines of each kind per period, and then sums up the rest."""

    MAX_KINDS = 1000

    def __init__(self, lines: int, seconds: float) -> None:
        self._lines, self._seconds = lines, seconds
        self._lock = threading.Lock()
        self._periods: dict[str, tuple[float, int]] = {}

    def admits(self, kind: str, now: float) -> bool:
        with self._lock:
            if kind not in self._periods and len(self._periods) >= self.MAX_KINDS:
                kind = "other"
            began, seen = self._periods.get(kind, (now, 0))
            self._periods[kind] = began, seen + 1
            return seen < self._lines

    def summarize(self, now: float) -> None:
        with self._lock:
            over = [k for k, (began, _) in self._periods.items() if now - began >= self._seconds]
            held = {kind: self._periods.pop(kind)[1] - self._lines for kind in over}
        for kind, count in held.items():
            if count > 0:
                structlog.get_logger().warning("lines_suppressed", kind=kind, count=count)
