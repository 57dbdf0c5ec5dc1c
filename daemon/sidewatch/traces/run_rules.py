"""The rules that span a whole run, and so can be judged only when it closes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import msgspec

from sidewatch.config.spans import Runs
from sidewatch.findings.records import Finding, stable_id
from sidewatch.findings.rules import spans as rules
from sidewatch.text import plural
from sidewatch.traces import loops, runs
from sidewatch.traces.calls import TWIN, Calls
from sidewatch.traces.convention import AnyOf, Convention
from sidewatch.traces.dialects import anthropic
from sidewatch.traces.grouping import Group
from sidewatch.traces.runs import Parts, Run
from sidewatch.traces.spans import MAX_CLIMB, OWN, Problem, Role, Span, Spans, end_order

_TIME_FAULTS = {"future": "is dated in the future", "start": "has no plausible start time"}


class Outcome(msgspec.Struct):
    """What closing some or all of a trace's runs came to."""

    runs: list[Run] = []
    findings: list[Finding] = []
    advice: list[tuple[str, Problem]] = []
    """Each problem that is only advice, with the id of its run."""
    derived_cycles: dict[str, list[Span]] = {}
    """The made-up cycles, by run id. The metrics have not seen them yet."""
    work_items: list[str] = []
    """The ids of the runs that are Anthropic work items."""
    session_calls: list[Span] = []
    """An Anthropic session's tool calls that are under no work item."""
    without_run: list[Span] = []
    """The other spans that look like an agent's, and belong to no run."""
    lone_calls: list[Span] = []
    """The model calls under no run, which are paid for all the same."""


def span_finding(span: Span, problem: Problem, now: float, run_id: str | None = None) -> Finding:
    return problem.rule.finding(
        problem.words,
        id=stable_id(span.trace_id, span.span_id, problem.rule.name, problem.attribute),
        time=now,
        attribute=problem.attribute or None,
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        run_id=run_id,
        cycle_index=span.shape.cycle_index,
    )


def close(
    groups: Iterable[Group],
    loose: list[Span],
    spans: Spans,
    convention: Convention,
    now: float,
    loop_calls: int = Runs().loop_calls,
    cut_ns: int = 0,
    reported: Sequence[loops.ToolLoop] = (),
) -> Outcome:
    """Make the records and findings of these runs, and sort out the `loose` spans beside them.

    Spans that ended by `cut_ns` may have been left out, for room. `reported` has the loops that
    were found while the runs went on.
    """
    outcome = Outcome()
    for group in groups:
        parts = Parts.of(group, spans)
        found = loops.find(parts.calls.tools, loop_calls)
        if found and reported:
            found = loops.as_reported(found, reported, group.members)
        looped = tuple(sorted(loop.call.shape.tool for loop in found)) if found else ()
        outcome.runs.append(run := runs.summarize(parts, convention, looped))
        if group.root and group.root.shape.name == anthropic.WORK_ITEM:
            outcome.work_items.append(run.run_id)
        if parts.cycles.derived:
            outcome.derived_cycles[run.run_id] = parts.cycles.all
        truncated = is_cut(group, cut_ns)
        for problem in _whole_run(run, parts, truncated):
            outcome.findings.append(_run_finding(run, problem, now))
        for loop in found:
            outcome.findings.append(loop.finding(now, run))
        if not truncated:
            _check_members(outcome, run, parts, spans, now)
    if loose:
        _check_loose(outcome, loose, spans, now)
    return outcome


def is_cut(group: Group, cut_ns: int) -> bool:
    return bool(cut_ns) and (group.root is None or group.root.start_ns < cut_ns)


def disproved(earlier: Iterable[Run], outcomes: Sequence[Outcome]) -> set[str]:
    """Return the ids of findings that the `earlier` records may have had, and that hold no longer.

    A run is judged again when a span comes after its close, and what was missing may now be there.
    """
    judged = {run.trace_id for outcome in outcomes for run in outcome.runs}
    standing = {finding.id for outcome in outcomes for finding in outcome.findings}
    return {
        stable_id(run.trace_id, run.run_id, rule.name)
        for run in earlier
        if run.trace_id in judged
        for rule in rules.WITHDRAWABLE
    } - standing


def _run_finding(run: Run, problem: Problem, now: float) -> Finding:
    return problem.rule.finding(
        problem.words | {"run": run.name},
        id=stable_id(run.trace_id, run.run_id, problem.rule.name),
        time=now,
        attribute=problem.attribute or None,
        trace_id=run.trace_id,
        span_id=run.run_id,
        run_id=run.run_id,
        session_id=run.session_id,
        cycle_index=run.last_cycle if problem.rule is rules.RUN_ABANDONED else None,
    )


