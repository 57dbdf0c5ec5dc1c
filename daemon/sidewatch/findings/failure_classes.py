"""The one table that gives a failure its class, in the worker and in the daemon.

It goes by names, so that no framework or client needs to be imported.
"""

import re

UNCLASSIFIED = "unclassified"
CYCLE_BUDGET_EXCEEDED = "cycle_budget_exceeded"
BUDGET_REACHED = "budget_reached"
PAUSED = "paused"
"""The class of an exception that is no failure, but only waits, as for a person."""

_NAMES = {
    PAUSED: "GraphBubbleUp GraphInterrupt NodeInterrupt ParentCommand ApprovalRequired CallDeferred"
    " InterruptException",
    CYCLE_BUDGET_EXCEEDED: "CycleBudgetExceeded UsageLimitExceeded GraphRecursionError"
    " LlmCallsLimitExceededError MaxTurnsExceeded AgentMaxStepsError ModelCallLimitExceededError"
    " ToolCallLimitExceededError error_max_turns",
    "timeout": "TimeoutError APITimeoutError TimeoutException TimeoutExpired ConnectTimeout Timeout"
    " ReadTimeout WriteTimeout PoolTimeout DeadlineExceeded ToolTimeoutError ETIMEDOUT 408 504",
    "network": "ConnectionError APIConnectionError NetworkError ConnectError ConnectionResetError"
    " ConnectionRefusedError ConnectionAbortedError BrokenPipeError ReadError RemoteProtocolError"
    " ECONNRESET ECONNREFUSED",
    "rate_limit": "RateLimitError ResourceExhausted TooManyRequests ThrottlingException"
    " ModelThrottledException rate_limit_exceeded 429",
    "overloaded": "OverloadedError 529",
    "unavailable": "InternalServerError ServiceUnavailableError ServiceUnavailable ServerError"
    " BadGatewayError 500 502 503",
    "transient": "ConflictError 409",
    "context_overflow": "ContextWindowExceededError ContextWindowOverflowException"
    " ContextOverflowError context_length_exceeded",
    "refusal": "ContentFilterError ModelRefusalError InputGuardrailTripwireTriggered"
    " OutputGuardrailTripwireTriggered",
    "request_too_large": "RequestTooLargeError 413",
    "billing_error": "insufficient_quota 402",
    "authentication_error": "AuthenticationError 401",
    "invalid_request_error": "BadRequestError UnprocessableEntityError 400 422",
    "permission_denied": "PermissionError PermissionDeniedError 403",
    "not_found": "FileNotFoundError NotFoundError 404",
    "invalid_response": "JSONDecodeError UnexpectedModelBehavior ModelBehaviorError"
    " OutputParserException",
    "cancelled": "CancelledError GeneratorExit KeyboardInterrupt SystemExit AbortError",
    "internal_error": "AssertionError AttributeError LookupError KeyError IndexError NameError"
    " UnboundLocalError TypeError",
}
_BY_NAME = {name: found for found, names in _NAMES.items() for name in names.split()}

# For a framework that raises one exception for several causes, or records only a message.
_PHRASES = {
    CYCLE_BUDGET_EXCEEDED: r"^(?:\w+: )?Max (?:turns exceeded|iterations of \d+ reached)",
    BUDGET_REACHED: r"[Ee]xceed\w* the `?(?:\w+_tokens|cost)_limit",
    "context_overflow": r"prompt is too long|maximum context length|context_length_exceeded",
    "rate_limit": r"Last error: .{0,60}[Rr]ate limit",
    "overloaded": r"Last error: Overloaded",
}
# Libraries put their own word in front, as in `ModelRateLimitError`.
_ENDING = re.compile(r"(?:RateLimit|Timeout|Connection|Overloaded|ContextOverflow)Error$")
_HTTP_STATUS = re.compile(r"(?:status_code|Error code): ([45]\d\d)\b")
_LEADING_NAME = re.compile(r"[\w.]{1,100}(?=[:(]|$)")
_SEARCHED_CHARACTERS = 300


def of_name(name: str) -> str | None:
    """Return the class for an exception's name, an error code or an HTTP status, if any."""
    name = name.strip().removeprefix("<class '").removesuffix("'>")
    if found := _BY_NAME.get(name.rpartition(".")[2]):
        return found
    if ending := _ENDING.search(name):
        return _BY_NAME[ending[0]]
    return "unavailable" if re.fullmatch(r"5\d\d", name) else None


def of_message(message: str) -> str | None:
    start = message[:_SEARCHED_CHARACTERS]
    for found, phrase in _PHRASES.items():
        if re.search(phrase, start):
            return found
    return of_name(status[1]) if (status := _HTTP_STATUS.search(start)) else None


def of_status(message: str) -> str | None:
    """Return the class for a span's status message, which may begin with an exception's name."""
    name = _LEADING_NAME.match(message)
    return of_message(message) or (of_name(name[0]) if name else None)
