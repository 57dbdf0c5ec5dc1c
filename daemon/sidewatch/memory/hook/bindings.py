"""Which hook may speak for which mount, and what its messages mean there."""

import time

from sidewatch.memory.fs import processes
from sidewatch.memory.hook import missed_mounts, wire
from sidewatch.memory.hook.listener import Client, HookListener
from sidewatch.memory.journal_writer import JournalWriter
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.mounts.roots import HOOK_SECONDS, Roots
from sidewatch.memory.verdicts import manifest, messages
from sidewatch.memory.verdicts.read_only import ReadOnly
from sidewatch.memory.verdicts.settling import HookEvidence
from sidewatch.runtime.reporter import Reporter

MAX_CLAIMS_PER_HOOK = 512


class Binding:
    """One store in one work item, as one connection announced it."""

    def __init__(self, client: Client, attach: wire.Attach) -> None:
        self.client, self.attach = client, attach
        self.hook = HookEvidence(complete=client.ready)
        self.mount: Mount | None = None
        self.watched = True
        self.refused = self.was_bound = False
        self.missing: dict[str, float] = {}
        """What the hook found gone, and when that was heard, while there was no folder to see."""

    @property
    def root(self) -> tuple[int, int]:
        return int(self.attach.device), int(self.attach.inode)

    @property
    def needs_folder(self) -> bool:
        """A folder that was put in the place of a wiped one is still this session's."""
        if self.mount is None:
            return not self.was_bound
        judge = self.mount.verdicts
        return judge.gone and (judge.wiped if isinstance(judge, ReadOnly) else True)


