"""The memory hook: middleware for a Python worker's client, and the same for `sidewatch wrap`."""

import contextlib
import os
import weakref
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from sidewatch.hook_socket import default_sockets
from sidewatch.worker.api_requests import ApiRequest
from sidewatch.worker.exchange import Exchange, HookState
from sidewatch.worker.messages import short
from sidewatch.worker.mounts import GuardOptions
from sidewatch.worker.outer_wrap import PROXY, OuterWrap
from sidewatch.worker.rules.rule import SECRETS, WriteRule

Response = TypeVar("Response")

_states: "weakref.WeakSet[HookState]" = weakref.WeakSet()


def memory_hook(
    socket: str | os.PathLike[str] | None = None,
    *,
    undo: bool = False,
    hold_secrets: bool = False,
    write_rules: str | os.PathLike[str] | None = None,
    workdir: str | os.PathLike[str] | None = None,
) -> "MemoryHook":
    """Return the middleware that tells the daemon what a worker does, and runs the guards.

    Use it as `AsyncAnthropic(middleware=[memory_hook()])`.

    With no guard it only observes. It sends ids, access modes, paths and hashes, and never a
    credential. Of content it sends pieces of tool calls' arguments and errors, a change that
    the daemon cannot read itself, and what a write rule refused. Once made it never raises, and a
    daemon that is absent, stopped or slow holds a request up for 50 ms at the most.

    Args:
        socket: The daemon's. By default SIDEWATCH_HOOK_SOCKET, or else the daemon's own default.
        undo: Put each read_only store back to what the server gave, before each tool result.
            What that removes is put aside in the workdir, and later in a private folder.
        hold_secrets: Save a note with each new secret masked, and tell the agent.
        write_rules: A TOML file of rules for what `read_write` stores may be given. It is read
            once, here, and a bad one raises `sidewatch.errors.SidewatchError`.
        workdir: The worker's, if that is not the current folder.
    """
    named = socket or os.environ.get("SIDEWATCH_HOOK_SOCKET")
    sockets = (os.fspath(named),) if named else default_sockets()
    rules: tuple[WriteRule, ...] = (SECRETS,) if hold_secrets else ()
    if write_rules is not None:
        from sidewatch.worker.rules import file  # Few workers need its libraries.

        rules += file.load(write_rules)
    outer = None
    if os.environ.get(PROXY):
        rules_file = str(Path(write_rules).absolute()) if write_rules else None
        outer = OuterWrap(undo, hold_secrets, rules_file)
    own_workdir = os.fspath(workdir) if workdir else None
    return MemoryHook(sockets, GuardOptions(undo, rules), own_workdir, outer)


def report_confinement(session_id: str, mechanism: str) -> None:
    """Tell the hooks of this process what confines a session's shell, or `failed`."""
    for state in list(_states):
        with state.guarded():
            if session := state.sessions.get(session_id):
                session.confinement = short(mechanism)
                session.tool_calls.is_confined = mechanism != "failed"
                for mount in session.mounts.values():
                    mount.confined(session.confinement)


def wants_body(method: str, target: str) -> bool:
    """Whether `MemoryHook.begin` needs this request's body."""
    return ApiRequest.parse(method, target).wants_body


class MemoryHook:
    """Follows the requests of one worker: as middleware, or through `begin` for a proxy."""

    def __init__(
        self,
        sockets: tuple[str, ...],
        guards: GuardOptions | None = None,
        workdir: str | None = None,
        outer: OuterWrap | None = None,
    ) -> None:
        self._outer = outer
        self._state = HookState(sockets, guards or GuardOptions(), workdir)

    def send_all_content(self) -> None:
        """Send the content of each change, as this process's own daemon may start too late."""
        self._state.connection.has_own_daemon = True

    def begin(
        self, method: str, target: str, body: Any = None, headers: Mapping[str, str] = {}
    ) -> Exchange:
        """Take in a request that a proxy is about to pass on. Any thread may call this."""
        return self._begin(lambda: ApiRequest.parse(method, target, body, headers))

    async def __call__(
        self, request: Any, call_next: Callable[[Any], Awaitable[Response]]
    ) -> Response:
        def parse() -> ApiRequest:
            return ApiRequest.parse(
                request.method,
                str(request.url),
                request.json,
                request.headers,
                request.query_params,
            )

        # Until wrap is known to see the requests, none that a guard may change goes past this hook.
        outer = self._outer
        if outer and (outer.has_stood_in or not wants_body(request.method, str(request.url))):
            response = await call_next(request)
            if not outer.stands_in(response):
                self._outer = None
                await self._read(self._begin(parse), response)
            return response
        exchange = self._begin(parse)
        if exchange.refusal:
            from sidewatch.worker import sdk

            raise sdk.bad_request(request, exchange.refusal)
        if exchange.body:
            with self._state.guarded():
                request = request.copy(body=exchange.body)
        try:
            response = await call_next(request)
        except BaseException:
            exchange.lost()
            raise
        await self._read(exchange, response)
        return response

    def _begin(self, parse: Callable[[], ApiRequest]) -> Exchange:
        if self._state not in _states:  # Not earlier: a hook that steps back must stay silent.
            _states.add(self._state)
        exchange = Exchange(self._state)
        with self._state.guarded():
            exchange.begin(parse())
        return exchange

    async def _read(self, exchange: Exchange, response: Any) -> None:
        answer, status = None, getattr(response, "status_code", 200)
        exchange.answer_begins(status)
        if exchange.wants_answer:
            # An empty poll has no JSON, nor has a proxy's error page or a broken body.
            with contextlib.suppress(Exception):
                answer = await response.json()
        exchange.answered(status, answer)
        if exchange.wants_stream and response.status_code == 200:
            with self._state.guarded():
                from sidewatch.worker import sdk

                response.http_response = sdk.copying(response.http_response, exchange.streamed)
