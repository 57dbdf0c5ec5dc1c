"""The hook's link to the daemon.

The daemon takes silence for proof, so a message is either on time or the link is visibly down.
A send that cannot finish at once closes the link; a thread reopens it and repeats what is known.
"""

import contextlib
import json
import logging
import os
import secrets
import select
import socket
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

log = logging.getLogger("sidewatch.worker")

Message = dict[str, Any]

VERSION = 1
SEND_SECONDS = 0.05
REPLAY_SECONDS = 30.0
RETRY_SECONDS = 0.25
REFUSED_SECONDS = 30.0
MAX_BACKLOG_BYTES = 16 * 1024 * 1024


def default_sockets() -> tuple[str, str]:
    """The system's socket, and the one that a daemon without privilege falls back to."""
    return "/run/sidewatch/hook.sock", f"/tmp/sidewatch-{os.geteuid()}/hook.sock"


def _lines(messages: Iterable[Message]) -> bytes:
    return "".join(json.dumps(m, separators=(",", ":")) + "\n" for m in messages).encode()


class Connection:
    """Hold `lock` to change what `known` reports, and to send the message that tells of it."""

    def __init__(self, paths: Sequence[str], known: Callable[[], Iterable[Message]]) -> None:
        self.lock = threading.RLock()
        self._paths, self._known = paths, known
        self._hello = {"type": "hello", "version": VERSION, "token": secrets.token_hex(32)}
        self._pid: int | None = None
        self._live: socket.socket | None = None
        self._backlog: bytearray | None = None

    def start(self) -> None:
        """Once in each process. The first try is inline, so that no session begins unseen."""
        if self._pid == os.getpid():
            return
        self._pid, self._live, self._backlog = os.getpid(), None, None
        link = self._open(SEND_SECONDS)
        threading.Thread(target=self._keep, args=[link], name="sidewatch-hook", daemon=True).start()

    def send(self, messages: Iterable[Message]) -> None:
        messages = list(messages)
        if self._backlog is not None:
            self._backlog += _lines(messages)
            if len(self._backlog) > MAX_BACKLOG_BYTES:
                self._backlog = None
        elif self._live and messages:
            try:
                self._live.sendall(_lines(messages), socket.MSG_NOSIGNAL)
            except OSError:
                self.reset()

    def reset(self) -> None:
        """Tell the daemon that it may have missed something."""
        with self.lock, contextlib.suppress(OSError):
            link, self._live, self._backlog = self._live, None, None
            if link:
                link.shutdown(socket.SHUT_RDWR)

    def _keep(self, link: socket.socket | None) -> None:
        while True:
            refusal = b""
            if link:
                with link, contextlib.suppress(OSError):
                    try:
                        poll = select.poll()
                        poll.register(link, select.POLLIN)
                        poll.poll()
                        refusal = link.recv(1024)
                    finally:
                        self.reset()
            if refusal:
                log.warning("sidewatch refused the memory hook: %r", refusal)
            time.sleep(REFUSED_SECONDS if refusal else RETRY_SECONDS)
            link = self._open(REPLAY_SECONDS)

    def _open(self, patience: float) -> socket.socket | None:
        for path in self._paths:
            link = None
            try:
                link = socket.socket(socket.AF_UNIX)
                link.settimeout(patience)
                link.connect(path)
                self._replay(link)
            except OSError:
                self.reset()
                if link:
                    link.close()
            else:
                return link
        return None

    def _replay(self, link: socket.socket) -> None:
        with self.lock:
            known, self._backlog = [self._hello, *self._known()], bytearray()
        data = _lines(known)
        while True:
            link.sendall(data, socket.MSG_NOSIGNAL)
            with self.lock:
                if self._backlog is None:
                    raise TimeoutError
                data, self._backlog = bytes(self._backlog), bytearray()
                if not data:
                    link.settimeout(SEND_SECONDS)
                    link.sendall(_lines([{"type": "ready"}]), socket.MSG_NOSIGNAL)
                    self._live, self._backlog = link, None
                    return
