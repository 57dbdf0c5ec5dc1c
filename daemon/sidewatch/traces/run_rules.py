"""The rules that span a whole run, and so can be judged only when it closes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

import msgspec

from sidewatch.findings.records import Finding, stable_id
from sidewatch.findings.rules import RULES
from sidewatch.text import plural
from sidewatch.traces import runs
from sidewatch.traces.convention import AnyOf, Convention
from sidewatch.traces.runs import Group, Run, Spans
from sidewatch.traces.spans import Problem, Role, Span


class Outcome(msgspec.Struct):
    """What closing some or all of a trace's runs came to."""

    runs: list[Run] = []
    findings: list[Finding] = []
    advice: list[tuple[str, Problem]] = []
    """With the id of the run that each is for."""


def span_finding(span: Span, problem: Problem, now: float, run_id: str | None = None) -> Finding:
    return RULES[problem.rule].finding(
        {"problem": problem.message},
        id=stable_id(span.trace_id, span.span_id, problem.rule, problem.attribute),
        time=now,
        attribute=problem.attribute or None,
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        run_id=run_id,
        cycle_index=span.shape.cycle_index,
    )


def close(
    groups: Iterable[Group],
    loose: Iterable[Span],
    spans: Spans,
    convention: Convention,
    now: float,
    truncated: bool = False,
) -> Outcome:
    outcome = Outcome()
    for group in groups:
        cycles = group.cycles
        run = runs.summarize(group, cycles, spans, convention)
        outcome.runs.append(run)
        problems = list(_whole_run(run, group, cycles, truncated))
        outcome.findings += [_run_finding(run, problem, now) for problem in problems]
        if not truncated:
            _check_members(outcome, run, group.members, cycles, spans, now)
    for span in loose:
        if span.shape.parent and (problem := _misplaced(span, spans)):
            outcome.findings.append(span_finding(span, problem, now))
    return outcome


def _run_finding(run: Run, problem: Problem, now: float) -> Finding:
    return RULES[problem.rule].finding(
        {"problem": f"Run {run.name} {problem.message}"},
        id=stable_id(run.trace_id, run.run_id, problem.rule),
        time=now,
        attribute=problem.attribute or None,
        trace_id=run.trace_id,
        span_id=run.run_id,
        run_id=run.run_id,
        session_id=run.session_id,
        cycle_index=run.last_cycle if problem.rule == "run_abandoned" else None,
    )


def _whole_run(run: Run, group: Group, cycles: list[Span], truncated: bool) -> Iterator[Problem]:
    if group.root is None:
        after = "" if run.last_cycle is None else f" after cycle {run.last_cycle}"
        message = f"went silent{after} and never ended. Look for a crash or a kill of the worker."
        yield Problem("run_abandoned", "", message)
    if truncated:
        message = "has more spans than sidewatch assembles, so rules across spans were skipped."
        yield Problem("run_too_large", "", message)
        return
    indexes = [i for cycle in cycles if (i := cycle.shape.cycle_index) is not None]
    if indexes != list(range(len(cycles))):
        yield from _numbering(indexes, unnumbered=len(cycles) - len(indexes))
    claimed = group.root.shape.cycle_count if group.root else None
    if claimed is not None and claimed != len(cycles):
        message = f"says run.cycle_count={claimed}, but has {plural(len(cycles), 'cycle')}."
        yield Problem("cycle_count_mismatch", "run.cycle_count", message)


def _numbering(indexes: list[int], unnumbered: int) -> Iterator[Problem]:
    seen = Counter(indexes)
    if repeated := sorted(index for index, times in seen.items() if times > 1):
        yield Problem("cycle_repeat", "cycle.index", f"has cycle {repeated[0]} more than once.")
    gaps = [(low + 1, high - low - 1) for low, high in pairwise([-1, *sorted(seen)])]
    # A cycle with no usable index has a finding of its own, and may be the one that is missing.
    if sum(size for _, size in gaps) > unnumbered:
        first = next(start for start, size in gaps if size)
        message = f"has no cycle {first}. Indexes count from 0; or the SDK dropped the span."
        yield Problem("cycle_gap", "cycle.index", message)


def _check_members(
    outcome: Outcome, run: Run, members: list[Span], cycles: list[Span], spans: Spans, now: float
) -> None:
    ended_badly = run.status in ("failure", "abandoned")
    fatal = runs.decisive_cycle(cycles) if ended_badly else None
    for span in members:
        shape = span.shape
        if shape.parent:
            parent = spans.get(span.parent_id)
            in_place = parent is None or parent.shape.name == shape.parent
            if not in_place and (problem := _misplaced(span, spans)):
                outcome.findings.append(span_finding(span, problem, now, run.run_id))
        for group in shape.unmet:
            if group.when == "run_failed" and run.status != "failure":
                continue
            if group.when == "did_not_fail_here" and (shape.failed or span is fatal):
                continue
            if group.level == "advice":
                outcome.advice.append((run.run_id, _unmet(span, group)))
            else:
                outcome.findings.append(span_finding(span, _unmet(span, group), now, run.run_id))


def _unmet(span: Span, group: AnyOf) -> Problem:
    message = f"{span.shape.name} needs one of {', '.join(group.attributes)}."
    return Problem("attribute_missing", group.attributes[0], message)


def _misplaced(span: Span, spans: Spans) -> Problem | None:
    """Foreign spans may sit between the levels, and a missing parent proves nothing."""
    wanted, above, where = span.shape.parent, span, "outside any"
    for _ in range(runs.MAX_CLIMB):
        if not above.parent_id:
            break
        parent = spans.get(above.parent_id)
        if parent is None or parent.shape.name == wanted:
            return None
        # The five levels nest directly. A span of the user's own may lie anywhere below its parent.
        is_level = parent.shape.dialect == "agent"
        if is_level and (span.shape.dialect == "agent" or parent.shape.role is Role.RUN):
            where = f"under {parent.shape.name}, not under"
            break
        above = parent
    else:
        return None
    return Problem("span_misplaced", "", f"{span.shape.name} is {where} {wanted}.")
