"""The record of a run, and how its spans come to it."""

from collections import Counter, defaultdict
from typing import Any, Literal

import msgspec

from sidewatch.findings.failure_classes import CYCLE_BUDGET_EXCEEDED, UNCLASSIFIED
from sidewatch.findings.records import Record
from sidewatch.traces import endings, grouping, usage
from sidewatch.traces.calls import Calls
from sidewatch.traces.convention import Convention, Disposition
from sidewatch.traces.cycles import Cycles
from sidewatch.traces.grouping import Group
from sidewatch.traces.shapes import UNKNOWN
from sidewatch.traces.spans import (
    MAX_CLIMB,
    OWN,
    Role,
    Service,
    Shape,
    Span,
    Spans,
    ancestor,
    end_order,
)
from sidewatch.traces.usage import Usage

Status = Literal["success", "failure", "abandoned", "unknown"]
ToolUse = tuple[int, int, int]
"""A tool's calls, how many of them failed, and the milliseconds that they took together."""

MAX_TOOL_NAMES = MAX_MODEL_NAMES = 100
MAX_STORES = 64
MAX_ERRORS_OF_A_TOOL = 3
group = grouping.group


class Run(Record, frozen=True, kw_only=True):
    """The stored record of one agent's work on one task: its names, outcome, calls and cost."""

    trace_id: str
    run_id: str
    """The id of the root span, also when that span never came."""
    dialect: str
    status: Status
    started: float
    ended: float
    cycles: int
    bad_time: bool = False
    """True if its duration is not known. If it was dated in the future, both times are 0."""
    host: str | None = None
    service: str | None = None
    service_version: str | None = None
    agent: str | None = None
    """The name that its spans give the agent, or else its kind of task, or else its service."""
    agent_version: str | None = None
    """The version that its spans give the agent, or else its service's, or else its policy."""
    parent_run_id: str | None = None
    task_id: str | None = None
    task_kind: str | None = None
    session_id: str | None = None
    work_id: str | None = None
    store_ids: tuple[str, ...] = ()
    """The memory stores that its worker listed."""
    stop_reason: str | None = None
    failure_class: str | None = None
    disposition: Disposition | None = None
    cause: str | None = None
    """The exception, error type or stop reason that the class came from."""
    last_cycle: int | None = None
    failed_cycle: int | None = None
    failed_tool: str | None = None
    tools: tuple[str, ...] = ()
    tool_calls: int = 0
    failed_tool_calls: int = 0
    tool_use: dict[str, ToolUse] = {}
    tool_errors: dict[str, dict[str, int]] = {}
    """For each tool, the commonest types of error among its failed calls, with their counts."""
    loops: tuple[str, ...] = ()
    """The tools that it looped in."""
    models: tuple[str, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    unpriced_models: tuple[str, ...] = ()
    usage: dict[str, Usage] = {}
    """The tokens and cost of each model. As with all counts, a sub-agent's are in its record."""
    usage_from_totals: bool = False
    """True if no model call told its tokens, but the run, its cycles or its session did."""
    call_traces: tuple[str, ...] = ()
    """Further traces of the same work item, which its worker exported."""

    @property
    def name(self) -> str:
        """What `explain` finds it by. A sub-agent shares its parent's session and trace."""
        own_id = self.run_id if self.parent_run_id else None
        return self.task_id or own_id or self.session_id or self.trace_id


class Parts(msgspec.Struct):
    """A run's spans, sorted out."""

    group: Group
    calls: Calls
    cycles: Cycles
    spans: Spans
    """All spans of the run's trace."""

    @classmethod
    def of(cls, group: Group, spans: Spans) -> "Parts":
        calls = Calls(group.members, spans)
        return cls(group, calls, Cycles(calls, spans), spans)


def summarize(parts: Parts, convention: Convention, loops: tuple[str, ...] = ()) -> Run:
    """Return the record of a run. `loops` names the tools that it looped in."""
    group, calls, cycles = parts.group, parts.calls, parts.cycles
    layers = group.layers
    if layers:
        # A convention's run around a framework's is what the user chose to call it.
        lead = layers[-1] if layers[-1].shape.dialect == OWN else layers[0]
        named, timed = [lead, *layers], layers[-1:]
    else:
        lead = min((span for span in group.members if span.shape.opens_run), key=end_order)
        named, timed = sorted(group.members, key=end_order), group.members
    speaks_own = not cycles.derived and cycles.all[0].shape.dialect == OWN
    return Run(
        trace_id=lead.trace_id.hex(),
        run_id=group.run_id.hex(),
        dialect=OWN if speaks_own else lead.shape.dialect or OWN,
        cycles=len(cycles.all),
        service=lead.service.name,
        service_version=lead.service.version,
        parent_run_id=group.parent.run_id.hex() if group.parent else None,
        task_id=_first(named, "task_id"),
        task_kind=next((span.shape.task_kind for span in named if span.shape.task_kind), None),
        session_id=_first(named, "session_id"),
        work_id=_first(named, "work_id"),
        store_ids=tuple(sorted(calls.store_ids)[:MAX_STORES]) if calls.store_ids else (),
        last_cycle=cycles.number(cycles.all[-1]) if cycles.all else None,
        loops=loops,
        tool_errors=tool_errors(calls.tools),
        **_agent(named, lead.service),
        **times(timed),
        **_outcome(parts, convention),
        **tool_fields(tool_use(calls.tools)),
        **_usage(parts, convention),
    )


def times(spans: list[Span]) -> dict[str, Any]:
    """Return a run's fields for the first start and the last end that can be believed."""
    if len(spans) == 1 and not spans[0].shape.bad_time:
        return {"started": spans[0].start_ns / 1e9, "ended": spans[0].end_ns / 1e9}
    starts = [span.start_ns for span in spans if not span.shape.bad_time]
    ended = max((span.end_ns for span in spans if span.shape.bad_time != "future"), default=0)
    return {
        "started": min(starts, default=ended) / 1e9,
        "ended": ended / 1e9,
        "bad_time": not starts,
    }


def tool_use(calls: list[Span]) -> dict[str, ToolUse]:
    use: dict[str, ToolUse] = {}
    for call in calls:
        shape = call.shape
        took = (call.end_ns - call.start_ns + 500_000) // 1_000_000
        if took < 0 or shape.bad_time:
            took = 0
        if earlier := use.get(shape.tool):
            use[shape.tool] = earlier[0] + 1, earlier[1] + shape.failed, earlier[2] + took
        else:
            use[shape.tool] = 1, +shape.failed, took
    return use


def tool_fields(use: dict[str, ToolUse]) -> dict[str, Any]:
    calls = failed = 0
    for each in use.values():
        calls, failed = calls + each[0], failed + each[1]
    names = tuple(sorted(use)[:MAX_TOOL_NAMES])
    return {
        "tools": names,
        "tool_calls": calls,
        "failed_tool_calls": failed,
        "tool_use": use if len(use) == len(names) else {name: use[name] for name in names},
    }


def tool_errors(calls: list[Span]) -> dict[str, dict[str, int]]:
    """Return the commonest types of error of each tool, with their counts."""
    errors: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for call in calls:
        shape = call.shape
        if shape.failed and (error := shape.cause or shape.failure_class):
            errors[shape.tool][error] += 1
    tools = sorted(errors)[:MAX_TOOL_NAMES]
    return {tool: dict(errors[tool].most_common(MAX_ERRORS_OF_A_TOOL)) for tool in tools}


def _agent(spans: list[Span], service: Service) -> dict[str, Any]:
    """Return a run's `agent` and `agent_version`, each from the best source that has it."""
    shapes = [span.shape for span in spans]
    names = [shape.agent_name or shape.agent or shape.task_kind for shape in shapes]
    versions = [shape.agent_version for shape in shapes]
    policies = [shape.policy for shape in shapes]
    return {
        "agent": next(filter(None, names), service.name),
        "agent_version": next(filter(None, [*versions, service.version, *policies]), None),
    }


def _first(spans: list[Span], field: str) -> str | None:
    for span in spans:
        if text := span.text(field):
            return text
    return None


def _outcome(parts: Parts, convention: Convention) -> dict[str, Any]:
    if not parts.group.root:
        return {"status": "abandoned"}
    ending, last_group = _ending(parts.group)
    reason = ending.stop_reason or None
    failure_class = (ending.failure_class or UNCLASSIFIED) if ending.failed else None
    last = parts if last_group is parts.group else Parts.of(last_group, parts.spans)
    cut_short = None if reason or not ending.succeeded else _cut_short(last, ending)
    if cut_short:
        reason, failure_class = cut_short, endings.failure_class(cut_short)
    if reason and not failure_class and endings.wants_tools(reason) and _ran_last_tools(last):
        failure_class = CYCLE_BUDGET_EXCEEDED
    if ending.sums_up_at_limit and not failure_class and _called_after_cycles(parts):
        failure_class, reason = CYCLE_BUDGET_EXCEEDED, "max_steps"
    unanswered = None if failure_class or ending.dialect == OWN else _failed_last_turn(parts)
    if unanswered and ending.outcome_below:
        failure_class = unanswered.shape.failure_class or UNCLASSIFIED
    if not failure_class:
        is_success = ending.succeeded and not (unanswered or cut_short)
        return {"status": "success" if is_success else "unknown", "stop_reason": reason}
    cycle = parts.cycles.decisive
    at_limit = ending.dialect != OWN and failure_class == CYCLE_BUDGET_EXCEEDED
    call = None if at_limit else _failed_call(parts, cycle)
    cause = ending.cause or (call.shape.cause if call else "") or reason
    if failure_class == UNCLASSIFIED and ending.dialect != OWN and call:
        # A framework may wrap what a call raised in an exception of its own.
        known = call.shape.failure_class in convention.classes
        failure_class = call.shape.failure_class if known else failure_class
    return {
        "status": "failure",
        "stop_reason": reason,
        "failure_class": failure_class,
        "disposition": convention.disposition(failure_class),
        "cause": cause,
        "failed_cycle": parts.cycles.number(cycle) if cycle else None,
        "failed_tool": (call.shape.tool or None) if call else None,
    }


def _ending(group: Group) -> tuple[Shape, Group]:
    """Return the shape of the span that says how a run ended, and the run that did its last work.

    A wrapper may end well though the run in it did not.
    """
    shapes = [span.shape for span in group.layers]
    if shapes[-1].dialect == OWN:
        return shapes[-1], group
    # One that only hands the work from agent to agent ends as the last of them did.
    for _ in range(MAX_CLIMB):
        if not group.sub_runs or group.works:
            break
        group = max(group.sub_runs, key=lambda run: end_order(run.layers[-1]))
        shapes += [span.shape for span in group.layers]
    return max(shapes, key=_how_telling) if len(shapes) > 1 else shapes[0], group


def _cut_short(parts: Parts, ending: Shape) -> str | None:
    """Return the last model call's stop reason, if it shows that the run gave no answer.

    For a run whose span has no reason of its own. A model also ends a run on purpose by asking for
    a tool: one that takes its answer, or one whose result the run returns.
    """
    if ending.dialect == OWN:
        return None
    turns = (span for span in parts.calls.models if span.shape.stop_reason)
    for turn in sorted(turns, key=end_order, reverse=True):
        if not turn.shape.side_call and ancestor(turn, parts.spans, Role.TOOL) is None:
            break
    else:
        return None
    reason = turn.shape.stop_reason
    is_refusal = endings.failure_class(reason) == "refusal"
    if not (is_refusal or endings.wants_tools(reason)):
        return None
    if parts.cycles.all and parts.cycles.holding(turn) is not parts.cycles.all[-1]:
        return None  # A later call gave no reason.
    if any(call.shape.failed and call.end_ns > turn.end_ns for call in parts.calls.models):
        return None
    if is_refusal:
        return reason
    answered = any(span.shape.answered for span in parts.group.layers)
    closed = any(endings.closes_run(call.shape.tool) for call in _last_tools(parts))
    return None if answered or closed else reason


def _how_telling(shape: Shape) -> tuple[bool, bool, bool, bool]:
    classified = shape.failed and shape.failure_class != UNCLASSIFIED
    return shape.failed, classified, not shape.succeeded, bool(shape.stop_reason)


def _ran_last_tools(parts: Parts) -> bool:
    """Whether the tools that the model last asked for ran. If not, its caller runs them."""
    ran = (call.shape.cause != endings.DENIED for call in _last_tools(parts))
    return not parts.cycles.all or any(ran)


def _last_tools(parts: Parts) -> list[Span]:
    """The tool calls of the run's last cycle."""
    cycles = parts.cycles
    return [c for c in parts.calls.tools if cycles.all and cycles.holding(c) is cycles.all[-1]]


def _failed_last_turn(parts: Parts) -> Span | None:
    """Return the run's last call, if that is a model call that failed."""
    turns = (span for span in parts.calls.models if not span.shape.side_call)
    last = max((*turns, *parts.calls.tools), key=end_order, default=None)
    return last if last and last.shape.failed and last.shape.role is Role.MODEL else None


def _called_after_cycles(parts: Parts) -> bool:
    last = max(parts.calls.models, key=end_order, default=None)
    return last is not None and parts.cycles.holding(last) is None


def _failed_call(parts: Parts, cycle: Span | None) -> Span | None:
    """The call that ended the run. One that the run recovered from does not count."""
    calls, cycles = parts.calls, parts.cycles
    if cycle is None:
        last = max(calls.tools + calls.models, key=end_order, default=None)
        return last if last and last.shape.failed else None
    for candidates in (calls.tools, calls.models):
        failed = [s for s in candidates if s.shape.failed and cycles.holding(s) is cycle]
        if failed:
            return max(failed, key=end_order)
    return None


def _usage(parts: Parts, convention: Convention) -> dict[str, Any]:
    group, calls = parts.group, parts.calls
    layers, billed = group.layers, calls.billed
    models = {span.shape.model for span in calls.models} - {UNKNOWN}
    named = next((span.shape.model for span in layers if span.shape.model), "")
    fallback = named or (min(models) if len(models) == 1 else UNKNOWN)
    # A run's own totals may include those of its sub-agents, which have their own records.
    totals = [] if group.sub_runs else [span for span in layers if span.has_usage][:1]
    if not billed:
        billed = [span for span in calls.cycles if span.has_usage] or totals
        models = models or {span.shape.model or fallback for span in billed} - {UNKNOWN}
    counts = [
        (fallback if span.shape.model in ("", UNKNOWN) else span.shape.model, span.own or {})
        for span in billed
    ]
    by_model = usage.by_model(counts, convention.price_list, per_call=billed is not totals)
    if totals and len(by_model) == 1 and (cost := totals[0].count("cost")):
        next(iter(by_model.values())).cost_usd = cost
    return usage.fields(by_model) | {
        "models": tuple(sorted(models)[:MAX_MODEL_NAMES]),
        "usage_from_totals": bool(billed) and not calls.billed,
    }
