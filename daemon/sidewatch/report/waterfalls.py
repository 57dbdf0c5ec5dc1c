"""One failed run as rows on a time axis. A long run keeps the rows that tell why it failed."""

import heapq
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from sidewatch.review import words
from sidewatch.review.stories import Step, Story
from sidewatch.text import plural
from sidewatch.traces.runs import Run

MAX_STEPS = 40
MAX_INDENT = 4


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
    headline: str
    advice: str
    rows: list[Row]
    folded: int
    exception: str | None
    excerpts: list[Excerpt]


def draw(story: Story, content: bool) -> Waterfall:
    root, headline, advice = story.root, words.headline(story), words.advice(story)
    if root is None:
        return Waterfall(story.run, headline, advice, [], 0, None, [])
    trail = _trail(story, root)
    wrote = {change.span_id: f"changed {change.store}" for change in story.changes}
    shown = _choose(root, trail, wrote)
    rows = list(_Layout(root, shown, wrote).rows(root, 0))
    folded = sum(step.span_id not in shown for step in root.walk())
    thrower = next((step for step in reversed(trail) if step.exception), None)
    exception = thrower.exception if thrower and content else None
    excerpts = list(_excerpts(trail, thrower)) if content else []
    return Waterfall(story.run, headline, advice, rows, folded, exception, excerpts)


def _trail(story: Story, root: Step) -> list[Step]:
    """From the run down to the step where it ended."""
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


class _Layout:
    def __init__(self, root: Step, shown: set[str], wrote: dict[str | None, str]) -> None:
        self._shown, self._wrote = shown, wrote
        # A child may outlast its parent.
        self._start = min(step.started for step in root.walk())
        self._length = max(step.started + step.seconds for step in root.walk()) - self._start

    def rows(self, step: Step, depth: int) -> Iterator[Row]:
        failure = (step.error_type or "failed") if step.failed else None
        note = ", ".join(filter(None, (failure, self._wrote.get(step.span_id))))
        yield self._row(step.kind, step.label, depth, [step], note, step.failed)
        if not any(child.span_id in self._shown for child in step.steps):
            return
        for is_shown, group in groupby(step.steps, lambda child: child.span_id in self._shown):
            if is_shown:
                for child in group:
                    yield from self.rows(child, depth + 1)
            else:
                yield self._folded(list(group), depth + 1)

    def _folded(self, steps: list[Step], depth: int) -> Row:
        label = steps[0].label if len(steps) == 1 else f"{len(steps):,} steps"
        if len(steps) > 1 and all(step.kind == "cycle" for step in steps):
            label = f"cycles {steps[0].cycle_index} to {steps[-1].cycle_index}"
        errors = sum(_errors(step) for step in steps)
        return self._row("folded", label, depth, steps, plural(errors, "error") if errors else "")

    def _row(
        self, kind: str, label: str, depth: int, steps: list[Step], note: str, failed: bool = False
    ) -> Row:
        start = min(step.started for step in steps)
        seconds = max(0, *(step.started - start + step.seconds for step in steps))
        scale = 100 / self._length if self._length > 0 else 0
        width = min(100, max(0.6, seconds * scale))
        x = min((start - self._start) * scale, 100 - width)
        return Row(kind, label, min(depth, MAX_INDENT), x, width, seconds, failed, note)


def _errors(step: Step) -> int:
    """A step that failed because its child did is not one more."""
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
