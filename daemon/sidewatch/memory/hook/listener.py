"""The Unix socket that hooks connect to."""

import contextlib
import errno
import hashlib
import os
import selectors
import socket
import stat
import struct
import time
from pathlib import Path

import msgspec

from sidewatch.disk.folder import opened
from sidewatch.errors import SidewatchError
from sidewatch.hook_socket import default_sockets
from sidewatch.memory.hook import wire
from sidewatch.memory.hook.wire import Garbled, Hello, Message
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime import descriptors
from sidewatch.runtime.reporter import Reporter

MAX_CONNECTIONS = 4096
HELLO_SECONDS = 10
OLD_HOOK_SECONDS = 45
"""How long an old hook counts as present after a try. It tries every 30 s."""
_RECEIVE_BYTES, _MAX_RECEIVES = 256 * 1024, 16
_UPGRADE_THE_HOOK = (
    "Upgrade sidewatch where the worker runs, or save `sidewatch hook` over memory-hook.ts, and"
    " restart the worker"
)
_NO_DESCRIPTORS = (
    "sidewatch is out of file descriptors, so it takes no more hooks. Raise its limit on open files"
)


class Client:
    """One connection to the socket, with the process at its other end."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket, self.since = connection, time.monotonic()
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid, self.uid, _ = struct.unpack("iII", credentials)
        self.token_sha256 = ""
        self.hello = Hello(wire.VERSION, "")
        self.ready = self.has_mounts = False
        self.dropped = False
        """Some of its messages were not taken, so the rest prove nothing."""
        self.partial_line = b""

    def answer(self, **fields: object) -> None:
        with contextlib.suppress(OSError):
            self.socket.send(msgspec.json.encode(fields) + b"\n")


Received = tuple[Client, Message | None]
"""None stands for the end of the connection."""


def socket_path(setting: str | None) -> Path | None:
    """With no setting: the system's socket, unless only this user's own can be made."""
    if setting is not None:
        return Path(setting) if setting else None
    system, own = map(Path, default_sockets())
    return own if _can_be_made(own) and not _can_be_made(system) else system


def _can_be_made(path: Path) -> bool:
    return os.access(path.parent if path.parent.exists() else path.parent.parent, os.W_OK)


class HookListener:
    """Accepts hooks, and turns what they send into messages. It refuses what breaks a limit."""

    def __init__(self, setting: str | None, metrics: Catalog, reporter: Reporter) -> None:
        self.path = socket_path(setting)
        self._is_in_tmp = setting is None and str(self.path) == default_sockets()[1]
        self.clients: dict[Client, None] = {}
        self._by_token: dict[str, Client] = {}
        self._metrics, self._reporter = metrics, reporter
        self._selector = selectors.EpollSelector()
        self._listener: socket.socket | None = None
        self._inode, self.old_hook_until = 0, 0.0
        self._is_paused = False
        for reason in ("garbled", "line_too_long", "version", "too_many_connections", "limit"):
            metrics.hook_errors.add((reason,), 0)
        try:
            self._bind()
        except OSError as error:
            why = error.strerror or error
            raise SidewatchError(
                f"cannot listen on {self.path} (memory.hook_socket): {why}"
            ) from error

    def fileno(self) -> int:
        return self._selector.fileno()

    def drain(self) -> list[Received]:
        """All that was sent so far."""
        received: list[Received] = []
        for key, _ in self._selector.select(0):
            clients = [key.data] if key.data else self._accept(received)
            for client in clients:
                if client in self.clients and not self._read(client, received):
                    self.disconnect(client)
                    received.append((client, None))
        return received

    def upkeep(self, now: float) -> None:
        for client in [c for c in self.clients if not c.token_sha256]:
            if now - client.since > HELLO_SECONDS:
                self.disconnect(client)
        if self._is_paused and self._listener:
            self._is_paused = False
            self._selector.register(self._listener, selectors.EVENT_READ)
        # The worker's shell may be able to remove the socket.
        with contextlib.suppress(OSError):
            if self.path and not (self.path.exists() and self.path.stat().st_ino == self._inode):
                self.path.unlink(missing_ok=True)
                self._bind()
                self._metrics.recoveries.add(("hook_socket",))

    def refuse(self, client: Client, reason: str, message: str) -> None:
        self._metrics.hook_errors.add((reason,))
        self._reporter.notice("hook_refused", message, reason, reason=reason, pid=client.pid)
        client.answer(type="error", reason=reason, message=message)
        self.disconnect(client)

    def disconnect(self, client: Client) -> None:
        if client in self.clients:
            del self.clients[client]
            self._by_token.pop(client.token_sha256, None)
            self._selector.unregister(client.socket)
            client.socket.close()

    def close(self) -> None:
        for client in list(self.clients):
            self.disconnect(client)
        if self._listener and self.path:
            self._listener.close()
            self.path.unlink(missing_ok=True)
        self._selector.close()

    def _bind(self) -> None:
        if (path := self.path) is None:
            return
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        if self._is_in_tmp and path.parent.lstat().st_uid not in (0, os.geteuid()):
            raise PermissionError(f"{path.parent} belongs to another user")
        if path.exists():
            with socket.socket(socket.AF_UNIX) as probe:
                if not stat.S_ISSOCK(path.lstat().st_mode) or probe.connect_ex(str(path)) == 0:
                    raise FileExistsError("it is in use")
            path.unlink()
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        # Anyone may connect, but may speak only for folders that their uid owns.
        with opened(str(path), os.O_PATH | os.O_NOFOLLOW) as made:  # The worker may own its folder.
            os.chmod(f"/proc/self/fd/{made}", 0o666)
        listener.listen(MAX_CONNECTIONS)
        listener.setblocking(False)
        if self._listener:
            self._selector.unregister(self._listener)
            self._listener.close()
        self._listener, self._inode = listener, path.stat().st_ino
        self._selector.register(listener, selectors.EVENT_READ)

    def _accept(self, received: list[Received]) -> list[Client]:
        assert self._listener
        accepted: list[Client] = []
        while len(accepted) < 128:
            try:
                client = Client(self._listener.accept()[0])
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):  # It would stay readable for ever.
                    self._is_paused = True
                    self._selector.unregister(self._listener)
                    self._reporter.notice("out_of_descriptors", _NO_DESCRIPTORS)
                break
            client.socket.setblocking(False)
            self.clients[client] = None
            self._selector.register(client.socket, selectors.EVENT_READ, client)
            accepted.append(client)
            is_short = descriptors.is_reserved(client.socket.fileno())
            if is_short or len(self.clients) > MAX_CONNECTIONS:
                idle = next(c for c in self.clients if not c.has_mounts)
                why = _NO_DESCRIPTORS if is_short else f"over {MAX_CONNECTIONS} hooks are connected"
                self.refuse(client if is_short else idle, "too_many_connections", why)
                received.append((client if is_short else idle, None))
        return accepted

    def _read(self, client: Client, received: list[Received]) -> bool:
        """Returns False once the connection is over."""
        for _ in range(_MAX_RECEIVES):
            try:
                data = client.socket.recv(_RECEIVE_BYTES)
            except BlockingIOError:
                break
            except OSError:
                return False
            *lines, client.partial_line = (client.partial_line + data).split(b"\n")
            if max(map(len, (*lines, client.partial_line))) > wire.MAX_LINE_BYTES:
                self.refuse(client, "line_too_long", "a hook sent a line of over 1 MiB")
                return False
            if not (data and all(self._take(client, line, received) for line in lines)):
                return False
        return True

    def _take(self, client: Client, line: bytes, received: list[Received]) -> bool:
        try:
            message = wire.decode(line)
            if message and isinstance(message, Hello) == bool(client.token_sha256):
                raise Garbled("hello must come first, and once")
        except Garbled as error:
            self.refuse(client, "garbled", f"a hook sent a line that is not a message: {error}")
            return False
        if isinstance(message, Hello):
            if message.version != wire.VERSION:
                is_old = message.version < wire.VERSION
                self.old_hook_until = time.monotonic() + OLD_HOOK_SECONDS * is_old
                advice = _UPGRADE_THE_HOOK if is_old else "Upgrade the daemon"
                why = f"a hook speaks version {message.version}, not {wire.VERSION}. {advice}"
                self.refuse(client, "version", why)
                return False
            client.hello = msgspec.structs.replace(message, token="")
            client.token_sha256 = hashlib.sha256(message.token.encode()).hexdigest()
            # The end of its earlier connection must not come after what it repeats on this one.
            if earlier := self._by_token.get(client.token_sha256):
                self._read(earlier, received)
                self.disconnect(earlier)
                received.append((earlier, None))
            self._by_token[client.token_sha256] = client
        elif message:
            received.append((client, message))
        return True
