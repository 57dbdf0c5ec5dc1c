"""OTLP over gRPC."""

import asyncio
import functools
from typing import Any, NoReturn

import grpc
from tornado.netutil import bind_sockets

from sidewatch.config import credentials
from sidewatch.config.spans import Otlp
from sidewatch.config.tables import MIB, Address
from sidewatch.errors import SidewatchError
from sidewatch.otlp import read_turns
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.gate import OTHER_SIGNALS, Gate
from sidewatch.otlp.messages import GRPC_SERVICE, Response
from sidewatch.otlp.refusals import CutShort, Overloaded, Refusal, TooLarge, WrongSignal

MAX_OPEN_CALLS = read_turns.MAX_WAITING + read_turns.MAX_READING
MAX_CONNECTIONS = 1024
READING_BYTES = 64 * MIB
"""For messages on their way in, each of which may turn out to have the largest size."""
WINDOW_BYTES = 128 * 1024
"""How much of its message a call can send before its turn."""
OVERSIZE_BYTES = 16 * MIB
"""A message that is over the limit by less is read, since gRPC's own refusal gives no reason."""
DEADLINE_SLACK_SECONDS = 0.25
_TOO_SLOW = "the request was too slow to arrive; try again"

Context = grpc.aio.ServicerContext[bytes, bytes]


class GrpcReceiver:
    def __init__(self, settings: Otlp, gate: Gate) -> None:
        self._settings, self._gate = settings, gate
        limit = settings.max_request_bytes
        self._turns = read_turns.Turns(self._readers_allowed)
        gate.on_large_done, gate.grpc_readers = self._turns.deal, self._turns.readers
        self.address = Address.parse("otlp.grpc", settings.grpc)
        self._server = grpc.aio.server(
            options=[
                ("grpc.so_reuseport", 0),  # Or a second daemon would share the port in silence.
                ("grpc.max_receive_message_length", limit + OVERSIZE_BYTES),
                ("grpc.http2.bdp_probe", 0),  # It would widen the window to many megabytes.
                ("grpc.http2.lookahead_bytes", WINDOW_BYTES),
                ("grpc.max_allowed_incoming_connections", MAX_CONNECTIONS),
                ("grpc.max_connection_idle_ms", 300_000),
                ("grpc.server_handshake_timeout_ms", 10_000),
                ("grpc.enable_channelz", 0),
            ]
        )
        self._serve(GRPC_SERVICE, self._export)
        for signal in OTHER_SIGNALS:
            version = "v1development" if signal == "profiles" else "v1"
            service = f"opentelemetry.proto.collector.{signal}.{version}.{signal.title()}Service"
            self._serve(service, functools.partial(self._other_signal, signal))

    async def start(self) -> None:
        settings, target = self._settings, str(self.address)
        try:
            # gRPC gives no reason when it cannot bind, and logs lines of its own.
            for probe in bind_sockets(self.address.port, self.address.host):
                probe.close()
            if settings.cert_file:
                port = self._server.add_secure_port(target, _credentials(settings))
            else:
                port = self._server.add_insecure_port(target)
        except (OSError, RuntimeError) as error:
            why = getattr(error, "strerror", error)
            raise SidewatchError(f"cannot listen on {target} (otlp.grpc): {why}") from error
        self.address = self.address._replace(port=port)
        await self._server.start()

    async def stop(self, grace: float) -> None:
        await self._server.stop(grace)

    def _readers_allowed(self) -> int:
        gate = self._gate
        if gate.large_in_hand:
            return 0
        return 1 + max(0, round((READING_BYTES - gate.held) / gate.max_request_bytes))

    def _serve(self, service: str, method: Any) -> None:
        # Same bytes on the wire as a unary method, but the handler runs before the message is
        # read. So a token is checked first, and an oversize message can be counted.
        handlers: dict[str, Any] = {"Export": grpc.stream_unary_rpc_method_handler(method)}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service, handlers)]
        )

    async def _export(self, _: object, context: Context) -> bytes:
        gate = self._gate
        try:
            if gate.token:
                metadata = dict(context.invocation_metadata() or ())
                gate.authenticate(str(metadata.get("authorization", "")))
            response = await self._submit(await self._read(context))
        except Refusal as refusal:
            await self._refuse(refusal, context)
        return response.SerializeToString()

    def _submit(self, data: bytes) -> asyncio.Future[Response]:
        gate, size = self._gate, len(data)
        if size > gate.max_request_bytes:
            raise TooLarge(gate.max_request_bytes)
        gate.reserve(size)
        try:
            answer = gate.submit(Body(data))
        except Refusal:
            gate.release(size)
            raise
        # A client that gives up leaves its bytes in the queue, where they must go on counting.
        answer.add_done_callback(lambda _: gate.release(size))
        return asyncio.shield(answer)

    async def _read(self, context: Context) -> bytes:
        try:
            async with self._turns.take():
                data = await context.read()
        except TimeoutError as error:
            raise Overloaded(_TOO_SLOW) from error
        if isinstance(data, bytes):
            return data
        # gRPC has already answered, and does not say why. Only the deadline can be checked.
        left = context.time_remaining()
        if left is not None and left < DEADLINE_SLACK_SECONDS:
            raise Overloaded(_TOO_SLOW)
        raise CutShort

    async def _other_signal(self, signal: str, _: object, context: Context) -> bytes:
        await self._refuse(WrongSignal(signal), context)

    async def _refuse(self, refusal: Refusal, context: Context) -> NoReturn:
        self._gate.refused(refusal)
        try:
            await context.abort(grpc.StatusCode[refusal.grpc_code], str(refusal))
        except grpc.aio.InternalError as error:
            # The call has ended already, and gRPC has yet to cancel its handler.
            raise asyncio.CancelledError from error


def _credentials(settings: Otlp) -> grpc.ServerCredentials:
    pair = credentials.read_file(settings.key_file), credentials.read_file(settings.cert_file)
    clients = credentials.read_file(settings.client_ca_file) if settings.client_ca_file else None
    return grpc.ssl_server_credentials([pair], clients, require_client_auth=clients is not None)
