"""Merge a session's stream and history into one sequence, with each event of a work item once.

On each connection a worker opens the stream and then reads the whole history. That repeats what
the hook has seen, and begins with what earlier work items did.
"""

import time
from collections import OrderedDict, deque
from typing import NamedTuple

from sidewatch.worker.api_requests import Json
from sidewatch.worker.event_fields import call_id, seconds, word

MAX_REMEMBERED_IDS = 4096
MAX_WAITING = 1000
"""The most events that wait for the end of a history, from the stream and from that history."""


class TimedEvent(NamedTuple):
    """An event, and when it happened."""

    event: Json
    kind: str
    at: float
    """Its time on the service's clock, which orders events."""
    time: float
    """Its time on this host's clock, as far as that is known."""
    is_live: bool


class EventOrder:
    """Takes events as they pass, and returns those that are new, in the order of the session."""

    def __init__(self, queued: float) -> None:
        self.earlier_work: float | None = None
        """When a worker last served the session before: 0 if never, None until that is known."""
        self.queued = queued
        """When the work item was made. A turn that ended before that is an earlier one's."""
        self._last_earlier = 0.0
        self._ids: OrderedDict[str, float] = OrderedDict()
        self._forgotten_until = 0.0
        self._first_history: deque[TimedEvent] = deque(maxlen=MAX_WAITING)
        self._early: list[TimedEvent] | None = None
        """What the stream gave while the history was being read. A proxy sees both at once."""

    def stream_opened(self) -> None:
        """Hold the stream's events back until the history, which comes next, has been read."""
        self._early = self._early or []

    def streamed(self, event: Json) -> list[TimedEvent]:
        """Take an event from the stream, and return those that are now due."""
        seen = _timed(event, is_live=True)
        if self._early is None:
            return [seen] if self._is_new(seen) else []
        self._early.append(seen)
        return self.release() if len(self._early) >= MAX_WAITING else []

    def listed(self, events: list[Json], is_last_page: bool) -> list[TimedEvent]:
        """Take a page of the history, and return the events that are now due."""
        timed = (_timed(event, is_live=False) for event in events)
        new = [seen for seen in timed if self._is_new(seen)]
        if self.earlier_work is None:
            for seen in new:
                self._add_to_first_history(seen)
            new = []
            if is_last_page:
                self.earlier_work = self._last_earlier
        return new + self.release() if is_last_page else new

    def release(self) -> list[TimedEvent]:
        """Stop waiting for the history, and return the events that were held back for it."""
        waiting = [*self._first_history, *filter(self._is_new, self._early or ())]
        self._first_history.clear()
        self._early = None
        return waiting

    def _add_to_first_history(self, seen: TimedEvent) -> None:
        """Keep only what follows the last sign of an earlier work item, and its open calls."""
        history, is_old = self._first_history, seen.at < self.queued
        history.append(seen)
        if is_old and ends_turn(seen.event):
            history.clear()
        elif seen.kind == "user.tool_result" or (is_old and seen.kind == "user.custom_tool_result"):
            answered = {call_id(each.event) for each in history if each.kind.endswith("_result")}
            calls = [each for each in history if each.kind.endswith("tool_use")]
            history.clear()
            history.extend(call for call in calls if word(call.event, "id") not in answered)
        else:
            return
        self._last_earlier = seen.at

    def _is_new(self, seen: TimedEvent) -> bool:
        if (key := word(seen.event, "id")) is None:
            return True
        if key in self._ids or (not seen.is_live and seen.at <= self._forgotten_until):
            return False
        self._ids[key] = seen.at
        if len(self._ids) > MAX_REMEMBERED_IDS:
            self._forgotten_until = self._ids.popitem(last=False)[1]
        return True


def ends_turn(event: Json) -> bool:
    """True if the session went idle, and not just to wait for a result or a confirmation."""
    is_idle = event.get("type") == "session.status_idle"
    return is_idle and word(event, "stop_reason", "type") != "requires_action"


def _timed(event: Json, is_live: bool) -> TimedEvent:
    now = time.time()
    at = seconds(event.get("processed_at")) or now
    return TimedEvent(event, str(event.get("type")), at, now if is_live else min(at, now), is_live)
