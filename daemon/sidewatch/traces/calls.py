"""A call counts once, though a framework and an instrumented client each make a span for it.

The innermost span counts, being nearest to the call, and those around it add what it lacks.
`Calls` applies that to a whole run, and `Repeats` to spans as they arrive, so that the metrics need
not wait for the run.
"""

import functools
from collections.abc import Iterable, Iterator

import msgspec

from sidewatch.traces.dialects import openinference
from sidewatch.traces.own_values import TOKEN_KINDS
from sidewatch.traces.spans import MAX_CLIMB, OWN, Role, Shape, Span, Spans, ancestors, end_order

MAX_TWINS = 1000
COUNTS = frozenset((*TOKEN_KINDS, "cache_write_1h", "cost"))
_CYCLE, _MODEL, _TOOL, _OUTCOME = Role.CYCLE, Role.MODEL, Role.TOOL, Role.TOOL_OUTCOME
_STORE = Role.STORE
_TOLD_TWICE = (_MODEL, _TOOL, _OUTCOME)
_BETWEEN = (Role.FOREIGN, Role.STEP, Role.CHAIN)
"""These may lie between two spans of one call."""


class Calls:
    """The members of a run, by what they are."""

    __slots__ = ("billed", "cycles", "misdated", "models", "store_ids", "tools", "unmet")

    def __init__(self, members: Iterable[Span], spans: Spans) -> None:
        self.cycles: list[Span] = []
        self.models: list[Span] = []
        """With the spans that repeat a call."""
        self.tools: list[Span] = []
        self.misdated: list[Span] = []
        self.store_ids: set[str] = set()
        self.unmet: list[Span] = []
        """Those that lack all of a choice of attributes."""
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
            elif role is _OUTCOME and (call := spans.get(span.parent_id)):
                _take_outcome(call, span)
            elif role is _STORE and (store_id := span.text("store_id")):
                self.store_ids.add(store_id)
        self.billed = [s for s in self.models if s.own and (s.own.get("input") or s.has_usage)]
        """The model calls whose tokens count."""
        nested = [span for span in inner if _may_be_inside(span, spans) and _counts(span)]
        inside: dict[bytes, list[Span]] = {}
        for span in nested:
            for outer in outer_spans(span, spans):
                inside.setdefault(outer.span_id, []).append(span)
        if inside:
            whole = _completed(inside, spans)
            self.billed = [whole.get(s.span_id, s) for s in self.billed if s.span_id not in inside]
            self.tools = [span for span in self.tools if span.span_id not in inside]


def _completed(inside: dict[bytes, list[Span]], spans: Spans) -> dict[bytes, Span]:
    """The last call inside each outer span, with the counts that only that span has."""
    whole: dict[bytes, Span] = {}
    for outer_id, below in inside.items():
        outer, calls = spans[outer_id], [span for span in below if span.span_id not in inside]
        for call in calls:
            _take_failure(call, outer)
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


def outer_spans(inner: Span, spans: Spans) -> Iterator[Span]:
    """Those above it that tell of the same call."""
    for above in ancestors(inner, spans):
        if _same_call(above, inner):
            yield above
        elif above.shape.role not in _BETWEEN:
            return


def _may_be_inside(call: Span, spans: Spans) -> bool:
    parent = spans.get(call.parent_id)
    return parent is not None and parent.shape.role not in (Role.RUN, _CYCLE)


class Repeats:
    """For one open trace. A span that was counted stays so, and then the one inside it is not."""

    __slots__ = ("_replaced", "_waiting")

    def __init__(self) -> None:
        self._waiting: dict[bytes, list[Span]] = {}
        """By the id of the span above them that has not come."""
        self._replaced: dict[bytes, set[str]] = {}
        """The counts of each outer span that were left to those inside it."""

    def among(self, fresh: Spans, spans: Spans) -> dict[bytes, set[str]]:
        """The new spans that repeat a call, each with its counts that another span has."""
        repeats: dict[bytes, set[str]] = {}
        for span_id in self._waiting.keys() & fresh.keys():
            waiting = self._waiting.pop(span_id)
            if fresh[span_id].shape.role not in (Role.RUN, _CYCLE):
                for inner in waiting:
                    self._climb(inner, span_id, fresh, spans, repeats)
        for span in fresh.values():
            if span.shape.role in _TOLD_TWICE and span.shape.dialect != OWN and _counts(span):
                self._climb(span, span.parent_id, fresh, spans, repeats)
        return repeats

    def _climb(
        self,
        inner: Span,
        span_id: bytes,
        fresh: Spans,
        spans: Spans,
        repeats: dict[bytes, set[str]],
    ) -> None:
        for _ in range(MAX_CLIMB):
            if (above := spans.get(span_id)) is None:
                if span_id:
                    self._waiting.setdefault(span_id, []).append(inner)
                return
            if inner.shape.role is _OUTCOME:
                _take_outcome(above, inner)
                return
            if not _same_call(above, inner):
                if above.shape.role not in _BETWEEN:
                    return
            elif span_id in fresh:
                told = self._replaced[span_id] = repeats.setdefault(span_id, set())
                told |= _told(inner)
                if inner.span_id in fresh:
                    _take_failure(inner, above)
            elif span_id in self._replaced:
                if counted := _told(above) - self._replaced[span_id]:
                    repeats.setdefault(inner.span_id, set()).update(counted)
            elif _counts(above):
                repeats.setdefault(inner.span_id, set()).update(_told(above))
            span_id = above.parent_id


class Twins:
    """A framework that does not pass its context on leaves the client's span outside its own."""

    def __init__(self) -> None:
        self._recent: dict[tuple[object, ...], Span] = {}

    def is_second(self, call: Span) -> bool:
        """Whether a call that was counted had the same tokens, within this one's time or around."""
        key = call.service, call.count("input"), call.count("output")
        first = self._recent.pop(key, None)
        if first and first.shape.name != call.shape.name:
            inner, outer = sorted((first, call), key=lambda span: span.end_ns - span.start_ns)
            if outer.start_ns <= inner.start_ns and inner.end_ns <= outer.end_ns:
                return True
        self._recent[key] = call
        if len(self._recent) > MAX_TWINS:
            del self._recent[next(iter(self._recent))]
        return False


def may_have_twin(shape: Shape) -> bool:
    return shape.role is _MODEL and shape.dialect == openinference.DIALECT.name


def may_repeat(shape: Shape) -> bool:
    return shape.dialect != OWN and shape.role in _TOLD_TWICE


def _counts(span: Span) -> bool:
    return span.shape.role is not _MODEL or span.has_usage


def _same_call(outer: Span, inner: Span) -> bool:
    """A tool may call other tools, but only an instrumented client puts a model call in another."""
    if outer.shape.role is not inner.shape.role or inner.shape.side_call:
        return False
    if inner.shape.role is _MODEL or outer.shape.dialect == OWN:
        return True
    call_id = inner.text("call_id")
    return outer.shape.tool == inner.shape.tool or bool(
        call_id and call_id == outer.text("call_id")
    )


def _take_failure(call: Span, outer: Span) -> None:
    """A framework may refuse what its client took for an answer."""
    if call.shape.tool == outer.shape.tool:
        _take_outcome(call, outer)


def _take_outcome(call: Span, outcome: Span) -> None:
    if outcome.shape.failed and call.shape.role is _TOOL and not call.shape.failed:
        call.shape = _as_failed(call.shape, outcome.shape)


@functools.lru_cache(1000)
def _as_failed(call: Shape, outcome: Shape) -> Shape:
    return msgspec.structs.replace(
        call, failed=True, failure_class=outcome.failure_class, cause=outcome.cause
    )
