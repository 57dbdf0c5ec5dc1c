"""Read single fields of a session's events. A field of the wrong type counts as absent."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sidewatch.worker.api_requests import Json
from sidewatch.worker.messages import short

MAX_SECONDS = 2**33
MAX_COUNT_DIGITS = 12


def seconds(timestamp: object) -> float | None:
    """Return an RFC 3339 time in Unix seconds, or None if it is not one."""
    try:
        parsed = datetime.fromisoformat(str(timestamp)).timestamp()
    except (ValueError, OverflowError):
        return None
    return parsed if 0 < parsed < MAX_SECONDS else None


def word(value: Json, *names: str) -> str | None:
    """Return the string or whole number at this path of keys, as a short text."""
    found = _nested(value, *names)
    return short(found) if type(found) in (str, int) else None


def call_id(result: Json) -> str:
    """Return the id of the tool call that a result or a confirmation is for."""
    names = "tool_use_id", "custom_tool_use_id", "mcp_tool_use_id"
    return short(next((result[name] for name in names if result.get(name)), ""))


def result_text(result: Json) -> str:
    """Return the text of a tool's result. Images and PDFs have none."""
    return "\n".join(_texts(result.get("content")))


def usage(given: object) -> dict[str, int]:
    """Return the counts in a session's or a request's usage, named as in `stores/sessions.py`."""
    lifetimes = "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"
    written = sum(_count(given, "cache_creation", name) or 0 for name in lifetimes)
    in_dollars = _nested(given, "list_cost", "currency") in (None, "USD")
    counts = {
        "input_tokens": _count(given, "input_tokens"),
        "output_tokens": _count(given, "output_tokens"),
        "cache_read_tokens": _count(given, "cache_read_input_tokens"),
        "cache_write_tokens": written or _count(given, "cache_creation_input_tokens"),
        "cost_cents": _count(given, "list_cost", "amount") if in_dollars else None,
    }
    return {name: count for name, count in counts.items() if count is not None}


def _nested(value: Any, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _count(value: object, *names: str) -> int | None:
    digits = str(_nested(value, *names))
    return int(digits) if digits.isdecimal() and len(digits) <= MAX_COUNT_DIGITS else None


def _texts(block: object) -> Iterator[str]:
    match block:
        case str():
            yield block
        case list() | tuple():
            for each in block:
                yield from _texts(each)
        case {"type": "text", "text": text} | {"type": "text", "data": text}:
            yield from _texts(text)
        case dict():
            yield from _texts([block.get(name) for name in ("title", "source", "content")])
