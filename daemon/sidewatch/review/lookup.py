"""Find the run or the finding that a user named."""

from itertools import islice
from operator import attrgetter

from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Finding
from sidewatch.journal.archive import Archive
from sidewatch.journal.queries import MIN_TRACE_PREFIX, Filter, Records
from sidewatch.review.stories import Stories, Story
from sidewatch.traces.runs import Run


def story(settings: Settings, name: str | None, records: Records | None = None) -> Story | None:
    """Return the story of the named run, or with no name that of the latest failure.

    The records are this host's unless others are given.
    """
    records = records or Archive(settings.state_dir)
    stories = Stories(records, settings)
    closed = records.runs_named(name) if name else list(islice(records.failed_runs(), 1))
    known = {run.run_id for run in closed}

    def matching(every: bool) -> list[tuple[Run, bool]]:
        found = stories.open_runs(every)
        return [(run, going) for run, going in found if run.run_id not in known and _is(run, name)]

    unclosed = matching(every=False)
    if name and not (closed or unclosed):  # Reading every open trace is slow, so it comes last.
        unclosed = matching(every=True)
    runs = sorted(closed + [run for run, _ in unclosed], key=attrgetter("ended"), reverse=True)
    if name and not runs:
        raise SidewatchError(
            f"{records.place} has no run called {name}; `sidewatch runs` lists them. Of a trace id"
            f" or a run id, give {MIN_TRACE_PREFIX} characters or more"
        )
    if not runs:
        return None
    # Of the runs in one trace, the failed one is what was asked about.
    same_trace = [run for run in runs if run.trace_id == runs[0].trace_id]
    run = min(same_trace, key=lambda run: (run.status != "failure", bool(run.parent_run_id)))
    told = stories.tell(run, is_open=(run, True) in unclosed)
    if name and run.session_id and run.session_id.startswith(name) and name != run.task_id:
        # The session was asked about, and its findings may lie in any of its work items.
        of_session = records.findings(Filter(session=run.session_id))
        told.findings = list({each.id: each for each in (*told.findings, *of_session)}.values())
    if name and (others := [other for other in runs if other is not run]):
        told.others = [_told_apart(other, run, name) for other in others]
    return told


def _told_apart(other: Run, run: Run, asked: str) -> str:
    if other.trace_id != run.trace_id:
        return other.trace_id
    return other.run_id if other.name in (run.name, asked) else other.name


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
        return run.status == "failure" and run.ended > 0
    starts = (run.trace_id, run.run_id) if len(name) >= MIN_TRACE_PREFIX else ()
    by_id = any(each.startswith(name.lower()) for each in starts)
    return by_id or name in (run.task_id, run.session_id, run.work_id)
