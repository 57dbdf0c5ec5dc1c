"""Every mount that is not over, found by its folder's identity whichever observer comes first."""

import contextlib
import time

import msgspec

from sidewatch.config.settings import Settings
from sidewatch.disk.folder import Folder
from sidewatch.disk.layout import MARKER
from sidewatch.findings.records import stable_id
from sidewatch.memory.journal_writer import JournalWriter
from sidewatch.memory.mounts.schedule import Schedule
from sidewatch.memory.mounts.watch import Watch
from sidewatch.memory.verdicts.hook_observer import AWAY_SECONDS
from sidewatch.memory.verdicts.mount import Mount
from sidewatch.stores.mounts import MountRecord

HookKey = tuple[str | None, int | None]
"""The hash of a hook's token, and that hook's number for a mount."""


class Registry:
    """Makes mounts, and takes up those of the journal again.

    A mount's id follows from its folder's identity, so the daemon and a hook come to the same one.
    Two sandboxes can show the same identity. The second then gets an id from its hook as well.
    """

    def __init__(self, settings: Settings, writer: JournalWriter) -> None:
        self.settings, self._writer = settings, writer
        self.mounts: dict[str, Mount] = {}
        self.watches: dict[Mount, Watch] = {}
        self.schedule: Schedule[Mount] = Schedule()
        self.has_had_hook = writer.journal.has_had_hook()
        """Whether any hook has attached a mount on this host, also before the last start."""
        self._by_folder: dict[str | None, Mount] = {}
        self._by_hook: dict[HookKey, Mount] = {}
        for record in writer.journal.live_mounts().values():
            if record.folder_identity is None:
                # Journal formats 1 and 2 knew a folder by its path. Their hooks are refused now.
                record.folder_identity, record.had_folder = _path_of(record), True
                record.token_sha256 = record.hook_number = None
            mount = self._add(record)
            mount.unseen, mount.awaits_folder = "stopped", record.had_folder

    def at_folder(self, identity: str | None) -> Mount | None:
        return self._by_folder.get(identity)

    def of_hook(self, token_sha256: str, number: int) -> Mount | None:
        return self._by_hook.get((token_sha256, number))

    def for_folder(self, draft: MountRecord, folder: Folder) -> Mount:
        """The mount of a folder that the daemon has opened."""
        identity = draft.folder_identity = folder.identity
        draft.worker_uid = folder.owner
        mount = self._by_folder.get(identity) or self._identify_by_marker(draft, folder)
        if mount and not mount.folder and mount.record.worker_uid in (0, draft.worker_uid):
            return mount
        draft.id = stable_id(identity)
        known = self._writer.mount(draft.id)
        if known and known.hook_ended and not known.had_folder:
            return self._add(msgspec.structs.replace(known, ended=None))
        if known or draft.id in self.mounts:  # Without a time of birth, an identity can come again.
            draft.id = stable_id(identity, time.time_ns())
        return self._add(draft)

    def for_hook(self, draft: MountRecord) -> Mount | None:
        """The mount that a hook names, of which none is live. None if its end was taken already."""
        key = draft.token_sha256, draft.hook_number
        for mount_id in stable_id(draft.folder_identity), stable_id(draft.folder_identity, key):
            draft.id, known = mount_id, self._writer.mount(mount_id)
            if known is None and mount_id not in self.mounts:
                break
            is_its_own = known and (known.token_sha256, known.hook_number) in (key, (None, None))
            if known and known.ended and is_its_own:
                if known.hook_ended:
                    return None
                return self._add(msgspec.structs.replace(known, ended=None))
        return self._add(draft)

    def give_hook(self, mount: Mount, draft: MountRecord) -> None:
        self.has_had_hook = True
        mount.record.take_hooks_word(draft)
        self._by_hook[draft.token_sha256, draft.hook_number] = mount

    def remove(self, mount: Mount) -> None:
        record = mount.record
        del self.mounts[record.id]
        self._by_hook.pop((record.token_sha256, record.hook_number), None)
        if self._by_folder.get(record.folder_identity) is mount:
            del self._by_folder[record.folder_identity]
        self.schedule.remove(mount)

    def _identify_by_marker(self, draft: MountRecord, folder: Folder) -> Mount | None:
        """The mount that an older format saved with no identity, if its marker is the same file."""
        if (mount := self._by_folder.get(_path_of(draft))) is None:
            return None
        saved = self._writer.journal.files(mount.record.id).get(MARKER)
        with contextlib.suppress(OSError):
            if saved and saved.stamp == folder.read(MARKER).stamp:
                mount.record.folder_identity = folder.identity
                mount.record.worker_uid = folder.owner
                self._by_folder[folder.identity] = self._by_folder.pop(_path_of(draft))
                return mount
        return None

    def _add(self, record: MountRecord) -> Mount:
        saved = self._writer.journal.histories(record.id) if record.updated else {}
        mount = self.mounts[record.id] = Mount(record, self.settings.memory, saved)
        self._by_folder[record.folder_identity] = mount
        if record.token_sha256:
            self._by_hook[record.token_sha256, record.hook_number] = mount
            mount.expect_hook(time.monotonic() + AWAY_SECONDS)
        self.schedule.wake(mount)
        return mount


def _path_of(record: MountRecord) -> str:
    return f"{record.root}/{record.store}"
