"""What the memory half asks of the place where its records are kept."""

from typing import Literal, Protocol

import msgspec

from sidewatch.config.settings import Journal
from sidewatch.findings.records import Change, Finding
from sidewatch.stores.checked import Checked, Sighting
from sidewatch.stores.files import Entry, PathHistory
from sidewatch.stores.mounts import MountRecord

Table = Literal["findings", "changes"]


class Update(msgspec.Struct):
    """Records to save in one transaction, so that a finding and its state stay together."""

    mounts: dict[str, MountRecord] = {}
    files: dict[str, dict[str, Entry | None]] = {}
    histories: dict[str, dict[str, PathHistory]] = {}
    relisted: set[str] = set()
    """Mounts whose `files` are all that they have, and not only the ones that changed."""
    roots: dict[str, int] = {}
    contents: dict[bytes, tuple[str, bytes]] = {}
    changes: dict[str, Change] = {}
    findings: dict[str, Finding] = {}
    amendments: dict[tuple[Table, str], dict[str, object]] = {}
    """Fields that became known later, by the id of their record."""
    cited: set[str] = set()
    """The hashes of the copies that findings need."""
    replacements: set[str] = set()
    """The hashes of versions that came from the server in place of one that is known."""
    checked: dict[tuple[str, bytes], Checked] = {}
    sightings: dict[str, Sighting] = {}


class SavedChecks(Protocol):
    """What the content checks have learnt before."""

    def checked(self, file_id: str, sha256: bytes) -> Checked | None: ...

    def knows_file(self, file_id: str) -> bool: ...

    def sighting(self, sighting_id: str, /) -> Sighting | None: ...


class EarlierChecks(SavedChecks, Protocol):
    """What the content checks have learnt before, with the findings that came of it."""

    def has_finding(self, finding_id: str, /) -> bool: ...


class StoreJournal(Protocol):
    """What the memory thread reads from memory.db, and how it writes there."""

    @property
    def checks(self) -> SavedChecks: ...

    def content(self, sha256: str | None) -> bytes | None: ...

    def latest_changes(self, count: int) -> list[Change]: ...

    def live_mounts(self) -> dict[str, MountRecord]: ...

    def has_had_hook(self) -> bool: ...

    def last_mount(self, store: str) -> MountRecord | None: ...

    def mount(self, mount_id: str) -> MountRecord | None: ...

    def change(self, change_id: str) -> Change | None: ...

    def histories(self, mount_id: str) -> dict[str, PathHistory]: ...

    def roots(self) -> dict[str, int]: ...

    def files(self, mount_id: str) -> dict[str, Entry]: ...

    def growth(self, store: str, hours: int) -> list[tuple[int, int, int]]: ...

    def has_finding(self, finding_id: str) -> bool: ...

    def bytes_used(self) -> int: ...

    def apply(self, update: Update, content_budget: int) -> None: ...

    def trim(self, settings: Journal, content_budget: int) -> bool:
        """Does a bounded amount of work, and returns whether there is more."""

    def erase_notes(self, settings: Journal) -> bool:
        """Erase ended mounts' copies if a shell can read them. True if it must be called again."""

    def was_only_read_only(self, store_id: str | None, unsaved: Update) -> bool: ...

    def close(self) -> None: ...
