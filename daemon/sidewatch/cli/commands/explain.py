"""`sidewatch explain`: print the story of one run."""

from collections import defaultdict
from collections.abc import Iterator

import click
import msgspec

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Change, Finding
from sidewatch.journal.queries import Records
from sidewatch.review import lookup, words
from sidewatch.review.stories import NO_ARGUMENTS, Step, Story
from sidewatch.text import plural, shorten
from sidewatch.traces.shapes import UNKNOWN

FIRST_STEPS, LAST_STEPS = 5, 25
MAX_FINDINGS = 20
MAX_TEXT, MAX_ARGUMENTS = 1500, 300
LABEL_WIDTH = 44

Notes = dict[str | None, list[str]]


@click.command()
@click.argument("name", metavar="[RUN]", required=False)
@click.option("--cycle", type=click.IntRange(0), metavar="N", help="Show only this cycle, in full.")
@options.as_json
@options.records
def explain(
    settings: Settings, records: Records, name: str | None, cycle: int | None, as_json: bool
) -> None:
    """Say where and why a run failed.

    RUN is a task id, a session id, or the start of a trace id or run id. The default is the latest
    failure.
    """
    story = lookup.story(settings, name, records)
    if story is None:
        output.note(f"No run in {records.place} has failed. `sidewatch runs` lists the others.")
        return
    if cycle is not None:
        if not (step := story.cycle(cycle)):
            has = f"its last is cycle {story.run.last_cycle}" if story.run.cycles else "it has none"
            raise SidewatchError(
                f"{records.place} has no cycle {cycle} of run {story.run.name}; {has}"
            )
        inside = {each.span_id for each in step.walk()}
        story.findings = [finding for finding in story.findings if finding.span_id in inside]
    if as_json:
        whole = msgspec.to_builtins(story.run) | {"summary": words.headline(story)}
        tree = story.root if cycle is None else story.cycle(cycle)
        output.record(whole | {"open": story.is_open, "tree": tree, "findings": story.findings})
    else:
        show(story, cycle)


def show(story: Story, cycle: int | None = None) -> None:
    run = story.run
    output.line(words.headline(story), bold=True)
    if advice := words.advice(story):
        output.line(advice)
    output.line()
    output.fields(_facts(story))
    output.line()
    top = story.root if cycle is None else story.cycle(cycle)
    if top is None:
        hook_only = run.dialect == "anthropic" and not run.tool_calls  # From journal format 2.
        output.line("It has no spans." if hook_only else "Its spans are no longer in the journal.")
    else:
        for text, color in _tree(top, _notes(story), "", "", whole=cycle is not None):
            output.line(text, fg=color)
        _details(story, top, whole=cycle is not None)
    if story.findings:
        output.line()
        output.line("Findings", bold=True)
        for finding in sorted(story.findings, key=lambda f: (f.severity, f.time))[:MAX_FINDINGS]:
            output.line(f"  {finding.id}  {finding.rule}: {finding.message}")
        if (more := len(story.findings) - MAX_FINDINGS) > 0:
            output.line(f"  and {more:,} more; --json has them all")
    if story.others:
        output.line()
        listed = ", ".join(story.others[:3]) + ", …" * (len(story.others) > 3)
        output.line(f"{plural(len(story.others), 'other run')} also matched: {listed}")


def _facts(story: Story) -> dict[str, object]:
    run, cost = story.run, words.cost(story.run)
    if unpriced := ", ".join(run.unpriced_models):
        amount = "unknown" if cost == words.NO_PRICE else cost
        why = f"no price for {unpriced}. Set one under [prices] in a convention file"
        cost = f"{amount}: {'its spans name no model' if unpriced == UNKNOWN else why}"
    return {
        "started": words.moment(run.started),
        "host": run.host,
        "service": " ".join(filter(None, (run.service, run.service_version))),
        "agent": " ".join(filter(None, (run.agent, run.agent_version))),
        "kind": run.task_kind,
        "session": run.session_id if run.session_id != run.name else None,
        "part of": run.parent_run_id and f"run {run.parent_run_id}",
        "cause": run.cause if run.cause != run.failure_class else None,
        "models": ", ".join(run.models),
        "tokens": words.tokens(run.input_tokens, run.output_tokens),
        "cost": cost,
        "trace": run.trace_id if story.root or run.dialect != "anthropic" else None,
    }


def _notes(story: Story) -> Notes:
    """What each tool call did to a store. Its findings come first, as a long list is cut."""
    notes: Notes = defaultdict(list)
    told = {finding.change_id for finding in story.findings}
    records: list[Finding | Change] = [
        change for change in story.changes if not {change.id, change.finding_id or ""} & told
    ]
    records += [finding for finding in story.findings if finding.store]
    for record in reversed(records):
        what = f"{record.rule} {record.id}" if isinstance(record, Finding) else record.operation
        text = f"{what}: {record.path} in {record.store}"
        if record.link == "tool_call":
            notes[record.span_id].append(text)
        for call in record.candidates:
            why = "other calls ran too" if record.link == "overlap" else "by a background job"
            notes[call.span_id].append(f"perhaps ({why}) {text}")
    return notes


