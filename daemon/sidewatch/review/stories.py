"""One run as a tree of steps, read back from its spans."""

import functools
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
from sidewatch.review.span_content import CallContents, Content, ContentReader
from sidewatch.traces import convention, grouping, hook_spans, run_rules, runs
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
    "not recorded. They are kept for a call that failed or has a finding, if the daemon has a user"
    " of its own and the worker is not root. A worker can also send them, with"
    " ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content"
)

Kind = Literal["run", "cycle", "model", "tool", "other"]
_KINDS: dict[Role, Kind] = {Role.CYCLE: "cycle", Role.MODEL: "model", Role.TOOL: "tool"}


class Step(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One node in a run's tree, such as a cycle or a call.

    `exception`, `stacktrace`, `sent` and `received` may hold prompts or memory content.
    """

    span_id: str
    kind: Kind
    label: str
    started: float
    seconds: float
    failed: bool = False
    error_type: str | None = None
    run_id: str | None = None
    """The id of a sub-agent's run, whose own steps are in its own story."""
    cycle_index: int | None = None
    action: str | None = None
    tool: str | None = None
    tool_call_id: str | None = None
    thread_id: str | None = None
    """The thread of the sub-agent that made a call in a Managed Agents session."""
    not_seen: str | None = None
    """What the hook missed of this step, in words."""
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
    """One run as `explain` and the report show it: its steps, findings and changes."""

    run: Run
    is_open: bool
    """True if its end has not come, and it has not been silent long enough to be abandoned."""
    root: Step | None
    """The top of its tree of steps, or None if its spans are not kept."""
    findings: list[Finding]
    changes: list[Change]
    others: list[str] = []
    """Runs that the same name also matched."""

    def cycle(self, index: int | None) -> Step | None:
        steps = self.root.walk() if self.root and index is not None else ()
        found = [step for step in steps if step.kind == "cycle" and step.cycle_index == index]
        return found[-1] if found else None


class Stories:
    """Builds the story of a run, closed or still open, from the stored spans and records."""

    def __init__(self, records: Records, settings: Settings) -> None:
        self._records, self._reader = records, Reader(convention.load(settings.conventions))
        self._scanner = settings.content.scanner()
        self._content = ContentReader(self._reader, self._scanner)

    def open_runs(self, every: bool = False) -> Iterator[tuple[Run, bool]]:
        """The runs that have not closed, as they stand, and whether each is still going.

        Only the newest open traces are read, unless `every` is set.
        """
        traces = self._records.open_traces()[0 if every else -MAX_OPEN_TRACES :]
        parts = (traces[i : i + MAX_OPEN_TRACES] for i in range(0, len(traces), MAX_OPEN_TRACES))
        found = []
        for encoded in (each for part in parts for each in self._encoded(part).values()):
            spans = bounded(self._reader.read_encoded(encoded))[0]
            for group in grouping.group(spans)[0]:
                run = runs.summarize(Parts.of(group, spans), self._reader.convention)
                found.append((run, group.root is None or group.tentative))
        hooked = [run for run, _ in found if _is_from_hook(run)]
        names = {name for run in hooked for name in (run.work_id, run.session_id)}
        for run, is_going in found:
            is_hooked = (run.work_id or run.session_id) in names
            if run.dialect != anthropic.NAME or not (is_hooked or self._has_hook_record(run)):
                yield run, is_going

    def _has_hook_record(self, run: Run) -> bool:
        """True if the hook's run of this work item has closed, just before the worker's own."""
        if not run.work_id or run.status == "abandoned":
            return False
        closed = self._records.runs(Filter(task=run.work_id, since=run.started))
        return any(map(_is_from_hook, closed))

    def tell(self, run: Run, is_open: bool = False) -> Story:
        trace_ids = [run.trace_id, *run.call_traces]
        spans, messages = self._read(map(bytes.fromhex, trace_ids))
        groups, loose = grouping.group(spans)
        own = next((group for group in groups if group.run_id.hex() == run.run_id), None)
        if _is_from_hook(run):  # Its record may have the ids of the worker's span.
            own = next((g for g in groups if any(s.shape.from_hook for s in g.members)), own)
        elif run.dialect == anthropic.NAME:
            own = _with_lone_calls(run, own, groups, loose)
        nested = [group for group in groups if group is not own and not _is_from_hook(run)]
        others = {s.span_id.hex() for group in nested for s in (*group.members, *group.layers)}
        others -= {span.span_id.hex() for span in own.members} if own else set()
        findings = {f.id: f for each in trace_ids for f in self._records.findings_in(each)}
        findings |= {f.id: f for f in self._of_session(run, is_open)}
        changes = {c.id: c for each in trace_ids for c in self._records.changes_in(each)}
        root = self._tree(run, own, spans, messages) if own else None
        if root and _is_from_hook(run):
            self._add_call_contents(root, spans, messages, is_open)
        return Story(
            run=run,
            is_open=is_open,
            root=root,
            findings=[finding for finding in findings.values() if finding.span_id not in others],
            changes=[change for change in changes.values() if change.span_id not in others],
        )

    def _add_call_contents(
        self, root: Step, spans: Spans, messages: dict[bytes, Any], is_open: bool
    ) -> None:
        contents = CallContents(self._reader, self._scanner)
        contents.add(spans.values(), messages)
        if is_open:  # The worker's own trace is not tied to the run yet.
            contents.add(*self._open_spans)
        for step in root.walk():
            if step.tool_call_id:
                content = contents.of(bytes.fromhex(step.span_id), step.tool_call_id)
                step.sent, step.received = content.sent, content.received
                step.exception = content.exception if step.failed else None

    def _of_session(self, run: Run, is_open: bool) -> Iterable[Finding]:
        """Return the findings that name no trace, from a run's session while it ran."""
        if not run.session_id or run.parent_run_id:
            return ()
        until = None if is_open else run.ended + TEARDOWN_SECONDS
        during = Filter(session=run.session_id, since=run.started, until=until)
        return (finding for finding in self._records.findings(during) if not finding.trace_id)

    def call_content(self, finding: Finding) -> Content:
        """Return what is kept of the tool call that a finding names, with secrets masked."""
        if not (finding.trace_id and finding.span_id and finding.tool):
            return Content(None, None, None, None)
        spans, messages = self._read([bytes.fromhex(finding.trace_id)])
        span_id = bytes.fromhex(finding.span_id)
        if (span := spans.get(span_id)) and not span.shape.from_hook:
            return self._content.read(span, messages[span_id])
        contents = CallContents(self._reader, self._scanner)
        contents.add(spans.values(), messages)
        if finding.session_id and not contents.of(span_id, None).sent:
            later = self._records.runs(Filter(session=finding.session_id, since=finding.time))
            exported = (each for run in later for each in (run.trace_id, *run.call_traces))
            spans, messages = self._read(map(bytes.fromhex, exported))
            contents.add(spans.values(), messages)
            contents.add(*self._open_spans)
        return contents.of(span_id, finding.tool_call_id)

    @functools.cached_property
    def _open_spans(self) -> tuple[list[Span], dict[bytes, Any]]:
        spans, messages = self._read(self._records.open_traces()[-MAX_OPEN_TRACES:])
        return list(spans.values()), messages

    def _read(self, trace_ids: Iterable[bytes]) -> tuple[Spans, dict[bytes, Any]]:
        """Return the spans of some traces by their ids, both decoded and as they are stored."""
        encoded = [pair for pairs in self._encoded(trace_ids).values() for pair in pairs]
        messages = {message.span_id: message for _, message in encoded}
        return bounded(self._reader.read_encoded(encoded))[0], messages

    def _encoded(self, trace_ids: Iterable[bytes]) -> dict[bytes, list[tuple[Service, Any]]]:
        """Return the encoded spans of each trace. A batch that they share is read once."""
        wanted = set(trace_ids)
        found: defaultdict[bytes, list[tuple[Service, Any]]] = defaultdict(list)
        if not wanted:
            return found
        for payload in self._records.payloads(*wanted):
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
        for step in (steps[cycle.span_id] for cycle in cycles.all if cycle.shape.from_hook):
            if not any(each.kind == "model" for each in step.steps):
                step.not_seen = "its model request"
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
            label=_label(span),
            started=(span.end_ns if shape.bad_time == "start" else span.start_ns) / 1e9,
            seconds=span.seconds,
            failed=shape.failed,
            error_type=(shape.failure_class or shape.cause or None) if shape.failed else None,
            action=shape.action or ("terminated" if shape.terminated else None),
            tool=shape.tool or None,
            tool_call_id=span.text("call_id"),
            thread_id=span.text("thread_id"),
            not_seen=shape.not_seen or None,
            input_tokens=span.count("input"),
            output_tokens=span.count("output"),
        )
        if (message := messages.get(span.span_id)) is not None:
            content = self._content.read(span, message)
            step.sent, step.received, step.exception, step.stacktrace = content
        return step


