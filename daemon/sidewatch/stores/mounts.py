"""What the journal keeps about a mount: enough to go on after a restart, and to list it later."""

from typing import Literal

import msgspec

from sidewatch.findings.records import Evidence
from sidewatch.stores.versions import Holdings

Access = Literal["read_only", "read_write", "unknown"]
CANARY_ROOT = "canary"
"""A folder in state_dir, watched as a root of read_only stores for `doctor --canary`."""


class Process(msgspec.Struct, frozen=True):
    pid: int
    start_ticks: int
    """Tells this process from a later one with the same pid."""


class MountRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    id: str
    root: str
    store: str
    started: float
    host: str | None = None
    updated: float = 0
    ended: float | None = None
    store_id: str | None = None
    display_name: str | None = None
    session_id: str | None = None
    access: Access = "unknown"
    attached_as: Access = "unknown"
    evidence: Evidence = "shape"
    token_sha256: str | None = None
    worker: Process | None = None
    """Who made the folder."""
    hook_process: Process | None = None
    marker_sha256: str | None = None
    has_marker: bool = False
    scanned: bool = False
    mismatch_reported: bool = False
    stuck: str | None = None
    is_canary: bool = False
    files: int = 0
    bytes: int = 0
    largest: int = 0
    instructions: int = 0
    session_stores: int = 0
    holdings: Holdings = Holdings()

    @property
    def history_key(self) -> str:
        """Growth follows the store's id, which outlives mounts and changes of name."""
        return self.store_id or self.store
