"""`sidewatch runs`: list runs."""

import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import click
import msgspec

from sidewatch.cli import options, output
from sidewatch.config.settings import Settings
from sidewatch.journal.queries import RUN_NAMES, Filter, Records
from sidewatch.review import words
from sidewatch.review.stories import MAX_OPEN_TRACES, Step, Stories
from sidewatch.text import plural
from sidewatch.traces.runs import Run

_OF_CLOSED_RUNS = {"status": "--status", "failure_class": "--class", "until": "--until"}


@click.command()
@options.filters
@click.option("--running", is_flag=True, help="List those that are going on now.")
@click.option("--cycle", type=click.IntRange(0), metavar="N", help="Show what cycle N did in each.")
@options.limit
@options.as_json
@options.records
def runs(
    settings: Settings,
    records: Records,
    running: bool,
    cycle: int | None,
    limit: int,
    as_json: bool,
    **given: Any,
) -> None:
    """List the runs that have ended, or are running."""
    stories, wanted = Stories(records, settings), Filter(**given)
    if running and (flags := [flag for name, flag in _OF_CLOSED_RUNS.items() if given[name]]):
        raise click.UsageError(f"{flags[0]} is for runs that have ended, not for --running")
    matching = _running(stories, records, wanted) if running else records.runs(wanted)
    if cycle is not None:
        steps = output.latest(_cycles(matching, cycle, stories), limit, "runs")
        _print_cycles(steps, as_json, running)
        found = [run for run, _ in steps]
    elif (found := output.latest(matching, limit, "runs")) and as_json:
        for run in found:
            output.record(_record(run, running))
    elif found:
        with_hosts = records.is_fleet or len({run.host for run in found} - {None}) > 1
        (_print_running if running else _print_runs)(found, with_hosts)
    if not found:
        output.note(
            "No run is known to be going on." if running else _why_none(records, settings, cycle)
        )
    still_open = len(records.open_traces())
    if running and still_open > MAX_OPEN_TRACES:
        output.note(f"Only the newest {MAX_OPEN_TRACES:,} of {still_open:,} open traces were read.")
    elif not running and still_open:
        output.note(f"Not listed: {plural(still_open, 'trace')} still open; see --running.")


def _running(stories: Stories, records: Records, wanted: Filter) -> Iterator[Run]:
    going = [run for run, is_going in stories.open_runs() if is_going and _fits(run, wanted)]
    if wanted.rule or wanted.store:
        flagged = {
            f.trace_id for f in records.findings(Filter(rule=wanted.rule, store=wanted.store))
        }
        since = min((run.started for run in going), default=time.time())
        mounts = [] if wanted.rule else records.mounts(Filter(store=wanted.store, since=since))
        sessions = {mount.session_id for mount in mounts} - {None}
        going = [
            run
            for run in going
            if flagged & {run.trace_id, *run.call_traces}
            or run.session_id in sessions
            or (not wanted.rule and wanted.store in run.store_ids)
        ]
    return iter(sorted(going, key=lambda run: -run.started))


def _fits(run: Run, wanted: Filter) -> bool:
    """Whether an open run matches a filter, by the tests that the records apply to closed ones."""
    names = [(getattr(wanted, name), [getattr(run, name)]) for name in RUN_NAMES]
    names += [(wanted.model, list(run.models)), (wanted.tool, list(run.tools))]
    names += [(wanted.session and f"{wanted.session}*", [run.session_id])]
    return run.ended >= (wanted.since or 0) and all(
        any(value and fnmatchcase(value.lower(), glob.lower()) for value in values)
        for glob, values in names
        if glob
    )


def _record(run: Run, running: bool) -> dict[str, Any]:
    """Return a run's fields for JSON. If it is running, `ended` is when it was last heard of."""
    fields: dict[str, Any] = msgspec.to_builtins(run)
    return fields | {"status": "running"} if running else fields


def _cycles(runs: Iterator[Run], index: int, stories: Stories) -> Iterator[tuple[Run, Step]]:
    for run in runs:
        if max(run.cycles - 1, run.last_cycle or -1) >= index and (
            step := stories.tell(run).cycle(index)
        ):
            yield run, step


def _label(run: Run) -> str:
    return run.trace_id[:12] if run.name == run.trace_id else run.name


def _print_runs(runs: list[Run], with_hosts: bool) -> None:
    heads = "ENDED", "HOST", "RUN", "KIND", "STATUS", "CLASS", "CYCLES", "TOOK", "COST"
    rows = [
        (
            words.moment(run.ended),
            run.host if with_hosts else None,
            _label(run),
            run.task_kind,
            run.status,
            run.failure_class and f"{run.failure_class} ({run.disposition})",
            run.cycles or None,
            "?" if run.bad_time else words.duration(max(0, run.ended - run.started)),
            words.cost(run),
            _where(run),
            run.trace_id[:12],
        )
        for run in runs
    ]
    output.table((*heads, "WHERE", "TRACE"), rows)


def _print_running(runs: list[Run], with_hosts: bool) -> None:
    heads = "STARTED", "HOST", "RUN", "SERVICE", "STATUS", "CYCLES", "CALLS", "SILENT FOR", "COST"
    rows = [
        (
            words.moment(run.started),
            run.host if with_hosts else None,
            _label(run),
            run.service,
            "running",
            run.cycles or None,
            run.tool_calls or None,
            words.duration(max(0, time.time() - run.ended)),
            words.cost(run),
            run.trace_id[:12],
        )
        for run in runs
    ]
    output.table((*heads, "TRACE"), rows)


def _where(run: Run) -> str:
    places = [None if run.failed_cycle is None else f"cycle {run.failed_cycle}", run.failed_tool]
    if run.status == "abandoned" and run.last_cycle is not None:
        places = [f"after cycle {run.last_cycle}"]
    places += [f"looped in {tool}" for tool in run.loops]
    places += [run.parent_run_id and f"under run {run.parent_run_id}"]
    return ", ".join(filter(None, places))


def _print_cycles(found: list[tuple[Run, Step]], as_json: bool, running: bool) -> None:
    rows = []
    for run, step in found:
        if as_json:
            output.record(_record(run, running) | {"cycle": step})
            continue
        calls = [each for each in step.walk() if each.tool]
        tools = ", ".join(f"{call.tool}{' (failed)' * call.failed}" for call in calls)
        failed = step.failed or run.failed_cycle == step.cycle_index
        rows.append(
            (
                words.moment(step.started),
                run.name,
                "running" if running else run.status,
                "failed" if failed else "ok",
                step.action,
                tools,
                words.duration(step.seconds),
                words.tokens(step.input_tokens, step.output_tokens),
            )
        )
    if rows:
        output.table(
            ("STARTED", "RUN", "STATUS", "CYCLE", "ACTION", "TOOLS", "TOOK", "TOKENS"), rows
        )


def _why_none(records: Records, settings: Settings, cycle: int | None) -> str:
    if (newest := next(records.runs(Filter()), None)) is None:
        if records.is_fleet or not records.hosts():
            return f"No run in {records.place} has closed."
        return (
            f"No run has closed yet. One closes {settings.runs.settle_seconds:g} s after it ends."
            " A worker under `wrap` or the Python hook gives runs by itself; other agents send"
            f" spans to {settings.otlp.grpc or settings.otlp.http}."
        )
    having = "" if cycle is None else f" and has a cycle {cycle}"
    return (
        f"No run matches{having}. Try fewer filters; the latest ended {words.moment(newest.ended)}."
    )
