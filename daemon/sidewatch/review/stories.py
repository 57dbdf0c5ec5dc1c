"""One run as a tree of steps, read back from the spans in the journal."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from sidewatch.findings.records import Change, Finding
from sidewatch.journal.archive import Archive
from sidewatch.otlp.messages import SlimRequest, spans_of, to_value
from sidewatch.otlp.reader import Reader
from sidewatch.traces import runs
from sidewatch.traces.convention import Convention
from sidewatch.traces.open_traces import bounded
from sidewatch.traces.runs import Group, Run, Spans
from sidewatch.traces.spans import Role, Span

MAX_DEPTH = 30
MAX_OPEN_TRACES = 100
"""How many of the newest open traces are searched for a run that has not closed."""

Kind = Literal["run", "cycle", "model", "tool", "other"]
_KINDS: dict[Role, Kind] = {
    Role.RUN: "run",
    Role.CYCLE: "cycle",
    Role.MODEL: "model",
    Role.TOOL: "tool",
}
_CONTEXT = ("plan.context", "gen_ai.input.messages", "gen_ai.prompt", "plan.context_ref")
_RESPONSE = ("plan.response", "gen_ai.output.messages", "gen_ai.completion", "plan.response_ref")
_ARGUMENTS = ("gen_ai.tool.call.arguments",)
_RESULT = ("gen_ai.tool.call.result", "anthropic.tool_result.content")
_MAY_BE_CONTENT = re.compile(
    "|".join(map(re.escape, _CONTEXT + _RESPONSE + _ARGUMENTS + _RESULT)).encode()
).search


class Step(msgspec.Struct, kw_only=True, omit_defaults=True):
    """`exception`, `stacktrace`, `sent` and `received` may hold prompts or memory content."""

    span_id: str
    kind: Kind
    label: str
    started: float
    seconds: float
    failed: bool = False
    error_type: str | None = None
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
    """Its root has not come, but it has not been silent for long enough to be abandoned."""
    root: Step | None
    """None if the journal no longer has the spans."""
    findings: list[Finding]
    changes: list[Change]
    others: list[str] = []
    """Runs that the same name also matched."""

    def cycle(self, index: int | None) -> Step | None:
        steps = self.root.walk() if self.root and index is not None else ()
        found = [step for step in steps if step.kind == "cycle" and step.cycle_index == index]
        return found[-1] if found else None


class Stories:
    def __init__(self, archive: Archive, convention: Convention) -> None:
        self._archive, self._reader = archive, Reader(convention)

    def open_runs(self) -> Iterator[Run]:
        """Runs that are under way or settling, as they would be if they closed now."""
        journal = self._archive.spans
        newest = [trace_id for _, trace_id in sorted(journal.open_traces())[-MAX_OPEN_TRACES:]]
        found: dict[bytes, list[Span]] = {trace_id: [] for trace_id in newest}
        # Open traces share their batches, so each batch is read once for all of them.
        for batch_id in sorted({each for key in found for each in journal.batches_of(key)}):
            request = SlimRequest.FromString(journal.payload(batch_id) or b"")
            wanted = [span for span in spans_of(request) if span.trace_id in found]
            for span in self._reader.read_encoded(wanted):
                found[span.trace_id].append(span)
        for spans, _ in map(bounded, found.values()):
            for group in runs.group(spans)[0]:
                yield runs.summarize(group, group.cycles, spans, self._reader.convention)

    def tell(self, run: Run, is_open: bool = False) -> Story:
        trace_id = bytes.fromhex(run.trace_id)
        spans, messages = self._read(trace_id)
        groups = runs.group(spans)[0]
        own = next((group for group in groups if group.run_id.hex() == run.run_id), None)
        nested = [g for g in groups if g is not own]
        others = {s.span_id.hex() for g in nested for s in (*g.members, g.root) if s}
        return Story(
            run=run,
            is_open=is_open,
            root=_tree(run, own, nested, spans, messages) if own else None,
            findings=[
                f for f in self._archive.findings_in(run.trace_id) if f.span_id not in others
            ],
            changes=[c for c in self._archive.changes_in(run.trace_id) if c.span_id not in others],
        )

    def _read(self, trace_id: bytes) -> tuple[Spans, dict[bytes, Any]]:
        """A trace's spans, and by the same ids their messages, whose content is still encoded."""
        requests = map(SlimRequest.FromString, self._archive.spans.payloads(trace_id))
        encoded = [s for each in requests for s in spans_of(each) if s.trace_id == trace_id]
        return bounded(self._reader.read_encoded(encoded))[0], {s.span_id: s for s in encoded}


