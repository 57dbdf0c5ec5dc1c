"""OTLP over gRPC."""

import time

import grpc
from tornado.netutil import bind_sockets

from sidewatch.config import credentials
from sidewatch.config.spans import Otlp
from sidewatch.config.tables import MIB, Address
from sidewatch.errors import SidewatchError
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp import read_turns
from sidewatch.otlp.decoding import Body
from sidewatch.otlp.gate import OTHER_SIGNALS, Answer, Gate
from sidewatch.otlp.grpc_server import Call, Server
from sidewatch.otlp.messages import GRPC_SERVICE
from sidewatch.otlp.refusals import (
    CutShort,
    Overloaded,
    Refusal,
    TooLarge,
    WrongRoute,
    WrongSignal,
)
from sidewatch.runtime.threads import Loop

MAX_OPEN_CALLS = read_turns.MAX_WAITING + read_turns.MAX_READING
MAX_CONNECTIONS = 1024
READING_BYTES = 64 * MIB
"""For messages on their way in, each of which may turn out to have the largest size."""
WINDOW_BYTES = 128 * 1024
"""How much of its message a call can send before its turn."""
OVERSIZE_BYTES = 16 * MIB
"""A message that is over the limit by less is read, since gRPC's own refusal gives no reason."""
DEADLINE_SLACK_SECONDS = 0.25
TICK_SECONDS, IDLE_SECONDS = 0.05, 5.0
"""Between looks at the turns, while there are calls and while there are none."""

_EXPORT = f"/{GRPC_SERVICE}/Export".encode()
_TOO_SLOW = "the request was too slow to arrive; try again"


class GrpcReceiver(Loop):
    def __init__(self, settings: Otlp, gate: Gate, metrics: Catalog) -> None:
        super().__init__("grpc", metrics)
        self._settings, self._gate = settings, gate
        self._turns: read_turns.Turns[Call] = read_turns.Turns(self._readers_allowed)
        self._next_tick = 0.0
        gate.grpc_readers = self._turns.reading.__len__
        self.address = Address.parse("otlp.grpc", settings.grpc)
        self.server = Server(
            {
                "grpc.so_reuseport": 0,  # Or a second daemon would share the port in silence.
                "grpc.max_receive_message_length": settings.max_request_bytes + OVERSIZE_BYTES,
                "grpc.http2.bdp_probe": 0,  # It would widen the window to many megabytes.
                "grpc.http2.lookahead_bytes": WINDOW_BYTES,
                "grpc.max_allowed_incoming_connections": MAX_CONNECTIONS,
                "grpc.max_connection_idle_ms": 300_000,
                "grpc.server_handshake_timeout_ms": 10_000,
                "grpc.enable_channelz": 0,
            }
        )

    def start(self) -> None:
        settings, target = self._settings, str(self.address)
        failure = f"cannot listen on {target} (otlp.grpc)"
        try:
            # gRPC gives no reason when it cannot bind, and logs lines of its own.
            for probe in bind_sockets(self.address.port, self.address.host):
                probe.close()
        except OSError as error:
            raise SidewatchError(f"{failure}: {error.strerror}") from error
        port = self.server.listen(target, _credentials(settings) if settings.cert_file else None)
        if not port:
            raise SidewatchError(f"{failure}: gRPC refused the address or the certificate")
        self.address = self.address._replace(port=port)
        super().start()

    def stop(self) -> None:
        """The thread goes on until the calls in hand have ended."""
        self.server.close()

    def step(self) -> None:
        turns = self._turns
        self.server.poll(self, TICK_SECONDS if turns.waiting or turns.reading else IDLE_SECONDS)
        now = time.monotonic()
        if now >= self._next_tick or turns.is_full:
            self._next_tick = now + TICK_SECONDS
            for call in turns.expel(now):
                self._refuse(call, Overloaded(_TOO_SLOW))
        if turns.waiting:
            for call in turns.deal(now):
                call.read()
        if self.server.closed:
            self.stopping.set()

    def on_call(self, call: Call) -> None:
        try:
            if call.method != _EXPORT:
                raise _misdirected(call.method)
            if self._gate.token:
                self._gate.authenticate(str(dict(call.metadata).get("authorization", "")))
        except Refusal as refusal:
            self._refuse(call, refusal)
        else:
            self._turns.waiting[call] = time.monotonic()

    def on_message(self, call: Call, message: bytes | None) -> None:
        if self._turns.reading.pop(call, None) is None:
            return  # It lost its turn, and was told so.
        if message is None:
            # gRPC has already answered, and does not say why. Only the deadline can be checked.
            late = call.deadline - time.time() < DEADLINE_SLACK_SECONDS
            self._refuse(call, Overloaded(_TOO_SLOW) if late else CutShort())
            return
        try:
            self._submit(call, message)
        except Refusal as refusal:
            self._refuse(call, refusal)

    def _submit(self, call: Call, message: bytes) -> None:
        gate, size = self._gate, len(message)
        if size > gate.max_request_bytes:
            raise TooLarge(gate.max_request_bytes)

        def deliver(answer: Answer) -> None:
            gate.release(size)
            if isinstance(answer, Refusal):
                self._refuse(call, answer)
            else:
                call.answer(answer.SerializeToString())

        gate.reserve(size)
        gate.submit(Body(message), deliver)

    def _readers_allowed(self) -> int:
        gate = self._gate
        if gate.large_in_hand:
            return 0
        return 1 + max(0, round((READING_BYTES - gate.held) / gate.max_request_bytes))

    def _refuse(self, call: Call, refusal: Refusal) -> None:
        self._gate.refused(refusal)
        call.fail(refusal.grpc_code, str(refusal))


def _misdirected(method: bytes) -> Refusal:
    for signal in OTHER_SIGNALS:
        if method.startswith(f"/opentelemetry.proto.collector.{signal}.".encode()):
            return WrongSignal(signal)
    return WrongRoute(f"send traces to {_EXPORT.decode()}")


def _credentials(settings: Otlp) -> grpc.ServerCredentials:
    pair = credentials.read_file(settings.key_file), credentials.read_file(settings.cert_file)
    clients = credentials.read_file(settings.client_ca_file) if settings.client_ca_file else None
    return grpc.ssl_server_credentials([pair], clients, require_client_auth=clients is not None)
