"""Where a hook and the daemon meet if neither is told. Both sides import this.

A shell that has the daemon's uid can put a listener of its own there. So a worker marks all that
it starts, and its hook talks to no marked listener. The mark is a hard limit on file locks, which
Linux does not enforce: unlike a parent or a variable, it stays with a process that detaches itself,
and only a privileged one can lift it.
"""

import contextlib
import os
import re
import resource
import socket
import struct
from pathlib import Path

_RLIMIT_LOCKS, _MARK = 10, 2**31 - 2


def default_sockets() -> tuple[str, str]:
    """The system's socket, and the one that a daemon without privilege falls back to."""
    return "/run/sidewatch/hook.sock", f"/tmp/sidewatch-{os.geteuid()}/hook.sock"


def mark_descendants() -> None:
    """Mark this process, and so each that it starts from now on."""
    with contextlib.suppress(OSError, ValueError):  # The limit is lower already.
        resource.setrlimit(_RLIMIT_LOCKS, (_MARK, _MARK))


def listener_of(link: socket.socket) -> tuple[int, int]:
    """The pid and uid of the process that listens. The pid is 0 if it is in another container."""
    pid, uid, _ = struct.unpack("iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def is_from_a_worker(pid: int, uid: int) -> bool:
    """Whether a listener is marked, or has ended and left its socket to another process."""
    if pid in (0, os.getpid()):
        return False
    try:
        limits = Path(f"/proc/{pid}/limits").read_text()
    except OSError:  # /proc may hide other users' processes, and gVisor has no such file.
        return uid == os.geteuid() and not os.path.exists(f"/proc/{pid}")
    hard = re.search(r"Max file locks +\S+ +(\d+)", limits)
    return bool(hard and int(hard[1]) <= _MARK)


def journal_of(pid: int) -> str | None:
    """The folder of the journal that a daemon has open, if this user may look."""
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if (file := descriptor.readlink()).name == "memory.db":
                    return str(file.parent)
    return None
