"""The worker's processes: each signal reaches them once, and none outlives the proxy."""

import asyncio
import contextlib
import errno
import math
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from sidewatch.errors import SidewatchError
from sidewatch.worker.wrap import keeper

GROUP_SECONDS = 0.1
"""How far apart the members of a group may get one signal."""


class CannotStart(SidewatchError):
    """The worker's command could not be run."""

    def __init__(self, program: str, error_number: int) -> None:
        super().__init__(f"cannot run {program}: {os.strerror(error_number)}")
        self.status = 127 if error_number == errno.ENOENT else 126
        """The exit status that a shell would give for this error."""


class WorkerProcesses:
    """The worker's command, and what it starts, as children of keeper.py.

    Ctrl-C, `timeout` and systemd signal the worker as well as `wrap`, and a second stop cuts a
    worker's last sync short. A signal does not say who else got it, so an idle shell stands by:
    a stop that also ended that bystander went to the whole group, and is not passed on.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._loop = asyncio.get_running_loop()
        self.status: asyncio.Future[int] = self._loop.create_future()
        """The command's exit status, or the number of the signal that ended it, negated."""
        self._url = environment["ANTHROPIC_BASE_URL"]
        self._group_signalled: dict[int, float] = {}
        self._passed_on: dict[int, int] = {}
        """The last signal that each process got from here."""
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)
        for number in keeper.PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup, for the worker too.
                self._loop.add_signal_handler(number, self._signalled, number)
        self._adopts = keeper.adopt_orphans()  # In case the keeper is the one that is killed.
        environment = {**environment, keeper.MARK: secrets.token_hex(8)}
        self._link, theirs = socket.socketpair()
        with theirs:
            theirs.set_inheritable(True)
            script = [sys.executable, "-I", "-S", keeper.__file__, str(theirs.fileno())]
            self._keeper = subprocess.Popen([*script, *command], env=environment, close_fds=False)
        self._reports = self._link.makefile("rb", buffering=0)
        self._pid = int(self._reports.readline() or -errno.ECHILD)
        if self._pid < 0:
            self.close()
            raise CannotStart(command[0], -self._pid)
        self._loop.add_reader(self._link, self._read_report)
        self._bystander = _bystander()

    def running(self) -> list[int]:
        """The command while it runs, and then the worker's processes that it left behind."""
        if not self.status.done():
            return [self._pid]
        # A process that forks and ends during the first look can hide its child from that one.
        return self._orphans() or self._orphans()

    def close(self) -> None:
        """Kill all that still runs, such as a job that the agent's shell left."""
        self._loop.remove_signal_handler(signal.SIGCHLD)
        self._loop.remove_reader(self._link)
        self._reports.close()
        self._link.close()
        self._keeper.wait()
        keeper.kill_descendants()

    def _orphans(self) -> list[int]:
        """The worker's processes whose parent has ended."""
        if not self._adopts:
            pids = set(keeper.with_variable("ANTHROPIC_BASE_URL", self._url)) - {self._keeper.pid}
            return [*pids.difference(keeper.children(*pids))]
        return [pid for pid in keeper.children(self._keeper.pid) if self._is_of_the_worker(pid)]

    def _is_of_the_worker(self, pid: int) -> bool:
        """Whether a process was given the proxy's URL, which the agent's shell is not."""
        with contextlib.suppress(OSError):
            if b"=" in (variables := Path(f"/proc/{pid}/environ").read_bytes()):
                return os.fsencode(f"ANTHROPIC_BASE_URL={self._url}") in variables.split(b"\0")
        # It is another user's, or wrote its title there. The agent's shell has its own session.
        with contextlib.suppress(OSError):
            return os.getsid(pid) == os.getsid(0)
        return False

    def _signalled(self, number: int) -> None:
        self._loop.call_later(GROUP_SECONDS, self._pass_on, number, self._loop.time())

    def _pass_on(self, number: int, received: float) -> None:
        to_group = self._group_signalled.get(number, -math.inf) > received - GROUP_SECONDS
        for pid in self.running():
            with contextlib.suppress(OSError):
                if not (to_group and os.getpgid(pid) == os.getpgrp()):
                    self._send(pid, number)

    def _send(self, pid: int, number: int) -> None:
        with contextlib.suppress(OSError):
            os.kill(pid, number)
            self._passed_on[pid] = number

    def _read_report(self) -> None:
        if not (line := self._reports.readline()):
            self._loop.remove_reader(self._link)
            if not self.status.done():  # The keeper was killed, and so the command was.
                self.status.set_result(-signal.SIGKILL)
            return
        pid, status = map(int, line.split())
        if pid == self._pid and not self.status.done():
            self.status.set_result(status)
        if self._passed_on.pop(pid, None) == -status:
            # A start script with no `exec` dies of the stop that was meant for its worker.
            for orphan in set(self.running()) - self._passed_on.keys():
                self._send(orphan, -status)

    def _reap(self) -> None:
        """Collect every child, since the first process of a container inherits all orphans."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended[0], os.waitstatus_to_exitcode(ended[1])
                if pid == self._keeper.pid:
                    self._keeper.returncode = status
                elif pid == self._bystander.pid:
                    self._bystander.returncode = status
                    self._bystander.communicate()
                    if status < 0:
                        self._group_signalled[-status] = self._loop.time()
                        self._bystander = _bystander()


def _bystander() -> subprocess.Popen[bytes]:
    """Start an idle shell. It ends with this process, which holds the other end of its input."""
    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", "read -r nothing"]
    return subprocess.Popen(
        command, env={}, cwd="/", stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
    )
