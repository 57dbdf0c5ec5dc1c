"""Which tool call was running when a file changed. The change is usually known first."""

import heapq
from collections import ChainMap, OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping

from sidewatch.findings.records import Change, Link, LinkedCall
from sidewatch.traces import nesting
from sidewatch.traces.spans import OWN, Role, Span, ancestor, end_order
from sidewatch.traces.trace import Trace

SPAN_DELAY_SECONDS = 7.0
"""How long after its end a span is waited for. The SDKs hold one back for up to 5 s."""
WAIT_SECONDS = 3600.0
"""How long a change waits for the span of a call that may still be running."""
RIVAL_SECONDS = 600.0
"""How long a change that has its call waits for another that ran at the same time."""
CLOCK_SLACK = 0.001
"""Seconds by which a span's times may be off. Node's start on a whole millisecond."""
MAX_WAITING = 2000
MAX_RECENT_CALLS = 10_000
MAX_CANDIDATES = 10

# These never write behind the worker's back, so a bypass during one came from elsewhere.
_GUARDED_TOOLS = {f"anthropic.tool_use {t}" for t in ("read", "write", "edit", "glob", "grep")}


class _WaitingChange:
    """A change that waits for its tool call, with the calls that may have made it so far."""

    def __init__(self, change: Change, link: Link | None, now: float, horizon: float) -> None:
        self.change, self.link, self.since = change, link, now
        self.horizon_ns = (horizon + CLOCK_SLACK) * 1e9
        """The latest start of a call that may have made this change, or one queued before it."""
        self.running: dict[bytes, Span] = {}
        self.earlier: list[Span] = []
        self.cycles: dict[bytes, int | None] = {}
        if link:
            self.cycles = {bytes.fromhex(call.span_id): call.cycle_index for call in link.calls}


def _worth(change: Change) -> int:
    """Rank a change by how much it needs its link. The lowest are dropped first.

    A finding takes its tool call from its first change, and the others only add to it.
    """
    if change.finding_id not in (None, change.id) or change.expected:
        return 0
    return 1 if change.verdict == "local" and not change.finding_id else 2


