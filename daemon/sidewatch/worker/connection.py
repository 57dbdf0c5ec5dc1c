"""The hook's link to the daemon.

The daemon takes silence for proof, so a message is either on time or the link is visibly down.
A send that cannot finish at once closes the link; a thread reopens it and repeats what is known.
"""

import contextlib
import itertools
import json
import logging
import os
import secrets
import select
import socket
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from sidewatch import hook_socket
from sidewatch.hook_socket import default_sockets
from sidewatch.worker.messages import Message, lines
from sidewatch.worker.receipts import EndedMounts

log = logging.getLogger("sidewatch.worker")

VERSION = 2
SEND_SECONDS = 0.05
REPLAY_SECONDS = 30.0
RETRY_SECONDS = 0.25
REFUSED_SECONDS = 30.0
MAX_BACKLOG_BYTES = 16 * 1024 * 1024
MAX_ANSWER_BYTES = 64 * 1024

daemon_journals: set[str] = set()
"""The folders of the journals of the daemons that this process has talked to."""


class Connection:
    """The hook's socket to the daemon, with the thread that reopens it.

    `known` gives the messages that a new connection must begin with. Whoever changes what it gives
    must hold `lock` until `flush` has sent the news of that change.
    """

    def __init__(self, paths: Sequence[str], known: Callable[[], Iterable[Message]]) -> None:
        self.lock = threading.RLock()
        self.ended = EndedMounts()
        self.unseen: set[int] = set()
        """The mounts whose folders the daemon cannot read. It wants their changes' content."""
        self.has_own_daemon = False
        """The daemon is starting in this process. Each mount counts as unseen, unasked."""
        self.paths, self._known, self._numbers = paths, known, itertools.count(1)
        self._token = secrets.token_hex(32)
        self._pid: int | None = None
        self._live: socket.socket | None = None
        self._backlog: bytearray | None = None
        self._queued: list[Message] = []
        self._impostor = 0
        if paths == default_sockets():
            hook_socket.mark_descendants()

    @property
    def is_up(self) -> bool:
        return self._live is not None

    def next_number(self) -> int:
        """Return the number for a new mount."""
        number = next(self._numbers)
        if self.has_own_daemon:
            self.unseen.add(number)
        return number

    def start(self) -> None:
        """Connect, and start the thread that reconnects, unless this process has done so.

        The first try is made at once, so that no session begins unseen.
        """
        if self._pid == os.getpid():
            return
        # Forks of one process give their mounts the same numbers, so each needs its own token.
        self._pid, self._token = os.getpid(), secrets.token_hex(32)
        self._live = self._backlog = None
        link = self._open(SEND_SECONDS)
        threading.Thread(target=self._keep, args=[link], name="sidewatch-hook", daemon=True).start()

    def tell(self, *messages: Message) -> None:
        """Queue messages for the next `flush`."""
        self._queued += messages

    def mount_ended(self, number: int, messages: list[Message]) -> None:
        """Keep all of a mount's messages until a daemon has taken them."""
        self.unseen.discard(number)
        self.ended.keep(number, messages)

    def flush(self) -> None:
        """Send the queued messages. With no link they are dropped, as the next one replays them."""
        messages, self._queued = self._queued, []
        if self._backlog is not None:
            self._backlog += lines(messages)
            if len(self._backlog) > MAX_BACKLOG_BYTES:
                self._backlog = None
        elif self._live and messages:
            try:
                self._live.sendall(lines(messages), socket.MSG_NOSIGNAL)
            except OSError:
                self.reset()

    def reset(self) -> None:
        """Close the link, by which the daemon knows that it may have missed something."""
        with self.lock, contextlib.suppress(OSError):
            link, self._live, self._backlog, self._queued = self._live, None, None, []
            if link:
                link.shutdown(socket.SHUT_RDWR)

    def _keep(self, link: socket.socket | None) -> None:
        """Listen on the link, and reopen it whenever it closes. This never returns."""
        while True:
            refusal = b""
            if link:
                with link, contextlib.suppress(OSError):
                    try:
                        refusal = self._listen(link)
                    finally:
                        self.reset()
            if refusal:
                log.warning("sidewatch refused the memory hook: %r", refusal[:1024])
            time.sleep(REFUSED_SECONDS if refusal else RETRY_SECONDS)
            link = self._open(REPLAY_SECONDS)

    def _listen(self, link: socket.socket) -> bytes:
        """Take receipts until the link closes. Returns the daemon's refusal, if it gave one."""
        poll, partial = select.poll(), b""
        poll.register(link, select.POLLIN)
        while len(partial) < MAX_ANSWER_BYTES and poll.poll() and (data := link.recv(65536)):
            *answers, partial = (partial + data).split(b"\n")
            for answer in answers:
                try:
                    match json.loads(answer):
                        case {"type": "taken", "mount": int(number)}:
                            with self.lock:
                                self.ended.taken(number)
                        case {"type": "unseen", "mount": int(number)}:
                            self.unseen.add(number)
                        case {"type": "error"}:
                            return answer
                except (ValueError, RecursionError):
                    return answer
        return b""

    def _open(self, patience: float) -> socket.socket | None:
        for path in self.paths:
            link = None
            try:
                link = socket.socket(socket.AF_UNIX)
                link.settimeout(patience)
                link.connect(path)
                self._check_listener(link, path)
                self._replay(link)
            except OSError:
                self.reset()
                if link:
                    link.close()
            else:
                return link
        return None

    def _check_listener(self, link: socket.socket, path: str) -> None:
        pid, uid = hook_socket.listener_of(link)
        if self.paths == default_sockets() and hook_socket.is_from_a_worker(pid, uid):
            if pid != self._impostor:
                log.warning("sidewatch ignores %s: process %d was started by a worker", path, pid)
            self._impostor = pid
            raise PermissionError
        daemon_journals.update(filter(None, [hook_socket.journal_of(pid)]))

    def _replay(self, link: socket.socket) -> None:
        """Greet the daemon, send all that is known and what came meanwhile, and go live."""
        hello: Message = {"type": "hello", "version": VERSION, "token": self._token}
        with self.lock:
            hello |= {"forgotten": self.ended.forgotten}
            known, ended, self._backlog = [*self._known()], self.ended.replay(), bytearray()
        # Ended mounts come first, because one that is live may have the same folder.
        data = lines([hello]) + ended + lines(known)
        while True:
            link.sendall(data, socket.MSG_NOSIGNAL)
            with self.lock:
                if self._backlog is None:
                    raise TimeoutError
                data, self._backlog = bytes(self._backlog), bytearray()
                if not data:
                    link.settimeout(SEND_SECONDS)
                    link.sendall(lines([{"type": "ready"}]), socket.MSG_NOSIGNAL)
                    self._live, self._backlog = link, None
                    return
