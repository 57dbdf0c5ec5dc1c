"""One store in one work item, as one connection announced it, and what its messages mean."""

import hashlib
import os
import re
import time
from collections.abc import Callable

from sidewatch.memory.hook import wire
from sidewatch.memory.hook.listener import Client
from sidewatch.memory.hook.missed_mounts import MissedMount
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.verdicts.hook_evidence import (
    Difference,
    Held,
    HookEvidence,
    Reading,
    Upload,
)
from sidewatch.memory.verdicts.read_only import ReadOnly
from sidewatch.memory.verdicts.writable import Writable
from sidewatch.stores.files import WHOLE_STORE, Entry
from sidewatch.stores.mounts import Guards, MountRecord
from sidewatch.stores.versions import MAX_VERSIONS_READ

_ESCAPED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")


class Binding:
    def __init__(
        self,
        client: Client,
        attach: wire.Attach,
        claimed: MountRecord,
        make_missed: Callable[["Binding"], MissedMount | None],
    ) -> None:
        self.client, self.attach, self.claimed = client, attach, claimed
        """`claimed` is the mount as far as the hook has described it."""
        self.hook = HookEvidence(complete=client.ready, tells_all_reads=client.hello.receipts)
        self.mount: Mount | None = None
        self.missed: MissedMount | None = None
        self.since = time.monotonic()
        self.folders = 0
        """How many it has had. A wipe makes it more than one."""
        self.watched = True
        self.refused = self.checked = False
        self.copies: list[tuple[Entry, bytes]] = []
        self._make_missed = make_missed
        self._undoing: Mount | MissedMount | None = None

    @property
    def needs_folder(self) -> bool:
        """A folder that was put in the place of a wiped one is still this session's."""
        if self.refused or isinstance(self.attach, wire.Ended):
            return False
        if self.mount is None:
            return not self.folders
        verdicts = self.mount.verdicts
        was_wiped = not isinstance(verdicts, ReadOnly) or verdicts.wipe_reported
        return was_wiped and not self.mount.life.in_place

    @property
    def record(self) -> MountRecord:
        subject = self.mount or self.missed
        return subject.record if subject else self.claimed

    def subject(self) -> Mount | MissedMount | None:
        """What its reports are about. None if there is nothing that it may speak for."""
        if self.mount:
            self.mount.wake()
        elif not (self.missed or self.folders):
            self.missed = self._make_missed(self)
        return self.mount or self.missed

    def take_changes(self, messages: list[wire.Changed]) -> None:
        subject = self.subject()
        if subject is None or not isinstance(subject.verdicts, ReadOnly):
            return
        record, known = subject.record, subject.verdicts.state
        new = [each for each in messages if each.number > record.changes_told]
        record.changes_told = max(record.changes_told, *(each.number for each in messages))
        differences = []
        for message in new:
            path, renamed_to = message.path, message.renamed_to
            if not all(
                each == WHOLE_STORE or is_plain(each) for each in (path, renamed_to or path)
            ):
                continue
            raw = _ESCAPED_BYTE.sub(lambda m: os.fsdecode(bytes.fromhex(m[1])), path)
            path = raw if raw in known.entries or raw in known.pending else path
            after = self._entry(message)
            differences.append(
                Difference(
                    path, message.operation, message.window, after, renamed_to, message.undoing
                )
            )
        subject.verdicts.hook_saw(differences, time.monotonic(), time.time())
        if omitted := sum(each.omitted for each in new):
            subject.floods.at_least = len(new) + omitted
        if any(each.undoing for each in messages):
            self._undoing = subject

    def take(self, message: wire.About) -> None:
        hook, now = self.hook, time.monotonic()
        match message:
            case wire.Fetched():
                for path, sha256 in message.files:
                    hook.manifest.announce(path, bytes.fromhex(sha256) if sha256 else None)
            case wire.Uploaded() | wire.Unanswered() | wire.Refused():
                self._note_upload(message, now)
            case wire.Held():
                hook.add_news(
                    Held(message.path, message.secrets, message.tool, message.tool_call_id)
                )
                if self.mount:
                    self.mount.wake()
            case wire.Read():
                hook.tells_all_reads &= not message.unknown
                shown = message.files[: MAX_VERSIONS_READ + 1]
                files = [
                    (path, bytes.fromhex(sha256) if sha256 else None) for path, sha256 in shown
                ]
                hook.add_news(Reading(message.tool, message.tool_call_id, message.time, files))
                if self.mount:
                    self.mount.wake()
            case wire.Guards():
                guards = Guards(
                    message.confine, message.undo, message.hold_secrets, message.claimed
                )
                self.claimed.guards = self.record.guards = guards
            case wire.Undone():
                subject, self._undoing = self._undoing, None
                if subject and isinstance(subject.verdicts, ReadOnly):
                    subject.verdicts.hook_undid(dict(message.failed), now)
                if isinstance(subject, Mount):
                    subject.wake()
            case wire.Result():
                hook.last_result = now
                hook.last_compared = now if message.compared else hook.last_compared
                if message.missing or message.wiped:
                    self._note_missing(message, now)
                self._session_goes_on()
            case wire.Listed():
                self._session_goes_on()

    def _entry(self, message: wire.Changed) -> Entry | None:
        if message.operation in ("delete", "rename") or message.mode is not None:
            return None
        if message.content is not None:
            entry = Entry("file", len(message.content), 0, hashlib.sha256(message.content).digest())
            self.copies.append((entry, message.content))
            return entry
        return (
            Entry("file", 0, 0, bytes.fromhex(message.sha256))
            if message.sha256
            else Entry("special")
        )

    def _note_upload(
        self, message: wire.Uploaded | wire.Unanswered | wire.Refused, now: float
    ) -> None:
        hook, path, sha256 = self.hook, message.path, bytes.fromhex(message.sha256 or "")
        hook.unanswered.pop(path, None)
        if isinstance(message, wire.Uploaded):
            hook.note_upload(path, sha256)
            hook.refused.pop(path, None)
            hook.add_news(Upload(path, sha256))
        elif isinstance(message, wire.Refused):
            hook.refused[path] = sha256, message.reason
        elif sha256:
            hook.unanswered[path] = sha256
        mount = self.mount
        if mount and isinstance(mount.verdicts, Writable) and is_plain(path):
            activity = mount.state.suspect(path, now)
            if isinstance(message, wire.Uploaded):
                activity.uploaded = True
                mount.verdicts.hook_saw_upload(path, sha256)
            mount.wake()

    def _note_missing(self, message: wire.Result, now: float) -> None:
        if (subject := self.subject()) and isinstance(subject.verdicts, ReadOnly):
            paths = [path for path in message.missing if is_plain(path)]
            subject.verdicts.hook_saw_missing(paths, message.wiped, now, time.time())

    def _session_goes_on(self) -> None:
        mount = self.mount
        if mount is None or not self.client.ready:  # A repeat may be older than it looks.
            return
        if mount.record.ended and isinstance(mount.verdicts, ReadOnly):
            mount.verdicts.store_gone_mid_session(time.time())
        elif mount.state.missing and not mount.record.ended:
            mount.verdicts.session_goes_on()
        else:
            return
        mount.wake()


def is_plain(path: str) -> bool:
    """Whether a path from the hook stays inside the store."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/")[1:])