def _is_from_hook(run: Run) -> bool:
    return run.dialect == OWN and bool(run.work_id)


def _with_lone_calls(
    run: Run, own: Group | None, groups: list[Group], loose: list[Span]
) -> Group | None:
    """Return a work item's spans with the calls of its session that lie in other traces."""
    elsewhere = loose + [span for group in groups if group is not own for span in group.members]
    calls = [span for span in elsewhere if run_rules.is_session_call(span)]
    calls = [call for call in calls if call.text("session_id") == run.session_id]
    if own:
        return replace(own, members=own.members + calls) if run.call_traces else own
    return Group(bytes.fromhex(run.run_id), None, calls) if calls else None


def _label(span: Span) -> str:
    shape = span.shape
    if shape.tool:
        return f"tool {shape.tool}"
    if shape.name == hook_spans.UNSEEN_REQUESTS:
        return "model requests that were not seen"
    return shape.name.removeprefix("agent.")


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
        or (span.shape.dialect == OWN and span.shape.role is not Role.LEASE)
        or (
            span.shape.failed
            and span.span_id not in passed_on
            and not span.shape.name.startswith(finding_spans.NAME)
        )
    ]


def _add_up_tokens(step: Step) -> None:
    """Give each step the tokens of its children, if they have any. Its own only repeat them."""
    for child in step.steps:
        _add_up_tokens(child)
    step.input_tokens = sum(child.input_tokens for child in step.steps) or step.input_tokens
    step.output_tokens = sum(child.output_tokens for child in step.steps) or step.output_tokens