class Bindings:
    def __init__(
        self,
        listener: HookListener,
        roots: Roots,
        writer: JournalWriter,
        reporter: Reporter,
    ) -> None:
        self._listener, self._roots = listener, roots
        self._writer, self._reporter = writer, reporter
        self._bindings: dict[Client, dict[int, Binding]] = {}

    @property
    def _all(self) -> list[Binding]:
        return [binding for bindings in self._bindings.values() for binding in bindings.values()]

    @property
    def unwatched(self) -> list[str]:
        """Stores that a worker has mounted outside every memory root."""
        return [binding.attach.folder for binding in self._all if not binding.watched]

    @property
    def departed(self) -> list[Mount]:
        """Mounts that are gone while their work item goes on."""
        return [c.mount for c in self._all if c.mount and c.mount.verdicts.gone]

    def retry_unbound(self) -> None:
        for binding in self._all:
            if binding.needs_folder:
                self._bind(binding)

    def start_over(self) -> None:
        """Messages may have been lost, so have every hook repeat what it knows."""
        for client in list(self._listener.clients):
            self._listener.disconnect(client)
        for client in list(self._bindings):
            self._disconnected(client)

    def apply(self, client: Client, message: wire.Message | None) -> None:
        if message is None:
            self._disconnected(client)
        elif isinstance(message, wire.Ready):
            self._ready(client)
        elif isinstance(message, wire.Attach):
            self._attach(client, message)
        elif isinstance(message, wire.About):
            binding = self._bindings.get(client, {}).get(message.mount)
            if isinstance(message, wire.End):
                self._end(client, message.mount)
            elif binding and not binding.refused:
                self._note(binding, message)

    def _attach(self, client: Client, message: wire.Attach) -> None:
        bindings = self._bindings.setdefault(client, {})
        if message.mount not in bindings:
            if len(bindings) >= MAX_CLAIMS_PER_HOOK:
                self._drop(client, f"a hook announced over {MAX_CLAIMS_PER_HOOK} mounts")
                return
            bindings[message.mount] = Binding(client, message)
        self._bind(bindings[message.mount])

    def _bind(self, binding: Binding) -> None:
        attach, client = binding.attach, binding.client
        binding.watched, mount = self._roots.mount_at(binding.root, attach.folder)
        if not binding.watched:
            message = f"a worker mounted {attach.folder} outside memory.root, so it is not watched"
            self._reporter.notice("store_not_watched", message, attach.folder, store=attach.folder)
        if mount is None or mount is binding.mount or binding.refused:
            return
        if (objection := self._objection(client, mount)) is not None:
            binding.refused = True
            if objection:
                self._writer.raise_finding(
                    messages.conflict_finding(mount.record, objection, client.pid, time.time())
                )
            return
        if binding.mount and isinstance(binding.mount.verdicts, ReadOnly):
            binding.mount.verdicts.store_gone_mid_session(time.time())
            self._roots.leaving.append(binding.mount)
        for other in self._all:
            if other.mount is mount:
                other.mount = None
        binding.mount, mount.verdicts.hook = mount, binding.hook
        binding.was_bound = client.has_mounts = True
        record = mount.record
        record.token_sha256, record.hook_process = (
            client.token_sha256,
            processes.identify(client.pid),
        )
        record.session_id, record.store_id = attach.session_id, attach.store_id
        record.display_name, record.attached_as = attach.name, attach.access
        record.instructions, record.session_stores = attach.instructions, attach.stores
        mount.configure(mount.settings)
        if binding.hook.complete:
            mount.verdicts.reconcile(time.monotonic())
        else:
            binding.hook.expected_until = time.monotonic() + HOOK_SECONDS
        if attach.access != "read_only" and mount.named_read_only and not record.mismatch_reported:
            record.mismatch_reported = True
            self._writer.raise_finding(messages.mismatch_finding(record, time.time()))

    def _objection(self, client: Client, mount: Mount) -> str | None:
        """Why this client may not have the mount. Empty if that is not worth a finding."""
        record = mount.record
        if record.token_sha256 == client.token_sha256:
            return None
        if record.token_sha256 and not mount.hook.ended:
            twice_installed = record.hook_process and record.hook_process.pid == client.pid
            return "" if twice_installed else "another hook announced this mount first"
        if client.uid not in (0, mount.folder.owner):
            return "its user does not own the folder"
        if record.worker:
            return None if client.pid == record.worker.pid else "another process made the folder"
        workers = {other.pid for other in self._bindings if other.has_mounts and other is not client}
        if workers & processes.ancestors(client.pid):
            return "it was started by a worker that has a hook of its own"
        return None

    def _note(self, binding: Binding, message: wire.About) -> None:
        hook, mount, now = binding.hook, binding.mount, time.monotonic()
        if len(hook.manifest) + len(hook.uploaded) + len(hook.refused) > manifest.MAX_PATHS:
            self._drop(
                binding.client, f"a hook announced over {manifest.MAX_PATHS:,} paths in a store"
            )
            return
        match message:
            case wire.Fetched():
                for path, sha256 in message.files:
                    hook.manifest.announce(path, bytes.fromhex(sha256) if sha256 else None)
            case wire.Uploaded() | wire.Refused():
                if isinstance(message, wire.Uploaded):
                    hook.uploaded[message.path] = bytes.fromhex(message.sha256)
                    hook.refused.pop(message.path, None)
                else:
                    hook.refused[message.path] = bytes.fromhex(message.sha256), message.reason
                if mount and not mount.is_read_only and _is_plain(message.path):
                    mount.state.suspect(message.path, now)
            case wire.Listed() | wire.Result() if mount:
                if isinstance(message, wire.Result) and (message.missing or message.wiped):
                    mount.verdicts.hook_saw_missing(message.missing, message.wiped, now, time.time())
                if binding.client.ready:  # Otherwise the message may be older than it looks.
                    _session_goes_on(mount)
            case wire.Result() if len(binding.missing) < missed_mounts.MAX_PATHS:
                binding.missing |= dict.fromkeys(
                    ["/"] if message.wiped else message.missing, time.time()
                )

    def _ready(self, client: Client) -> None:
        client.ready = True
        for binding in self._bindings.get(client, {}).values():
            binding.hook.complete, binding.hook.expected_until = True, 0
            if binding.mount:
                binding.mount.verdicts.reconcile(time.monotonic())
        claimed = [binding.mount for binding in self._all]
        for mount in self._roots.mounts:  # Their work items ended while the hook was away.
            if mount.record.token_sha256 == client.token_sha256 and mount not in claimed:
                mount.hook.ended = True

    def _end(self, client: Client, number: int) -> None:
        if binding := self._bindings.get(client, {}).pop(number, None):
            binding.hook.ended = True
            if binding.mount and binding.mount.verdicts.gone:
                self._roots.leaving.append(binding.mount)
            elif binding.watched and not (binding.was_bound or binding.refused):
                self._missed(binding)

    def _missed(self, binding: Binding) -> None:
        """The folder came and went while the daemon lagged. The hook's word is all there is."""
        client = binding.client
        if not (client.has_mounts or client.uid in (0, self._roots.owner_of(binding.root))):
            return
        record = missed_mounts.record(binding.attach)
        self._writer.note_missed(record)
        self._writer.take(record, missed_mounts.outcomes(record, binding.hook, binding.missing))
        if missed_mounts.is_mismatch(record, self._roots.settings):
            self._writer.raise_finding(messages.mismatch_finding(record, time.time()))

    def _disconnected(self, client: Client) -> None:
        """This means that sidewatch is blind, not that the session ended."""
        for binding in self._bindings.pop(client, {}).values():
            binding.hook.complete = False
            binding.hook.expected_until = time.monotonic() + HOOK_SECONDS
            if binding.mount and binding.mount.verdicts.gone:
                self._roots.leaving.append(binding.mount)

    def _drop(self, client: Client, why: str) -> None:
        self._listener.refuse(client, "limit", why)
        self._disconnected(client)


def _session_goes_on(mount: Mount) -> None:
    if not mount.verdicts.gone:
        mount.verdicts.session_goes_on()
    elif isinstance(mount.verdicts, ReadOnly):
        mount.verdicts.store_gone_mid_session(time.time())


def _is_plain(path: str) -> bool:
    """Whether a path from the hook stays inside the store."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/")[1:])
