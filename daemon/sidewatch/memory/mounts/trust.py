"""Which client of the hook socket may speak for which mount. docs/security.md has the reasons."""

from collections.abc import Iterable

from sidewatch.memory.fs import processes
from sidewatch.memory.hook.listener import Client
from sidewatch.memory.mounts.watch import Watch


def objection(client: Client, watch: Watch | None, clients: Iterable[Client]) -> str | None:
    """Why this client may not have a mount, or None. It is empty if that is not worth a finding.

    `watch` is the mount's folder, if the daemon has it. Without one, a hook can only add findings.
    """
    if watch:
        record = watch.mount.record
        if record.token_sha256:
            is_installed_twice = record.hook_process and record.hook_process.pid == client.pid
            return "" if is_installed_twice else "another hook announced this mount first"
        if client.uid not in (0, watch.folder.owner):
            return "its user does not own the folder"
        if worker := record.worker:  # `sidewatch wrap` is above its worker, where no tool can be.
            is_own = client.pid == worker.pid or client.pid in processes.ancestors(worker.pid)
            return None if is_own else "another process made the folder"
    above = set() if client.has_mounts else processes.ancestors(client.pid)
    if any(other.has_mounts and other.pid in above for other in clients):
        return "it was started by a worker that has a hook of its own"
    return None
