"""The hook's log of one work item: a short entry for each event that matters to its run.

The daemon makes spans of the entries. `stores/sessions.py` declares them.
"""

import hashlib
import json
import math
import os
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

from sidewatch.worker import own_runs
from sidewatch.worker.api_requests import Json
from sidewatch.worker.bounds import drop_oldest
from sidewatch.worker.connection import log
from sidewatch.worker.cycle_numbers import CycleNumbers
from sidewatch.worker.event_fields import call_id, result_text, usage, word
from sidewatch.worker.event_order import EventOrder, TimedEvent, ends_turn
from sidewatch.worker.messages import Message, short

MAX_ENTRIES, MAX_TEXT_CHARACTERS = 8192, 512 * 1024
"""What is kept for a daemon that was away. The oldest go first, and an entry outlasts its text."""
MAX_OPEN_CALLS, MAX_RUNNING = 1024, 64
EXCERPT_END_CHARACTERS = 4096
"""How much is sent of each end of a long text: enough for the daemon to see a whole secret."""
ENTRIES_PER_LINE = 16
QUIET_SECONDS = 60.0
"""The longest time between reports. By them the daemon knows that the work item lives."""

FILE_TOOLS = ("read", "write", "edit", "glob", "grep")
_SERVICE_TOOLS = ("web_fetch", "web_search")


@dataclass
class _OpenCall:
    """A tool call that has no result yet."""

    id: str
    tool: str
    kind: str
    """`file` for the worker's file tools, `worker` for its others, or `service`."""
    cycle: int
    started: float
    lane: tuple[str | None, str] | None = None
    """Its thread and group, whose calls a worker runs in turn. None if it will not run this one."""
    is_unconfirmed: bool = False
    ended: float | None = None


