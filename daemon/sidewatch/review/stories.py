"""One run as a tree of steps, read back from its spans."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from sidewatch.config.settings import Settings
from sidewatch.findings.records import Change, Finding
from sidewatch.journal.queries import Filter, Records
from sidewatch.otlp import finding_spans
from sidewatch.otlp.reader import Reader, by_trace
from sidewatch.review.span_content import ContentReader
from sidewatch.traces import convention, grouping, run_rules, runs, usage
from sidewatch.traces.dialects import anthropic
from sidewatch.traces.grouping import Group
from sidewatch.traces.open_traces import bounded
from sidewatch.traces.runs import Parts, Run
from sidewatch.traces.spans import OWN, Role, Service, Span, Spans, ancestors, start_order

MAX_DEPTH = 30
MAX_OPEN_TRACES = 1000
"""How many open traces are read at a time, in a search for runs that have not closed."""
TEARDOWN_SECONDS = 60
"""How long after a run's end a finding in its session still belongs to it."""
NO_ARGUMENTS = (
    "not recorded; an Anthropic worker records them with"
    " ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content"
)

Kind = Literal["run", "cycle", "model", "tool", "other"]
_KINDS: dict[Role, Kind] = {Role.CYCLE: "cycle", Role.MODEL: "model", Role.TOOL: "tool"}


class Step(msgspec.Struct, kw_only=True, omit_defaults=True):
    """`exception`, `stacktrace`, `sent` and `received` may hold prompts or memory content."""

    span_id: str
    kind: Kind
    label: str
    started: float
    seconds: float
    failed: bool = False
    error_type: str | None = None
    run_id: str | None = None
    """Of a sub-agent, whose own steps are in its own story."""
    cycle_index: int | None = None
    action: str | None = None
    tool: str | None = None
    tool_call_id: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    exception: str | None = None
    stacktrace: str | None = None
    sent: str | None = None
    received: str | None = None
    steps: list["Step"] = []

    def walk(self) -> Iterator["Step"]:
        yield self
        for step in self.steps:
            yield from step.walk()


class Story(msgspec.Struct, kw_only=True):
    run: Run
    is_open: bool
    """Its end has not come, but it has not been silent for long enough to be abandoned."""
    root: Step | None
    """None if its spans are not kept."""
    findings: list[Finding]
    changes: list[Change]
    others: list[str] = []
    """Runs that the same name also matched."""

    def cycle(self, index: int | None) -> Step | None:
        steps = self.root.walk() if self.root and index is not None else ()
        found = [step for step in steps if step.kind == "cycle" and step.cycle_index == index]
        return found[-1] if found else None


