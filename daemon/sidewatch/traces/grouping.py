"""Sort the spans of one trace into runs. Arrival order plays no part."""

import functools
from collections import Counter, defaultdict

import msgspec

from sidewatch.traces import labels
from sidewatch.traces.dialects import anthropic
from sidewatch.traces.spans import OWN, Role, Shape, Span, Spans, ancestors

MAX_HOMES = 64
"""The runs tried for a span that lost its parent: its trace's shortest, then the longest."""
_RUN, _CHAIN, _CYCLE, _FOREIGN = Role.RUN, Role.CHAIN, Role.CYCLE, Role.FOREIGN
_CALLS = (Role.MODEL, Role.TOOL)
_WORK = (_CYCLE, *_CALLS)


class Group(msgspec.Struct, eq=False):
    """The spans of one run."""

    run_id: bytes
    root: Span | None
    members: list[Span]
    wrappers: list[Span] = []
    """The spans above the root that tell of the same run, nearest first."""
    parent: "Group | None" = None
    """The run that this one is a sub-agent of."""
    sub_runs: list["Group"] = []
    tentative: bool = False
    """True if it may yet be a step: its root is a chain or an idle agent with no parent yet."""
    in_place: bool = False
    """True if each member is known to lie right under the parent that the convention names."""

    @property
    def layers(self) -> list[Span]:
        return [self.root, *self.wrappers] if self.root else []

    @property
    def works(self) -> bool:
        """Whether it makes calls itself, and does not only hold other runs."""
        return any(span.shape.role in _WORK for span in self.members)


def group(spans: Spans) -> tuple[list[Group], list[Span]]:
    """Returns the runs, and the spans that belong to none."""
    if only := _only_run(spans):
        return [only], []
    _mark_agents_in_tools(spans)
    roots = {span.span_id for span in spans.values() if span.shape.role is _RUN}
    idle = _idle_agents(roots, spans)
    roots -= {span_id for span_id in idle if _is_step(spans[span_id], spans)}
    roots |= _chains_that_are_runs(spans)
    tops = {b"": b""} | {root: root for root in roots}
    below: defaultdict[bytes, list[Span]] = defaultdict(list)
    groups = []
    for span in spans.values():
        if span.span_id in roots:
            tentative = (span.shape.role is _CHAIN or span.span_id in idle) and _lacks_parent(
                span, spans
            )
            groups.append(Group(span.span_id, span, below[span.span_id], tentative=tentative))
        elif (top := tops.get(span.parent_id)) is not None:
            below[top].append(span)
        else:
            below[_top(span.parent_id, spans, tops)].append(span)
    loose = below.pop(b"", [])
    if len(below) > len(groups):
        orphans = {top: members for top, members in below.items() if top not in spans}
        _place_orphans(orphans, groups, loose)
    if len(groups) > 1:
        by_id = {each.run_id: each for each in groups}
        for each in groups:
            parent = by_id.get(_top(each.root.parent_id, spans, tops)) if each.root else None
            if parent and parent is not each:
                each.parent = parent
                parent.sub_runs.append(each)
        groups = _without_wrappers(groups)
    return groups, loose


def _only_run(spans: Spans) -> Group | None:
    """Return the trace's one run if each span came before its parent, as is usual, or None."""
    members = list(spans.values())
    if not members or (root := members.pop()).shape.role is not _RUN:
        return None
    if root.shape.agent_by_name and root.parent_id:
        return None
    names, in_place = {root.span_id: root.shape.name}, True
    for span in reversed(members):
        shape, above = span.shape, names.get(span.parent_id)
        if above is None or shape.role is _RUN or shape.holds_steps:
            return None
        if shape.parent != above and shape.parent:
            in_place = False
        names[span.span_id] = shape.name
    return Group(root.span_id, root, members, in_place=in_place)


def _mark_agents_in_tools(spans: Spans) -> None:
    """Make a run of each chain that a tool starts, and that calls a model and tools.

    Some frameworks mark an agent only as a chain.
    """
    in_tools = {
        span.span_id: span
        for span in spans.values()
        if span.shape.holds_steps
        and (parent := spans.get(span.parent_id))
        and parent.shape.role is Role.TOOL
    }
    if not in_tools:
        return
    called: defaultdict[bytes, set[Role]] = defaultdict(set)
    for span in spans.values():
        if span.shape.role not in _CALLS:
            continue
        for above in ancestors(span, spans):
            if above.shape.role in (_RUN, *_CALLS):
                break
            if above.span_id in in_tools:
                called[above.span_id].add(span.shape.role)
    for span_id, roles in called.items():
        if len(roles) == len(_CALLS):
            in_tools[span_id].shape = _as_run(in_tools[span_id].shape)