class SessionLog:
    """Turns the events of one work item into log entries, and knows which tool calls are running.

    Call `news` after each other method, and send what it returns.
    """

    def __init__(self, session_id: str, mask: Callable[[str], str] = str) -> None:
        """`mask` is applied to each argument and error before it is kept."""
        self._mask, now = mask, time.time()
        self._report: Json = {
            "trace_id": secrets.token_hex(16),
            "session_id": short(session_id),
            "began": now,
            "time": now,
            "service": short(os.environ.get("OTEL_SERVICE_NAME", "")),
            "unreadable": 0,
        }
        self._calls: dict[str, _OpenCall] = {}
        self._order, self._cycles = EventOrder(now), CycleNumbers()
        self._hash_key = secrets.token_bytes(16)
        """The key of the hashes. It is never sent, so that no hash can confirm a guessed text."""
        self._entries: deque[Json] = deque(maxlen=MAX_ENTRIES)
        self._texts: deque[Json] = deque()
        self._written = self._sent = self._text_characters = 0
        self._is_due, self._has_begun, self._sent_at = False, False, time.monotonic()
        self._sub_threads: deque[str | None] = deque(maxlen=MAX_OPEN_CALLS)
        self._has_async_tools = self._was_interrupted = False

    def claim(self, work_id: str, began: float, queued: float | None) -> None:
        """Name the work item. Until then nothing is sent: a session that is only read is no run."""
        self._report |= {"work_id": short(work_id), "began": began}
        self._order.queued = queued or began

    def news(self) -> list[Message]:
        """Return the messages that are due. A call's entries wait until it has its result."""
        is_quiet = time.monotonic() - self._sent_at > QUIET_SECONDS
        is_due = self._is_due or is_quiet or self._written - self._sent >= ENTRIES_PER_LINE
        if not self._has_begun:  # Until something happens, `agent_run` may yet take the session.
            has_news = self._written or self._report["unreadable"] or "stopped" in self._report
            is_due = is_quiet or bool(has_news)
        if not (is_due and self._makes_run):
            return []
        self._has_begun, self._report["time"] = True, time.time()
        messages = list(self._messages(self._written - self._sent))
        self._sent, self._is_due, self._sent_at = self._written, False, time.monotonic()
        return messages

    def replay(self) -> Iterator[Message]:
        """Yield all that is kept, for a new connection."""
        if self._has_begun:
            yield from self._messages(len(self._entries))

    def forget_texts(self, keep: int = 0) -> None:
        """Drop the oldest arguments and errors, until no more than `keep` characters are left."""
        while self._text_characters > keep or len(self._texts) > MAX_ENTRIES:
            self._text_characters -= len(self._texts.popleft().pop("text"))

    def read_session(self, session: Json) -> None:
        if "usage_before" not in self._report:
            self._report |= {
                "agent": word(session, "agent", "name") or word(session, "agent", "id"),
                "agent_version": word(session, "agent", "version"),
                "model": word(session, "agent", "model", "id") or word(session, "agent", "model"),
                "usage_before": usage(session.get("usage")),
            }
            self._is_due = True
        self._has_async_tools = word(session, "async_tools", "type") == "enabled"
        self._add_usage(session.get("usage"))

    def stream_opened(self) -> None:
        self._order.stream_opened()

    def read_history(self, events: list[Json], is_last_page: bool) -> None:
        self._read(self._order.listed(events, is_last_page))

    def read_event(self, event: Json) -> None:
        self._read(self._order.streamed(event))

    def tool_ended(self, result: Json) -> None:
        """Note that the worker has a result. Earlier calls in its lane are not the worker's."""
        if call_id(result) not in self._calls:
            self._read(self._order.release())
        if (call := self._calls.get(call_id(result))) and call.ended is None:
            call.ended = time.time()
            for earlier in takewhile(lambda each: each is not call, self._calls.values()):
                earlier.lane = None if earlier.lane == call.lane else earlier.lane

    def result_sent(self, result: Json) -> None:
        if call := self._calls.get(call_id(result)):
            self._leave_lane(call)

    def result_taken(self, result: Json) -> None:
        self._read_result(result, time.time())

    def result_refused(self, result: Json, reason: str) -> None:
        """Note that the service will not take a result. The call stays open for another."""
        if call := self._calls.get(call_id(result)):
            times = {"started": call.started, "time": call.ended or time.time()}
            self._write("refusal", id=call.id, text=reason, **times)
            self._is_due = True

    def stop(self, mount_failure: Message | None) -> None:
        self._read(self._order.release())
        self._report |= {"stopped": True, "mount_failure": mount_failure}
        self._is_due = True

    def count_unreadable(self, events: int) -> None:
        self._report["unreadable"] += events
        self._is_due |= events > 0

    @property
    def running(self) -> list[Message]:
        """The calls that the worker may be running, as findings name them: each lane's first."""
        first = {call.lane: call for call in reversed(self._calls.values()) if call.lane}
        ready = [call for call in first.values() if not call.is_unconfirmed]
        return [self.describe(call.id) for call in ready[:MAX_RUNNING]]

    def describe(self, key: str) -> Message:
        """Return the fields by which a message names an open call, or none for any other id."""
        if (call := self._calls.get(key)) is None:
            return {}
        fields = {"tool": call.tool, "tool_call_id": key, "time": call.started}
        fields["is_guarded"] = call.kind == "file"
        if self._is_left_to_own_run:
            return fields
        trace_id = self._report["trace_id"] if self._makes_run else None
        return fields | {"cycle_index": call.cycle, "trace_id": trace_id}

    @property
    def _makes_run(self) -> bool:
        return "work_id" in self._report and not self._is_left_to_own_run

    @property
    def _is_left_to_own_run(self) -> bool:
        return not self._has_begun and own_runs.has(self._report["session_id"])

    def _read(self, events: Iterable[TimedEvent]) -> None:
        for seen in events:
            try:
                self._read_one(seen)
            except Exception:  # Whatever is wrong with one event, the others still count.
                self.count_unreadable(1)
                log.warning("the sidewatch memory hook skipped a %s", seen.kind, exc_info=True)

    def _read_one(self, seen: TimedEvent) -> None:
        event, at = seen.event, seen.at
        match seen.kind:
            case "span.model_request_start":
                cycle = self._cycles.request_started(short(event.get("id")), at)
                self._write("request_start", cycle=cycle, time=seen.time)
                if not self._has_async_tools:
                    self._clear_lanes(None, before=cycle)
            case "span.model_request_end":
                cycle = self._cycles.request_ended(word(event, "model_request_start_id"), at)
                used, failed = usage(event.get("model_usage")), event.get("is_error") is True
                self._write("request_end", cycle=cycle, time=seen.time, usage=used, failed=failed)
            case "agent.tool_use" | "agent.custom_tool_use" | "agent.mcp_tool_use":
                self._read_call(seen)
            case kind if kind.endswith("tool_result"):
                if seen.is_live:
                    self._cycles.answered()
                else:
                    self._cycles.paused(at)
                self._read_result(event, seen.time)
            case "user.tool_confirmation":
                self._read_confirmation(seen)
            case "user.interrupt" if word(event, "session_thread_id") not in self._sub_threads:
                self._was_interrupted = True
                self._write("interrupt", at=at)
            case "session.thread_created":
                self._sub_threads.append(short(event.get("session_thread_id")))
            case "session.thread_status_idle" | "session.thread_status_terminated":
                if word(event, "stop_reason", "type") != "requires_action":
                    self._clear_lanes(short(event.get("session_thread_id")), before=math.inf)
            case "session.status_running" | "session.status_idle":
                self._read_status(seen)
            case "session.usage":
                self._add_usage(event.get("usage"))
            case "session.error":
                retry = word(event, "error", "retry_status", "type")
                self._write("error", at=at, name=word(event, "error", "type"), retry_status=retry)
            case "span.outcome_evaluation_end":
                self._write("evaluation", at=at, result=word(event, "result"))

    def _read_call(self, seen: TimedEvent) -> None:
        event, thread = seen.event, word(seen.event, "session_thread_id")
        key, tool = word(event, "id"), word(event, "name") or "unknown"
        if not key:
            self.count_unreadable(1)
            return
        kind, group = "worker", "write" if tool == "edit" else tool
        if seen.kind == "agent.custom_tool_use":
            group = key
        elif seen.kind == "agent.mcp_tool_use" or tool in _SERVICE_TOOLS:
            kind = "service"
        elif tool in FILE_TOOLS:
            kind = "file"
        cycle = self._cycles.called(seen.at, bool(thread), seen.is_live)
        arguments = json.dumps(event.get("input", {}), ensure_ascii=False, sort_keys=True)
        facts = {"id": key, "tool": tool, "kind": kind, "thread": thread, "cycle": cycle}
        self._write("call", **facts, time=seen.time, hash=self._hash(arguments), text=arguments)
        call = self._calls[key] = _OpenCall(key, tool, kind, cycle, seen.time)
        if kind != "service":
            call.lane, call.started = (thread, group if self._has_async_tools else ""), time.time()
        drop_oldest(self._calls, MAX_OPEN_CALLS)
        call.is_unconfirmed = event.get("evaluated_permission") == "ask"
        if event.get("evaluated_permission") == "deny":
            self._close(call, seen.time, error="permission_denied")

    def _read_confirmation(self, seen: TimedEvent) -> None:
        if (call := self._calls.get(call_id(seen.event))) and call.is_unconfirmed:
            call.is_unconfirmed, call.started = False, max(call.started, seen.time)
            if seen.event.get("result") != "allow":
                self._close(call, seen.time, error="permission_denied")

    def _read_result(self, result: Json, when: float) -> None:
        if call := self._calls.get(call_id(result)):
            digest = self._hash(json.dumps(result.get("content"), default=str))
            if result.get("is_error"):
                self._close(call, when, hash=digest, error="tool_error", text=result_text(result))
            else:
                self._close(call, when, hash=digest)

    def _close(self, call: _OpenCall, when: float, **outcome: str) -> None:
        call.ended = call.ended or when
        self._write("result", id=call.id, started=call.started, time=call.ended, **outcome)
        self._leave_lane(call)
        del self._calls[call.id]
        self._is_due = True

    def _leave_lane(self, call: _OpenCall) -> None:
        """Let the next call of a lane begin where this one ended."""
        lane, call.lane = call.lane, None
        queue = [each for each in self._calls.values() if lane and each.lane == lane]
        if queue and queue[0].ended is None and call.ended:
            queue[0].started = max(queue[0].started, call.ended)

    def _clear_lanes(self, thread: str | None, before: float) -> None:
        """Note that a thread has gone on, so the worker runs none of its calls before a cycle."""
        for call in self._calls.values():
            if call.lane and call.lane[0] == thread and call.cycle < before:
                call.lane = None

    def _read_status(self, seen: TimedEvent) -> None:
        event, cycle = seen.event, None
        reason = word(event, "stop_reason", "type")
        if ends_turn(event):
            with_answer = reason == "end_turn" and not self._was_interrupted
            cycle = self._cycles.turn_ended(seen.at, with_answer)
            self._was_interrupted, self._is_due = False, True
            self._clear_lanes(None, before=math.inf)
        elif reason:
            self._cycles.paused(seen.at)
        facts: Json = {"stop_reason": reason, "category": word(event, "stop_details", "category")}
        self._write("status", at=seen.at, time=seen.time, cycle=cycle, **facts)

    def _add_usage(self, given: object) -> None:
        """Merge in a session's totals. They only grow, so the larger count is the later one."""
        known = self._report.get("usage", {})
        larger = {name: max(count, known.get(name, 0)) for name, count in usage(given).items()}
        self._report["usage"] = known | larger

    def _hash(self, text: str) -> str:
        data = text.encode(errors="replace")
        return hashlib.blake2b(data, digest_size=8, key=self._hash_key).hexdigest()

    def _write(self, type: str, text: str = "", **fields: object) -> None:
        entry: Json = {name: value for name, value in fields.items() if value is not None}
        entry["type"] = type
        self._entries.append(entry)
        self._written += 1
        if text:
            entry["text"] = _excerpt(self._mask(text))
            self._texts.append(entry)
            self._text_characters += len(entry["text"])
            self.forget_texts(keep=MAX_TEXT_CHARACTERS)

    def _messages(self, count: int) -> Iterator[Message]:
        """Yield reports with the last `count` entries. Only the last one can say `stopped`."""
        entries = [entry.copy() for entry in islice(reversed(self._entries), count)][::-1]
        report = self._report | {"earlier_work": self._order.earlier_work}
        for start in range(0, len(entries) or 1, ENTRIES_PER_LINE):
            end = start + ENTRIES_PER_LINE
            part = {"first": self._written - len(entries) + start, "entries": entries[start:end]}
            if end < len(entries):
                part["stopped"] = False
            yield {"type": "session", "report": report | part}


def _excerpt(text: str) -> str:
    """Return both ends of a text, as valid Unicode."""
    if len(text) > 2 * EXCERPT_END_CHARACTERS:
        text = f"{text[:EXCERPT_END_CHARACTERS]}\n{text[-EXCERPT_END_CHARACTERS:]}"
    return text.encode(errors="replace").decode()
