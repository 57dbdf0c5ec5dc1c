"""A span as the rest of sidewatch sees it: its ids and times, and a shape shared with its like."""

from enum import Enum, auto
from typing import Any, Literal

import msgspec

from sidewatch.traces.convention import AnyOf

Value = str | bool | int | float | bytes | tuple[Any, ...] | dict[str, Any] | None
Dialect = Literal["agent", "anthropic", "genai"]


class Role(Enum):
    RUN = auto()
    CYCLE = auto()
    MODEL = auto()
    TOOL = auto()
    STEP = auto()
    """Part of a run, with nothing to count."""
    LEASE = auto()
    """A worker holding its work item."""
    POLL = auto()
    STORE = auto()
    """A worker reading a memory store."""
    FOREIGN = auto()


class Problem(msgspec.Struct, frozen=True):
    rule: str
    attribute: str
    message: str

    def __str__(self) -> str:
        return f"{self.rule}:{self.attribute}"


class Shape(msgspec.Struct, eq=False, kw_only=True):
    """All that follows from a span's name, status and attributes, worked out once per pattern."""

    name: str
    role: Role = Role.FOREIGN
    dialect: Dialect | None = None
    opens_run: bool = False
    failed: bool = False
    succeeded: bool = False
    failure_class: str = ""
    tool: str = ""
    model: str = ""
    task_kind: str = ""
    action: str = ""
    terminated: bool = False
    cycle_index: int | None = None
    cycle_count: int | None = None
    parent: str = ""
    """The name of the span that this one belongs under."""
    violations: tuple[Problem, ...] = ()
    advice: tuple[Problem, ...] = ()
    unmet: tuple[AnyOf, ...] = ()
    fixes: dict[str, Value] = {}
    copies: dict[str, str] = {}
    """The real name of each attribute that came only under an alias, and that alias."""
    own_keys: dict[str, str] = {}
    """For each field of `Span.own`, the attribute that holds it."""


class Span(msgspec.Struct, gc=False):
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    start_ns: int
    end_ns: int
    shape: Shape
    own: dict[str, Value] | None
    """The values that differ from span to span, such as ids and token counts."""

    @property
    def seconds(self) -> float:
        return max(0, self.end_ns - self.start_ns) / 1e9

    def text(self, field: str) -> str | None:
        value = self.own.get(field) if self.own else None
        return str(value)[:256] if type(value) in (str, int) and value != "" else None

    def count(self, field: str) -> int:
        return total([self], field)


def total(spans: list[Span], field: str) -> int:
    """The sum of a count. Any value but a positive whole number adds nothing."""
    return sum([n for s in spans if s.own and type(n := s.own.get(field)) is int and n > 0])