def _whole_run(run: Run, parts: Parts, truncated: bool) -> Iterator[Problem]:
    root = parts.group.root
    if root is None:
        after = "" if run.last_cycle is None else f" after cycle {run.last_cycle}"
        yield Problem.of(rules.RUN_ABANDONED, after=after)
    if misdated := parts.calls.misdated + [s for s in parts.group.layers if s.shape.bad_time]:
        shape = max(misdated, key=end_order).shape
        yield Problem.of(
            rules.TIME_IMPLAUSIBLE, span=shape.name, fault=_TIME_FAULTS[shape.bad_time]
        )
    if truncated:
        yield Problem.of(rules.RUN_TOO_LARGE)
        return
    cycles = [cycle for cycle in parts.cycles.all if cycle.shape.dialect == OWN]
    indexes = [i for cycle in cycles if (i := cycle.shape.cycle_index) is not None]
    if indexes != list(range(len(cycles))):
        yield from _numbering(indexes, unnumbered=len(cycles) - len(indexes))
    claimed = root.shape.cycle_count if root else None
    if claimed is not None and claimed != len(cycles):
        seen = plural(len(cycles), "cycle")
        yield Problem.of(
            rules.CYCLE_COUNT_MISMATCH, "run.cycle_count", claimed=claimed, cycles=seen
        )


def _numbering(indexes: list[int], unnumbered: int) -> Iterator[Problem]:
    seen = Counter(indexes)
    if repeated := sorted(index for index, times in seen.items() if times > 1):
        yield Problem.of(rules.CYCLE_REPEAT, "cycle.index", index=repeated[0])
    gaps = [(low + 1, high - low - 1) for low, high in pairwise([-1, *sorted(seen)])]
    # A cycle with no usable index has a finding of its own, and may be the one that is missing.
    if sum(size for _, size in gaps) > unnumbered:
        first = next(start for start, size in gaps if size)
        yield Problem.of(rules.CYCLE_GAP, "cycle.index", index=first)


def _check_members(outcome: Outcome, run: Run, parts: Parts, spans: Spans, now: float) -> None:
    failed = run.status == "failure"
    fatal = parts.cycles.decisive if failed or run.status == "abandoned" else None
    if not parts.group.in_place:
        for span in parts.group.members:
            if span.shape.parent and (problem := _misplaced(span, spans)):
                outcome.findings.append(span_finding(span, problem, now, run.run_id))
    for span in parts.calls.unmet:
        shape = span.shape
        for group in shape.unmet:
            if group.when == "run_failed" and not failed:
                continue
            if group.when == "did_not_fail_here" and (shape.failed or span is fatal):
                continue
            if group.level == "advice":
                outcome.advice.append((run.run_id, _unmet(span, group)))
            else:
                outcome.findings.append(span_finding(span, _unmet(span, group), now, run.run_id))


def _check_loose(outcome: Outcome, loose: list[Span], spans: Spans, now: float) -> None:
    billed = Calls(loose, spans).billed
    outcome.lone_calls = [call for call in billed if not call.count(TWIN)]
    for span in loose:
        shape = span.shape
        if shape.parent and (problem := _misplaced(span, spans)):
            outcome.findings.append(span_finding(span, problem, now))
        elif is_session_call(span):
            outcome.session_calls.append(span)
        elif shape.agent_like:
            outcome.without_run.append(span)


def is_session_call(span: Span) -> bool:
    shape = span.shape
    return (
        shape.role is Role.TOOL
        and shape.dialect == anthropic.NAME
        and "session_id" in shape.own_keys
    )


def _unmet(span: Span, group: AnyOf) -> Problem:
    words = {"span": span.shape.name, "wanted": ", ".join(group.attributes), "hint": ""}
    return Problem.of(rules.ATTRIBUTE_MISSING, group.attributes[0], lacks="needs one of", **words)


def _misplaced(span: Span, spans: Spans) -> Problem | None:
    """Return the problem of a span that is not under the parent that the convention names.

    Foreign spans may sit between the levels, and a missing parent proves nothing.
    """
    wanted, above, where = span.shape.parent, span, "outside any"
    for _ in range(MAX_CLIMB):
        if not above.parent_id:
            break
        parent = spans.get(above.parent_id)
        if parent is None or parent.shape.name == wanted:
            return None
        # The five levels nest directly. A span of the user's own may lie anywhere below its parent.
        is_level = parent.shape.dialect == OWN
        if is_level and (span.shape.dialect == OWN or parent.shape.role is Role.RUN):
            where = f"under {parent.shape.name}, not under"
            break
        above = parent
    else:
        return None
    return Problem.of(rules.SPAN_MISPLACED, span=span.shape.name, where=where, wanted=wanted)
