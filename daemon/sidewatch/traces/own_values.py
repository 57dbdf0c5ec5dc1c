"""Turn the values that differ from span to span into what a span keeps of them."""

import contextlib
from typing import Any

import msgspec

from sidewatch.text import cut
from sidewatch.traces.spans import MAX_TEXT, Shape, Value

TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")

_MAX_NUMBER = 1e15
_MAX_PARSED_CHARACTERS = 64 * 1024
_WITHHELD = ("__REDACTED__", "<REDACTED>", "[REDACTED]", "<elided>")
_ENVELOPE_KEYS = ("content", "inputs", "input_str", "output", "data", "kwargs")
"""LangChain wraps arguments and results, beside ids that differ in every call."""


def brief(value: Value) -> Value:
    """Return what a span keeps of an id or a count while its run is open."""
    if type(value) is str:
        return cut(value, MAX_TEXT) if len(value) > MAX_TEXT else value
    return value if type(value) is int else None


def tidy(shape: Shape, values: dict[str, Value]) -> dict[str, Any]:
    """Return `Span.own` for a span's values: short ids, counts as numbers, content as hashes."""
    arguments, result = values.pop("arguments", None), values.pop("result", None)
    own: dict[str, Any] = {}
    for field, value in values.items():
        if field.endswith("_id"):
            own[field] = brief(value)
        elif type(value) is int and value >= 0:
            own[field] = value
        elif (number := _number(value)) is not None:
            own[field] = number if field == "cost" else int(number)
    cached = own.get("cache_read", 0) + own.get("cache_write", 0)
    # The conventions count them in the input. A smaller input shows that this span does not.
    if cached and (shape.input_lacks_cached or own.get("input", 0) < cached):
        own["input"] = own.get("input", 0) + cached
    # Google ADK writes "{}" for both when it is told to record no content.
    is_blank = arguments == result and result in ("", "{}")
    if not _is_known(arguments) or is_blank:
        return own
    call_id = own.get("call_id")
    if _is_known(result):
        own["arguments"] = _fingerprint(arguments, call_id)
        own["content"] = own["arguments"], _fingerprint(result, call_id)
    elif shape.failed or shape.outcome_below:  # A failed call often has no result.
        own["arguments"] = _fingerprint(arguments, call_id)
    return own


def _number(value: Value) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except ValueError:
        return None
    return number if 0 <= number < _MAX_NUMBER else None


def _is_known(value: Value) -> bool:
    return value is not None and value not in _WITHHELD


def _fingerprint(value: Value, call_id: object) -> int:
    """Hash a call's content, so that neither its id nor the order of its keys plays a part."""
    text = value if isinstance(value, str) else repr(value)
    if isinstance(call_id, str) and len(call_id) > 4:
        text = text.replace(call_id, "")
    if text.startswith("{") and len(text) <= _MAX_PARSED_CHARACTERS:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            content = msgspec.json.decode(text)
            if '"tool_call_id"' in text:
                content = _unwrapped(content)
            return hash(msgspec.json.encode(content, order="sorted"))
    return hash(text)


def _unwrapped(content: object) -> object:
    while isinstance(content, dict):
        if (key := next(filter(content.get, _ENVELOPE_KEYS), None)) is None:
            break
        content = content[key]
        if key in ("content", "inputs"):
            break
    return content
