"""Turn committed spans and closed runs into metrics."""

import time
from collections import defaultdict
from collections.abc import Iterable

import structlog

from sidewatch.findings.rules.spans import LAST_VIOLATION, VIOLATIONS
from sidewatch.metrics.catalog import Catalog
from sidewatch.traces.convention import Convention
from sidewatch.traces.dialects import TOKEN_KINDS
from sidewatch.traces.open_traces import Trace
from sidewatch.traces.runs import Run
from sidewatch.traces.spans import Problem, Role, Shape, Span, total

log = structlog.get_logger()

_CYCLE, _MODEL, _TOOL = Role.CYCLE, Role.MODEL, Role.TOOL
MAX_ADVICE_LOGGED = 100


def by_shape(spans: Iterable[Span]) -> dict[Shape, list[Span]]:
    groups: defaultdict[Shape, list[Span]] = defaultdict(list)
    for span in spans:
        groups[span.shape].append(span)
    return groups


class Counting:
    def __init__(self, metrics: Catalog, convention: Convention) -> None:
        self._metrics = metrics
        self._advice_given: set[tuple[str, str]] = set()
        # increase() misses a series that begins at 1, so known ones begin at 0.
        for status in ("success", "abandoned", "unknown"):
            metrics.runs.add((status, "", ""), 0)
        for name, disposition in convention.classes.items():
            metrics.runs.add(("failure", name, disposition), 0)
        for span in convention.spans.values():
            for key, rule in span.attributes.items():
                if rule.level == "required":
                    metrics.counters[VIOLATIONS].add(("attribute_missing", key), 0)

    def spans(self, groups: dict[Shape, list[Span]], traces: dict[bytes, Trace]) -> None:
        metrics = self._metrics
        # Children first, as they end: an instrumented SDK's span inside agent.plan or
        # agent.tool_call tells of the same call as its parent.
        for shape in groups:
            if shape.dialect != "agent" and (
                shape.role is _TOOL or (shape.role is _MODEL and shape.own_keys)
            ):
                for span in groups[shape]:
                    if trace := traces.get(span.trace_id):
                        trace.wrappers.add((span.parent_id, shape.role))
        cycles: list[Span] = []
        for shape, spans in groups.items():
            role = shape.role
            for problem in shape.advice:
                self.advice(problem, len(spans))
            if role is _CYCLE:
                cycles += spans
            elif role is _TOOL or (role is _MODEL and shape.own_keys):
                if shape.dialect == "agent":
                    spans = [
                        span
                        for span in spans
                        if not (wrappers := traces[span.trace_id].wrappers)
                        or (span.span_id, role) not in wrappers
                    ]
                (self._tools if role is _TOOL else self._tokens)(shape, spans)
            elif role in (Role.POLL, Role.LEASE) and not shape.failed:
                metrics.last_worker_activity.set((), time.time())
        if cycles:
            metrics.cycle_duration.observe((), _durations(cycles))

    def runs(self, runs: list[Run], now: float) -> None:
        metrics = self._metrics
        outcomes: defaultdict[tuple[str, str, str], list[Run]] = defaultdict(list)
        for run in runs:
            outcomes[run.status, run.failure_class or "", run.disposition or ""].append(run)
        for labels, alike in outcomes.items():
            metrics.runs.add(labels, len(alike))
            metrics.last_run.set(labels, now)
            metrics.run_duration.observe(labels[:1], [max(0, r.ended - r.started) for r in alike])
            if cycles := [run.cycles for run in alike if run.dialect == "agent"]:
                metrics.run_cycles.observe(labels[:1], cycles)

    def unlisted(self, problem: Problem, times: int, now: float) -> None:
        """Violations that are too many to each be a finding in the journal."""
        metrics = self._metrics
        metrics.findings.add((problem.rule,), times)
        metrics.counters[VIOLATIONS].add((problem.rule, problem.attribute), times)
        metrics.timestamps[LAST_VIOLATION].raise_to((problem.rule,), now)
        metrics.dropped.add(("span_finding",), times)

    def advice(self, problem: Problem, times: int = 1) -> None:
        key = problem.rule, problem.attribute
        self._metrics.advice.add(key, times)
        if key not in self._advice_given and len(self._advice_given) < MAX_ADVICE_LOGGED:
            self._advice_given.add(key)
            log.info("advice", message=problem.message, attribute=problem.attribute)

    def _tools(self, shape: Shape, spans: list[Span]) -> None:
        if spans:
            self._metrics.tool_calls.add(
                (shape.tool, "error" if shape.failed else "ok"), len(spans)
            )
            self._metrics.tool_duration.observe((shape.tool,), _durations(spans))

    def _tokens(self, shape: Shape, spans: list[Span]) -> None:
        for kind in TOKEN_KINDS:
            if kind in shape.own_keys:
                self._metrics.tokens.add((shape.model, kind), total(spans, kind))


def _durations(spans: list[Span]) -> list[float]:
    return [(s.end_ns - s.start_ns) / 1e9 if s.end_ns > s.start_ns else 0 for s in spans]
