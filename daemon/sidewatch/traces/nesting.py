"""Decide which spans tell of one call. Runs, cycles, metrics, loops and links all ask here.

A framework and an instrumented client may each make a span for the same call, one inside the
other. The innermost span stands for the call, being nearest to it. The spans around it add the
failure and the counts that it lacks.
"""

import functools
from collections.abc import Collection, Iterable

import msgspec

from sidewatch.traces.spans import MAX_CLIMB, OWN, Role, Shape, Span, Spans, ancestors

_MODEL, _TOOL, _OUTCOME = Role.MODEL, Role.TOOL, Role.TOOL_OUTCOME
_RUN, _CYCLE = Role.RUN, Role.CYCLE
_NESTABLE = (_MODEL, _TOOL, _OUTCOME)
_BETWEEN = (Role.FOREIGN, Role.STEP, Role.CHAIN)
"""The roles that may lie between two spans of one call."""


def outer_spans(inner: Span, spans: Spans) -> tuple[list[Span], bytes]:
    """Return the spans above `inner` that tell of the same call, nearest first.

    Also return the id of the missing span at which the search stopped, or b"" if the answer is
    final. A span ends after those inside it, so it may come in a later request.
    """
    found: list[Span] = []
    span_id = inner.parent_id
    for _ in range(MAX_CLIMB):
        if (above := spans.get(span_id)) is None:
            return found, span_id
        role = above.shape.role
        if role is _RUN or role is _CYCLE:
            break
        if role in _NESTABLE and _same_call(above, inner):
            found.append(above)
        elif role not in _BETWEEN:
            break
        span_id = above.parent_id
    return found, b""


def resolve(calls: Iterable[Span], spans: Spans) -> dict[bytes, list[Span]]:
    """Return, by its id, each span that only repeats a call, with those of `calls` inside it.

    The spans of one call are given its failure on the way.
    """
    inside: dict[bytes, list[Span]] = {}
    for call in calls:
        if (
            (outers := outer_spans(call, spans)[0])
            and may_be_inner(call.shape)
            and is_countable(call)
        ):
            for outer in outers:
                share_failure(call, outer)
                if call.shape.role is not _OUTCOME:
                    inside.setdefault(outer.span_id, []).append(call)
    return inside


def deepest(calls: Collection[Span], spans: Spans) -> list[Span]:
    """Return those of `calls` that have none of the others below them, at any depth.

    What happens during a call is the doing of the deepest one, whether the span above it repeats
    the call or is another tool's, such as a sub-agent's. `spans` must hold the calls.
    """
    above = {parent.span_id for call in calls for parent in ancestors(call, spans)}
    return [call for call in calls if call.span_id not in above]


def may_be_inner(shape: Shape) -> bool:
    """True if a span of this shape can lie inside another span of its call."""
    return shape.role in _NESTABLE and shape.dialect != OWN


def is_countable(call: Span) -> bool:
    """False for a model call's span that has no tokens, which leaves the counting to another."""
    return call.shape.role is not _MODEL or call.has_usage


def share_failure(inner: Span, outer: Span) -> None:
    """Give a tool call the failure that its outer span, or the outcome inside it, tells of.

    A framework may refuse what its client took for an answer.
    """
    if inner.shape.role is _OUTCOME:
        call, told = outer, inner
    elif inner.shape.role is _TOOL and inner.shape.tool == outer.shape.tool:
        call, told = inner, outer
    else:
        return
    if told.shape.failed and not call.shape.failed:
        call.shape = _as_failed(call.shape, told.shape)


def _same_call(outer: Span, inner: Span) -> bool:
    """Whether two nested spans tell of one call.

    A tool may call other tools, but only an instrumented client puts a model call in another.
    """
    if inner.shape.role is _OUTCOME:
        return outer.shape.role is _TOOL and outer.span_id == inner.parent_id
    if outer.shape.role is not inner.shape.role or inner.shape.side_call:
        return False
    if inner.shape.role is _MODEL or outer.shape.dialect == OWN:
        return True
    call_id, outer_id = inner.text("call_id"), outer.text("call_id")
    return outer.shape.tool == inner.shape.tool or bool(call_id and call_id == outer_id)


@functools.lru_cache(1000)
def _as_failed(call: Shape, told: Shape) -> Shape:
    return msgspec.structs.replace(
        call, failed=True, failure_class=told.failure_class, cause=told.cause
    )
