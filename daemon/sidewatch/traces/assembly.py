"""Make the spans of the convention from a hook's log of one work item.

Each span is made as soon as it is whole, as a hand-written loop would send it. So the state stays
small, however long the session. It holds no content, and is stored between reports.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from sidewatch.stores import sessions
from sidewatch.stores.sessions import SessionReport, Usage
from sidewatch.text import plural
from sidewatch.traces import hook_spans
from sidewatch.traces.hook_spans import NOT_SEEN, Attributes, NewSpan
from sidewatch.traces.session_outcome import CANCELLED, Failure, LastTurn
from sidewatch.traces.shapes import UNKNOWN

MAX_OPEN_CALLS = 1024
MAX_SKIPPED_CYCLES = 10_000
"""The most cycles of a work item that get a span though all of their entries were lost."""
RESULT_REFUSED = "result_refused"
_RUN = ("run", 0)


class _Cycle(msgspec.Struct, omit_defaults=True):
    started: float
    ended: float
    request_started: float | None = None
    has_calls: bool = False
    ends_turn: bool = False
    failed: bool = False


class _OpenCall(msgspec.Struct, omit_defaults=True):
    asked: sessions.ToolCall
    refusal: sessions.Refusal | None = None
    is_interrupted: bool = False
    turn_ended: float | None = None


class Settlement(msgspec.Struct, frozen=True):
    """The session's totals up to which a work item has counted, and the last time that it saw."""

    totals: Usage
    at: float


