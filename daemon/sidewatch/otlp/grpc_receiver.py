"""OTLP over gRPC."""

import asyncio
from typing import Any

import grpc
import structlog

from sidewatch.config import credentials
from sidewatch.config.spans import Otlp
from sidewatch.config.tables import MIB, Address
from sidewatch.errors import SidewatchError
from sidewatch.metrics.catalog import Catalog
from sidewatch.net import http_server
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.gate import OTHER_SIGNALS, Gate
from sidewatch.otlp.grpc_reads import Reads
from sidewatch.otlp.messages import GRPC_SERVICE
from sidewatch.otlp.refusals import (
    CutShort,
    Overloaded,
    Refusal,
    TooLarge,
    WrongRoute,
    WrongSignal,
)

log = structlog.get_logger()

MAX_CONNECTIONS = 1024
WINDOW_BYTES = 128 * 1024
"""How much of its message a call can send before it is read."""
OVERSIZE_BYTES = 16 * MIB
"""How far over the limit a message is still read, since gRPC's own refusal gives no reason."""
DEADLINE_SLACK_SECONDS = 0.25

_EXPORT = f"/{GRPC_SERVICE}/Export"
_TOO_SLOW = "the request was too slow to arrive, or too much arrived at once; try again"
_COMPRESSED = (b"\x1f", b"\x78")
"""The first byte of gzip, and of deflate. No OTLP request starts with either, and grpcio keeps the
`grpc-encoding` header from a handler."""


class GrpcReceiver(grpc.GenericRpcHandler):
    """The gRPC listener. It runs on the event loop, and passes each request to the gate."""

    name = "grpc"

    def __init__(self, settings: Otlp, gate: Gate, metrics: Catalog) -> None:
        self._settings, self._gate, self._metrics = settings, gate, metrics
        metrics.loop_errors.add((self.name,), 0)
        self._reads = Reads(gate)
        self.address = Address.parse("otlp.grpc", settings.grpc)
        # Served as a stream, so that the handler runs before the message is read and can refuse it.
        self._export_handler: Any = grpc.stream_unary_rpc_method_handler(self._export)
        self._options = {
            "grpc.so_reuseport": 0,  # A second daemon must fail to get the port.
            "grpc.max_receive_message_length": settings.max_request_bytes + OVERSIZE_BYTES,
            # gRPC would inflate many messages at once. The intake inflates one at a time.
            "grpc.per_message_decompression": 0,
            "grpc.http2.bdp_probe": 0,  # The probe widens the window to many megabytes.
            "grpc.http2.lookahead_bytes": WINDOW_BYTES,
            "grpc.max_allowed_incoming_connections": MAX_CONNECTIONS,
            "grpc.max_connection_idle_ms": 300_000,
            "grpc.server_handshake_timeout_ms": 10_000,
            "grpc.enable_channelz": 0,
        }

    async def start(self) -> None:
        settings, target = self._settings, str(self.address)
        # gRPC gives no reason when it cannot bind, so the address is tried first.
        for probe in http_server.bind(self.address, "otlp.grpc"):
            probe.close()
        self._server = grpc.aio.server(handlers=[self], options=[*self._options.items()])
        try:
            if settings.cert_file:
                port = self._server.add_secure_port(target, _credentials(settings))
            else:
                port = self._server.add_insecure_port(target)
        except RuntimeError as error:
            await self.stop(0)
            why = "gRPC refused the address or the certificate"
            raise SidewatchError(f"cannot listen on {target} (otlp.grpc): {why}") from error
        self.address = self.address._replace(port=port)
        await self._server.start()
        self._serving = asyncio.create_task(self._server.wait_for_termination())

    @property
    def advancing(self) -> bool:
        """Whether the server still runs. It is reported beside the daemon's loops."""
        return not self._serving.done()

    async def stop(self, grace_seconds: float) -> None:
        """Take no more calls, and cancel those that have not ended after the grace."""
        await self._server.stop(grace_seconds)
        del self._server  # If it lasts until the interpreter ends, grpcio 1.70 prints an error.

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        """Choose the handler of a call. grpcio calls this."""
        method = handler_call_details.method
        if method == _EXPORT:
            return self._export_handler

        async def refuse(_: object, call: Any) -> bytes:
            return self._refuse(call, _misdirected(method))

        return grpc.stream_unary_rpc_method_handler(refuse)

    async def _export(self, _: object, call: Any) -> bytes:
        gate = self._gate
        try:
            if gate.token:
                gate.authenticate(str(dict(call.invocation_metadata()).get("authorization", "")))
            message = await self._read(call)
            if len(message) > gate.max_request_bytes:
                raise TooLarge(gate.max_request_bytes)
            gate.reserve(size := len(message))
            pending = gate.submit(Body(message, is_gzip=message.startswith(_COMPRESSED)))
            # The sender may leave before the answer, while the intake still holds its request.
            pending.add_done_callback(lambda _: gate.release(size))
            answer = await asyncio.shield(pending)
        except Refusal as refusal:
            answer = refusal
        except Exception:
            self._metrics.loop_errors.add((self.name,))
            said = "A gRPC request hit an unexpected error. Its sender was told to try again"
            log.exception("loop_failed", message=said, loop=self.name)
            answer = Overloaded("sidewatch failed on this request and logged why; try again")
        if not isinstance(answer, Refusal):
            return answer.SerializeToString()
        return self._refuse(call, answer)

    async def _read(self, call: Any) -> bytes:
        """Wait for the call's message. Raises a Refusal if it does not come."""
        try:
            message = await self._reads.read(call.read)
        except TimeoutError:
            raise Overloaded(_TOO_SLOW) from None
        except asyncio.CancelledError:
            self._gate.refused(_why_cut_short(call))
            raise
        if not isinstance(message, bytes):
            raise _why_cut_short(call)
        return message

    def _refuse(self, call: Any, refusal: Refusal) -> bytes:
        """Set the call's status, and return the empty answer that goes with it.

        `call.abort` would make a reference cycle that keeps the request until a collection.
        """
        self._gate.refused(refusal)
        call.set_code(grpc.StatusCode[refusal.grpc_code])
        call.set_details(str(refusal))
        return b""


def _why_cut_short(call: Any) -> Refusal:
    """Return the refusal for a call that ended with no message. gRPC does not say why."""
    remaining = call.time_remaining()
    is_late = remaining is not None and remaining < DEADLINE_SLACK_SECONDS
    return Overloaded(_TOO_SLOW) if is_late else CutShort()


def _misdirected(method: str) -> Refusal:
    for signal in OTHER_SIGNALS:
        if method.startswith(f"/opentelemetry.proto.collector.{signal}."):
            return WrongSignal(signal)
    return WrongRoute(f"send traces to {_EXPORT}")


def _credentials(settings: Otlp) -> grpc.ServerCredentials:
    pair = credentials.read_file(settings.key_file), credentials.read_file(settings.cert_file)
    clients = credentials.read_file(settings.client_ca_file) if settings.client_ca_file else None
    return grpc.ssl_server_credentials([pair], clients, require_client_auth=clients is not None)
