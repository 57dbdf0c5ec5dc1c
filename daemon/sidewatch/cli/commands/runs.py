from collections.abc import Iterator
from typing import Any

import click
import msgspec

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.journal.archive import Archive, Filter
from sidewatch.review import words
from sidewatch.review.stories import Step, Stories
from sidewatch.text import plural
from sidewatch.traces import convention
from sidewatch.traces.runs import Run


@click.command()
@options.filters
@click.option("--cycle", type=click.IntRange(0), metavar="N", help="Show what cycle N did in each.")
@options.limit
@options.as_json
@options.settings
def runs(settings: Settings, cycle: int | None, limit: int, as_json: bool, **wanted: Any) -> None:
    """List the runs that have closed."""
    archive = Archive(settings.state_dir)
    matching = archive.runs(Filter(**wanted))
    if cycle is None:
        found = output.latest(matching, limit, "runs")
        (_print_records if as_json else _print_runs)(found)
    else:
        stories = Stories(archive, convention.load(settings.conventions))
        steps = output.latest(_cycles(matching, cycle, stories), limit, "runs")
        _print_cycles(steps, as_json)
        found = [run for run, _ in steps]
    if not found:
        output.note(_why_none(archive, settings, cycle))
    if still_open := len(archive.spans.open_traces()):
        output.note(f"Not listed: {plural(still_open, 'trace')} still open.")


def _cycles(runs: Iterator[Run], index: int, stories: Stories) -> Iterator[tuple[Run, Step]]:
    for run in runs:
        if max(run.cycles - 1, run.last_cycle or -1) >= index and (
            step := stories.tell(run).cycle(index)
        ):
            yield run, step


def _print_records(runs: list[Run]) -> None:
    for run in runs:
        output.record(run)


def _print_runs(runs: list[Run]) -> None:
    heads = "ENDED", "RUN", "KIND", "STATUS", "CLASS", "CYCLES", "TOOK", "WHERE", "TRACE"
    rows = [
        (
            words.moment(run.ended),
            run.task_id or run.session_id or run.trace_id[:12],
            run.task_kind,
            run.status,
            run.failure_class and f"{run.failure_class} ({run.disposition})",
            run.cycles or None,
            words.duration(max(0, run.ended - run.started)),
            _where(run),
            run.trace_id[:12],
        )
        for run in runs
    ]
    if rows:
        output.table(heads, rows)


def _where(run: Run) -> str:
    if run.status == "abandoned" and run.last_cycle is not None:
        return f"after cycle {run.last_cycle}"
    cycle = None if run.failed_cycle is None else f"cycle {run.failed_cycle}"
    return ", ".join(filter(None, (cycle, run.failed_tool)))


def _print_cycles(found: list[tuple[Run, Step]], as_json: bool) -> None:
    rows = []
    for run, step in found:
        if as_json:
            output.record(msgspec.to_builtins(run) | {"cycle": step})
            continue
        calls = [each for each in step.walk() if each.tool]
        tools = ", ".join(f"{call.tool}{' (failed)' * call.failed}" for call in calls)
        failed = step.failed or run.failed_cycle == step.cycle_index
        outcome, took = "failed" if failed else "ok", words.duration(step.seconds)
        tokens = words.tokens(step.input_tokens, step.output_tokens)
        rows.append(
            (
                words.moment(step.started),
                run.name,
                run.status,
                outcome,
                step.action,
                tools,
                took,
                tokens,
            )
        )
    if rows:
        output.table(
            ("STARTED", "RUN", "STATUS", "CYCLE", "ACTION", "TOOLS", "TOOK", "TOKENS"), rows
        )


def _why_none(archive: Archive, settings: Settings, cycle: int | None) -> str:
    if (newest := next(archive.runs(Filter()), None)) is None:
        return (
            f"No run has closed yet. Send spans to {settings.otlp.grpc or settings.otlp.http};"
            f" a run closes {settings.runs.settle_seconds:g} s after its root span arrives."
        )
    having = "" if cycle is None else f" and has a cycle {cycle}"
    return (
        f"No run matches{having}. Try fewer filters; the latest ended {words.moment(newest.ended)}."
    )
