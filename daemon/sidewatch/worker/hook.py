"""Client middleware that tells sidewatch what the server says each memory should hold."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from sidewatch.worker.connection import Connection, default_sockets, log
from sidewatch.worker.sessions import Call, Sessions

Response = TypeVar("Response")


def memory_hook(socket: str | os.PathLike[str] | None = None) -> "MemoryHook":
    """Use as `AsyncAnthropic(middleware=[memory_hook()])`.

    It sends ids, access modes, paths and hashes; never content or credentials. It never raises,
    and a daemon that is absent, stopped or slow holds a request up for 50 ms at the most.

    The socket is the argument, SIDEWATCH_HOOK_SOCKET, or the daemon's default.
    """
    named = socket or os.environ.get("SIDEWATCH_HOOK_SOCKET")
    return MemoryHook((os.fspath(named),) if named else default_sockets())


class MemoryHook:
    def __init__(self, sockets: tuple[str, ...]) -> None:
        self._sessions = Sessions()
        self._connection = Connection(sockets, self._sessions.known)

    async def __call__(
        self, request: Any, call_next: Callable[[Any], Awaitable[Response]]
    ) -> Response:
        call = None
        with self._guarded(), self._connection.lock:
            self._connection.start()
            call = _call(request)
            self._connection.send(self._sessions.before(call))
        response = await call_next(request)
        if call and not getattr(request, "stream", False):
            with self._guarded():
                await self._note(call, response)
        return response

    async def _note(self, call: Call, response: Any) -> None:
        status, answer = response.status_code, None
        if call.needs_answer:
            with contextlib.suppress(ValueError):  # An empty poll, or a proxy's error page.
                answer = await response.json()
        with self._connection.lock:
            if status >= 400:
                self._connection.send(self._sessions.failed(call, status, answer))
            elif answer:
                self._connection.send(self._sessions.after(call, answer))

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """An exception in middleware fails the work item."""
        try:
            yield
        except Exception:
            log.warning("the sidewatch memory hook could not follow a request", exc_info=True)
            with self._connection.lock:
                self._sessions.missed_something()
                self._connection.reset()


def _call(request: Any) -> Call:
    url = urlsplit(str(request.url))
    query = {**dict(parse_qsl(url.query)), **request.query_params}
    route = url.path.rpartition("/v1/")[2].strip("/").split("/")
    return Call(request.method.upper(), route, query, request.json)
