"""How a work item's session is going, without any content. `stores/sessions.py` has the fields."""

import time
from datetime import datetime
from typing import Any

from sidewatch.worker.calls import Json
from sidewatch.worker.messages import Message, short

_WAITING = "requires_action"
_OUTCOME = ("stop_reason", "refusal_category")
_ERROR = ("error_type", "retry_status")


class Progress:
    def __init__(self, session_id: str, work_id: str, began: float, queued: float | None) -> None:
        self._report: Json = {"session_id": short(session_id), "work_id": short(work_id)}
        self._report["began"] = began
        self._sent: Json = {}
        self._since = queued or began
        """What happened before this belongs to an earlier work item."""
        self._latest: dict[str, float] = {}
        self._is_first: bool | None = None
        self._first_usage: Json | None = None

    @property
    def message(self) -> Message:
        """As it was last sent."""
        return {"type": "session", "report": self._sent}

    def news(self) -> list[Message]:
        report = {name: value for name, value in self._report.items() if value is not None}
        # The first work item owns what the model spent before a worker claimed it.
        if self._first_usage and not self._is_first:
            report["usage_before"] = self._first_usage
        if _gist(report) == _gist(self._sent):
            return []
        self._sent = report | {"time": time.time()}
        return [self.message]

    def stop(self, mount_failure: Message | None) -> None:
        self._report["mount_failure"] = mount_failure
        self._report["stopped"] = True

    def read_session(self, session: Json) -> None:
        if "status" not in self._report:
            self._first_usage = _usage(session.get("usage"))
        self._add_usage(session.get("usage"))
        self._report["status"] = _word(session, "status")
        model = _word(session, "agent", "model", "id") or _word(session, "agent", "model")
        self._report["model"] = model

    def read_history(self, events: list[Json], is_last_page: bool) -> None:
        for event in events:
            if self._is_first is None and _shows_work(event) and self._is_earlier(event):
                self._is_first = False
            if not self._is_earlier(event):
                self.read_event(event)
        if is_last_page and self._is_first is None:
            self._is_first = True

    def read_event(self, event: Json) -> None:
        kind, report = str(event.get("type")), self._report
        if kind == "session.usage":
            self._add_usage(event.get("usage"))
        elif kind == "session.error":
            report["error_type"] = _word(event, "error", "type")
            report["retry_status"] = _word(event, "error", "retry_status", "type")
            self._is_latest("error", event)
        elif kind == "span.outcome_evaluation_end":
            if self._is_latest("evaluation", event):
                report["evaluation"] = _word(event, "result")
        elif kind == "session.deleted":
            report["status"] = "deleted"
        elif kind.startswith("session.status_") and self._is_latest("status", event):
            self._read_status(short(kind.removeprefix("session.status_")), event)

    def _read_status(self, status: str, event: Json) -> None:
        report = self._report
        report["status"] = status
        if status == "idle":
            report["stop_reason"] = _word(event, "stop_reason", "type")
            report["refusal_category"] = _word(event, "stop_details", "category")
        elif status == "running":
            is_new_turn = report.get("stop_reason") not in (None, _WAITING)
            report |= dict.fromkeys(_OUTCOME)
            if is_new_turn and self._is_latest("error", event):
                report |= dict.fromkeys(_ERROR)
            if is_new_turn and self._is_latest("evaluation", event):
                report["evaluation"] = None

    def _is_earlier(self, event: Json) -> bool:
        return (seconds(event.get("processed_at")) or 0) < self._since

    def _is_latest(self, subject: str, event: Json) -> bool:
        """History is read again on each connection, and may come after the stream's news."""
        latest = self._latest.get(subject, 0)
        when = seconds(event.get("processed_at")) or latest
        self._latest[subject] = max(when, latest)
        return when >= latest

    def _add_usage(self, given: object) -> None:
        """The totals only grow, so the larger one is the later one."""
        if usage := _usage(given):
            last = self._report.get("usage", {})
            self._report["usage"] = last | {k: max(v, last.get(k, 0)) for k, v in usage.items()}


def seconds(timestamp: object) -> float | None:
    try:
        return datetime.fromisoformat(str(timestamp)).timestamp()
    except ValueError:
        return None


def _gist(report: Json) -> Json:
    """A session waits at each tool call, and runs again. That is not worth waking the daemon."""
    gist = {name: value for name, value in report.items() if name != "time"}
    if (gist.get("status"), gist.get("stop_reason")) == ("idle", _WAITING):
        del gist["stop_reason"]
        gist["status"] = "running"
    return gist


def _shows_work(event: Json) -> bool:
    kind = event.get("type")
    ended_turn = kind == "session.status_idle" and _word(event, "stop_reason", "type") != _WAITING
    return ended_turn or kind in ("user.tool_result", "user.custom_tool_result")


def _at(value: Any, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _word(value: Json, *names: str) -> str | None:
    return short(found) if isinstance(found := _at(value, *names), str) else None


def _count(value: object, *names: str) -> int | None:
    digits = str(_at(value, *names))
    return int(digits) if digits.isdecimal() and len(digits) < 19 else None


def _usage(given: object) -> Json | None:
    lifetimes = "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"
    written = [_count(given, "cache_creation", name) or 0 for name in lifetimes]
    in_dollars = _at(given, "list_cost", "currency") in (None, "USD")
    usage = {
        "input_tokens": _count(given, "input_tokens"),
        "output_tokens": _count(given, "output_tokens"),
        "cache_read_tokens": _count(given, "cache_read_input_tokens"),
        "cache_write_tokens": sum(written) or None,
        "cost_cents": _count(given, "list_cost", "amount") if in_dollars else None,
    }
    return {name: count for name, count in usage.items() if count is not None} or None
