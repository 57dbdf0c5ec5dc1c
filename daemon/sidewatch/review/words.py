"""The sentences and figures that the commands and the report have in common."""

from datetime import datetime

from sidewatch.findings.records import Linkable, LinkedCall
from sidewatch.review.stories import Story
from sidewatch.text import first_few, plural, shorten
from sidewatch.traces import endings
from sidewatch.traces.failing_tools import FailingTool
from sidewatch.traces.runs import Run

NO_PRICE = "no price"
MAX_ERROR = 200
WHAT_TO_DO = {
    "retry": "Running it again may well succeed.",
    "user": "Tell the user: running it again unchanged will not help.",
    "bug": "This needs a fix in the agent or its tools.",
}


def headline(story: Story) -> str:
    loops = ", ".join(story.run.loops)
    return _ending(story) + (f". It looped in {loops}" if loops else "")


def _ending(story: Story) -> str:
    run = story.run
    after = "" if run.last_cycle is None else f" after cycle {run.last_cycle}"
    if story.is_open:
        return f"Run {run.name} has not ended yet{after.replace(' after', ', and has finished')}"
    if run.status == "abandoned":
        return f"Run {run.name} was abandoned{after}: it went silent and never ended"
    if run.status != "failure" and endings.is_waiting(run.stop_reason or ""):
        return (
            f"Run {run.name} stopped{after} to wait for a person or its caller: {run.stop_reason}"
        )
    if run.status == "success":
        return f"Run {run.name} succeeded" + (
            f" in {plural(run.cycles, 'cycle')}" if run.cycles else ""
        )
    if run.status == "unknown":
        is_work_item = run.dialect == "anthropic" or run.work_id
        why = "is not visible from the worker" if is_work_item else "was not recorded"
        return f"Run {run.name} ended, but its outcome {why}"
    cause = f"{run.failure_class} ({run.disposition})"
    if run.failure_class == "cycle_budget_exceeded":
        return f"Run {run.name} failed{after}, having used all its cycles: {cause}"
    if run.failure_class == "budget_reached":
        spent = "" if run.cost_usd is None else f", having cost {dollars(run.cost_usd)}"
        return f"Run {run.name} ended on its budget{after}{spent}: {cause}"
    places = [] if run.failed_cycle is None else [f"in cycle {run.failed_cycle}"]
    scope = story.cycle(run.failed_cycle) or story.root
    if run.failed_tool:
        places.append(f"in tool {run.failed_tool}")
    elif scope and any(step.kind == "model" and step.failed for step in scope.steps[-1:]):
        places.append("in the model call")
    return f"Run {run.name} failed {', '.join(places)}".rstrip() + f": {cause}"


def advice(story: Story) -> str:
    run = story.run
    if run.status == "abandoned" and not story.is_open:
        return "Look for a crash or a kill of the worker."
    if (
        run.status == "unknown"
        and run.dialect == "anthropic"
        and not (story.is_open or run.stop_reason)
    ):
        return "With the Python hook or `sidewatch wrap`, sidewatch sees how a session ends."
    if run.failure_class == "result_refused":
        return "The API refused the tool's result, so the session still waits for one."
    if run.failure_class == "unclassified" and run.cause and run.dialect != "agent":
        return f"No failure class is known for {run.cause}, so it counts as a bug."
    if run.failure_class == "unclassified":
        return "It named no failure class, so it counts as a bug."
    if run.failure_class == "mount_failed":
        return "The fault is the host's. Running it there will fail until the folder is mended."
    return WHAT_TO_DO.get(run.disposition or "", "")


def failing_tool(tool: FailingTool) -> tuple[str, str]:
    """Return which tool fails in which version, and how."""
    places = [f"version {tool.agent_version}" if tool.agent_version else "", tool.agent]
    place = " of ".join(filter(None, places))
    title = f"The tool {tool.tool} is failing" + (f" in {place}" if place else "")
    detail = f"{tool.failed:,} of {tool.calls:,} calls have failed since {moment(tool.since)}"
    if tool.error_text:
        text = shorten(" ".join(tool.error_text.split()), MAX_ERROR)
        return title, f'{detail}, most often with "{text}".'
    return title, detail + (f", most often with {tool.error_type}." if tool.error_type else ".")


def doer(record: Linkable, most: int = 10) -> str:
    """The tool call behind a change, or the candidates where that is not certain."""
    if record.link == "tool_call":
        return _call(record)
    calls = first_few([_call(candidate) for candidate in record.candidates], most)
    if record.link == "overlap":
        return f"one of the calls that ran at that moment: {calls}"
    return f"no call was running; perhaps a background job of: {calls}" if calls else ""


def _call(call: LinkedCall | Linkable) -> str:
    cycle = "" if call.cycle_index is None else f" in cycle {call.cycle_index}"
    return f"{call.tool} {call.tool_call_id or call.span_id}{cycle}"


def moment(when: float) -> str:
    """Format a time in the local time zone, with that zone's name."""
    if not when:
        return "unknown"
    return datetime.fromtimestamp(when).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def full_in(days: float) -> str:
    """Say when a store will be full."""
    if days < 1:
        return "full within a day" if days else "full now"
    return f"full in about {plural(round(days), 'day')}"


def size(count: float) -> str:
    """Format bytes in powers of 1,024, in which the limit of a memory is 100 KiB."""
    if count < 1024:
        return f"{count:.0f} B"
    return f"{count / 1024:.1f} KiB" if count < 1024**2 else f"{count / 1024**2:,.1f} MiB"


def dollars(amount: float) -> str:
    if 0 < amount < 0.0001:
        return "under $0.0001"
    return (
        f"${amount:.4f}" if 0 < amount < 0.1 and round(amount, 2) != amount else f"${amount:,.2f}"
    )


def cost(run: Run) -> str:
    """Format a run's cost. The text is empty if the run told no tokens."""
    if run.cost_usd is not None:
        return dollars(run.cost_usd)
    if priced := sum(usage.cost_usd or 0 for usage in run.usage.values()):
        return f"over {dollars(priced)}"
    return NO_PRICE if run.unpriced_models else ""


def tokens(input_tokens: int, output_tokens: int) -> str:
    return f"{input_tokens:,} in, {output_tokens:,} out" if input_tokens or output_tokens else ""
