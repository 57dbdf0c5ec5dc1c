"""Take each hook's messages to the mounts that it may speak for, from `attach` to the receipt."""

import os
import time
from collections.abc import Callable

from sidewatch.content.patterns import Patterns
from sidewatch.findings.records import stable_id
from sidewatch.memory.contents.tool_results import ToolResult
from sidewatch.memory.fs import processes
from sidewatch.memory.hook import mount_failures, wire
from sidewatch.memory.hook.listener import Client, HookListener, Received
from sidewatch.memory.journal_writer import JournalWriter
from sidewatch.memory.mounts import trust
from sidewatch.memory.mounts.registry import Registry
from sidewatch.memory.mounts.roots import Roots
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.hook_observer import AWAY_SECONDS
from sidewatch.memory.verdicts.mount import Mount
from sidewatch.memory.verdicts.outcomes import Moment
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.sessions import SessionReport

MAX_MOUNTS_PER_HOOK = 8192
MAX_PATHS = 100_000


class Hooks:
    """The connected hooks, each with the mounts that it has attached and not ended."""

    def __init__(
        self,
        listener: HookListener,
        registry: Registry,
        roots: Roots,
        writer: JournalWriter,
        on_session: Callable[[SessionReport, int], None],
        on_result: Callable[[str, ToolResult], None],
        on_patterns: Callable[[Patterns], None],
    ) -> None:
        self._listener, self._registry = listener, registry
        self._roots, self._writer = roots, writer
        self._on_session, self._on_result = on_session, on_result
        self._on_patterns = on_patterns
        self._mounts: dict[Client, dict[int, Mount]] = {}
        self._sessions: dict[tuple[Client, str | None], dict[int, Mount]] = {}
        self._unasked: dict[Mount, Client] = {}
        """The mounts whose hook has not been asked for the content of changes."""
        self.receipts: list[tuple[Client, int, Mount | None]] = []

    def apply(self, received: list[Received]) -> None:
        at = Moment(time.monotonic(), time.time())
        for client, message in received:
            if message is None:
                self._disconnected(client, at)
            elif not client.dropped:
                self._apply(client, message, at)

    def ask_for_content(self, mount: Mount) -> None:
        """Have a mount's hook send the content of changes, which the daemon cannot read itself."""
        if client := self._unasked.pop(mount, None):
            client.answer(type="unseen", mount=mount.record.hook_number)

    def send_receipts(self) -> None:
        """Tell the hooks which ended mounts they may forget. Call it just after a save."""
        owed, self.receipts = self.receipts, []
        for client, number, mount in owed:
            if mount and mount.trail.batch:
                self.receipts.append((client, number, mount))
            else:
                client.answer(type="taken", mount=number)

    def start_over(self) -> None:
        """Messages may have been lost, so have every hook repeat what it knows."""
        for client in {*self._listener.clients, *self._mounts}:
            self._listener.disconnect(client)
            self._disconnected(client, Moment(time.monotonic(), time.time()))

    def _apply(self, client: Client, message: wire.Message, at: Moment) -> None:
        match message:
            case wire.Ready():
                self._ready(client, at)
            case wire.Session(report=report):
                self._on_session(report, client.uid)
                if failure := report.mount_failure:
                    host = self._registry.settings.host
                    self._writer.raise_finding(mount_failures.finding(report, failure, host))
            case wire.Running():
                for mount in self._sessions.get((client, message.session_id), {}).values():
                    mount.hook.running = message.calls
                    if mount.trail.audit.refused:
                        self._registry.schedule.wake(mount)
            case wire.Output() if (client, message.session_id) in self._sessions:
                # The time of a tool that the service runs is from its clock, which may be ahead.
                when = min(message.time, at.wall)
                result = ToolResult(message.tool, message.tool_call_id, when, message.hashes)
                self._on_result(message.session_id, result)
            case wire.Attach():
                self._attach(client, message, at)
            case wire.About():
                self._hear(client, message, at)

    def _hear(self, client: Client, message: wire.About, at: Moment) -> None:
        mount = self._mounts.get(client, {}).get(message.mount)
        if isinstance(message, wire.End):
            self.receipts.append((client, message.mount, mount))
        if mount is None:
            return
        if mount.paths_told > MAX_PATHS:
            self._drop(client, f"a hook told of over {MAX_PATHS:,} paths in a store", at)
            return
        mount.hear(message, at)
        if isinstance(message, wire.Guards):
            self._writer.mask_with(mount.record, mount.patterns)
            self._on_patterns(mount.patterns)
        self._registry.schedule.wake(mount)
        if isinstance(message, wire.End | wire.Lost):
            self._release(client, message.mount)
            if not mount.record.had_folder:
                self._roots.gaps.explain(mount.record)

    def _attach(self, client: Client, attach: wire.Attach, at: Moment) -> None:
        registry, held = self._registry, self._mounts.setdefault(client, {})
        if attach.mount in held:
            return
        if len(held) >= MAX_MOUNTS_PER_HOOK:
            self._drop(client, f"a hook attached over {MAX_MOUNTS_PER_HOOK:,} mounts", at)
            return
        device, inode = map(int, attach.root_identity.split(":"))
        root = self._roots.look_for((device, inode), os.path.basename(attach.folder))
        draft = self._draft(client, attach, (device, inode), at)
        draft.root = root.name if root else draft.root
        mount = registry.of_hook(client.token_sha256, attach.mount)
        mount = mount or self._claim(client, draft, at)
        if mount is None or mount.record.hook_ended:  # Its `end` will get a receipt all the same.
            return
        registry.give_hook(mount, draft)
        if not mount.record.had_folder:
            mount.unseen = ("behind" if client.ready else "stopped") if root else "outside_root"
        held[attach.mount], self._unasked[mount], client.has_mounts = mount, client, True
        self._sessions.setdefault((client, attach.session_id), {})[attach.mount] = mount
        mount.attach(at)
        if client.ready:
            mount.follow(at)
        registry.schedule.wake(mount)

    def _claim(self, client: Client, draft: MountRecord, at: Moment) -> Mount | None:
        """The mount that a hook names for the first time. None if the hook may not have it."""
        registry = self._registry
        mount = registry.at_folder(draft.folder_identity)
        if mount and mount.record.token_sha256 and not mount.folder:
            mount = None  # It is in another sandbox, where the same numbers name another folder.
        why = trust.objection(client, mount, self._mounts)
        if why:
            record = mount.record if mount else draft
            self._writer.raise_finding(messages.conflict_finding(record, why, client.pid, at.wall))
        return (mount or registry.for_hook(draft)) if why is None else None

    def _draft(
        self, client: Client, attach: wire.Attach, root_identity: tuple[int, int], at: Moment
    ) -> MountRecord:
        """The mount as far as its hook describes it."""
        root, name = os.path.split(attach.folder)
        return MountRecord(
            id=stable_id(client.token_sha256, attach.mount),
            host=self._registry.settings.host,
            root=root,
            root_identity=root_identity,
            folder_identity=attach.identity,
            store=name,
            started=min(attach.began, at.wall),
            store_id=attach.store_id,
            display_name=attach.name,
            session_id=attach.session_id,
            token_sha256=client.token_sha256,
            hook_number=attach.mount,
            hook_compares=attach.compares,
            hook_process=processes.identify(client.pid),
            worker_uid=client.uid,
            instructions=attach.instructions,
            session_stores=attach.stores,
            attached_as=attach.access,
        )

    def _ready(self, client: Client, at: Moment) -> None:
        client.ready = True
        for mount in self._mounts.get(client, {}).values():
            mount.follow(at)
            self._registry.schedule.wake(mount)
        if forgotten := client.hello.forgotten:
            key, host = f"{client.token_sha256} {forgotten}", self._registry.settings.host
            record = MountRecord(id=key, host=host, root="", store="", started=0)
            self._writer.raise_finding(messages.gap_finding(record, "forgotten", at.wall))

    def _release(self, client: Client, number: int) -> Mount:
        mount = self._mounts[client].pop(number)
        self._unasked.pop(mount, None)
        key = client, mount.record.session_id
        del self._sessions[key][number]
        if not self._sessions[key]:
            del self._sessions[key]
        return mount

    def _disconnected(self, client: Client, at: Moment) -> None:
        """Have the client's mounts wait for their hook. Their sessions may well go on."""
        client.dropped = True
        for number in list(self._mounts.get(client, ())):
            mount = self._release(client, number)
            mount.expect_hook(at.now + AWAY_SECONDS)
            self._registry.schedule.wake(mount)
        self._mounts.pop(client, None)

    def _drop(self, client: Client, why: str, at: Moment) -> None:
        self._listener.refuse(client, "limit", why)
        self._disconnected(client, at)
