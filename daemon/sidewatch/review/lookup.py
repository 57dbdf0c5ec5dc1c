"""Find the run or the finding that a user named."""

from operator import attrgetter

from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Finding
from sidewatch.journal.archive import Archive
from sidewatch.journal.queries import MIN_TRACE_PREFIX, Records
from sidewatch.review.stories import Stories, Story
from sidewatch.traces import convention
from sidewatch.traces.runs import Run


def story(settings: Settings, name: str | None) -> Story | None:
    """With no name, that of the latest failure."""
    archive = Archive(settings.state_dir)
    stories = Stories(archive, convention.load(settings.conventions))
    closed = (
        archive.runs_named(name) if name else [*filter(None, [next(archive.failed_runs(), None)])]
    )
    known = {run.run_id for run in closed}
    unclosed = [run for run in stories.open_runs() if run.run_id not in known and _is(run, name)]
    runs = sorted(closed + unclosed, key=attrgetter("ended"), reverse=True)
    if name and not runs:
        raise SidewatchError(
            f"the journal has no run called {name}; `sidewatch runs` lists them. Of a trace id,"
            f" give {MIN_TRACE_PREFIX} characters or more"
        )
    if not runs:
        return None
    # Of the runs in one trace, the failed one is what was asked about.
    same_trace = [run for run in runs if run.trace_id == runs[0].trace_id]
    run = next((run for run in same_trace if run.status == "failure"), runs[0])
    told = stories.tell(run, is_open=run in unclosed and run.status == "abandoned")
    if name and (others := [other for other in runs if other is not run]):
        told.others = [o.name if o.trace_id == run.trace_id else o.trace_id for o in others]
    return told


def finding(records: Records, id_start: str) -> Finding:
    found = records.findings_named(id_start)
    if not found:
        raise SidewatchError(
            f"{records.place} has no finding {id_start}; `sidewatch findings` lists them"
        )
    if len(found) > 1:
        raise SidewatchError(f"{len(found)} findings start with {id_start}; give more of the id")
    return found[0]


def _is(run: Run, name: str | None) -> bool:
    if not name:
        return run.status == "failure"
    by_trace = len(name) >= MIN_TRACE_PREFIX and run.trace_id.startswith(name.lower())
    return by_trace or name in (run.task_id, run.session_id)
