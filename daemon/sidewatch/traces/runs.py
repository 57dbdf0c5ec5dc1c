"""Sort the spans of one trace into runs, and sum each one up. Arrival order plays no part."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

import msgspec

from sidewatch.findings.records import Record
from sidewatch.traces.convention import Convention, Disposition
from sidewatch.traces.spans import Dialect, Role, Span, total

Status = Literal["success", "failure", "abandoned", "unknown"]
Spans = Mapping[bytes, Span]

MAX_TOOL_NAMES = 100
MAX_CLIMB = 64
"""How many parents up a span's cycle or level is looked for."""
MAX_HOMES = 64
"""The runs tried for a span that lost its parent: its trace's shortest, then the longest."""
_RUN, _CYCLE, _MODEL, _TOOL = Role.RUN, Role.CYCLE, Role.MODEL, Role.TOOL


class Run(Record, frozen=True, kw_only=True):
    trace_id: str
    run_id: str
    """The id of the root span, also when that span never came."""
    dialect: Dialect
    status: Status
    started: float
    ended: float
    cycles: int
    task_id: str | None = None
    task_kind: str | None = None
    session_id: str | None = None
    failure_class: str | None = None
    disposition: Disposition | None = None
    last_cycle: int | None = None
    failed_cycle: int | None = None
    failed_tool: str | None = None
    tools: tuple[str, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def name(self) -> str:
        return self.task_id or self.session_id or self.trace_id


class Group(msgspec.Struct):
    """The spans of one run."""

    run_id: bytes
    root: Span | None
    members: list[Span]

    @property
    def cycles(self) -> list[Span]:
        found = [span for span in self.members if span.shape.role is _CYCLE]
        return sorted(found, key=_cycle_order)


def group(spans: Spans) -> tuple[list[Group], list[Span]]:
    """Returns the runs, and the spans that belong to none."""
    if only := _only_run(spans):
        return [only], []
    tops = {b"": b""}
    below: defaultdict[bytes, list[Span]] = defaultdict(list)
    groups = []
    for span in spans.values():
        if span.shape.role is _RUN:
            groups.append(Group(span.span_id, span, below[span.span_id]))
        elif (top := tops.get(span.parent_id)) is not None:
            below[top].append(span)
        else:
            below[_top(span.parent_id, spans, tops)].append(span)
    loose = below.pop(b"", [])
    if len(below) > len(groups):
        orphans = {top: members for top, members in below.items() if top not in spans}
        _place_orphans(orphans, groups, loose)
    return groups, loose


def _only_run(spans: Spans) -> Group | None:
    """The usual case: one run, each of whose spans came before its parent."""
    members = list(spans.values())
    if not members or (root := members.pop()).shape.role is not _RUN:
        return None
    inside = {root.span_id}
    for span in reversed(members):
        if span.parent_id not in inside or span.shape.role is _RUN:
            return None
        inside.add(span.span_id)
    return Group(root.span_id, root, members)


def _top(span_id: bytes, spans: Spans, tops: dict[bytes, bytes]) -> bytes:
    """Climb to the nearest root, to a span that is missing, or to b"" at the top of the trace."""
    climbed = []
    while span_id not in tops:
        span = spans.get(span_id)
        if span is None or span.shape.role is _RUN:
            tops[span_id] = span_id
        else:
            tops[span_id] = b""  # Ends the climb, should parents form a loop.
            climbed.append(span_id)
            span_id = span.parent_id
    top = tops[span_id]
    for passed in climbed:
        tops[passed] = top
    return top


def _place_orphans(
    orphans: dict[bytes, list[Span]], groups: list[Group], loose: list[Span]
) -> None:
    """Cycles whose root is missing are a run. Other orphans lost a parent inside some run."""
    rooted = sorted((g for g in groups if g.root), key=lambda g: (_length(g), g.run_id))
    tried = rooted[: MAX_HOMES - 1] + rooted[MAX_HOMES - 1 :][-1:]
    homes = [(*_reach(g.root), g) for g in tried if g.root]
    rootless, strays = [], []
    for top in sorted(orphans, key=lambda top: (min(s.start_ns for s in orphans[top]), top)):
        members = orphans[top]
        start, end = min(s.start_ns for s in members), max(s.end_ns for s in members)
        if any(span.shape.role is _CYCLE for span in members):
            rootless.append(Group(top, None, members))
        elif home := next((g for first, last, g in homes if first <= start and end <= last), None):
            home.members += members
        else:
            strays.append(Group(top, None, members))
    if not rootless:
        rootless = [g for g in strays if any(span.shape.opens_run for span in g.members)][:1]
    for stray in strays:
        if not rootless:
            loose += stray.members
        elif stray is not rootless[-1]:
            rootless[-1].members += stray.members
    groups += rootless


def _length(run: Group) -> float:
    return run.root.seconds if run.root else 0


def _reach(root: Span) -> tuple[int, int]:
    """The times that a run's spans lie between. The top of a trace is above all of them."""
    return (root.start_ns, root.end_ns) if root.parent_id else (0, 2**64)


def _cycle_order(span: Span) -> tuple[int, int, bytes]:
    return span.start_ns, span.shape.cycle_index or 0, span.span_id


def end_order(span: Span) -> tuple[int, bytes]:
    return span.end_ns, span.span_id


def ancestor(span: Span, spans: Spans, role: Role) -> Span | None:
    """The nearest ancestor with this role, inside the span's own run."""
    for _ in range(MAX_CLIMB):
        parent = spans.get(span.parent_id)
        if parent is None or parent.shape.role is role:
            return parent
        if parent.shape.role is _RUN:
            break
        span = parent
    return None


def decisive_cycle(cycles: list[Span]) -> Span | None:
    """Where a run ended: its last cycle, unless that only gave up after the one before failed."""
    if len(cycles) > 1 and cycles[-2].shape.failed:
        last = cycles[-1].shape
        if last.terminated and not last.failed:
            return cycles[-2]
    return cycles[-1] if cycles else None


def decisive_tool(run: Group, cycle: Span | None, spans: Spans) -> Span | None:
    """The failed tool call that ended the run. One that the run recovered from does not count."""
    if cycle is None:
        steps = [s for s in run.members if s.shape.role is _TOOL or s.shape.role is _MODEL]
        last = max(steps, key=end_order, default=None)
        return last if last and last.shape.role is _TOOL and last.shape.failed else None
    failed = [s for s in run.members if s.shape.failed and s.shape.role is _TOOL]
    inside = [span for span in failed if ancestor(span, spans, _CYCLE) is cycle]
    return max(inside, key=end_order, default=None)


def tokens(members: list[Span]) -> tuple[int, int]:
    """Input and output tokens. A plan that wraps a model call with usage repeats its numbers."""
    calls = [span for span in members if span.shape.role is _MODEL and span.own]
    wrappers = {span.parent_id for span in calls}
    counted = [span for span in calls if span.span_id not in wrappers]
    return total(counted, "input"), total(counted, "output")


def summarize(run: Group, cycles: list[Span], spans: Spans, convention: Convention) -> Run:
    root, members = run.root, run.members
    lead = root or min((s for s in members if s.shape.opens_run), key=end_order)
    shape = lead.shape
    status: Status = "abandoned"
    if root:
        status = "failure" if shape.failed else "success" if shape.succeeded else "unknown"
    failed = status == "failure"
    cycle = decisive_cycle(cycles) if failed else None
    tool = decisive_tool(run, cycle, spans) if failed else None
    input_tokens, output_tokens = tokens(members)
    if root:
        session_id = root.text("session_id")
    else:
        session_id = min(filter(None, (s.text("session_id") for s in members)), default=None)
    return Run(
        trace_id=lead.trace_id.hex(),
        run_id=run.run_id.hex(),
        dialect="agent" if cycles else shape.dialect or "agent",
        status=status,
        started=(root.start_ns if root else min(span.start_ns for span in members)) / 1e9,
        ended=(root.end_ns if root else max(span.end_ns for span in members)) / 1e9,
        cycles=len(cycles),
        task_id=lead.text("task_id"),
        task_kind=shape.task_kind or None,
        session_id=session_id,
        failure_class=shape.failure_class if failed else None,
        disposition=convention.disposition(shape.failure_class) if failed else None,
        last_cycle=cycle_number(cycles[-1], cycles) if cycles else None,
        failed_cycle=cycle_number(cycle, cycles) if cycle else None,
        failed_tool=tool.shape.tool if tool else None,
        tools=tuple(sorted({span.shape.tool for span in members} - {""})[:MAX_TOOL_NAMES]),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
    )


def cycle_number(cycle: Span, cycles: list[Span]) -> int:
    """The cycle's own index, or its place in time if it has no usable one."""
    index = cycle.shape.cycle_index
    return cycles.index(cycle) if index is None else index
