"""The small files in state_dir that a command writes and the daemon reads."""

import os
from pathlib import Path


def replace(path: Path, data: bytes) -> None:
    """Give a file new content in one step, so that a reader never sees a part of it."""
    new = path.with_name(f"{path.name}.new")
    new.unlink(missing_ok=True)
    with open(new, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if os.geteuid() == 0:  # The daemon's user has to read it.
            os.fchown(file.fileno(), path.parent.stat().st_uid, -1)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)
