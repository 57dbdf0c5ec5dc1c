"""Why a whole request can be refused, and how each transport says so.

https://opentelemetry.io/docs/specs/otlp/#failures
"""


class Refusal(Exception):
    """A reason to refuse a whole request, with its metric label and its HTTP and gRPC status."""

    reason: str
    http_status: int
    grpc_code: str
    http_headers: dict[str, str] = {}

    def detach(self) -> None:
        """Let go of the frames that raised it, which hold the request until a collection."""
        self.__traceback__ = self.__cause__ = self.__context__ = None


class Undecodable(Refusal):
    reason, http_status, grpc_code = "undecodable", 400, "INVALID_ARGUMENT"


class Unauthenticated(Refusal):
    reason, http_status, grpc_code = "unauthenticated", 401, "UNAUTHENTICATED"
    http_headers = {"WWW-Authenticate": "Bearer"}

    def __init__(self) -> None:
        super().__init__("send the receiver's token as `Authorization: Bearer TOKEN`")


class Forbidden(Unauthenticated):
    """The receiver is set up in such a way that no credential would do."""

    http_status, http_headers = 403, {}

    def __init__(self, why: str) -> None:
        Refusal.__init__(self, why)


class WrongSignal(Refusal):
    reason, http_status, grpc_code = "wrong_signal", 404, "UNIMPLEMENTED"

    def __init__(self, signal: str) -> None:
        setting = f"OTEL_{signal.upper()}_EXPORTER=none"
        super().__init__(f"sidewatch takes traces only; set {setting} or send {signal} elsewhere")


class WrongRoute(Refusal):
    reason, http_status, grpc_code = "wrong_route", 404, "UNIMPLEMENTED"


class WrongMethod(WrongRoute):
    http_status, http_headers = 405, {"Allow": "POST"}


class TooLarge(Refusal):
    reason, http_status, grpc_code = "too_large", 413, "RESOURCE_EXHAUSTED"

    def __init__(self, limit: int, what: str = "bytes (otlp.max_request_bytes)") -> None:
        super().__init__(f"the request is over {limit:,} {what}; send smaller batches")


class CutShort(Refusal):
    """A gRPC call came without its message. gRPC does not say why."""

    reason, http_status, grpc_code = "cut_short", 400, "INVALID_ARGUMENT"

    def __init__(self) -> None:
        super().__init__(
            "a gRPC call ended before its message was read: it was cancelled, or was far over"
            " otlp.max_request_bytes"
        )


class WrongMediaType(Refusal):
    reason, http_status, grpc_code = "media_type", 415, "INVALID_ARGUMENT"


class Overloaded(Refusal):
    """The daemon cannot take the request now. Only after this kind should a sender try again."""

    reason, http_status, grpc_code = "overloaded", 503, "UNAVAILABLE"
    http_headers = {"Retry-After": "1"}


class TooFast(Overloaded):
    http_status = 429

    def __init__(self, rate: str) -> None:
        super().__init__(f"{rate} is too fast; try again")


class JournalUnavailable(Overloaded):
    reason = "journal"


REASONS = sorted({kind.reason for kind in Refusal.__subclasses__()} | {JournalUnavailable.reason})
