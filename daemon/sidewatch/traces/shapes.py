"""Work out what a span means, from its name, status and attributes."""

import re
from typing import NamedTuple

from sidewatch.findings import failure_classes
from sidewatch.findings.failure_classes import PAUSED, UNCLASSIFIED
from sidewatch.text import cut
from sidewatch.traces import checks, dialects, endings, labels
from sidewatch.traces.convention import Convention
from sidewatch.traces.dialects import genai
from sidewatch.traces.dialects.dialect import Attributes, Dialect
from sidewatch.traces.own_values import TOKEN_KINDS
from sidewatch.traces.spans import MAX_TEXT, OWN, Role, Shape
from sidewatch.traces.vocabulary import AGENT_PREFIXES, EXCEPTION_TYPE

UNKNOWN = "unknown"

_NO_TYPE = ("_OTHER", "unknown")
"""How the conventions, and Mastra, say that they have no type for an error."""
_HTTP_SPAN = re.compile(r"(HTTP )?(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|CONNECT|HTTP)( |$)")
_CAN_FAIL = (Role.RUN, Role.MODEL, Role.TOOL)
_USAGE = {kind: f"{kind}_tokens" for kind in TOKEN_KINDS} | {"cost": "cost_usd"}
_OF_RUN = {"task_id": "task_id", "session_id": "session_id", **_USAGE}
_OWN_FIELDS: dict[Role, dict[str, str]] = {
    Role.RUN: _OF_RUN,
    Role.CHAIN: _OF_RUN,
    Role.CYCLE: _USAGE,
    Role.MODEL: _USAGE,
    Role.TOOL: {name: name for name in ("call_id", "session_id", "arguments", "result")},
}
"""For each role, the fields of `Span.own`, and the one of the `Fields` that each comes from."""


class SpanStatus(NamedTuple):
    error: bool = False
    failure_class: str | None = None
    """What the status message suggests."""


def shape_of(
    name: str, status: SpanStatus, attributes: Attributes, dropped: bool, convention: Convention
) -> Shape:
    """Return the shape of all spans with this name, status and pattern of attributes."""
    shape = Shape(name=cut(name, MAX_TEXT), failed=status.error)
    dialect = None
    for each in dialects.of(convention):
        if role := each.role(name, attributes):
            dialect, shape.dialect, shape.role = each, each.name, role
            break
    values = attributes
    if rules := convention.spans.get(name):
        values = checks.check(shape, rules, convention, attributes, dropped)
    reading = _Reading(dialect, values)
    # A model call or a request alone is no sign of an agent, so neither can be abandoned.
    shape.opens_run = shape.role in (Role.RUN, Role.CYCLE, Role.TOOL, Role.LEASE)
    if dialect or rules:
        shape.agent_like = shape.role in (Role.CYCLE, Role.TOOL)
    elif not _HTTP_SPAN.match(name):  # Some frameworks copy an agent's ids onto every span.
        texts = (name.lower(), *(key for key in attributes if key != genai.CONVERSATION))
        shape.agent_like = any(text.startswith(AGENT_PREFIXES) for text in texts)
    _name_the_failure(shape, reading, status, convention)
    _read_names(shape, reading)
    _choose_own_keys(shape, reading, attributes)
    if dialect and dialect.adjust:
        dialect.adjust(shape, values)
    if dialect and dialect.name != OWN:
        # The conventions allow it only on what failed, and some instrumentation sets no status.
        shape.failed |= shape.role in _CAN_FAIL and bool(attributes.get("error.type"))
        _read_the_ending(shape)
        shape.answered = not attributes.keys().isdisjoint((*genai.ANSWERS, genai.PYDANTIC_TOTAL))
        shape.task_kind = labels.without_ids(shape.task_kind)
        shape.needs_events = shape.failed or _has_more_in_events(shape, dialect)
    shape.has_content = "arguments" in shape.own_keys and "result" in shape.own_keys
    shape.needs_tidying = _needs_tidying(shape, attributes)
    return shape


