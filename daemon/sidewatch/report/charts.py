"""The geometry of the charts, in percent, so that they fit any width and their text stays sharp."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from sidewatch.report.outcomes import Outcomes

MAX_CYCLE_COLUMNS = 30
MIN_COLUMNS = 8
MAX_TICKS = 8
MIN_HEIGHT = 2
"""The least height of a box, so that one failure among 100,000 runs still shows."""
DAY = 86_400
_TICK_MINUTES = (1, 5, 15, 30, 60, 120, 240, 720)
STATUSES = ("failure", "abandoned", "unknown", "success")
DISPOSITIONS = ("bug", "user", "retry")


class Box(NamedTuple):
    kind: str
    x: float
    y: float
    width: float
    height: float
    title: str


class Columns(NamedTuple):
    boxes: list[Box]
    ticks: list[tuple[float, str]]
    top: int
    kinds: list[str]


class Growth(NamedTuple):
    points: str
    top: int
    first: str
    last: str
    limit_y: float | None


def over_time(outcomes: Outcomes) -> Columns:
    seconds, slots = outcomes.slot_seconds, outcomes.slots
    labels = [_time(outcomes.start + i * seconds, "%b %d %H:%M") for i in range(len(slots))]
    length = seconds * len(slots)
    ticks = _round_times(outcomes.start, length)
    return _columns([f"From {label}" for label in labels], slots, STATUSES, ticks)


def _round_times(start: float, length: float) -> list[tuple[float, str]]:
    fitting = (minutes * 60 for minutes in _TICK_MINUTES if length <= minutes * 60 * 6)
    step = next(fitting, math.ceil(length / 5 / DAY) * DAY)
    form = "%H:%M" if step < DAY else "%b %d" if length < 300 * DAY else "%Y-%m"
    first = -(start + time.localtime(start).tm_gmtoff) % min(step, DAY)
    offsets = (first + i * step for i in range(7))
    return [(at * 100 / length, _time(start + at, form)) for at in offsets if at < length * 0.97]


def by_cycle(cycles: Counter[tuple[int, str]]) -> Columns:
    """Return the columns that count runs by cycle.

    Long runs share columns, and the furthest hundredth shares the last, however far it lies.
    """
    ordered = sorted(cycles.items())
    sums = accumulate(count for _, count in ordered)
    most = cycles.total() * 0.99
    usual = next(key[0] for (key, _), seen in zip(ordered, sums, strict=True) if seen >= most)
    furthest = ordered[-1][0][0]
    reach = furthest if furthest < MAX_CYCLE_COLUMNS else usual
    width = reach // MAX_CYCLE_COLUMNS + 1
    count = max(MIN_COLUMNS, reach // width + 1)
    starts = [i * width for i in range(count)]
    labels = [f"Cycle {i}" if width == 1 else f"Cycles {i} to {i + width - 1}" for i in starts]
    names = [str(start) for start in starts]
    if furthest >= count * width:
        labels.append(f"Cycles {count * width} to {furthest}")
        names.append(f"{count * width}+")
    stacks: list[Counter[str]] = [Counter() for _ in labels]
    for (index, kind), runs in ordered:
        stacks[min(max(0, index) // width, len(stacks) - 1)][kind] += runs
    step, last = math.ceil(len(names) / MAX_TICKS), len(names) - 1
    marked = [*range(0, last - step + 1, step), last]
    ticks = [((i + 0.5) * 100 / len(names), names[i]) for i in marked]
    return _columns(labels, stacks, DISPOSITIONS, ticks)


def growth(history: Sequence[tuple[int, int, int]], max_files: int) -> Growth | None:
    """Return the line of a store's files over time. The limit shows once it is a quarter full."""
    if len(history) < 2:
        return None
    first, last = history[0][0], history[-1][0]
    most = max(files for _, files, _ in history)
    shows_limit = most * 4 >= max_files
    top = max(most, max_files) if shows_limit else _round_up(most)
    points = " ".join(
        f"{(hour - first) * 100 / (last - first):.2f},{100 - files * 100 / top:.2f}"
        for hour, files, _ in history
    )
    limit_y = 100 - max_files * 100 / top if shows_limit else None
    start, end = (_time(hour * 3600, "%b %d %H:%M") for hour in (first, last))
    return Growth(points, top, start, end, limit_y)


def _columns(
    labels: list[str],
    stacks: list[Counter[str]],
    kinds: tuple[str, ...],
    ticks: list[tuple[float, str]],
) -> Columns:
    top, slot = _round_up(max(stack.total() for stack in stacks)), 100 / len(stacks)
    boxes = []
    for i, (label, stack) in enumerate(zip(labels, stacks, strict=True)):
        y = 100.0
        for kind in filter(stack.get, kinds):
            height = min(y, max(MIN_HEIGHT, stack[kind] * 100 / top))
            y -= height
            title = f"{label}: {stack[kind]:,} {kind}"
            boxes.append(Box(kind, (i + 0.12) * slot, y, 0.76 * slot, height, title))
    return Columns(boxes, ticks, top, [k for k in kinds if any(stack[k] for stack in stacks)])


def _round_up(count: int) -> int:
    unit: int = 10 ** (len(str(count)) - 1)
    return max(1, math.ceil(count / unit)) * unit


def _time(when: float, form: str) -> str:
    return datetime.fromtimestamp(when).strftime(form)
