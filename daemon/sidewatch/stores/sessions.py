"""What a hook saw of a session's progress, without any content."""

from typing import Literal

import msgspec


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """The session's totals so far, over all of its work items, as the API counts them."""

    input_tokens: int = 0
    """Without the cached ones."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_cents: int | None = None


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


class SessionReport(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The whole state of one work item, so that a later report replaces an earlier one."""

    session_id: str
    work_id: str | None = None
    began: float
    time: float
    stopped: bool = False
    """The work item is over."""
    mount_failure: MountFailure | None = None
    status: str | None = None
    stop_reason: str | None = None
    """Of the last idle event in this work item, unless the session has run again since."""
    refusal_category: str | None = None
    error_type: str | None = None
    retry_status: str | None = None
    evaluation: str | None = None
    model: str | None = None
    usage: Usage | None = None
    usage_before: Usage | None = None
    """When the work item began."""
