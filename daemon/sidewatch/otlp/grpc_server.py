"""gRPC's core server, through the binding that `grpc.server` and `grpc.aio` are built on.

Their tasks and threads for each call cost three times what the core does, which for small batches
is most of the daemon's work. grpcio does not document the binding, so only this file touches it.
"""

import contextlib
import time
from collections.abc import Mapping
from typing import Any, Protocol

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

_INVITED = 16
"""The calls that the core may hand over before it is asked for more."""
_NEW_CALL, _ANSWERED, _CLOSED = object(), object(), object()


class Call:
    """One request. Nothing of its message is read until `read`."""

    __slots__ = ("_call", "deadline", "metadata", "method")

    def __init__(self, event: Any) -> None:
        self._call = event.call
        self.method: bytes = event.call_details.method
        self.deadline: float = event.call_details.deadline
        self.metadata: tuple[tuple[str, str | bytes], ...] = event.invocation_metadata

    def read(self) -> None:
        self._call.start_server_batch((cygrpc.ReceiveMessageOperation(0),), self)

    def answer(self, message: bytes) -> None:
        """From any thread, as is `fail`. A call takes one of them, once."""
        self._end(cygrpc.StatusCode.ok, b"", cygrpc.SendMessageOperation(message, 0))

    def fail(self, code: str, details: str) -> None:
        self._end(grpc.StatusCode[code].value[0], details.encode())

    def _end(self, code: object, details: bytes, *message: object) -> None:
        operations = (
            cygrpc.SendInitialMetadataOperation(None, 0),
            *message,
            cygrpc.SendStatusFromServerOperation(None, code, details, 0),
            cygrpc.ReceiveCloseOnServerOperation(0),
        )
        self._call.start_server_batch(operations, _ANSWERED)


class Handler(Protocol):
    def on_call(self, call: Call) -> None: ...

    def on_message(self, call: Call, message: bytes | None) -> None:
        """None if the call ended first."""


class Server:
    def __init__(self, options: Mapping[str, int]) -> None:
        self.closed = False
        self._queue = cygrpc.CompletionQueue()
        self._core = cygrpc.Server(tuple(options.items()), False)
        self._core.register_completion_queue(self._queue)

    def listen(self, target: str, tls: Any = None) -> int:
        """Returns the port, or 0 if it cannot be bound. `tls` is a `grpc.ServerCredentials`."""
        port = self._core.add_http2_port(target.encode(), tls._credentials if tls else None)
        if port:
            self._core.start()
            for _ in range(_INVITED):
                self._invite()
        return int(port)

    def poll(self, handler: Handler, seconds: float) -> None:
        """Wait for one event, and handle it."""
        event = self._queue.poll(time.time() + seconds)
        tag = event.tag
        if tag is _NEW_CALL and event.success:
            self._invite()
            handler.on_call(Call(event))
        elif type(tag) is Call:
            handler.on_message(tag, event.batch_operations[0].message())
        elif tag is _CLOSED:
            self.closed = True

    def close(self) -> None:
        """Take no more calls. It is `closed` once the others have ended and been let go of."""
        self._core.shutdown(self._queue, _CLOSED)

    def cancel_calls(self) -> None:
        self._core.cancel_all_calls()

    def _invite(self) -> None:
        with contextlib.suppress(ValueError):  # It is closing.
            self._core.request_call(self._queue, self._queue, _NEW_CALL)
