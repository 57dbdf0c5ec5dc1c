"""The route of the OTLP/HTTP port at which sandboxes hand in parcels."""

import asyncio
import contextlib
import re
import time
from collections import OrderedDict
from collections.abc import Callable

import msgspec
from aiohttp import web

from sidewatch.config.tables import MIB, Address
from sidewatch.hub import parcel
from sidewatch.hub.inbox import Delivery
from sidewatch.hub.parcel import Receipt
from sidewatch.otlp.gate import Gate
from sidewatch.otlp.http_receiver import read_body
from sidewatch.otlp.refusals import (
    Forbidden,
    Refusal,
    TooFast,
    TooLarge,
    Undecodable,
    WrongMediaType,
    WrongMethod,
)

SENDER_BYTES_PER_SECOND, SENDER_BURST_BYTES = MIB // 4, 32 * MIB
PARCEL_COST_BYTES = 16 * 1024
"""What a parcel costs its sender besides its size, so that small ones are limited too."""
NEW_SENDERS_PER_SECOND, NEW_SENDERS_BURST = 100, 2000
"""The limit on new senders from one address. Anybody with the token can make one up."""
MAX_ALLOWANCES = 10_000


class Allowances:
    """A token bucket for each of the keys that were used last."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second, self._burst = per_second, burst
        self._left: OrderedDict[object, tuple[float, float]] = OrderedDict()

    def __contains__(self, key: object) -> bool:
        return key in self._left

    def take(self, key: object, amount: float, now: float) -> bool:
        """Take an amount from a key's bucket, unless it has less. Returns whether it had."""
        left, then = self._left.pop(key, (self._burst, now))
        left = min(self._burst, left + (now - then) * self._per_second)
        self._left[key] = left - amount if left >= amount else left, now
        if len(self._left) > MAX_ALLOWANCES:
            self._left.popitem(last=False)
        return left >= amount


class Receiver:
    """Checks who sends a parcel, how large and how often, before it reads the body."""

    def __init__(self, gate: Gate, submit: Callable[[Delivery], None]) -> None:
        self._gate, self._submit = gate, submit
        self._senders = Allowances(SENDER_BYTES_PER_SECOND, SENDER_BURST_BYTES)
        self._addresses = Allowances(NEW_SENDERS_PER_SECOND, NEW_SENDERS_BURST)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        try:
            key = self._admit(request)
            async with read_body(request, self._gate) as data:
                answer = await asyncio.shield(self._deliver(key, data))
        except Refusal as refusal:
            answer = refusal
        if isinstance(answer, Refusal):
            self._gate.refused(answer)
            status, headers = answer.http_status, answer.http_headers
            response = web.Response(text=str(answer), status=status, headers=headers)
        else:
            response = web.json_response(body=msgspec.json.encode(answer))
        response.force_close()  # There are far more sandboxes than room for idle connections.
        return response

    def _admit(self, request: web.BaseRequest) -> bytes:
        """Return the sender's key, or raise the Refusal that the request's head calls for."""
        self._gate.authenticate(request.headers.get("Authorization", ""))
        has_proof = self._gate.token or request.get_extra_info("peercert")
        if not (has_proof or Address(request.remote or "", 0).is_loopback):
            raise Forbidden(
                "beyond loopback a hub takes records only with a token or a client certificate;"
                " set otlp.token_file or otlp.client_ca_file there"
            )
        if request.method != "POST":
            raise WrongMethod(f"{parcel.PATH} takes only POST; a sender cannot read")
        if request.content_type != parcel.MEDIA_TYPE:
            raise WrongMediaType(f"Content-Type must be {parcel.MEDIA_TYPE}")
        key, size = request.headers.get(parcel.KEY_HEADER, ""), request.content_length
        if not re.fullmatch(r"[0-9a-f]{64}", key) or size is None:
            raise Undecodable(f"a parcel needs Content-Length, and {parcel.KEY_HEADER} in hex")
        if size > parcel.MAX_BYTES:
            raise TooLarge(parcel.MAX_BYTES, "bytes, the most for a parcel")
        now = time.monotonic()
        if key not in self._senders and not self._addresses.take(request.remote, 1, now):
            raise TooFast(f"over {NEW_SENDERS_PER_SECOND} new sandboxes a second from one address")
        if not self._senders.take(key, size + PARCEL_COST_BYTES, now):
            raise TooFast(f"over {SENDER_BYTES_PER_SECOND:,} bytes a second from one sandbox")
        return bytes.fromhex(key)

    def _deliver(self, key: bytes, data: bytes) -> asyncio.Future[Receipt | Refusal]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Receipt | Refusal] = loop.create_future()

        def answer(result: Receipt | Refusal) -> None:
            with contextlib.suppress(RuntimeError):  # The daemon has stopped.
                loop.call_soon_threadsafe(future.set_result, result)

        self._submit(Delivery(key, data, answer))
        return future