class Assembly(msgspec.Struct, omit_defaults=True):
    """What is known of a work item that has not become a span yet."""

    report: SessionReport
    """The latest report, without its entries."""
    earlier: Settlement | None = None
    """What was counted by the session's last work item on this host."""
    settlement: Settlement | None = None
    has_start: bool = False
    taken: int = 0
    """The number of the next entry."""
    lost: int = 0
    """How many entries never came."""
    unreadable: int = 0
    skipped_cycles: int = 0
    cycle_count: int = 0
    cycles: dict[int, _Cycle] = {}
    calls: dict[str, _OpenCall] = {}
    first_time: float | None = None
    spent: Usage = Usage()
    """The tokens of the model requests that were seen."""
    turn: LastTurn = msgspec.field(default_factory=LastTurn)

    def new_entries(self, report: SessionReport) -> tuple[sessions.Entry, ...]:
        """Return the entries of a report that have not been taken in yet."""
        return report.entries[max(0, self.taken - report.first) :]

    def add(self, report: SessionReport) -> list[NewSpan]:
        """Take in a report, and return the spans that it completes. A repeat changes nothing."""
        if self.has_start and self.report.stopped:
            return []
        self.report, spans = report.without_entries(), []
        if not self.has_start:
            self.has_start, began = True, report.began
            spans.append(
                self._span(("start", 0), _RUN, hook_spans.START, began, began, self._names())
            )
        self.unreadable = max(self.unreadable, report.unreadable)
        self.lost += max(0, report.first - self.taken)
        for entry in self.new_entries(report):
            spans += self._take(entry)
        self.taken = max(self.taken, report.first + len(report.entries))
        if report.stopped:
            spans += self._finish()
        else:
            busy = {self.cycle_count - 1, *(call.asked.cycle for call in self.calls.values())}
            spans += [self._cycle_span(index) for index in sorted(self.cycles.keys() - busy)]
        return spans

    def _take(self, entry: sessions.Entry) -> Iterator[NewSpan]:
        match entry:
            case sessions.RequestStart():
                self._cycle(entry.cycle, entry.time).request_started = entry.time
            case sessions.RequestEnd():
                yield self._plan_span(entry)
            case sessions.ToolCall():
                self._cycle(entry.cycle, entry.time).has_calls = True
                self.calls[entry.id] = _OpenCall(replace(entry, text=""))
                if len(self.calls) > MAX_OPEN_CALLS:
                    yield self._unanswered_span(self.calls.pop(next(iter(self.calls))))
            case sessions.ToolResult() if call := self.calls.pop(entry.id, None):
                error = CANCELLED if entry.error and call.is_interrupted else entry.error
                outcome: Attributes = {
                    hook_spans.RESULT_HASH: entry.hash or None,
                    "error.type": error,
                }
                yield self._call_span(call, entry.started, entry.time, outcome)
            case sessions.Refusal() if entry.id in self.calls:
                self.calls[entry.id].refusal = replace(entry, text="")
            case sessions.Interrupt():
                self.turn.add(entry)
                for call in self.calls.values():
                    call.is_interrupted = call.is_interrupted or call.turn_ended is None
            case sessions.Status(cycle=int(index)):
                self.turn.add(entry)
                self._cycle(index, entry.time).ends_turn = True
                for call in self.calls.values():
                    call.turn_ended = call.turn_ended or entry.time
            case sessions.Status() | sessions.Error() | sessions.Evaluation():
                self.turn.add(entry)

    def _cycle(self, index: int, when: float) -> _Cycle:
        """Return a cycle, which now lasts until `when` at least."""
        if index >= self.cycle_count:
            latest = self.cycles.get(self.cycle_count - 1)
            started = max(when, latest.started) if latest else when  # Two clocks may disagree.
            first = max(self.cycle_count, index - MAX_SKIPPED_CYCLES + self.skipped_cycles)
            self.cycles |= {each: _Cycle(started, started) for each in range(first, index + 1)}
            self.skipped_cycles += index - first
            self.cycle_count, self.first_time = index + 1, self.first_time or when
        # A late entry may be for a cycle whose span is made, which then stays as it is.
        cycle = self.cycles.get(index) or _Cycle(when, when)
        cycle.ended = max(cycle.ended, when)
        return cycle

    def _finish(self) -> Iterator[NewSpan]:
        report, failure = self.report, self.turn.failure()
        refused = [call for call in self.calls.values() if call.refusal]
        if report.mount_failure:
            failure = Failure("mount_failed", str(report.mount_failure))
        elif refused and not failure:
            failure = Failure(RESULT_REFUSED)
        yield from map(self._unanswered_span, self.calls.values())
        self.calls = {}
        yield from map(self._cycle_span, sorted(self.cycles))

        started, ended = min(report.began, self.first_time or report.began), report.time
        unseen, cost_cents = self._settle()
        if unseen != Usage():
            tokens = self._tokens(unseen)
            yield self._span(("unseen", 0), _RUN, hook_spans.UNSEEN_REQUESTS, ended, ended, tokens)
        status = "failure" if failure else "success" if self.turn.is_over else None
        missed = self.lost + self.unreadable
        attributes = self._names() | {
            "result.status": status,
            "result.stop_reason": self.turn.stop_reason,
            "result.failure_class": failure and failure.failure_class,
            "error.type": failure and failure.cause,
            "run.cycle_count": self.cycle_count,
            "gen_ai.request.model": report.model,
            "gen_ai.usage.cost": cost_cents / 100 if cost_cents else None,
            NOT_SEEN: plural(missed, "event") if missed else None,
        }
        yield self._span(_RUN, None, "agent.run", started, ended, attributes, bool(failure))

    def _settle(self) -> tuple[Usage, int | None]:
        """Return the tokens of the requests that were not seen, and the work item's cost in cents.

        The API's totals are for the whole session, whose other work items may be on other hosts.
        """
        report, earlier = self.report, self.earlier
        totals, before = report.usage, report.usage_before
        if report.earlier_work is not None and earlier and earlier.at >= report.earlier_work:
            before = earlier.totals  # No other worker has had the session since.
        elif report.earlier_work == 0:
            before = Usage()  # What the model spent before the first worker came is that one's.
        new = _tokens_between(before, totals)
        is_stale = 0 < new.output_tokens < self.spent.output_tokens
        if is_stale or (totals == report.usage_before and self.spent != Usage()):
            return Usage(), None  # The work item ended before the totals had caught up.
        if self.turn.status:
            self.settlement = Settlement(totals, self.turn.status.at)
        unseen = _tokens_between(self.spent, new)
        if totals.cost_cents is None or (before.cost_cents is None and before != Usage()):
            return unseen, None
        return unseen, max(0, totals.cost_cents - (before.cost_cents or 0))

    def _names(self) -> Attributes:
        report = self.report
        return {
            "task.id": report.session_id,
            "task.kind": report.agent or UNKNOWN,
            "agent.policy": report.agent_version or UNKNOWN,
            "gen_ai.agent.name": report.agent,
            "gen_ai.agent.version": report.agent_version,
            hook_spans.WORK_ID: report.work_id,
        }

    def _tokens(self, used: Usage) -> Attributes:
        cached = used.cache_read_tokens + used.cache_write_tokens
        return {
            "gen_ai.request.model": self.report.model,
            "gen_ai.usage.input_tokens": used.input_tokens + cached,
            "gen_ai.usage.output_tokens": used.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": used.cache_read_tokens,
            "gen_ai.usage.cache_write.input_tokens": used.cache_write_tokens,
        }

    def _plan_span(self, end: sessions.RequestEnd) -> NewSpan:
        cycle = self._cycle(end.cycle, end.time)
        cycle.failed, self.spent = end.failed, _tokens_together(self.spent, end.usage)
        attributes, started = self._tokens(end.usage), cycle.request_started
        if started is None:
            attributes[NOT_SEEN], started = "its start", cycle.started
        own, parent = ("plan", end.cycle), ("cycle", end.cycle)
        return self._span(own, parent, "agent.plan", started, end.time, attributes, end.failed)

    def _cycle_span(self, index: int) -> NewSpan:
        cycle = self.cycles.pop(index)
        action = "tool_call" if cycle.has_calls else None if cycle.ends_turn else "reason"
        attributes: Attributes = {
            "cycle.index": index,
            "cycle.action_type": action,
            "cycle.terminated": cycle.ends_turn or None,
        }
        times = cycle.started, cycle.ended
        return self._span(("cycle", index), _RUN, "agent.cycle", *times, attributes, cycle.failed)

    def _unanswered_span(self, call: _OpenCall) -> NewSpan:
        asked, ended = call.asked.time, call.turn_ended or self.report.time
        if refusal := call.refusal:
            failure: Attributes = {"error.type": RESULT_REFUSED}
            return self._call_span(call, refusal.started, refusal.time, failure)
        if call.is_interrupted:
            return self._call_span(call, asked, ended, {"error.type": CANCELLED})
        span = self._call_span(call, asked, ended, {NOT_SEEN: "its result"})
        return span if call.turn_ended else span._replace(name=hook_spans.UNANSWERED_CALL)

    def _call_span(
        self, call: _OpenCall, started: float, ended: float, outcome: Attributes
    ) -> NewSpan:
        asked = call.asked
        self._cycle(asked.cycle, ended)
        attributes = outcome | {
            "tool.name": asked.tool,
            "gen_ai.tool.call.id": asked.id,
            hook_spans.TOOL_KIND: asked.kind,
            hook_spans.ARGUMENTS_HASH: asked.hash or None,
            hook_spans.CALL_CYCLE: asked.cycle,
            hook_spans.THREAD: asked.thread,
        }
        parent, failed = ("cycle", asked.cycle), bool(outcome.get("error.type"))
        return self._span(
            (asked.id,), parent, "agent.tool_call", started, ended, attributes, failed
        )

    def _span(
        self,
        own: tuple[object, ...],
        parent: tuple[object, ...] | None,
        name: str,
        started: float,
        ended: float,
        attributes: Attributes,
        failed: bool = False,
    ) -> NewSpan:
        trace_id = self.report.trace_id
        ids = (
            sessions.span_id(trace_id, *own),
            sessions.span_id(trace_id, *parent) if parent else "",
        )
        shared: Attributes = {"anthropic.session.id": self.report.session_id}
        shared[hook_spans.FROM_HOOK] = True
        return NewSpan(
            trace_id, *ids, name, min(started, ended), ended, attributes | shared, failed
        )


def _counts(usage: Usage) -> tuple[int, ...]:
    return (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
    )


def _tokens_between(before: Usage, after: Usage) -> Usage:
    return Usage(*(max(0, b - a) for a, b in zip(_counts(before), _counts(after), strict=True)))


def _tokens_together(one: Usage, other: Usage) -> Usage:
    sums = (a + b for a, b in zip(_counts(one), _counts(other), strict=True))
    return Usage(*(min(each, sessions.MAX_COUNT) for each in sums))
