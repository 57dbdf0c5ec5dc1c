"""Turn committed spans and closed runs into metrics."""

import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Set

import structlog

from sidewatch.findings.rules.spans import LAST_VIOLATION, VIOLATIONS
from sidewatch.journal.spans import SavedRuns
from sidewatch.metrics.catalog import Catalog
from sidewatch.traces import labels, usage
from sidewatch.traces.convention import Convention
from sidewatch.traces.own_values import TOKEN_KINDS
from sidewatch.traces.prices import PriceList
from sidewatch.traces.runs import Run
from sidewatch.traces.spans import OWN, Problem, Role, Shape, Span
from sidewatch.traces.usage import Usage

log = structlog.get_logger()

_CYCLE, _MODEL, _TOOL = Role.CYCLE, Role.MODEL, Role.TOOL
MAX_ADVICE_LOGGED = MAX_NAMES_LOGGED = 100
MAX_LONE_TRACES = 10_000
RepeatedCalls = Mapping[int, Set[str]]
"""By `id()`, the spans not to count as calls, each with the counts to leave out."""


def by_shape(spans: Iterable[Span]) -> dict[Shape, list[Span]]:
    groups: defaultdict[Shape, list[Span]] = defaultdict(list)
    for span in spans:
        groups[span.shape].append(span)
    return groups


class RunCounter:
    """Adds committed spans and closed runs to the metrics, so that each counts once."""

    def __init__(self, metrics: Catalog, convention: Convention) -> None:
        self._metrics = metrics
        self._advice_given: set[tuple[str, str]] = set()
        self._names_logged: set[str] = set()
        self._lone: OrderedDict[str, dict[tuple[str, str], float]] = OrderedDict()
        """By trace, what was counted for model calls under no run, which may yet get one."""
        # increase() misses a series that begins at 1, so known ones begin at 0.
        for status in ("success", "abandoned", "unknown"):
            metrics.runs.add((status, "", ""), 0)
        for name, disposition in convention.classes.items():
            metrics.runs.add(("failure", name, disposition), 0)
        for span in convention.spans.values():
            for key, rule in span.attributes.items():
                if rule.level == "required":
                    metrics.counters[VIOLATIONS].add(("attribute_missing", key), 0)

    def spans(self, groups: Mapping[Shape, list[Span]], repeats: RepeatedCalls) -> None:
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

    def tool_calls(self, calls: list[Span]) -> None:
        """Count tool calls that were left out when they came."""
        for shape, spans in by_shape(calls).items():
            self._tools(shape, spans)

    def lone_calls(self, trace_id: str, calls: list[Span], prices: PriceList) -> None:
        """Count the cost of all of a trace's model calls under no run, less what was counted."""
        counted = self._lone.setdefault(trace_id, {})
        by_model = usage.by_model(((call.shape.model, call.own or {}) for call in calls), prices)
        for model, what, amount in _amounts(by_model):
            before = counted.get((model, what), 0)
            counted[model, what] = max(amount, before)
            self._add(model, what, "", max(0, amount - before))
        if len(self._lone) > MAX_LONE_TRACES:
            self._lone.popitem(last=False)

    def runs(self, saved: SavedRuns, derived_cycles: Mapping[str, list[Span]], now: float) -> None:
        metrics = self._metrics
        outcomes: defaultdict[tuple[str, str, str], list[Run]] = defaultdict(list)
        for run in saved.news:
            outcomes[run.status, run.failure_class or "", run.disposition or ""].append(run)
        for outcome, alike in outcomes.items():
            metrics.runs.add(outcome, len(alike))
            metrics.last_run.set(outcome, now)
            if took := [max(0, run.ended - run.started) for run in alike if not run.bad_time]:
                metrics.run_duration.observe(outcome[:1], took)
            if cycles := [run.cycles for run in alike if run.cycles or run.dialect == OWN]:
                metrics.run_cycles.observe(outcome[:1], cycles)
        if derived_cycles:
            timed = (run.run_id for run in saved.news if not run.bad_time)
            if made_up := [cycle for run_id in timed for cycle in derived_cycles.get(run_id, ())]:
                metrics.cycle_duration.observe((), _durations(made_up))
        self._usage(saved)

    def without_run(self, spans: list[Span]) -> None:
        for name, count in Counter(labels.without_ids(span.shape.name) for span in spans).items():
            self._metrics.spans_without_run.add((name,), count)
            if name not in self._names_logged and len(self._names_logged) < MAX_NAMES_LOGGED:
                self._names_logged.add(name)
                message = (
                    "these spans look like an agent's, but belong to no run. If sidewatch does not"
                    " know their names, map them under [dialects]; see docs/frameworks.md"
                )
                log.warning("spans_without_run", message=message, name=name)

    def unlisted(self, problem: Problem, times: int, now: float) -> None:
        """Count the violations that were too many to each be a finding in the journal."""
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

    def _tokens(self, shape: Shape, spans: list[Span], repeats: RepeatedCalls) -> None:
        for kind in filter(shape.own_keys.__contains__, TOKEN_KINDS):
            new = [s for s in spans if kind not in repeats.get(id(s), ())] if repeats else spans
            if counts := [span.own.get(kind, 0) for span in new if span.own]:
                self._metrics.tokens.add((shape.model, kind), sum(counts))

    def _usage(self, saved: SavedRuns) -> None:
        """Count the cost of saved runs. A record that replaces another counts for what it adds."""
        counted: defaultdict[tuple[str, str, str], float] = defaultdict(float)
        for run in saved.replaced:
            for model, what, amount in _amounts(run.usage, run.usage_from_totals):
                counted[run.trace_id, model, what] += amount
        added: defaultdict[tuple[str, str, str], float] = defaultdict(float)
        for run in saved.written:
            lone = self._lone.get(run.trace_id)
            for model, what, amount in _amounts(run.usage, run.usage_from_totals):
                if counted and (before := counted.get(key := (run.trace_id, model, what))):
                    counted[key], amount = max(0, before - amount), max(0, amount - before)
                if lone and (before := lone.get((model, what))):
                    lone[model, what], amount = max(0, before - amount), max(0, amount - before)
                added[model, what, run.task_kind or ""] += amount
        for (model, what, task_kind), amount in added.items():
            self._add(model, what, task_kind, amount)

    def _add(self, model: str, what: str, task_kind: str, amount: float) -> None:
        if what == "cost":
            self._metrics.cost.add((model, task_kind), amount)
        elif what == "unpriced":
            self._metrics.unpriced_tokens.add((model,), amount)
        else:
            self._metrics.tokens.add((model, what), amount)


def _amounts(by_model: Mapping[str, Usage], tokens: bool = False) -> list[tuple[str, str, float]]:
    """Return (model, kind, amount) of each cost or unpriced count, and of tokens if asked.

    The tokens of model calls are usually left out, as they were counted when they came.
    """
    amounts: list[tuple[str, str, float]] = []
    for model, used in by_model.items():
        if used.cost_usd is None:
            amounts.append((model, "unpriced", used.input + used.output))
        else:
            amounts.append((model, "cost", used.cost_usd))
        if tokens:
            amounts += [(model, kind, getattr(used, kind)) for kind in TOKEN_KINDS]
    return amounts


def _durations(spans: list[Span]) -> list[float]:
    return [(s.end_ns - s.start_ns) / 1e9 if s.end_ns > s.start_ns else 0 for s in spans]
