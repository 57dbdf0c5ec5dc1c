"""The parent of all the worker's processes. When `wrap` ends, in whatever way, it kills them.

    python -I -S keeper.py LINK COMMAND...

LINK is the descriptor of a socket to `wrap`. The first line on it is the command's pid, or the
number of the error that kept it from starting, negated. Each later line has the pid and the exit
status of a child that has ended. The script lives as long as the worker, so it imports little.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator

PASSED_ON = (
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGABRT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
"""The signals that are meant for the worker, and end neither `wrap` nor the keeper."""
MARK = "SIDEWATCH_WRAPPED"
"""A variable with a random value, which all of the worker's processes inherit, its shell too."""
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36

_prctl = ctypes.CDLL(None).prctl


def adopt_orphans() -> bool:
    """Become the parent of each descendant whose own parent ends. An old gVisor refuses that."""
    return not _prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children(*parents: int) -> list[int]:
    return [
        pid
        for pid, stat in _of_each_process("stat")
        if stat and int(stat.rpartition(b")")[2].split()[1]) in parents
    ]


def with_variable(name: str, value: str) -> list[int]:
    """The processes that were started with this in their environment."""
    entry = os.fsencode(f"{name}={value}")
    return [pid for pid, entries in _of_each_process("environ") if entry in entries.split(b"\0")]


def kill_descendants() -> None:
    """Kill this process's children, then the orphans that they leave, until none is left.

    SIGTERM would have a worker remove its stores, with no way left to save them.
    """
    has_ended_one = True
    while has_ended_one:
        has_ended_one = False
        for pid in children(os.getpid()):
            with contextlib.suppress(OSError):  # As for a child that runs as another user.
                if os.waitpid(pid, os.WNOHANG)[0] == 0:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
                has_ended_one = True


def kill_marked(mark: str) -> None:
    """Kill every other process that has this MARK. It finds the orphans that were not adopted."""
    killed = {os.getpid()}
    while pids := set(with_variable(MARK, mark)) - killed:
        killed |= pids
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _of_each_process(name: str) -> Iterator[tuple[int, bytes]]:
    """Each pid, with the content of that file in its folder in /proc."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
            yield int(pid), file.read()


def main(link: int, command: list[str]) -> None:
    os.set_inheritable(link, False)
    adopts = adopt_orphans()
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, *PASSED_ON):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # The worker would inherit SIG_IGN.
    try:
        worker = subprocess.Popen(
            command,
            close_fds=False,
            preexec_fn=lambda: _prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0),
        )
    except OSError as error:
        os.write(link, f"-{error.errno}\n".encode())
        return
    with contextlib.suppress(OSError):
        os.setpgid(0, 0)  # To outlive a SIGKILL to the group, which the agent's shell is not in.
        os.write(link, f"{worker.pid}\n".encode())
        while link not in select.select([link, woken], [], [])[0]:
            os.read(woken, 4096)
            with contextlib.suppress(ChildProcessError):
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    os.write(link, f"{ended[0]} {os.waitstatus_to_exitcode(ended[1])}\n".encode())
    kill_descendants()
    if not adopts:
        kill_marked(os.environ[MARK])


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
