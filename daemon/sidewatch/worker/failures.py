"""Name the failure class of an exception."""

from collections.abc import Mapping

UNCLASSIFIED = "unclassified"

Classes = Mapping[type[BaseException], str]


class CycleBudgetExceeded(Exception):
    """Raised by `Run.cycle` once the run has used its `max_cycles`."""


# By name, so that the Anthropic, OpenAI, httpx and requests packages need not be imported.
_BY_NAME = {
    "CycleBudgetExceeded": "cycle_budget_exceeded",
    "TimeoutError": "timeout",
    "APITimeoutError": "timeout",
    "TimeoutException": "timeout",
    "TimeoutExpired": "timeout",
    "ConnectTimeout": "timeout",
    "Timeout": "timeout",
    "ConnectionError": "network",
    "APIConnectionError": "network",
    "NetworkError": "network",
    "RateLimitError": "rate_limit",
    "OverloadedError": "overloaded",
    "InternalServerError": "unavailable",
    "ServiceUnavailableError": "unavailable",
    "RequestTooLargeError": "request_too_large",
    "AuthenticationError": "authentication_error",
    "BadRequestError": "invalid_request_error",
    "PermissionError": "permission_denied",
    "PermissionDeniedError": "permission_denied",
    "FileNotFoundError": "not_found",
    "NotFoundError": "not_found",
    "JSONDecodeError": "invalid_response",
    "CancelledError": "cancelled",
    "GeneratorExit": "cancelled",
    "KeyboardInterrupt": "cancelled",
    "SystemExit": "cancelled",
    "AssertionError": "internal_error",
    "AttributeError": "internal_error",
    "LookupError": "internal_error",
    "NameError": "internal_error",
    "TypeError": "internal_error",
}


def classify(error: BaseException, own: Classes) -> str:
    """The user's classes come first. An error that has none takes that of what caused it."""
    pending = [error]
    seen: set[int] = set()
    while pending and len(seen) < 100:
        error = pending.pop(0)
        seen.add(id(error))
        kinds = type(error).__mro__
        names = [own.get(kind) for kind in kinds] + [_BY_NAME.get(kind.__name__) for kind in kinds]
        if name := next(filter(None, names), None):
            return name
        inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
        pending += [cause for cause in inner if cause is not None and id(cause) not in seen]
    return UNCLASSIFIED