def _tree(
    step: Step, notes: Notes, lead: str, indent: str, whole: bool
) -> Iterator[tuple[str, str | None]]:
    facts = (
        words.tokens(step.input_tokens, step.output_tokens),
        step.action if step.action != "tool_call" else None,
        step.tool_call_id,
        step.run_id,
        step.thread_id and f"by sub-agent {step.thread_id}",
        step.not_seen and f"not seen: {step.not_seen}",
        f"FAILED {step.error_type or ''}".strip() if step.failed else None,
    )
    label, took = lead + shorten(step.label, 80), words.duration(step.seconds)
    text = f"{label:{LABEL_WIDTH}} {took:>8}  {'  '.join(filter(None, facts))}"
    yield text.rstrip(), "red" if step.failed else None
    said = notes.get(step.span_id, [])
    for note in [*said[:5], *[f"and {len(said) - 5:,} more"] * (len(said) > 5)]:
        yield f"{indent}{'│' if step.steps else ' '} ! {note}", "yellow"
    is_failed_call = step.kind == "tool" and step.failed
    if (said and step.kind == "tool") or (is_failed_call and step.sent):
        arguments = shorten(step.sent, MAX_ARGUMENTS) if step.sent else NO_ARGUMENTS
        yield f"{indent}{'│' if step.steps else ' '}   arguments: {arguments}", None
    if is_failed_call and step.exception:
        yield f"{indent}{'│' if step.steps else ' '}   error: {_one_line(step.exception)}", None
    skipped = 0
    failing = [child for child in step.steps if any(each.failed for each in child.walk())]
    first_failing = {child.span_id for child in failing[:FIRST_STEPS]}
    for position, child in enumerate(step.steps):
        in_middle = FIRST_STEPS <= position < len(step.steps) - LAST_STEPS
        in_middle = in_middle and child.span_id not in first_failing
        if in_middle and not (whole or (notes and any(s.span_id in notes for s in child.walk()))):
            skipped += 1
            continue
        if skipped:
            yield f"{indent}├─ … {skipped:,} more; --cycle N or --json shows them", None
            skipped = 0
        first, rest = ("└─ ", "   ") if child is step.steps[-1] else ("├─ ", "│  ")
        yield from _tree(child, notes, indent + first, indent + rest, whole)


def _one_line(error: str) -> str:
    """Return an error's start and its end, which is where a command's output says what failed."""
    text = " ".join(error.split())
    if len(text) <= MAX_ARGUMENTS:
        return text
    return f"{text[: MAX_ARGUMENTS // 3]} … {text[-MAX_ARGUMENTS * 2 // 3 :]}"


def _details(story: Story, top: Step, whole: bool) -> None:
    run = story.run
    if not (whole or run.status in ("failure", "abandoned")):
        return
    index = run.last_cycle if run.failed_cycle is None else run.failed_cycle
    scope = top if whole else story.cycle(index) or top
    # The deepest one, since each level above records the same exception as it passes.
    raised = [step for step in (top, *scope.walk()) if step.exception and (whole or step.failed)]
    models = [
        step for step in scope.walk() if step.kind == "model" and (step.sent or step.received)
    ]
    tools = [step for step in scope.walk() if step.kind == "tool" and (whole or step.failed)]
    where = "" if scope.cycle_index is None else f" in cycle {scope.cycle_index}"
    blocks = [(f"Exception in {s.label}", _exception(s)) for s in raised[-1:]]
    for step in models if whole else models[-1:]:
        blocks += [(f"Context sent{where}", step.sent), (f"Raw response{where}", step.received)]
    for step in tools if whole else tools[-1:]:
        blocks += [
            (f"Input of {step.label}", step.sent),
            (f"Result of {step.label}", step.received),
        ]
    for title, text in blocks:
        if text:
            _block(title, text, whole)


def _exception(step: Step) -> str | None:
    if step.stacktrace and step.exception and step.exception in step.stacktrace:
        return step.stacktrace
    return "\n".join(filter(None, (step.exception, step.stacktrace)))


def _block(title: str, text: str, whole: bool) -> None:
    if not whole and len(text) > MAX_TEXT:
        cut = f"\n[… {len(text) - MAX_TEXT:,} characters; --cycle N or --json shows them …]\n"
        text = text[: MAX_TEXT // 3] + cut + text[-MAX_TEXT * 2 // 3 :]
    output.line()
    output.line(title, bold=True)
    for each in text.rstrip().replace("\r\n", "\n").split("\n"):
        output.line(f"  {each}".rstrip())
