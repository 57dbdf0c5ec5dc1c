"""The names in the spans that sidewatch makes from a hook's log, beyond those of the convention."""

from typing import NamedTuple

from sidewatch.stores import sessions

Attributes = dict[str, str | int | float | bool | None]

START = "sidewatch.work_item_start"
"""A span with no length. It names the run while that goes on, and if its root never comes."""
UNSEEN_REQUESTS = "sidewatch.unseen_requests"
"""A span with the tokens in the session's totals that no model request was seen to use."""
UNANSWERED_CALL = "sidewatch.unanswered_call"
"""A span for a call that was still open at the end. The work item that answers it counts it."""
EXCERPT = "sidewatch.excerpt"
"""A span below a tool call, with `ARGUMENTS` or `ERROR`. No other span of these has content."""

FROM_HOOK = "sidewatch.from_hook"
ARGUMENTS, ERROR = "sidewatch.arguments", "sidewatch.error"
ARGUMENTS_HASH, RESULT_HASH = "sidewatch.arguments_hash", "sidewatch.result_hash"
TOOL_KIND = "sidewatch.tool_kind"
CALL_CYCLE = "sidewatch.cycle_index"
"""The index of a tool call's cycle. It is on the call, as the cycle's span comes later."""
NOT_SEEN = "sidewatch.not_seen"
"""What the hook missed of this span's subject, in words."""
THREAD = "anthropic.session.thread.id"
WORK_ID = "anthropic.environment.work.id"
HASHES = (ARGUMENTS_HASH, RESULT_HASH)


class NewSpan(NamedTuple):
    """A span that is yet to be encoded. Ids are in hex, and an attribute of None is left out."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    started: float
    ended: float
    attributes: Attributes
    failed: bool = False


def excerpt(trace_id: str, call_id: str, key: str, text: str, when: float) -> NewSpan:
    """Return the span that holds a piece of a call's `ARGUMENTS` or `ERROR`."""
    own_id, parent_id = (sessions.span_id(trace_id, call_id, *more) for more in ([key], []))
    return NewSpan(trace_id, own_id, parent_id, EXCERPT, when, when, {key: text})
