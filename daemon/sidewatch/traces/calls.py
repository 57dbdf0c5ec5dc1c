"""The calls of a run, each counted once.

`Calls` sorts out a whole run. `Repeats` does the same for spans as they arrive, so that the
metrics need not wait for the run. Both leave it to `nesting` to say which spans are one call.
"""

from collections.abc import Iterable, Set

import msgspec

from sidewatch.traces import nesting
from sidewatch.traces.dialects import openinference
from sidewatch.traces.own_values import TOKEN_KINDS
from sidewatch.traces.spans import OWN, Role, Shape, Span, Spans, end_order

MAX_TWINS = 1000
TWIN = "twin"
"""The key in `Span.own` that marks a client's span whose call a framework's span also tells of."""
COUNTS = frozenset((*TOKEN_KINDS, "cache_write_1h", "cost"))
_CYCLE, _MODEL, _TOOL, _OUTCOME = Role.CYCLE, Role.MODEL, Role.TOOL, Role.TOOL_OUTCOME
_STORE = Role.STORE
_ABOVE_CALLS = (Role.RUN, _CYCLE)


class Calls:
    """The members of a run, by what they are."""

    __slots__ = ("billed", "cycles", "misdated", "models", "store_ids", "tools", "unmet")

    def __init__(self, members: Iterable[Span], spans: Spans) -> None:
        self.cycles: list[Span] = []
        self.models: list[Span] = []
        """The spans of model calls, including those that repeat another."""
        self.tools: list[Span] = []
        self.misdated: list[Span] = []
        self.store_ids: set[str] = set()
        self.unmet: list[Span] = []
        """The spans that have none of a group of attributes of which one is needed."""
        inner = []
        for span in members:
            shape = span.shape
            role = shape.role
            if shape.unmet:
                self.unmet.append(span)
            if shape.bad_time:
                self.misdated.append(span)
            if role is _CYCLE:
                self.cycles.append(span)
            elif role is _MODEL or role is _TOOL:
                (self.models if role is _MODEL else self.tools).append(span)
                if shape.dialect != OWN:
                    inner.append(span)
            elif role is _OUTCOME:
                inner.append(span)
            elif role is _STORE and (store_id := span.text("store_id")):
                self.store_ids.add(store_id)
        self.billed = [s for s in self.models if s.own and (s.own.get("input") or s.has_usage)]
        """The model calls whose tokens count."""
        if inner and (inside := nesting.resolve(inner, spans)):
            whole = _completed(inside, spans)
            self.billed = [whole.get(s.span_id, s) for s in self.billed if s.span_id not in inside]
            self.tools = [span for span in self.tools if span.span_id not in inside]


def _completed(inside: dict[bytes, list[Span]], spans: Spans) -> dict[bytes, Span]:
    """The last call inside each outer span, with the counts that only that span has."""
    whole: dict[bytes, Span] = {}
    for outer_id, below in inside.items():
        outer, calls = spans[outer_id], [span for span in below if span.span_id not in inside]
        lacking = _told(outer).difference(*map(_told, below), ["cost"] * (len(calls) > 1))
        if lacking and (last := max(calls, key=end_order, default=None)):
            own = whole.get(last.span_id, last).own or {}
            own = own | {field: outer.count(field) for field in lacking}
            own["input"] = max(
                own.get("input", 0), own.get("cache_read", 0) + own.get("cache_write", 0)
            )
            whole[last.span_id] = msgspec.structs.replace(last, own=own)
    return whole


def _told(span: Span) -> set[str]:
    return {field for field in COUNTS if span.count(field)}


class ArrivedCalls(msgspec.Struct):
    """What the new spans of a request mean for the counting of calls."""

    repeats: dict[int, Set[str]] = {}
    """By `id()`, each new span whose call another tells of, with the counts that the other has."""
    undecided: list[Span] = []
    """New tool calls that ended well, but may have an outer span still to come that did not."""
    decided: list[Span] = []
    """Earlier calls whose outer spans have now all come."""
    failed_since: list[Span] = []
    """Earlier tool calls that a new span shows to have failed."""


