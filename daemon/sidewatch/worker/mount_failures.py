"""Tell why a worker could not make a store's folder. The worker says so only in its own log."""

import os
from pathlib import Path

from sidewatch.worker.messages import Message, spelt


def diagnose(folder: str) -> Message | None:
    """The `mount_failure` of a session's report, or None if nothing is in the folder's way."""
    above = next(path for path in Path(folder).parents if os.path.lexists(path))
    if os.path.lexists(folder):
        reason, obstacle = "folder_exists", folder
    elif not (os.path.isdir(above) and os.access(above, os.W_OK | os.X_OK)):
        reason, obstacle = "not_writable", str(above)
    elif _is_full(above):
        reason, obstacle = "disk_full", str(above)
    else:
        return None
    return {"store": spelt(os.path.basename(folder)), "reason": reason, "path": spelt(obstacle)}


def _is_full(folder: Path) -> bool:
    """Whether a filesystem has no free block or inode. One that counts none has a total of 0."""
    room = os.statvfs(folder)
    return bool((room.f_blocks and not room.f_bavail) or (room.f_files and not room.f_favail))