def _tree(
    run: Run, group: Group, nested: list[Group], spans: Spans, messages: dict[bytes, Any]
) -> Step:
    root = Step(span_id=run.run_id, kind="run", label="", started=run.started, seconds=0)
    if group.root:
        root = _step(group.root, messages)
    root.label, root.seconds = f"run {run.name}", max(0, run.ended - run.started)
    inside = {group.run_id, *(span.span_id for span in group.members)}
    inner_roots = [g.root for g in nested if g.root and g.root.parent_id in inside]
    shown = sorted(filter(_is_worth_showing, [*group.members, *inner_roots]), key=_start_order)
    steps = {span.span_id: _step(span, messages) for span in shown}
    for position, cycle in enumerate(group.cycles):
        step, index = steps[cycle.span_id], cycle.shape.cycle_index
        step.cycle_index = position if index is None else index
        step.label = f"cycle {step.cycle_index}"
    for span in shown:
        above = _ancestors(span, spans, group.run_id)
        parent = next((steps[key] for key in above if key in steps), root)
        (parent if len(above) < MAX_DEPTH else root).steps.append(steps[span.span_id])
    _add_up_tokens(root)
    return root


def _ancestors(span: Span, spans: Spans, top: bytes) -> list[bytes]:
    above: list[bytes] = []
    while span.parent_id != top and span.parent_id in spans and len(above) < MAX_DEPTH:
        above.append(span.parent_id)
        span = spans[span.parent_id]
    return above


def _is_worth_showing(span: Span) -> bool:
    return span.shape.role in _KINDS or span.shape.dialect == "agent" or span.shape.failed


def _start_order(span: Span) -> tuple[int, int]:
    return span.start_ns, span.end_ns


def _add_up_tokens(step: Step) -> None:
    """A plan that wraps a model call with usage of its own only repeats it."""
    for child in step.steps:
        _add_up_tokens(child)
    if step.steps and any(child.input_tokens or child.output_tokens for child in step.steps):
        step.input_tokens = sum(child.input_tokens for child in step.steps)
        step.output_tokens = sum(child.output_tokens for child in step.steps)


def _step(span: Span, messages: dict[bytes, Any]) -> Step:
    shape, kind = span.shape, _KINDS.get(span.shape.role, "other")
    label = f"tool {shape.tool}" if kind == "tool" else shape.name.removeprefix("agent.")
    step = Step(
        span_id=span.span_id.hex(),
        kind=kind,
        label=f"run {span.text('task_id') or shape.name}" if kind == "run" else label,
        started=span.start_ns / 1e9,
        seconds=span.seconds,
        failed=shape.failed,
        error_type=(shape.failure_class or None) if shape.failed else None,
        action=shape.action or ("terminated" if shape.terminated else None),
        tool=shape.tool or None,
    )
    if span.own:
        step.tool_call_id = span.text("call_id")
        step.input_tokens, step.output_tokens = span.count("input"), span.count("output")
    _add_content(step, messages[span.span_id])
    return step


def _add_content(step: Step, message: Any) -> None:
    if step.kind in ("model", "tool"):
        sent, received = (_CONTEXT, _RESPONSE) if step.kind == "model" else (_ARGUMENTS, _RESULT)
        # Most attributes are neither, and a search of their bytes costs far less than a parse.
        pairs = [*map(KeyValue.FromString, filter(_MAY_BE_CONTENT, message.attributes[:]))]
        if pairs:
            step.sent, step.received = _text(pairs, *sent), _text(pairs, *received)
    step.exception = (message.status.message or None) if step.failed else None
    for event in map(trace_pb2.Span.Event.FromString, message.events[:]):
        if event.name == "exception":
            pairs = event.attributes[:]
            parts = _text(pairs, "exception.type"), _text(pairs, "exception.message")
            step.exception = ": ".join(filter(None, parts)) or step.exception
            step.stacktrace = _text(pairs, "exception.stacktrace")


def _text(pairs: list[KeyValue], *keys: str) -> str | None:
    given = {item.key: item.value for item in pairs if item.key in keys}
    for key in keys:
        if key in given and (value := to_value(given[key])):
            return value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return None