class Attribution:
    """Matches changes in stores with the tool calls that ran at their time.

    Give it changes through `expect` and spans through `saw_calls`, in either order, and take the
    results from `links`.
    """

    def __init__(self, traces: Mapping[bytes, Trace]) -> None:
        self.dropped = 0
        self._traces = traces
        self._waiting: OrderedDict[str, _WaitingChange] = OrderedDict()
        self._by_session: dict[str | None, dict[str, _WaitingChange]] = {}
        self._unsettled: dict[str, _WaitingChange] = {}
        self._linked: deque[tuple[float, str]] = deque(maxlen=MAX_WAITING)
        self._recent: deque[Span] = deque(maxlen=MAX_RECENT_CALLS)
        self._stores: OrderedDict[bytes, set[str]] = OrderedDict()
        self._latest = 0.0

    def expect(self, changes: list[tuple[Change, Link | None]], now: float) -> None:
        """Begin to look for the calls of these changes. Each comes with its link so far."""
        if not changes:
            return
        since = min(change.window[0] for change, _ in changes) - WAIT_SECONDS
        calls = self._calls_since(since, {change.session_id or None for change, _ in changes})
        for change, link in changes:
            self._forget(change.id)
            self._latest, session = max(self._latest, change.window[1]), change.session_id or None
            waiting = _WaitingChange(change, link, now, self._latest)
            self._waiting[change.id] = self._unsettled[change.id] = waiting
            self._by_session.setdefault(session, {})[change.id] = waiting
            self._look_back(waiting, calls[session])
        if len(self._waiting) > MAX_WAITING:
            self._make_room()

    def _make_room(self) -> None:
        """Drop waiting changes of the store that has most, so a flood costs no other a link."""
        by_store: defaultdict[str, list[str]] = defaultdict(list)
        for key, waiting in sorted(self._waiting.items(), key=lambda item: _worth(item[1].change)):
            by_store[waiting.change.store].append(key)
        queues = [(-len(keys), store, iter(keys)) for store, keys in by_store.items()]
        heapq.heapify(queues)
        while len(self._waiting) > MAX_WAITING * 0.9:
            size, store, keys = queues[0]
            heapq.heapreplace(queues, (size + 1, store, keys))
            key = next(keys)
            self.dropped += key in self._unsettled
            self._forget(key)

    @property
    def is_waiting(self) -> bool:
        """Whether time alone may still bring a link."""
        return bool(self._unsettled)

    def saw_store(self, span: Span) -> None:
        """Note a worker's listing of a store, which ties its trace's tool calls to that store."""
        if store_id := span.text("store_id"):
            stores = self._stores.setdefault(span.trace_id, set())
            if len(stores) < 64:
                stores.add(store_id)
            self._stores.move_to_end(span.trace_id)
            if len(self._stores) > MAX_WAITING:
                self._stores.popitem(last=False)

    def saw_calls(self, calls: list[Span]) -> None:
        self._recent.extend(calls)
        if not self._waiting:
            return
        by_session, of_any_session = self._by_session, self._by_session.get(None)
        for span in calls:
            session = span.text("session_id")
            for changes in (of_any_session, session and by_session.get(session)):
                if not changes:
                    continue
                for waiting in reversed(changes.values()):
                    if span.start_ns > waiting.horizon_ns:
                        break
                    if self._offer(waiting, span):
                        self._unsettled[waiting.change.id] = waiting

    def links(self, now: float) -> Iterator[tuple[Change, Link]]:
        """The links that are new, or that say more than they did."""
        while self._waiting and now - next(iter(self._waiting.values())).since > WAIT_SECONDS:
            self._forget(next(iter(self._waiting)))
        for key, waiting in list(self._unsettled.items()):
            overdue = now - waiting.since >= SPAN_DELAY_SECONDS
            link = self._link(waiting, overdue)
            if link and link != waiting.link:
                waiting.link = link
                yield waiting.change, link
            needs_cycle = any(
                span.shape.dialect == OWN
                and waiting.cycles.get(span.span_id) is None
                and span.trace_id in self._traces
                for span in waiting.running.values()
            )
            if (overdue or waiting.running) and not needs_cycle:
                del self._unsettled[key]
                if waiting.running:
                    self._linked.append((now, key))
        while self._linked and now - self._linked[0][0] > RIVAL_SECONDS:
            self._forget(self._linked.popleft()[1])

    def _forget(self, change_id: str) -> None:
        self._unsettled.pop(change_id, None)
        if waiting := self._waiting.pop(change_id, None):
            session = waiting.change.session_id or None
            del self._by_session[session][change_id]
            if not self._by_session[session]:
                del self._by_session[session]

    def _calls_since(self, since: float, sessions: set[str | None]) -> dict[str | None, list[Span]]:
        """The calls of each of these sessions as they ended, and under None those of all."""
        recent = [span for span in self._recent if span.end_ns / 1e9 > since]
        calls: defaultdict[str | None, list[Span]] = defaultdict(list)
        for span in recent:
            if "session_id" in span.shape.own_keys:
                calls[span.text("session_id")].append(span)
        calls[None] = recent
        return {session: sorted(calls[session], key=end_order) for session in sessions}

    def _look_back(self, waiting: _WaitingChange, calls: list[Span]) -> None:
        for span in reversed(calls):
            before = span.end_ns / 1e9 + CLOCK_SLACK < waiting.change.window[0]
            if before and (waiting.running or len(waiting.earlier) >= MAX_CANDIDATES):
                return
            self._offer(waiting, span)

    def _offer(self, waiting: _WaitingChange, span: Span) -> bool:
        """Keep a call as a candidate for a change if it may have made it, and say if so."""
        change = waiting.change
        earliest, latest = change.window
        start, end = span.start_ns / 1e9, span.end_ns / 1e9
        if change.tool_call_id:  # The hook has named the call, so only its span is wanted.
            is_named = span.text("call_id") == change.tool_call_id
            if is_named := is_named and change.span_id in (None, span.span_id.hex()):
                waiting.running[span.span_id] = span
            return is_named
        if start > latest or not self._may_reach(span, change):
            return False
        is_file_tool = span.shape.name in _GUARDED_TOOLS or span.shape.tool_kind == "file"
        guarded = change.verdict != "local" and is_file_tool
        # A process older than a shell command is not that command. Start times are whole ticks.
        started = change.writer and change.writer.started
        outlived = span.shape.tool == "bash" and (started or start) + 0.02 < start
        if end + CLOCK_SLACK >= earliest and not (guarded or outlived):
            if len(waiting.running) < MAX_CANDIDATES:
                waiting.running[span.span_id] = span
        elif not (guarded or outlived or waiting.running):
            others = (other for other in waiting.earlier if other.span_id != span.span_id)
            waiting.earlier = sorted([*others, span], key=end_order)[-MAX_CANDIDATES:]
        else:
            return False
        return True

    def _may_reach(self, span: Span, change: Change) -> bool:
        if change.session_id:
            return span.text("session_id") == change.session_id
        stores = self._stores.get(span.trace_id)
        return not (stores and change.store_id) or change.store_id in stores

    def _link(self, waiting: _WaitingChange, overdue: bool) -> Link | None:
        # A tool call that wraps another, such as a sub-agent's, is the same doing.
        traces = (self._traces.get(span.trace_id) for span in waiting.running.values())
        known = ChainMap(waiting.running, *(trace.spans for trace in traces if trace))
        running = nesting.deepest(waiting.running.values(), known)
        if running:
            calls = tuple(self._call(waiting, s) for s in sorted(running, key=end_order))
            return Link(kind="tool_call" if len(calls) == 1 else "overlap", calls=calls)
        if overdue and waiting.earlier and (not waiting.link or waiting.link.kind == "background"):
            calls = tuple(self._call(waiting, span) for span in reversed(waiting.earlier))
            return Link(kind="background", calls=calls)
        return None

    def _call(self, waiting: _WaitingChange, span: Span) -> LinkedCall:
        trace = self._traces.get(span.trace_id)
        if span.shape.from_hook:
            waiting.cycles[span.span_id] = span.count("cycle")
        elif trace and (cycle := ancestor(span, trace.spans, Role.CYCLE)):
            waiting.cycles[span.span_id] = cycle.shape.cycle_index
        return LinkedCall(
            tool=span.shape.tool,
            trace_id=span.trace_id.hex(),
            span_id=span.span_id.hex(),
            tool_call_id=span.text("call_id"),
            session_id=span.text("session_id"),
            cycle_index=waiting.cycles.get(span.span_id),
        )
