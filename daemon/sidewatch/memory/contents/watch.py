"""What the checks know of one mount."""

import contextlib
import weakref

from sidewatch.memory.contents.holdings import Inventory
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.verdicts.hook_evidence import Held, HookEvidence, Upload
from sidewatch.stores import versions
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import from_path

MAX_OFFERED = 100_000


class Watch:
    """Its jobs keep it alive after the mount is gone, but they do not keep the mount."""

    def __init__(self, record: MountRecord, hook: HookEvidence, mount: Mount | None = None) -> None:
        self.record, self.hook = record, hook
        self.inventory = Inventory(record.holdings)
        self.finding_ids = {key for ids in record.holdings.flagged.values() for key in ids}
        """The findings about all that this mount has held."""
        self.downloads = 0
        """How many of its jobs that are not urgent have yet to be done."""
        self.is_behind = False
        """Some of its files found the backlog full, and wait in the folder for another turn."""
        self.keeps_record = True
        self._mount = weakref.ref(mount) if mount else lambda: None
        self._offered: set[int] = set()

    @property
    def holds_findings(self) -> bool:
        """Its record is then not to be saved ahead of them."""
        mount = self._mount()
        return bool(mount and mount.floods.holds)

    @property
    def has_downloads(self) -> bool:
        return bool(self.downloads) or self.is_behind

    def is_new(self, path: str, sha256: bytes) -> bool:
        """True once for each version."""
        if (key := hash((path, sha256))) in self._offered:
            return False
        if len(self._offered) >= MAX_OFFERED:
            self._offered.clear()
        self._offered.add(key)
        return True

    def forget(self, path: str, sha256: bytes) -> None:
        self._offered.discard(hash((path, sha256)))

    def forget_all(self) -> None:
        self._offered.clear()

    def is_settling(self, path: str) -> bool:
        mount = self._mount()
        return bool(mount and mount.life.in_place and path in mount.state.pending)

    def is_bypass(self, path: str, sha256: bytes) -> bool:
        """True if this version was judged a bypass, perhaps before a restart."""
        mount = self._mount()
        entry = mount.state.entries.get(path) if mount else None
        return bool(entry and entry.sha256 == sha256 and entry.verdict == "bypass")

    def awaits(self, news: Held | Upload) -> bool:
        """`write` and `edit` upload a version before they put it on disk."""
        if self.record.ended or not isinstance(news, Upload):
            return False
        return self.hook.uploaded.get(news.path) == news.sha256 and hash(news) not in self._offered

    def read(self, path: str, sha256: bytes) -> bytes | None:
        mount = self._mount()
        if mount and mount.life.in_place and (known := mount.state.present(path)):
            with contextlib.suppress(OSError):
                snapshot = mount.folder.read(path) if known.sha256 == sha256 else None
                if snapshot and snapshot.entry and snapshot.entry.sha256 == sha256:
                    return snapshot.data
        return None

    def update_record(self) -> bool:
        """Returns whether that changed it."""
        record, hook = self.record, self.hook
        lists_all = (
            record.scanned or bool(record.ended and hook.complete)
        ) and not self.has_downloads
        holdings = self.inventory.holdings(lists_all, hook.complete and hook.tells_all_reads)
        changed, record.holdings = holdings != record.holdings, holdings
        return changed and self.keeps_record


def version(path: str, sha256: bytes | None) -> bytes:
    return versions.version(from_path(path), sha256)
