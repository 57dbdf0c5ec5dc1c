"""Which client of the hook socket may speak for which mount. docs/security.md has the reasons."""

from collections.abc import Iterable

from sidewatch.memory.fs import processes
from sidewatch.memory.hook.listener import Client
from sidewatch.memory.mounts.mount import Mount


def objection(client: Client, mount: Mount, clients: Iterable[Client]) -> str | None:
    """Why this client may not have the mount. Empty if that is not worth a finding."""
    record = mount.record
    if record.token_sha256 == client.token_sha256:
        return None
    if record.token_sha256 and not mount.hook.ended:
        twice_installed = record.hook_process and record.hook_process.pid == client.pid
        return "" if twice_installed else "another hook announced this mount first"
    if client.uid not in (0, mount.folder.owner):
        return "its user does not own the folder"
    if worker := record.worker:  # `sidewatch wrap` is above its worker, where no tool can be.
        is_own = client.pid == worker.pid or client.pid in processes.ancestors(worker.pid)
        return None if is_own else "another process made the folder"
    if _is_started_by_a_worker(client, clients):
        return "it was started by a worker that has a hook of its own"
    return None


def may_speak_unseen(client: Client, root_owner: int, clients: Iterable[Client]) -> bool:
    """Whether to take its word for a mount of which there is no folder."""
    if client.has_mounts:
        return True
    return client.uid in (0, root_owner) and not _is_started_by_a_worker(client, clients)


def _is_started_by_a_worker(client: Client, clients: Iterable[Client]) -> bool:
    above = processes.ancestors(client.pid)
    return any(other.has_mounts and other.pid in above for other in clients)
