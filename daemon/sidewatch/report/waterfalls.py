"""One failed run as rows on a time axis. A long run keeps the rows that tell why it failed."""

import heapq
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from sidewatch.journal.queries import Filter, Records
from sidewatch.review import words
from sidewatch.review.narrowed import may_quote
from sidewatch.review.stories import Step, Story
from sidewatch.text import plural
from sidewatch.traces.failing_tools import agent_of, version_of
from sidewatch.traces.runs import Run

MAX_STEPS = 40
MAX_INDENT = 4
MIN_WIDTH = 0.6
FOLDED_SHARE = 0.2


class Row(NamedTuple):
    kind: str
    """A step's kind, or `folded` for several that share the row."""
    label: str
    depth: int
    x: float
    width: float
    seconds: float
    failed: bool
    note: str


class Excerpt(NamedTuple):
    title: str
    text: str


class Waterfall(NamedTuple):
    run: Run
    origin: dict[str, str | None]
    """Where it ran and what it was, by the names that the page gives these."""
    headline: str
    advice: str
    rows: list[Row]
    folded: int
    exception: str | None
    excerpts: list[Excerpt]


def draw(story: Story, records: Records, content: bool) -> Waterfall:
    origin, content = _origin(story.run, records), content and may_quote(records, story.run)
    root, headline, advice = story.root, words.headline(story), words.advice(story)
    if root is None:
        return Waterfall(story.run, origin, headline, advice, [], 0, None, [])
    trail = _trail(story, root)
    wrote = {change.span_id: f"changed {change.store}" for change in story.changes}
    rows = list(_rows(root, _choose(root, trail, wrote), wrote))
    folded = len(list(root.walk())) - sum(row.kind != "folded" for row in rows)
    thrower = next((step for step in reversed(trail) if step.exception), None)
    exception = thrower.exception if thrower and content else None
    excerpts = list(_excerpts(trail, thrower)) if content else []
    return Waterfall(story.run, origin, headline, advice, rows, folded, exception, excerpts)


def _origin(run: Run, records: Records) -> dict[str, str | None]:
    """Return a run's host, agent, version and stores. A store with no mount goes by its id."""
    mounts = list(records.mounts(Filter(session=run.session_id))) if run.session_id else []
    mounts = [mount for mount in mounts if mount.session_id == run.session_id]
    unnamed = set(run.store_ids) - {mount.store_id for mount in mounts}
    agent = agent_of(run)
    return {
        "host": run.host,
        "agent": None if agent == run.task_kind else agent,
        "version": version_of(run),
        "stores": ", ".join(sorted({mount.store for mount in mounts} | unnamed)),
    }


def _trail(story: Story, root: Step) -> list[Step]:
    """Return the steps from the run down to the one where it ended."""
    cycle = story.cycle(story.run.failed_cycle) or story.cycle(story.run.last_cycle)
    trail = [root, cycle] if cycle else [root]
    while steps := trail[-1].steps:
        # Outside a cycle, a failure that other steps follow is one that the run got over.
        failed = [step for step in (steps if trail[-1] is not root else steps[-1:]) if step.failed]
        if not failed:
            break
        trail.append(failed[-1])
    return trail


def _choose(root: Step, trail: list[Step], wrote: dict[str | None, str]) -> set[str]:
    steps = list(root.walk())
    if len(steps) <= MAX_STEPS:
        return {step.span_id for step in steps}
    parents = {child.span_id: step for step in steps for child in step.steps}
    by_worth = [
        *reversed(trail),
        *root.steps[:2],
        *root.steps[-4:],
        *(child for step in reversed(trail[1:]) for child in step.steps[-8:]),
        *[step for step in steps if step.span_id in wrote][-3:],
        *[step for step in steps if step.failed and not step.steps][-3:],
        *heapq.nlargest(1, (step for step in steps if not step.steps), key=lambda s: s.seconds),
    ]
    shown = {root.span_id}
    for step in by_worth:
        if len(shown) >= MAX_STEPS:
            break
        while step.span_id not in shown:
            shown.add(step.span_id)
            step = parents[step.span_id]
    return shown


class _Axis:
    """Time as percent of the lane. Folded stretches shrink, or a long run's steps would be dots."""

    def __init__(self, root: Step, folds: list[list[Step]]) -> None:
        self._start, end = _extent(list(root.walk()))  # A child may outlast its parent.
        self._stretches: list[tuple[float, float]] = []
        reached = self._start
        for first, last in sorted(map(_extent, folds)):
            if last > reached:
                self._stretches.append((max(first, reached), last))
                reached = last
        folded = sum(last - first for first, last in self._stretches)
        rest = end - self._start - folded
        room = rest * FOLDED_SHARE / (1 - FOLDED_SHARE)
        self._cut = 1 - room / folded if 0 < room < folded else 0
        self._length = rest + folded * (1 - self._cut)

    def percent(self, when: float) -> float:
        folded = sum(max(0, min(when, last) - first) for first, last in self._stretches)
        passed = when - self._start - folded * self._cut
        return passed * 100 / self._length if self._length > 0 else 0


def _rows(root: Step, shown: set[str], wrote: dict[str | None, str]) -> Iterator[Row]:
    groups = list(_groups(root, shown, 0))
    axis = _Axis(root, [steps for _, steps in groups if len(steps) > 1])
    for depth, steps in groups:
        step, errors = steps[0], sum(map(_errors, steps))
        if len(steps) > 1:
            kind, label, failed = "folded", f"{len(steps):,} steps", False
            if all(each.kind == "cycle" for each in steps):
                label = f"cycles {step.cycle_index} to {steps[-1].cycle_index}"
            note = plural(errors, "error") if errors else ""
        else:
            kind, label, failed = step.kind, "run" if step is root else step.label, step.failed
            failure = (step.error_type or "failed") if failed else None
            note = ", ".join(filter(None, (failure, wrote.get(step.span_id))))
        start, end = _extent(steps)
        width = min(100, max(MIN_WIDTH, axis.percent(end) - axis.percent(start)))
        x = min(axis.percent(start), 100 - width)
        yield Row(kind, label, min(depth, MAX_INDENT), x, width, end - start, failed, note)


def _groups(step: Step, shown: set[str], depth: int) -> Iterator[tuple[int, list[Step]]]:
    """The depth and the steps of each row. Neighbours that are not shown share one."""
    yield depth, [step]
    if not any(child.span_id in shown for child in step.steps):
        return
    for is_shown, children in groupby(step.steps, lambda child: child.span_id in shown):
        if is_shown:
            for child in children:
                yield from _groups(child, shown, depth + 1)
        else:
            yield depth + 1, list(children)


def _extent(steps: list[Step]) -> tuple[float, float]:
    return min(s.started for s in steps), max(s.started + max(0, s.seconds) for s in steps)


def _errors(step: Step) -> int:
    """Count the failures in a step. One that failed because its child did is not one more."""
    return sum(map(_errors, step.steps)) or int(step.failed)


def _excerpts(trail: list[Step], thrower: Step | None) -> Iterator[Excerpt]:
    scope = next((step for step in trail if step.kind == "cycle"), trail[0])
    models = [s for s in scope.walk() if s.kind == "model" and (s.sent or s.received)]
    texts = {"Stack trace": thrower.stacktrace if thrower else None}
    for tool in [step for step in trail if step.kind == "tool"][-1:]:
        texts |= {f"Arguments of {tool.tool}": tool.sent, f"Result of {tool.tool}": tool.received}
    for model in models[-1:]:
        texts |= {"Last context sent": model.sent, "Last raw response": model.received}
    return (Excerpt(title, text) for title, text in texts.items() if text)