class Repeats:
    """Finds the spans of one open trace that repeat a call. The span that came first counts."""

    __slots__ = ("_replaced", "_waiting")

    def __init__(self) -> None:
        self._waiting: dict[bytes, list[tuple[Span, int]]] = {}
        """By the id of a missing span: each call below it, and how many outer spans that has."""
        self._replaced: dict[bytes, set[str]] = {}
        """The counts of each outer span that were left to those inside it."""

    def add(self, fresh: Spans, spans: Spans, arrived: ArrivedCalls) -> None:
        """Note in `arrived` what the `fresh` ones among the trace's `spans` change."""
        for span_id in self._waiting.keys() & fresh.keys():
            waiting = self._waiting.pop(span_id)
            if fresh[span_id].shape.role in _ABOVE_CALLS:
                arrived.decided += [inner for inner, _ in waiting]
                continue
            for inner, known in waiting:
                had_failed = inner.shape.failed
                missing = self._follow(inner, known, fresh, spans, arrived)
                if inner.shape.failed and not had_failed:
                    arrived.failed_since.append(inner)
                elif not missing:
                    arrived.decided.append(inner)
        open_ended = []
        for span in fresh.values():
            parent, shape = spans.get(span.parent_id), span.shape
            if parent and parent.shape.role in _ABOVE_CALLS:  # The usual case, and a quick one.
                continue
            if nesting.may_be_inner(shape) and nesting.is_countable(span):
                missing = self._follow(span, 0, fresh, spans, arrived)
                if missing and shape.role is _TOOL and not span.shape.failed:
                    # A span that holds a model call or another tool's is no outer span of this one.
                    first, _ = self._waiting[missing][0]
                    if first.shape.tool == shape.tool:
                        open_ended.append((span, self._waiting[missing]))
        arrived.undecided += [
            s for s, below in open_ended if below[-1][0].shape.tool == s.shape.tool
        ]

    def _follow(
        self, inner: Span, known: int, fresh: Spans, spans: Spans, arrived: ArrivedCalls
    ) -> bytes:
        """Take in a call's outer spans, past the `known` ones. Returns the id it waits for."""
        outers, missing = nesting.outer_spans(inner, spans)
        for outer in outers[known:]:
            nesting.share_failure(inner, outer)
            if inner.shape.role is _OUTCOME:
                continue
            if outer.span_id in fresh:
                told = arrived.repeats[id(outer)] = self._replaced.setdefault(outer.span_id, set())
                told |= _told(inner)
                continue
            counted = _told(outer).difference(self._replaced.get(outer.span_id, ()))
            if counted or (outer.span_id not in self._replaced and nesting.is_countable(outer)):
                arrived.repeats[id(inner)] = counted.union(arrived.repeats.get(id(inner), ()))
        if missing:
            self._waiting.setdefault(missing, []).append((inner, len(outers)))
        return missing


class Twins:
    """Finds two spans of one model call of which neither is below the other.

    A framework that does not pass its context on leaves the client's span outside its own.
    """

    def __init__(self) -> None:
        self._recent: dict[tuple[object, ...], Span] = {}

    def is_second(self, call: Span) -> bool:
        """Whether a call with the same tokens was counted, and one lies in the other's time."""
        key = call.service, call.count("input"), call.count("output")
        first = self._recent.pop(key, None)
        if first and first.shape.name != call.shape.name:
            inner, outer = sorted((first, call), key=lambda span: span.end_ns - span.start_ns)
            if outer.start_ns <= inner.start_ns and inner.end_ns <= outer.end_ns:
                inner.own = (inner.own or {}) | {TWIN: True}
                return True
        self._recent[key] = call
        if len(self._recent) > MAX_TWINS:
            del self._recent[next(iter(self._recent))]
        return False


def may_have_twin(shape: Shape) -> bool:
    return shape.role is _MODEL and shape.dialect == openinference.DIALECT.name