class Stories:
    def __init__(self, records: Records, settings: Settings) -> None:
        self._records, self._reader = records, Reader(convention.load(settings.conventions))
        self._content = ContentReader(self._reader, settings.content.scanner())

    def open_runs(self, every: bool = False) -> Iterator[tuple[Run, bool]]:
        """The runs that have not closed, as they stand, and whether each is still going.

        Only the newest open traces are read, unless `every` is set.
        """
        sessions = {run.session_id: run for run in self._records.running_sessions()}
        traces = self._records.open_traces()[0 if every else -MAX_OPEN_TRACES :]
        parts = (traces[i : i + MAX_OPEN_TRACES] for i in range(0, len(traces), MAX_OPEN_TRACES))
        for encoded in (each for part in parts for each in self._encoded(part).values()):
            spans = bounded(self._reader.read_encoded(encoded))[0]
            for group in grouping.group(spans)[0]:
                run = runs.summarize(Parts.of(group, spans), self._reader.convention)
                if run.dialect == anthropic.NAME and (told := sessions.pop(run.session_id, None)):
                    run = replace(run, models=told.models, **usage.fields(told.usage))
                yield run, group.root is None or group.tentative
        yield from ((run, run.status == "unknown") for run in sessions.values())

    def tell(self, run: Run, is_open: bool = False) -> Story:
        trace_ids = [run.trace_id, *run.call_traces]
        found = self._encoded(map(bytes.fromhex, trace_ids))
        encoded = [pair for pairs in found.values() for pair in pairs]
        spans = bounded(self._reader.read_encoded(encoded))[0]
        groups, loose = grouping.group(spans)
        own = next((group for group in groups if group.run_id.hex() == run.run_id), None)
        if own is None and run.dialect == anthropic.NAME:
            own = _session(run, groups, loose)
        nested = [group for group in groups if group is not own]
        others = {s.span_id.hex() for group in nested for s in (*group.members, *group.layers)}
        others -= {span.span_id.hex() for span in own.members} if own else set()
        messages = {message.span_id: message for _, message in encoded}
        findings = {f.id: f for each in trace_ids for f in self._records.findings_in(each)}
        findings |= {f.id: f for f in self._of_session(run, is_open)}
        changes = {c.id: c for each in trace_ids for c in self._records.changes_in(each)}
        return Story(
            run=run,
            is_open=is_open,
            root=self._tree(run, own, spans, messages) if own else None,
            findings=[finding for finding in findings.values() if finding.span_id not in others],
            changes=[change for change in changes.values() if change.span_id not in others],
        )

    def _of_session(self, run: Run, is_open: bool) -> Iterable[Finding]:
        """Return the findings that name no trace, from a run's session while it ran."""
        if not run.session_id or run.parent_run_id:
            return ()
        until = None if is_open else run.ended + TEARDOWN_SECONDS
        during = Filter(session=run.session_id, since=run.started, until=until)
        return (finding for finding in self._records.findings(during) if not finding.trace_id)

    def arguments(self, finding: Finding) -> str | None:
        """Of its tool call, with secrets masked. `NO_ARGUMENTS` says how to get missing ones."""
        if finding.link != "tool_call" or not finding.trace_id:
            return None
        for pair in self._encoded([trace_id := bytes.fromhex(finding.trace_id)]).get(trace_id, ()):
            if pair[1].span_id.hex() == finding.span_id:
                for span in self._reader.read_encoded([pair]):
                    return self._content.read(span, pair[1]).sent
        return None

    def _encoded(self, trace_ids: Iterable[bytes]) -> dict[bytes, list[tuple[Service, Any]]]:
        """Traces share their batches, so each batch is read once for all of them."""
        wanted = set(trace_ids)
        found: defaultdict[bytes, list[tuple[Service, Any]]] = defaultdict(list)
        for payload in self._records.payloads(*wanted) if wanted else ():
            for trace_id, pairs in by_trace(payload).items():
                if trace_id in wanted:
                    found[trace_id] += pairs
        return found

    def _tree(self, run: Run, group: Group, spans: Spans, messages: dict[bytes, Any]) -> Step:
        root = Step(span_id=run.run_id, kind="run", label="", started=0, seconds=0)
        if layers := group.layers:
            root = self._step(next((s for s in layers if s.shape.failed), layers[0]), messages)
        root.span_id, root.kind, root.label = run.run_id, "run", f"run {run.name}"
        root.started, root.seconds = run.started, max(0, run.ended - run.started)
        root.failed, root.error_type = run.status == "failure", run.failure_class
        cycles = Parts.of(group, spans).cycles
        shown = _worth_showing(group.members, spans) + (cycles.all if cycles.derived else [])
        steps = {span.span_id: self._step(span, messages) for span in shown}
        for sub_run in group.sub_runs:
            shown.append(top := sub_run.layers[-1])
            steps[top.span_id] = self._sub_run(sub_run, spans)
        for position, cycle in enumerate(cycles.all):
            step, index = steps[cycle.span_id], cycle.shape.cycle_index
            step.cycle_index = position if index is None else index
            step.label = f"cycle {step.cycle_index}"
        for span in sorted(shown, key=start_order):
            above = [each.span_id for each in ancestors(span, spans)]
            parent = next((steps[key] for key in above if key in steps), None)
            if parent is None and cycles.derived and span.shape.role is not Role.CYCLE:
                holder = cycles.holding(span)
                parent = steps[holder.span_id] if holder else None
            (parent if parent and len(above) < MAX_DEPTH else root).steps.append(
                steps[span.span_id]
            )
        _add_up_tokens(root)
        root.input_tokens, root.output_tokens = run.input_tokens, run.output_tokens
        return root

    def _sub_run(self, group: Group, spans: Spans) -> Step:
        run = runs.summarize(Parts.of(group, spans), self._reader.convention)
        return Step(
            span_id=run.run_id,
            run_id=run.run_id,
            kind="run",
            label=f"run {run.task_id or run.task_kind or group.layers[0].shape.name}",
            started=run.started,
            seconds=max(0, run.ended - run.started),
            failed=run.status == "failure",
            error_type=run.failure_class,
        )

    def _step(self, span: Span, messages: dict[bytes, Any]) -> Step:
        shape, kind = span.shape, _KINDS.get(span.shape.role, "other")
        step = Step(
            span_id=span.span_id.hex(),
            kind=kind,
            label=f"tool {shape.tool}" if kind == "tool" else shape.name.removeprefix("agent."),
            started=(span.end_ns if shape.bad_time == "start" else span.start_ns) / 1e9,
            seconds=span.seconds,
            failed=shape.failed,
            error_type=(shape.failure_class or shape.cause or None) if shape.failed else None,
            action=shape.action or ("terminated" if shape.terminated else None),
            tool=shape.tool or None,
            tool_call_id=span.text("call_id"),
            input_tokens=span.count("input"),
            output_tokens=span.count("output"),
        )
        if (message := messages.get(span.span_id)) is not None:
            content = self._content.read(span, message)
            step.sent, step.received, step.exception, step.stacktrace = content
        return step


def _session(run: Run, groups: list[Group], loose: list[Span]) -> Group | None:
    """A work item whose record is not named after a span: it has none, or that came late."""
    spans = loose + [span for group in groups for span in group.members]
    calls = [s for s in spans if run_rules.is_session_call(s)]
    calls = [call for call in calls if call.text("session_id") == run.session_id]
    return Group(bytes.fromhex(run.run_id), None, calls) if calls else None


def _worth_showing(members: list[Span], spans: Spans) -> list[Span]:
    """Calls and cycles, and any other span that failed, unless it only passed a failure on."""
    failed_calls = (span for span in members if span.shape.failed and span.shape.role in _KINDS)
    passed_on = {
        above.span_id
        for call in failed_calls
        for above in ancestors(call, spans)
        if above.shape.role in (Role.STEP, Role.CHAIN)
    }
    return [
        span
        for span in members
        if span.shape.role in _KINDS
        or span.shape.dialect == OWN
        or (
            span.shape.failed
            and span.span_id not in passed_on
            and not span.shape.name.startswith(finding_spans.NAME)
        )
    ]


def _add_up_tokens(step: Step) -> None:
    """A plan that wraps a model call with usage of its own only repeats it."""
    for child in step.steps:
        _add_up_tokens(child)
    step.input_tokens = sum(child.input_tokens for child in step.steps) or step.input_tokens
    step.output_tokens = sum(child.output_tokens for child in step.steps) or step.output_tokens
