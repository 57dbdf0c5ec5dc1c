"""What a hook reports of one work item of a session. docs/hook.md describes the fields."""

import hashlib
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

MAX_COUNT = 10**13

Time = Annotated[float, Meta(ge=0, le=2**33)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Name = Annotated[str, Meta(max_length=1024)]
Text = Annotated[str, Meta(max_length=16_384)]
TraceId = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]


def span_id(trace_id: str, *names: object) -> str:
    """Return the id of a span in a work item's trace. A tool call's is named by the call's id.

    So a finding can name the span of a call that is still running.
    """
    return hashlib.blake2b(repr((trace_id, *names)).encode(), digest_size=8).hexdigest()


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """Tokens and cost as the API counts them, for one request or for a whole session so far."""

    input_tokens: Count = 0
    """The input tokens, not counting the cached ones."""
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    cost_cents: Count | None = None


class MountFailure(msgspec.Struct, frozen=True):
    """Why the worker could not make a store's folder, and so refused the session."""

    store: str
    reason: Literal["folder_exists", "not_writable", "disk_full"]
    path: str
    """The folder that is in the way, cannot be written, or is full."""

    def __str__(self) -> str:
        return {
            "folder_exists": f"{self.path} is already there",
            "not_writable": f"{self.path} is not a folder that the worker can write",
            "disk_full": f"the filesystem of {self.path} is full",
        }[self.reason]


class _Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of a work item's log. `time` is on the worker's clock, and `at` on the service's."""


class RequestStart(_Entry, frozen=True, tag="request_start"):
    cycle: Count
    time: Time


class RequestEnd(_Entry, frozen=True, tag="request_end"):
    cycle: Count
    time: Time
    usage: Usage = Usage()
    failed: bool = False


class ToolCall(_Entry, frozen=True, tag="call"):
    """The model asked for a tool."""

    id: Name
    tool: Name
    kind: Literal["file", "worker", "service"]
    """A file tool of the worker, another tool of the worker, or one that the service runs."""
    cycle: Count
    time: Time
    hash: Name = ""
    text: Text = ""
    """The arguments. This is content, and its secrets are not masked."""
    thread: Name | None = None
    """The thread of the sub-agent that asked, if one did."""


class ToolResult(_Entry, frozen=True, tag="result"):
    id: Name
    started: Time
    time: Time
    hash: Name = ""
    error: Name | None = None
    """The failure class of a call that failed."""
    text: Text = ""
    """The result of a call that failed. This is content, and its secrets are not masked."""


class Refusal(_Entry, frozen=True, tag="refusal"):
    """The service refused a tool's result, and `text` says why. The worker may send another."""

    id: Name
    started: Time
    time: Time
    text: Text = ""


class Status(_Entry, frozen=True, tag="status"):
    """The session went idle for `stop_reason`, or with none it runs again."""

    at: Time
    time: Time
    stop_reason: Name | None = None
    category: Name | None = None
    """The category of the model's refusal, if it refused."""
    cycle: Count | None = None
    """The cycle in which a turn ended."""


class Error(_Entry, frozen=True, tag="error"):
    at: Time
    name: Name | None = None
    retry_status: Name | None = None


class Evaluation(_Entry, frozen=True, tag="evaluation"):
    at: Time
    result: Name | None = None


class Interrupt(_Entry, frozen=True, tag="interrupt"):
    at: Time


Entry = (RequestStart | RequestEnd | ToolCall | ToolResult | Refusal) | (
    Status | Error | Evaluation | Interrupt
)


class SessionReport(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The state of one work item, and some entries of its log. Any report may come twice."""

    trace_id: TraceId
    """Chosen by the hook, for this work item alone."""
    session_id: Name
    work_id: Name | None = None
    began: Time
    time: Time
    stopped: bool = False
    """The work item is over, and no entry follows these."""
    mount_failure: MountFailure | None = None
    service: Name | None = None
    agent: Name | None = None
    agent_version: Name | None = None
    model: Name | None = None
    usage: Usage = Usage()
    """The session's totals."""
    usage_before: Usage = Usage()
    """The session's totals when the worker first read it."""
    earlier_work: Time | None = None
    """When a worker last served the session before: 0 if never, None if that is not known."""
    unreadable: Count = 0
    """How many events the hook could not read."""
    first: Count = 0
    """The number of the first of `entries`. They count from 0 in each work item."""
    entries: tuple[Entry, ...] = ()

    def without_entries(self) -> "SessionReport":
        return msgspec.structs.replace(self, first=0, entries=())
