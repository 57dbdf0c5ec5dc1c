"""Which client of the hook socket may speak for which mount. docs/security.md has the reasons."""

from collections.abc import Iterable

from sidewatch.memory.fs import processes
from sidewatch.memory.hook.listener import Client
from sidewatch.memory.verdicts.mount import Mount


def objection(client: Client, mount: Mount | None, clients: Iterable[Client]) -> str | None:
    """Why this client may not have a mount, or None. It is empty if that is not worth a finding.

    `mount` is the one that the daemon has of that folder. Its folder may be gone, and its hook can
    then still clear a `coverage_gap`. Where there is none, a hook can only add findings.
    """
    if mount:
        record = mount.record
        if record.token_sha256:
            is_installed_twice = record.hook_process and record.hook_process.pid == client.pid
            return "" if is_installed_twice else "another hook announced this mount first"
        if client.uid not in (0, record.worker_uid):
            return "its user does not own the folder"
        if mount.folder and (worker := record.worker):
            # `sidewatch wrap` is above its worker, where no tool can be.
            is_own = client.pid == worker.pid or client.pid in processes.ancestors(worker.pid)
            return None if is_own else "another process made the folder"
    above = set() if client.has_mounts else processes.ancestors(client.pid)
    if any(other.has_mounts and other.pid in above for other in clients):
        return "it was started by a worker that has a hook of its own"
    return None