class _Reading(NamedTuple):
    """A span's attributes, looked up by the names of `Fields` in the span's dialect."""

    dialect: Dialect | None
    values: Attributes

    def key(self, field: str) -> str | None:
        keys = dialects.keys(self.dialect, field)
        found = next((key for key in keys if self.values.get(key) not in (None, "")), None)
        if not found and field in ("arguments", "result"):  # A tool may take or say nothing.
            return next((key for key in keys if self.values.get(key) == ""), None)
        return found

    def text(self, field: str) -> str:
        for key in dialects.keys(self.dialect, field):
            value = self.values.get(key)
            if isinstance(value, tuple) and value:
                value = value[-1]
            if value and type(value) in (str, int):
                return cut(str(value), MAX_TEXT)
        return ""

    @property
    def stop_reason(self) -> str:
        """The span's stop reason, which may come as the last string of a piece of JSON."""
        return self.text("stop_reason").rstrip('"]').rpartition('"')[2]


def _name_the_failure(
    shape: Shape, reading: _Reading, status: SpanStatus, convention: Convention
) -> None:
    """Set the shape's cause and failure class, from `error.type` or else the exception.

    A type that no table has is its own class.
    """
    error_type = reading.text("error_type")
    exception = cut(str(reading.values.get(EXCEPTION_TYPE) or ""), MAX_TEXT).rpartition(".")[2]
    error_type = "" if error_type in _NO_TYPE else error_type
    listed = (name for name in (error_type, exception) if name in convention.classes)
    shape.cause = error_type or exception
    shape.failure_class = (
        next(listed, None)
        or failure_classes.of_name(error_type)
        or status.failure_class
        or failure_classes.of_name(exception)
        or error_type
    )


def _read_names(shape: Shape, reading: _Reading) -> None:
    match shape.role:
        case Role.RUN | Role.CHAIN:
            shape.succeeded = not shape.failed
            shape.task_kind, shape.model = reading.text("task_kind"), reading.text("model")
            shape.agent_name = reading.text("agent")
            shape.agent_version = reading.text("agent_version")
            shape.stop_reason = reading.stop_reason
        case Role.CYCLE:
            shape.model = reading.text("model")
        case Role.MODEL:
            shape.model = reading.text("model") or UNKNOWN
            shape.stop_reason = reading.stop_reason
        case Role.TOOL:
            unnamed = UNKNOWN if shape.dialect in (OWN, "genai") else shape.name
            shape.tool = reading.text("tool") or shape.name.partition(" ")[2] or unnamed


def _choose_own_keys(shape: Shape, reading: _Reading, attributes: Attributes) -> None:
    for own, field in _OWN_FIELDS.get(shape.role, {}).items():
        if (key := reading.key(field)) and (source := shape.copies.get(key, key)) in attributes:
            shape.own_keys[own] = source
    if shape.role in (Role.RUN, Role.CHAIN) and genai.CONVERSATION in attributes:
        shape.own_keys.setdefault("session_id", genai.CONVERSATION)
    if "cache_write" in shape.own_keys and genai.CACHE_WRITE_1H in attributes:
        shape.own_keys["cache_write_1h"] = genai.CACHE_WRITE_1H


def _read_the_ending(shape: Shape) -> None:
    if shape.failed and shape.failure_class == PAUSED:
        shape.failed, shape.failure_class, shape.stop_reason = False, "", PAUSED
    if shape.role not in (Role.RUN, Role.CHAIN):
        return
    if shape.failed:
        shape.failure_class = (
            shape.failure_class or endings.failure_class(shape.stop_reason) or UNCLASSIFIED
        )
    elif failure_class := endings.failure_class(shape.stop_reason):
        shape.failed, shape.failure_class, shape.cause = True, failure_class, shape.stop_reason
    shape.succeeded &= not (shape.failed or endings.is_waiting(shape.stop_reason))


def _has_more_in_events(shape: Shape, dialect: Dialect) -> bool:
    fields = [f for own, f in _OWN_FIELDS.get(shape.role, {}).items() if own not in shape.own_keys]
    if shape.role is Role.RUN and not shape.stop_reason:
        fields.append("stop_reason")
    return any("/" in key for field in fields for key in getattr(dialect.fields, field))


def _needs_tidying(shape: Shape, attributes: Attributes) -> bool:
    """Whether a span has own values other than ids and plain counts of input and output."""
    for own, key in shape.own_keys.items():
        value = attributes[key]
        is_count = own in ("input", "output") and type(value) is int and value >= 0
        if not (is_count or own.endswith("_id")):
            return True
    return False
