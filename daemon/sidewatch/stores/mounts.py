"""What the journal keeps about a mount: enough to go on after a restart, and to list it later."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Literal

import msgspec

from sidewatch.findings.records import Evidence
from sidewatch.stores.identity import StoreIdentity
from sidewatch.stores.versions import Holdings

Access = Literal["read_only", "read_write", "unknown"]
CANARY_ROOT = "canary"
"""A folder in state_dir, watched as a root of read_only stores for `doctor --canary`."""
_FROM_THE_HOOK = (
    *("session_id", "store_id", "display_name", "attached_as", "instructions", "session_stores"),
    *("token_sha256", "hook_number", "hook_process", "hook_compares", "worker_uid"),
)


class Process(msgspec.Struct, frozen=True):
    """A process, told from a later one with the same pid by its start time."""

    pid: int
    start_ticks: int
    """Tells this process from a later one with the same pid."""


class Guards(msgspec.Struct, frozen=True, omit_defaults=True):
    """What stops writes on the worker's side, as its hook has reported."""

    confine: str | None = None
    """The mechanism that held in a probe, or `failed`."""
    undo: bool = False
    hold_secrets: bool = False
    write_rules: tuple[str, ...] = ()
    reporting_rules: tuple[str, ...] = ()
    """The names of the write rules that only report."""
    claimed: bool = False
    """True if the next session will put the folder aside, should the worker leave it behind."""

    @property
    def holding(self) -> list[str]:
        confine = ["confine"] if self.confine not in (None, "failed") else []
        return confine + [n for n in ("undo", "hold_secrets", "write_rules") if getattr(self, n)]

    @property
    def rule_names(self) -> str:
        reporting = (f"{name} (report only)" for name in self.reporting_rules)
        return ", ".join([*self.write_rules, *reporting])

    def __str__(self) -> str:
        parts = [f"confine ({self.confine})"] if self.confine else []
        parts += [name for name in ("undo", "hold_secrets") if getattr(self, name)]
        if self.rule_names:
            parts.append(f"write rules: {self.rule_names}")
        return ", ".join(parts)


class MountRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The stored state of one mount: its store, session, access, guards and size."""

    id: str
    root: str
    store: str
    started: float
    host: str | None = None
    hub: str | None = None
    """The host name of the hub, if a sandbox told it of this mount."""
    updated: float = 0
    ended: float | None = None
    store_id: str | None = None
    display_name: str | None = None
    session_id: str | None = None
    access: Access = "unknown"
    attached_as: Access = "unknown"
    evidence: Evidence = "shape"
    guards: Guards = Guards()
    root_identity: tuple[int, int] | None = None
    token_sha256: str | None = None
    hook_number: int | None = None
    """The hook's own number for the mount."""
    hook_compares: bool = False
    comparisons_told: int = 0
    """The number of the last comparison that was taken from that hook."""
    hook_ended: bool = False
    hook_vouched: bool = False
    """At its end, the hook had told all that the session's tool calls changed."""
    folder_identity: str | None = None
    had_folder: bool = False
    """The daemon has had the folder open."""
    worker: Process | None = None
    """Who made the folder."""
    worker_uid: int | None = None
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
    paths: tuple[str, ...] = ()
    """Some of its files: those that no other mount on this host has named that day."""
    max_files: int | None = None
    """The host's `memory.max_files`."""

    def take_hooks_word(self, claimed: "MountRecord") -> None:
        for name in _FROM_THE_HOOK:
            setattr(self, name, getattr(claimed, name))

    @property
    def guards_in_force(self) -> Guards:
        """Return the guards that stop writes now. A folder that was left behind has none."""
        # The claim stops no write, so it is not shown among the guards.
        return Guards() if self.stuck else msgspec.structs.replace(self.guards, claimed=False)

    @property
    def needs_clearing(self) -> bool:
        """True if the folder is stuck, and undo will not deal with it before it does harm."""
        return self.stuck == "marker" or bool(self.stuck and not self.guards.claimed)

    @property
    def identity(self) -> StoreIdentity:
        return StoreIdentity(self.store, self.store_id, self.display_name)


def latest_of_each_store(mounts: Iterable[MountRecord]) -> list[MountRecord]:
    """Return the last mount of each store.

    Two stores may have one name. A mount with no id is of the store that shares its name.
    """
    latest: dict[str, MountRecord] = {}
    by_time = sorted(mounts, key=attrgetter("updated"))
    ids = {mount.store: mount.store_id for mount in by_time if mount.store_id}
    for mount in by_time:
        latest[mount.store_id or ids.get(mount.store) or mount.store] = mount
    return sorted(latest.values(), key=attrgetter("store"))
