"""What the memory half asks of the place where its records are kept."""

from typing import Protocol

import msgspec

from sidewatch.config.settings import Journal
from sidewatch.findings.records import Change, Finding
from sidewatch.stores.files import Entry
from sidewatch.stores.mounts import MountRecord


class Update(msgspec.Struct):
    """Written in one transaction, so that a finding and the state it leaves cannot part."""

    mounts: dict[str, MountRecord] = {}
    files: dict[str, dict[str, Entry | None]] = {}
    contents: dict[bytes, tuple[str, bytes]] = {}
    changes: list[Change] = []
    findings: list[Finding] = []
    overwritten: dict[str, float] = {}


class StoreJournal(Protocol):
    def live_mounts(self) -> dict[str, MountRecord]: ...

    def files(self, mount_id: str) -> dict[str, Entry]: ...

    def growth(self, store: str, hours: int) -> list[tuple[int, int, int]]: ...

    def has_finding(self, finding_id: str) -> bool: ...

    def bytes_used(self) -> int: ...

    def apply(self, update: Update, content_budget: int) -> None: ...

    def trim(self, settings: Journal, content_budget: int) -> None: ...

    def close(self) -> None: ...
