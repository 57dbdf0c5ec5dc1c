"""Send one request to a back end, and read its answer by OTLP's rules for retries.

https://opentelemetry.io/docs/specs/otlp/#otlpgrpc-response
"""

import contextlib
import gzip
from typing import Literal, NamedTuple, Protocol, cast
from urllib.parse import urlsplit

import grpc
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from sidewatch import __version__
from sidewatch.config import credentials
from sidewatch.config.export import Forward
from sidewatch.config.tables import Address
from sidewatch.net import http_client
from sidewatch.otlp.messages import GRPC_SERVICE, HTTP_PATH, JSON, PROTOBUF, Response
from sidewatch.text import shorten

_RETRY_CODES = {
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.OUT_OF_RANGE,
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DATA_LOSS,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
}
_RETRY_STATUSES = {429, 502, 503, 504, 401, 403, 407}
"""OTLP's lists, and then refusals of the credential. OTLP would have those spans dropped, but
nothing is wrong with them, and the journal can keep them until the credential is renewed."""
_NOT_THERE = {301, 302, 307, 308, 404, 405}


class Answer(NamedTuple):
    """What a back end said to one request: whether it took it, and whether to try again."""

    kind: Literal["accepted", "retry", "too_large", "refused"]
    detail: str = ""
    wait: float = 0
    """The pause that the server asked for."""
    rejected: int = 0


class Sender(Protocol):
    def send(self, payload: bytes) -> Answer: ...

    def close(self) -> None: ...


def sender(settings: Forward) -> Sender:
    return _GrpcSender(settings) if settings.protocol == "grpc" else _HttpSender(settings)


def _accepted(body: bytes, content_type: str = PROTOBUF) -> Answer:
    """Read how many spans a successful answer rejects. One that cannot be read rejects none."""
    with contextlib.suppress(DecodeError, json_format.ParseError, UnicodeError):
        if content_type == JSON:  # Some answer in JSON whatever they are sent.
            response = json_format.Parse(body, Response(), ignore_unknown_fields=True)
        else:
            response = Response.FromString(body)
        partial = response.partial_success
        detail = shorten(partial.error_message, 200)
        return Answer("accepted", detail, rejected=max(0, partial.rejected_spans))
    return Answer("accepted")


class _GrpcSender:
    """Sends requests to one back end over OTLP/gRPC."""

    def __init__(self, settings: Forward) -> None:
        url = urlsplit(settings.endpoint)
        secure = credentials.client_context(settings) is not None
        target = str(Address(url.hostname or "", url.port or (443 if secure else 80)))
        proxy = http_client.proxy_for(settings.endpoint)
        options = [
            ("grpc.primary_user_agent", f"sidewatch/{__version__}"),
            ("grpc.max_reconnect_backoff_ms", 2000),  # The forwarder does its own backing off.
            ("grpc.enable_retries", 0),
            ("grpc.http_proxy", str(proxy)) if proxy else ("grpc.enable_http_proxy", 0),
        ]
        compression = grpc.Compression.Gzip if settings.compression == "gzip" else None
        if secure:
            files = (settings.ca_file, settings.key_file, settings.cert_file)
            tls = grpc.ssl_channel_credentials(
                *(credentials.read_file(f) if f else None for f in files)
            )
            self._channel = grpc.secure_channel(target, tls, options, compression)
        else:
            self._channel = grpc.insecure_channel(target, options, compression)
        self._export: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        self._export = self._channel.unary_unary(f"/{GRPC_SERVICE}/Export")
        self._metadata = tuple(credentials.headers(settings).items())
        self._timeout = settings.timeout_seconds

    def send(self, payload: bytes) -> Answer:
        try:
            return _accepted(self._export(payload, self._timeout, self._metadata))
        except grpc.RpcError as error:
            code, wait = error.code(), _retry_delay(error)
            detail = shorten(f"{code.name}: {error.details()}", 200)
            exhausted = code is grpc.StatusCode.RESOURCE_EXHAUSTED
            if code in _RETRY_CODES or (exhausted and wait is not None):
                return Answer("retry", detail, wait or 0)
            return Answer("too_large" if exhausted else "refused", detail)

    def close(self) -> None:
        self._channel.close()


def _retry_delay(error: grpc.RpcError) -> float | None:
    info = error_details_pb2.RetryInfo()
    for key, value in cast("tuple[tuple[str, bytes], ...]", error.trailing_metadata() or ()):
        if key == "grpc-status-details-bin":
            with contextlib.suppress(DecodeError):
                if any(d.Unpack(info) for d in status_pb2.Status.FromString(value).details):
                    return float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9)
    return None


class _HttpSender:
    """Sends requests to one back end over OTLP/HTTP."""

    def __init__(self, settings: Forward) -> None:
        self._gzip = settings.compression == "gzip"
        headers = {"content-type": PROTOBUF} | ({"content-encoding": "gzip"} if self._gzip else {})
        path = urlsplit(settings.endpoint).path
        self._is_base = not path or path.endswith(("/", HTTP_PATH))
        self._client = http_client.Client(settings, HTTP_PATH if self._is_base else "", headers)

    def send(self, payload: bytes) -> Answer:
        reply = self._client.post(gzip.compress(payload, 1) if self._gzip else payload)
        if reply.ok:
            return _accepted(reply.body, reply.content_type)
        if reply.status is None or reply.status in _RETRY_STATUSES:
            return Answer("retry", reply.detail, reply.retry_after)
        if reply.status in _NOT_THERE and not self._is_base:
            # The fault is in the settings and not in the spans, so they wait until it is mended.
            advice = f"If {HTTP_PATH} is to be added to the endpoint, end it with /"
            return Answer("retry", f"{reply.detail}. {advice}")
        return Answer("too_large" if reply.status == 413 else "refused", reply.detail)

    def close(self) -> None:
        self._client.close()
