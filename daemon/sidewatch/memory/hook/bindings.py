"""Join each hook's mounts to their folders, from `attach` to `end` and its receipt."""

import itertools
import os
import time
from collections.abc import Callable

from sidewatch.memory.fs import processes
from sidewatch.memory.hook import mount_failures, trust, wire
from sidewatch.memory.hook.binding import Binding
from sidewatch.memory.hook.listener import Client, HookListener
from sidewatch.memory.hook.missed_mounts import MissedMount
from sidewatch.memory.journal_writer import JournalWriter
from sidewatch.memory.mounts.life_cycle import Phase
from sidewatch.memory.mounts.mount import Mount
from sidewatch.memory.mounts.roots import Roots
from sidewatch.memory.mounts.saved import HOOK_SECONDS
from sidewatch.memory.verdicts import manifest, messages
from sidewatch.memory.verdicts.read_only import ReadOnly
from sidewatch.runtime.reporter import Reporter
from sidewatch.stores.files import MARKER
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.sessions import SessionReport
from sidewatch.text import from_path

MAX_MOUNTS_PER_HOOK = 8192

_Received = tuple[Client, wire.Message | None]


class Bindings:
    def __init__(
        self,
        listener: HookListener,
        roots: Roots,
        writer: JournalWriter,
        reporter: Reporter,
        on_session: Callable[[SessionReport], None],
    ) -> None:
        self._listener, self._roots, self._writer = listener, roots, writer
        self._reporter, self._on_session = reporter, on_session
        self._of_client: dict[Client, dict[int, Binding]] = {}
        self._of_mount: dict[Mount, Binding] = {}
        self._folderless: dict[Binding, None] = {}
        self._receipts: list[tuple[Client, int, Mount | None]] = []
        self._over: set[tuple[str, int]] = set()
        """By token and number, the mounts whose `end` is among the messages being applied."""

    @property
    def unwatched(self) -> list[str]:
        """Stores that a worker has mounted outside every memory root."""
        return [binding.attach.folder for binding in self._folderless if not binding.watched]

    @property
    def owes_receipts(self) -> bool:
        return bool(self._receipts)

    def apply(self, received: list[_Received]) -> None:
        spoke: dict[Binding, None] = {}
        self._over = {(c.token_sha256, m.mount) for c, m in received if isinstance(m, wire.End)}
        # What a hook finds in one look is judged together, as it may be a wipe or a rename.
        for key, group in itertools.groupby(received, _changes_of_one_mount):
            batch = list(group)
            for client, message in batch[:1] if key else batch:
                if message is None:
                    self._disconnected(client)
                elif not client.dropped and (binding := self._apply(client, message)):
                    spoke[binding] = None
                    if key:
                        binding.take_changes([m for _, m in batch if isinstance(m, wire.Changed)])
        for binding in spoke:
            self._pass_on(binding)

    def mount_left(self, mount: Mount) -> None:
        binding = self._of_mount.pop(mount, None)
        if binding and binding in self._of_client.get(binding.client, {}).values():
            self._folderless[binding] = None

    def find_folders(self) -> None:
        for binding in list(self._folderless):
            if binding.needs_folder:
                self._bind(binding)

    def send_receipts(self) -> None:
        """Call when all that was passed on has been saved."""
        owed, self._receipts = self._receipts, []
        for client, number, mount in owed:
            if mount and (mount.floods.holds or mount.life.phase is Phase.LEAVING):
                self._receipts.append((client, number, mount))
            else:
                client.answer(type="taken", mount=number)

    def start_over(self) -> None:
        """Messages may have been lost, so have every hook repeat what it knows."""
        for client in {*self._listener.clients, *self._of_client}:
            self._listener.disconnect(client)
            self._disconnected(client)

    def _apply(self, client: Client, message: wire.Message) -> Binding | None:
        """Returns the binding that the message is about, if it may speak."""
        if isinstance(message, wire.Ready):
            self._ready(client)
        elif isinstance(message, wire.Session):
            self._on_session(message.report)
            if failure := message.report.mount_failure:
                host = self._roots.settings.host
                self._writer.raise_once(mount_failures.finding(message.report, failure, host))
        elif isinstance(message, wire.Output):
            self._take_output(client, message)
        elif isinstance(message, wire.Attach):
            self._attach(client, message)
        elif isinstance(message, wire.End):
            self._end(client, message)
        elif isinstance(message, wire.About):
            binding = self._of_client.get(client, {}).get(message.mount)
            if binding and binding.hook.paths > manifest.MAX_PATHS:
                self._drop(client, f"a hook announced over {manifest.MAX_PATHS:,} paths in a store")
            elif binding and not binding.refused:
                binding.take(message)
                self._report(binding, message)
                return binding
        return None

    def _report(self, binding: Binding, message: wire.About) -> None:
        """Raise what needs no look at the folder."""
        if not isinstance(message, wire.Guards | wire.Blocked):
            return
        if binding.attach.access != "read_only" or not binding.subject():
            return
        record, wall = binding.record, time.time()
        if isinstance(message, wire.Blocked):
            call = message.tool, message.tool_call_id
            self._writer.raise_once(messages.blocked_finding(record, *call, message.path, wall))
        elif message.confine == "failed":
            self._writer.raise_once(messages.unconfined_finding(record, wall))

    def _take_output(self, client: Client, output: wire.Output) -> None:
        bindings = reversed(self._of_client.get(client, {}).values())
        if any(b.attach.session_id == output.session_id and not b.refused for b in bindings):
            call = output.tool, output.tool_call_id, output.time
            self._writer.follower.saw_result(output.session_id, *call, output.hashes)

    def _pass_on(self, binding: Binding) -> None:
        self._writer.keep_copies(binding.record, binding.copies)
        if binding.missed:
            self._writer.take(binding.missed.record, binding.missed.take_outcomes())
            self._writer.follower.saw_only_hook(binding.missed, binding.missed.record, binding.hook)

    def _attach(self, client: Client, attach: wire.Attach) -> None:
        bindings = self._of_client.setdefault(client, {})
        if attach.mount not in bindings:
            if len(bindings) >= MAX_MOUNTS_PER_HOOK:
                self._drop(client, f"a hook announced over {MAX_MOUNTS_PER_HOOK:,} mounts")
                return
            claimed = self._claimed(client, attach)
            bindings[attach.mount] = binding = Binding(client, attach, claimed, self._missed_mount)
            self._folderless[binding] = None
        self._bind(bindings[attach.mount])

    def _claimed(self, client: Client, attach: wire.Attach) -> MountRecord:
        return MountRecord(
            id="",
            host=self._roots.settings.host,
            root="",
            root_identity=(int(attach.device), int(attach.inode)),
            store=attach.folder,
            started=time.time(),
            store_id=attach.store_id,
            display_name=attach.name,
            session_id=attach.session_id,
            access=attach.access,
            attached_as=attach.access,
            evidence="manifest",
            token_sha256=client.token_sha256,
            hook_number=attach.mount,
            worker_uid=client.uid,
            hook_process=processes.identify(client.pid),
            instructions=attach.instructions,
            session_stores=attach.stores,
        )

    def _bind(self, binding: Binding) -> None:
        attach, client, claimed = binding.attach, binding.client, binding.claimed
        root = self._roots.root_at((int(attach.device), int(attach.inode)))
        is_over = isinstance(attach, wire.Ended)
        binding.watched = root is not None or is_over
        if root is None:
            if not is_over:
                text = f"a worker mounted {attach.folder} outside memory.root, so it is not watched"
                self._reporter.notice("store_not_watched", text, attach.folder, store=attach.folder)
            return
        claimed.root = from_path(root.path)
        mount = self._roots.mount_at(root, attach.folder)
        holder = self._of_mount.get(mount) if mount else None
        came_second = holder and holder.since < client.since and not is_over
        if mount and (client.token_sha256, attach.mount) in self._over and not came_second:
            # Heard only after its end, when a folder in that place may be the next work item's.
            is_known = claimed.is_of_same_hook_mount(mount.record)
            mount = mount if is_known else root.leaving.get(attach.folder)
        if mount is None or mount is binding.mount or binding.refused:
            return
        is_own = claimed.is_of_same_hook_mount(mount.record)
        is_past = mount.record.token_sha256 and not mount.life.in_place
        if not is_own and (is_over or is_past):
            return  # The folder is another work item's.
        if (why := trust.objection(client, mount, self._of_client)) is None:
            self._join(binding, mount, is_own)
            return
        binding.refused = True
        if why:
            finding = messages.conflict_finding(mount.record, why, client.pid, time.time())
            self._writer.raise_finding(finding)

    def _join(self, binding: Binding, mount: Mount, is_own: bool) -> None:
        record, earlier = mount.record, binding.record
        if binding.mount and isinstance(binding.mount.verdicts, ReadOnly):
            binding.mount.verdicts.store_gone_mid_session(time.time())
            binding.mount.wake()
        if other := self._of_mount.get(mount):
            self._displace(other, mount, is_own)
        if not is_own:
            record.changes_told, record.guards = earlier.changes_told, earlier.guards
            record.worker = earlier.worker or record.worker  # A repair may have made the folder.
        record.take_hooks_word(binding.claimed)
        binding.mount, mount.verdicts.hook = mount, binding.hook
        binding.folders += 1
        binding.client.has_mounts = mount.worker_alive = True
        self._of_mount[mount] = binding
        self._folderless.pop(binding, None)
        self._roots.gaps.hook_has_place(record, ended=False)
        mount.configure(mount.settings)
        if binding.hook.complete:
            mount.verdicts.reconcile(time.monotonic())
        else:
            binding.hook.expected_until = time.monotonic() + HOOK_SECONDS
        self._check_access(record)

    def _displace(self, other: Binding, mount: Mount, reconnected: bool) -> None:
        other.mount = None
        if reconnected:
            return
        self._writer.collect(mount, everything=True)
        # Heard late, its `attach` was taken for this folder, which is the next work item's.
        if other.hook.ended and other.folders == 1 and mount.state.entries.keys() <= {MARKER}:
            other.folders = 0
            self._end_unseen(other)
        mount.forget_verdicts()

    def _check_access(self, record: MountRecord) -> None:
        named = record.identity.is_named(self._roots.settings.memory.read_only)
        if record.attached_as != "read_only" and named and not record.mismatch_reported:
            record.mismatch_reported = True
            self._writer.raise_finding(messages.mismatch_finding(record, time.time()))

    def _missed_mount(self, binding: Binding) -> MissedMount | None:
        claimed, client = binding.claimed, binding.client
        root = self._roots.root_at(claimed.root_identity or (0, 0))
        # The root of a single session goes with it.
        owner = os.fstat(root.fd).st_uid if root else os.geteuid()
        if not (binding.watched and trust.may_speak_unseen(client, owner, self._of_client)):
            return None
        self._writer.save()
        journal, settings = self._writer.journal, self._roots.settings
        missed = MissedMount(binding.attach, claimed, binding.hook, settings, journal)
        missed.record = self._roots.saved.mounts.get(missed.record.id, missed.record)
        return missed

    def _ready(self, client: Client) -> None:
        client.ready, now = True, time.monotonic()
        for binding in self._of_client.get(client, {}).values():
            binding.hook.complete, binding.hook.expected_until = True, 0
            if binding.mount:
                binding.mount.verdicts.reconcile(now)
                binding.mount.wake()
        for mount in self._roots.mounts:  # Their work items ended while the hook was away.
            if mount.record.token_sha256 == client.token_sha256 and not mount.hook.complete:
                mount.hook.ended = True
                mount.wake()
        if client.hello.forgotten and trust.may_speak_unseen(client, os.geteuid(), self._of_client):
            key = f"{client.token_sha256} {client.hello.forgotten}"
            record = MountRecord(
                id=key, host=self._roots.settings.host, root="", store="", started=0
            )
            self._writer.raise_once(messages.gap_finding(record, "forgotten", time.time()))

    def _end(self, client: Client, message: wire.End) -> None:
        binding = self._of_client.get(client, {}).pop(message.mount, None)
        if client.hello.receipts:
            self._receipts.append((client, message.mount, binding.mount if binding else None))
        if binding is None:
            return
        self._folderless.pop(binding, None)
        binding.hook.ended, binding.checked = True, message.checked
        # A folder that holds the hook's own findings stays with them, or they would come twice.
        mount = None if binding.record.changes_told >= 0 else binding.mount
        if mount and binding.folders == 1 and 0 < message.time < mount.marked_at:
            self._give_back(binding, mount)
        if binding.mount:
            binding.mount.wake()
            if message.checked:
                self._roots.gaps.hook_vouches(binding.record)
        elif not (binding.folders or binding.refused):
            self._end_unseen(binding)

    def _give_back(self, binding: Binding, mount: Mount) -> None:
        """The daemon stalled between reading `attach` and opening what was then a later folder."""
        self._writer.collect(mount, everything=True)
        del self._of_mount[mount]
        binding.mount, binding.folders = None, 0
        mount.record.take_hooks_word(MountRecord(id="", host="", root="", store="", started=0))
        mount.forget_verdicts()
        mount.configure(mount.settings)
        self._writer.note(mount.record)

    def _end_unseen(self, binding: Binding) -> None:
        binding.subject()
        if (missed := binding.missed) is None:
            return
        record, attach, gaps = missed.record, binding.attach, self._roots.gaps
        missed.note_end()
        self._pass_on(binding)
        self._check_access(record)
        gaps.hook_has_place(record, ended=True)
        if binding.checked:
            gaps.hook_vouches(record)
        if record.id not in self._roots.saved.mounts:
            ended = attach.ended if isinstance(attach, wire.Ended) else 0
            record.ended = record.ended or ended or time.time()
            self._writer.note(record)
            self._writer.follower.saw_only_hook(missed, record, binding.hook)
        if not missed.was_seen:
            self._writer.note_missed(record)
            if record.access == "read_only" and not binding.checked:
                reason = "stopped" if isinstance(attach, wire.Ended) else "behind"
                self._writer.raise_once(messages.gap_finding(record, reason, time.time()))

    def _disconnected(self, client: Client) -> None:
        """This means that sidewatch is blind, not that the session ended."""
        client.dropped, now = True, time.monotonic()
        for binding in self._of_client.pop(client, {}).values():
            binding.hook.complete, binding.hook.expected_until = False, now + HOOK_SECONDS
            self._folderless.pop(binding, None)
            if binding.mount:
                binding.mount.heard = now
                binding.mount.wake()

    def _drop(self, client: Client, why: str) -> None:
        self._listener.refuse(client, "limit", why)
        self._disconnected(client)


def _changes_of_one_mount(received: _Received) -> tuple[Client, int] | None:
    client, message = received
    return (client, message.mount) if isinstance(message, wire.Changed) else None
