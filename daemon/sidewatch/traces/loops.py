"""Find a run that is stuck: it repeats one call, or fails in one tool every time."""

import functools
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from sidewatch.findings import failure_classes
from sidewatch.findings.records import Finding, stable_id
from sidewatch.findings.rules.spans import TOOL_LOOP
from sidewatch.traces import nesting
from sidewatch.traces.runs import Run
from sidewatch.traces.spans import Role, Shape, Span, Spans, ancestors, start_order

RECENT_SPANS = 1000
"""How far back in an open trace a loop is looked for. A run that closes is searched whole."""
MAX_SESSIONS, RECENT_CALLS = 1000, 200

_COMMAND_TOOL = re.compile(
    r"(?<![a-z])(bash|sh|shell|powershell|terminal|command|exec|grep|rg|glob)(?![a-z])"
)
_HOW = {"repeats": "with the same arguments and result", "fails": "in a row, and each call failed"}


class ToolLoop(NamedTuple):
    """A tool that a run has called over and over, with no progress."""

    reason: Literal["repeats", "fails"]
    times: int
    call: Span
    """The call that made the series long enough to be a loop."""

    def finding(self, now: float, run: Run | None = None) -> Finding:
        call = self.call
        session_id = call.text("session_id") or (run.session_id if run else None)
        name = run.name if run else session_id or call.trace_id.hex()
        return TOOL_LOOP.finding(
            {"run": name, "times": self.times, "how": _HOW[self.reason]},
            id=stable_id(call.trace_id, call.span_id, TOOL_LOOP.name),
            time=now,
            reason=self.reason,
            tool=call.shape.tool,
            tool_call_id=call.text("call_id"),
            cycle_index=(call.own or {}).get("cycle"),
            session_id=session_id,
            trace_id=call.trace_id.hex(),
            span_id=call.span_id.hex(),
            run_id=run.run_id if run else None,
        )


def find(calls: list[Span], limit: int) -> list[ToolLoop]:
    """Return the loops among the tool calls of one run, at most one for each tool.

    A call that brings something new ends every series of repeats: an agent that runs the same
    test after each edit is working, and so is one that sleeps between polls whose answer changes.
    A call that fails is new if the run has not failed with those arguments before.
    """
    if (
        len(calls) < limit
        or len([call for call in calls if call.shape.failed or call.shape.has_content]) < limit
    ):
        return []
    loops: dict[str, ToolLoop] = {}
    answers: dict[tuple[str, int], int] = {}
    attempts: set[Hashable] = set()
    repeats: dict[Hashable, tuple[int, int]] = {}
    failures: dict[str, dict[Hashable, tuple[int, int]]] = {}
    for call in sorted(calls, key=start_order):
        tool = call.shape.tool
        if call.shape.from_hook and call.shape.cause == "permission_denied":
            continue  # It never ran, and the service or a person has it in hand.
        if call.shape.failed:
            if (attempt := (tool, (call.own or {}).get("arguments"))) not in attempts:
                attempts.add(attempt)
                repeats.clear()
            if _extend(failures.setdefault(tool, {}), _command(call), call) == limit:
                loops.setdefault(tool, ToolLoop("fails", limit, call))
            continue
        failures.pop(tool, None)
        if not (content := call.own and call.own.get("content")):
            repeats.clear()
            continue
        arguments, result = content
        if answers.get((tool, arguments)) != result:
            answers[tool, arguments] = result
            repeats.clear()
        if _extend(repeats, (tool, arguments), call) == limit:
            loops.setdefault(tool, ToolLoop("repeats", limit, call))
    return list(loops.values())


def as_reported(
    found: list[ToolLoop], reported: Iterable[ToolLoop], members: list[Span]
) -> list[ToolLoop]:
    """Return a run's loops, each as it was first reported if it was, so that it stays one finding.

    With all of the run's spans at hand, another span may seem to be the one that made the loop.
    """
    ids = {span.span_id for span in members}
    earlier = {loop.call.shape.tool: loop for loop in reported if loop.call.span_id in ids}
    return [earlier.get(loop.call.shape.tool, loop) for loop in found]


def _command(call: Span) -> int | None:
    """Return the hash of a failed call's arguments if the failure is that command's own.

    A search with no match ends with an error status, and says nothing of the next search. None
    stands for a failure of the tool itself, or of a command that is not known.
    """
    return (call.own or {}).get("arguments") if _passes_on_status(call.shape) else None


@functools.lru_cache(1000)
def _passes_on_status(shape: Shape) -> bool:
    """True for a shell or a search that failed with no exception, such as a timeout, of its own."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", shape.tool).lower()
    return bool(_COMMAND_TOOL.search(words)) and not failure_classes.of_name(shape.cause)


def _extend(series: dict[Hashable, tuple[int, int]], key: Hashable, call: Span) -> int:
    """Add a call to its series, and return the count of tries. Calls side by side are one try."""
    tries, last_end = series.get(key, (0, 0))
    overlaps = tries and (call.start_ns + call.end_ns) // 2 < last_end
    series[key] = tries + (not overlaps), max(last_end, call.end_ns)
    return series[key][0]


class TraceWatch:
    """Looks for loops in an open trace, though only once a call has come often enough."""

    __slots__ = ("_seen", "reported")

    def __init__(self) -> None:
        self._seen: Counter[Hashable] = Counter()
        self.reported: list[ToolLoop] = []

    def loops(
        self, suspects: list[Span], spans: dict[bytes, Span], fresh: int, limit: int
    ) -> Iterator[ToolLoop]:
        keys = [(s.shape.tool, s.shape.failed or (s.own or {}).get("content")) for s in suspects]
        self._seen.update(keys)
        if all(self._seen[key] < limit for key in keys):
            return
        by_run: defaultdict[bytes, list[Span]] = defaultdict(list)
        recent = list(islice(reversed(spans.values()), fresh + RECENT_SPANS))
        repeated = nesting.resolve((s for s in recent if s.shape.role is not Role.MODEL), spans)
        for span in recent:
            if span.shape.role is Role.TOOL and span.span_id not in repeated:
                by_run[_caller(span, spans)].append(span)
        known = {(_caller(loop.call, spans), loop.call.shape.tool) for loop in self.reported}
        for caller, calls in by_run.items():
            for loop in find(calls, limit):
                if (caller, loop.call.shape.tool) not in known:
                    self.reported.append(loop)
                    yield loop


def _caller(call: Span, spans: Spans) -> bytes:
    """The id of its run or of the tool call around it. While that goes on, its span is missing."""
    top = outermost = [call, *nesting.outer_spans(call, spans)[0]][-1]
    for top in ancestors(outermost, spans):
        if top.shape.role in (Role.RUN, Role.TOOL):
            return top.span_id
    return top.parent_id or top.span_id


class SessionWatch:
    """Looks for loops by session, for a worker each of whose calls is a trace by itself."""

    def __init__(self) -> None:
        self._sessions: OrderedDict[str, tuple[deque[Span], set[str]]] = OrderedDict()

    def loops(self, calls: Iterable[Span], limit: int) -> Iterator[ToolLoop]:
        touched = {}
        for call in calls:
            if session := call.text("session_id"):
                state = self._sessions.pop(session, None) or (deque(maxlen=RECENT_CALLS), set())
                touched[session] = self._sessions[session] = state
                state[0].append(call)
        while len(self._sessions) > MAX_SESSIONS:
            self._sessions.popitem(last=False)
        for recent, looping in touched.values():
            for loop in find(list(recent), limit):
                if loop.call.shape.tool not in looping:
                    looping.add(loop.call.shape.tool)
                    yield loop