@functools.lru_cache(1000)
def _as_run(chain: Shape) -> Shape:
    ended_well = not (chain.failed or chain.stop_reason)
    kind = labels.without_ids(chain.name)
    return msgspec.structs.replace(chain, role=_RUN, task_kind=kind, succeeded=ended_well)


def _idle_agents(roots: set[bytes], spans: Spans) -> set[bytes]:
    """Return those of `roots` that are agents by their name alone, and have no call below them.

    LangChain's instrumentation marks any step as an agent that has "agent" in its name.
    """
    idle = {root for root in roots if spans[root].shape.agent_by_name and spans[root].parent_id}
    for span in spans.values():
        if not idle:
            break
        if span.shape.role in _WORK:
            idle.difference_update(above.span_id for above in ancestors(span, spans))
    return idle


def _is_step(idle: Span, spans: Spans) -> bool:
    """True if it lies inside a run or a chain. One that a tool or a server starts is a run."""
    roles = (above.shape.role for above in ancestors(idle, spans))
    return next((role for role in roles if role is not _FOREIGN), Role.TOOL) is not Role.TOOL


def _chains_that_are_runs(spans: Spans) -> set[bytes]:
    """The outermost chains that have a call or a run below them."""
    outermost = {
        span.span_id: span
        for span in spans.values()
        if span.shape.role is _CHAIN
        and all(above.shape.role is _FOREIGN for above in ancestors(span, spans))
    }
    if not outermost:
        return set()
    # Chains side by side below a missing span, or in a run's trace, are steps that lost their run.
    siblings = Counter(span.parent_id for span in spans.values() if span.shape.role is not _FOREIGN)
    has_top_run = any(s.shape.role is _RUN and not s.parent_id for s in spans.values())
    for span in list(outermost.values()):
        if _lacks_parent(span, spans) and (has_top_run or siblings[span.parent_id] > 1):
            del outermost[span.span_id]
    inner = (span for span in spans.values() if span.shape.role in (_RUN, *_WORK))
    return {above.span_id for span in inner for above in ancestors(span, spans)} & outermost.keys()


def _lacks_parent(span: Span, spans: Spans) -> bool:
    return bool(span.parent_id) and span.parent_id not in spans


def _top(span_id: bytes, spans: Spans, tops: dict[bytes, bytes]) -> bytes:
    """Climb to the nearest root, to a span that is missing, or to b"" at the top of the trace."""
    climbed = []
    while span_id not in tops:
        if (span := spans.get(span_id)) is None:
            tops[span_id] = span_id
        else:
            tops[span_id] = b""  # Ends the climb, should parents form a loop.
            climbed.append(span_id)
            span_id = span.parent_id
    top = tops[span_id]
    for passed in climbed:
        tops[passed] = top
    return top


def _without_wrappers(groups: list[Group]) -> list[Group]:
    """Merge each run that only wraps another into that one.

    A run keeps the id of its innermost span, which ends first: a late wrapper adds no run.
    """
    wrappers = set(filter(_only_wraps, groups))
    runs = [each for each in groups if each not in wrappers]
    for run in runs:
        outermost = run
        while (outer := run.parent) in wrappers and outer and outer.root:
            wrappers.remove(outer)
            run.wrappers.append(outer.root)
            run.members += outer.members
            outermost, run.parent = outer, outer.parent
        if outermost is not run and run.parent:
            run.parent.sub_runs[run.parent.sub_runs.index(outermost)] = run
    return runs + [each for each in groups if each in wrappers]  # Any left have a loop of parents.


def _only_wraps(outer: Group) -> bool:
    if len(outer.sub_runs) != 1 or not outer.root or outer.works:
        return False
    above, below = outer.root.shape, outer.sub_runs[0].layers[0].shape
    if below.dialect == OWN or anthropic.NAME in (above.dialect, below.dialect):
        return False  # These say exactly where a run begins.
    return above.dialect == OWN or not (above.agent and below.agent) or above.agent == below.agent


def _place_orphans(
    orphans: dict[bytes, list[Span]], groups: list[Group], loose: list[Span]
) -> None:
    """Find a run for the spans whose parent is missing, or add them to `loose`.

    Cycles whose root is missing are a run. Other orphans lost a parent inside some run.
    """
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
