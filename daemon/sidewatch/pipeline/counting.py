"""Turn committed spans and closed runs into metrics."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set

import structlog

from sidewatch.findings.rules.spans import LAST_VIOLATION, VIOLATIONS
from sidewatch.journal.spans import SavedRuns
from sidewatch.metrics.catalog import Catalog
from sidewatch.traces.convention import Convention
from sidewatch.traces.own_values import TOKEN_KINDS
from sidewatch.traces.runs import Run
from sidewatch.traces.spans import OWN, Problem, Role, Shape, Span

log = structlog.get_logger()

_CYCLE, _MODEL, _TOOL = Role.CYCLE, Role.MODEL, Role.TOOL
MAX_ADVICE_LOGGED = MAX_NAMES_LOGGED = 100
Repeats = Mapping[int, Set[str]]
"""What `arrivals.repeats` gives."""


def by_shape(spans: Iterable[Span]) -> dict[Shape, list[Span]]:
    groups: defaultdict[Shape, list[Span]] = defaultdict(list)
    for span in spans:
        groups[span.shape].append(span)
    return groups


class Counting:
    def __init__(self, metrics: Catalog, convention: Convention) -> None:
        self._metrics = metrics
        self._advice_given: set[tuple[str, str]] = set()
        self._names_logged: set[str] = set()
        # increase() misses a series that begins at 1, so known ones begin at 0.
        for status in ("success", "abandoned", "unknown"):
            metrics.runs.add((status, "", ""), 0)
        for name, disposition in convention.classes.items():
            metrics.runs.add(("failure", name, disposition), 0)
        for span in convention.spans.values():
            for key, rule in span.attributes.items():
                if rule.level == "required":
                    metrics.counters[VIOLATIONS].add(("attribute_missing", key), 0)

    def spans(self, groups: Mapping[Shape, list[Span]], repeats: Repeats) -> None:
        metrics = self._metrics
        cycles: list[Span] = []
        for shape, spans in groups.items():
            role = shape.role
            for problem in shape.advice:
                self.advice(problem, len(spans))
            if role is _CYCLE:
                cycles += () if shape.bad_time else spans
            elif role is _TOOL:
                if counted := [s for s in spans if id(s) not in repeats] if repeats else spans:
                    self._tools(shape, counted)
            elif role is _MODEL:
                self._tokens(shape, spans, repeats)
            elif role in (Role.POLL, Role.LEASE) and not shape.failed:
                metrics.last_worker_activity.set((), time.time())
        if cycles:
            metrics.cycle_duration.observe((), _durations(cycles))

    def runs(self, saved: SavedRuns, derived_cycles: Mapping[str, list[Span]], now: float) -> None:
        metrics = self._metrics
        outcomes: defaultdict[tuple[str, str, str], list[Run]] = defaultdict(list)
        for run in saved.news:
            outcomes[run.status, run.failure_class or "", run.disposition or ""].append(run)
        for labels, alike in outcomes.items():
            metrics.runs.add(labels, len(alike))
            metrics.last_run.set(labels, now)
            if took := [max(0, run.ended - run.started) for run in alike if not run.bad_time]:
                metrics.run_duration.observe(labels[:1], took)
            if cycles := [run.cycles for run in alike if run.cycles or run.dialect == OWN]:
                metrics.run_cycles.observe(labels[:1], cycles)
        if derived_cycles:
            timed = (run.run_id for run in saved.news if not run.bad_time)
            if made_up := [cycle for run_id in timed for cycle in derived_cycles.get(run_id, ())]:
                metrics.cycle_duration.observe((), _durations(made_up))
        self._usage(saved)

    def without_run(self, spans: list[Span]) -> None:
        for name, count in Counter(span.shape.name for span in spans).items():
            self._metrics.spans_without_run.add((name,), count)
            if name not in self._names_logged and len(self._names_logged) < MAX_NAMES_LOGGED:
                self._names_logged.add(name)
                message = (
                    "these spans look like an agent's, but belong to no run. If sidewatch does not"
                    " know their names, map them under [dialects]; see docs/frameworks.md"
                )
                log.warning("spans_without_run", message=message, name=name)

    def unlisted(self, problem: Problem, times: int, now: float) -> None:
        """Violations that are too many to each be a finding in the journal."""
        metrics, rule = self._metrics, problem.rule.name
        metrics.findings.add((rule,), times)
        metrics.counters[VIOLATIONS].add((rule, problem.attribute), times)
        metrics.timestamps[LAST_VIOLATION].raise_to((rule,), now)
        metrics.dropped.add(("span_finding",), times)

    def advice(self, problem: Problem, times: int = 1) -> None:
        key = problem.rule.name, problem.attribute
        self._metrics.advice.add(key, times)
        if key not in self._advice_given and len(self._advice_given) < MAX_ADVICE_LOGGED:
            self._advice_given.add(key)
            log.info("advice", message=problem.message, attribute=problem.attribute)

    def _tools(self, shape: Shape, spans: list[Span]) -> None:
        self._metrics.tool_calls.add((shape.tool, "error" if shape.failed else "ok"), len(spans))
        if not shape.bad_time:
            self._metrics.tool_duration.observe((shape.tool,), _durations(spans))

    def _tokens(self, shape: Shape, spans: list[Span], repeats: Repeats) -> None:
        for kind in filter(shape.own_keys.__contains__, TOKEN_KINDS):
            new = [s for s in spans if kind not in repeats.get(id(s), ())] if repeats else spans
            if counts := [span.own.get(kind, 0) for span in new if span.own]:
                self._metrics.tokens.add((shape.model, kind), sum(counts))

    def _usage(self, saved: SavedRuns) -> None:
        """Of a record that takes the place of another, only what it adds is counted."""
        metrics = self._metrics
        counted: defaultdict[tuple[str, str, str], float] = defaultdict(float)
        for run in saved.replaced:
            for model, what, amount in _amounts(run):
                counted[run.trace_id, model, what] += amount
        added: defaultdict[tuple[str, str, str], float] = defaultdict(float)
        for run in saved.written:
            for model, what, amount in _amounts(run):
                if counted and (before := counted.get(key := (run.trace_id, model, what))):
                    counted[key], amount = max(0, before - amount), max(0, amount - before)
                added[model, what, run.task_kind or ""] += amount
        for (model, what, task_kind), amount in added.items():
            if what == "cost":
                metrics.cost.add((model, task_kind), amount)
            elif what == "unpriced":
                metrics.unpriced_tokens.add((model,), amount)
            else:
                metrics.tokens.add((model, what), amount)


def _amounts(run: Run) -> list[tuple[str, str, float]]:
    """What is counted when a run closes. The tokens of model calls were counted as they came."""
    amounts: list[tuple[str, str, float]] = []
    for model, usage in run.usage.items():
        if usage.cost_usd is None:
            amounts.append((model, "unpriced", usage.input + usage.output))
        else:
            amounts.append((model, "cost", usage.cost_usd))
        if run.usage_from_totals:
            amounts += [(model, kind, getattr(usage, kind)) for kind in TOKEN_KINDS]
    return amounts


def _durations(spans: list[Span]) -> list[float]:
    return [(s.end_ns - s.start_ns) / 1e9 if s.end_ns > s.start_ns else 0 for s in spans]
