"""Logs on standard error: one JSON object a line, or aligned text on a terminal."""

import contextlib
import logging
import sys
import threading

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from sidewatch.config.settings import Log
from sidewatch.text import printable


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
            *render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(settings.level),
        logger_factory=lambda *_: _STDERR,
    )
    logging.basicConfig(handlers=[_Libraries()], level=logging.ERROR, force=True)


def _escape(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    return {
        key: printable(value, "\n" if key == "exception" else "")
        if isinstance(value, str)
        else value
        for key, value in event.items()
    }


class _Stderr:
    """A log on a full disk or a closed pipe must not take the watching down with it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def msg(self, line: str) -> None:
        with self._lock, contextlib.suppress(OSError):
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = msg


_STDERR = _Stderr()


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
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
