"""A span as the rest of sidewatch sees it: its ids and times, and a shape shared with its like."""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import msgspec

from sidewatch.findings.rules.rule import Rule
from sidewatch.traces.convention import AnyOf

Value = str | bool | int | float | bytes | tuple[Any, ...] | dict[str, Any] | None

OWN = "agent"
"""The dialect of sidewatch's own convention."""
MAX_TEXT = 256
MAX_CLIMB = 64
"""How many parents up a span's run, cycle or level is looked for."""


class Role(Enum):
    """What a span stands for in an agent's work, whatever its dialect calls it."""

    RUN = auto()
    CHAIN = auto()
    """A run if it holds calls and nothing of an agent's is above it; otherwise a step."""
    CYCLE = auto()
    MODEL = auto()
    TOOL = auto()
    TOOL_OUTCOME = auto()
    """Says whether the tool call above it failed."""
    STEP = auto()
    """Part of a run, with nothing to count."""
    LEASE = auto()
    """A worker holding its work item."""
    POLL = auto()
    STORE = auto()
    """A worker reading a memory store."""
    FOREIGN = auto()


class Problem(msgspec.Struct, frozen=True):
    """A way in which a span or a run breaks the convention. It becomes a finding, or advice."""

    rule: Rule
    attribute: str
    words: dict[str, object]
    """The values that fill in the rule's message."""

    @classmethod
    def of(cls, rule: Rule, attribute: str = "", **words: object) -> "Problem":
        return cls(rule, attribute, words)

    @property
    def message(self) -> str:
        return self.rule.message.format(attribute=self.attribute, **self.words)

    def __str__(self) -> str:
        return f"{self.rule.name}:{self.attribute}"


class Shape(msgspec.Struct, eq=False, kw_only=True):
    """All that follows from a span's name, status and attributes, worked out once per pattern."""

    name: str
    role: Role = Role.FOREIGN
    dialect: str | None = None
    opens_run: bool = False
    agent_like: bool = False
    """True if it looks like an agent's, so that it would be odd for it to have no run."""
    failed: bool = False
    succeeded: bool = False
    failure_class: str = ""
    cause: str = ""
    """The error's own name, from which the class came."""
    stop_reason: str = ""
    bad_time: Literal["", "future", "start"] = ""
    tool: str = ""
    has_content: bool = False
    """A tool call that tells its arguments and its result."""
    outcome_below: bool = False
    """A tool call or a run whose failure is told only by a span inside it."""
    model: str = ""
    side_call: bool = False
    """A model call beside the agent's loop, such as a compaction. It is paid for, but no cycle."""
    input_lacks_cached: bool = False
    task_kind: str = ""
    agent: str = ""
    """The agent that a run's span says it is. Two spans that differ in it are two runs."""
    agent_name: str = ""
    """The agent's name in an attribute. Unlike `agent`, it has no part in telling runs apart."""
    agent_version: str = ""
    policy: str = ""
    holds_steps: bool = False
    """A chain or a graph. It is a run if a tool starts it and it calls both a model and tools."""
    sums_up_at_limit: bool = False
    """A run that shows its limit of cycles only by one more model call, outside of them."""
    answered: bool = False
    """A run whose span shows that it returned an answer to its caller."""
    agent_by_name: bool = False
    """A run that may be marked as one only for its name. With no call below it, it is a step."""
    from_hook: bool = False
    """sidewatch made the span from a hook's log."""
    tool_kind: str = ""
    """The kind of a call in a hook's log: `file`, `worker` or `service`."""
    not_seen: str = ""
    """What a hook missed of the span's subject, in words."""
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
    needs_tidying: bool = False
    """The values of `own_keys` cannot be kept as they come."""
    needs_events: bool = False


class Service(NamedTuple):
    name: str | None = None
    version: str | None = None


class Span(msgspec.Struct, gc=False):
    """One span, cut down to what sidewatch reads. What it shares with others is in `shape`."""

    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    start_ns: int
    end_ns: int
    shape: Shape
    own: dict[str, Any] | None
    """What differs from span to span: ids, token counts, a cost, and hashes of a call's content."""
    service: Service = Service()

    @property
    def seconds(self) -> float:
        return 0 if self.shape.bad_time else max(0, self.end_ns - self.start_ns) / 1e9

    @property
    def has_usage(self) -> bool:
        own = self.own
        return own is not None and bool(own.get("input") or own.get("output") or own.get("cost"))

    def text(self, field: str) -> str | None:
        value = self.own.get(field) if self.own else None
        return str(value) if type(value) in (str, int) and value != "" else None

    def count(self, field: str) -> int:
        return self.own.get(field, 0) if self.own else 0


Spans = Mapping[bytes, Span]


start_order: Callable[[Span], tuple[int, int, bytes]] = attrgetter("start_ns", "end_ns", "span_id")
end_order: Callable[[Span], tuple[int, bytes]] = attrgetter("end_ns", "span_id")


def ancestors(span: Span, spans: Spans) -> Iterator[Span]:
    """Yield the spans above this one, nearest first, as far as they have arrived."""
    for _ in range(MAX_CLIMB):
        if (parent := spans.get(span.parent_id)) is None:
            return
        yield (span := parent)


def ancestor(span: Span, spans: Spans, role: Role) -> Span | None:
    """The nearest ancestor with this role, inside the span's own run."""
    for parent in ancestors(span, spans):
        if parent.shape.role is role:
            return parent
        if parent.shape.role is Role.RUN:
            break
    return None
