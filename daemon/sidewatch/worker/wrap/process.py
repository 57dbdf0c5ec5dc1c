"""The worker as a child process that gets each signal once, and does not outlive the proxy."""

import asyncio
import contextlib
import ctypes
import math
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from sidewatch.errors import SidewatchError

PASSED_ON = (
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGABRT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
GROUP_SECONDS = 0.1
"""How far apart the members of a group may get one signal."""
PR_SET_PDEATHSIG = 1


class CannotStart(SidewatchError):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program}: {error.strerror}")
        self.status = 127 if isinstance(error, FileNotFoundError) else 126
        """As a shell's."""


class Process:
    """Ctrl-C, `timeout` and systemd signal the worker as well as its parent, and a second stop
    cuts a worker's last sync short. A signal does not say who else got it, so an idle shell stands
    by: a stop that also ended that bystander went to the whole group, and is not passed on.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._loop = asyncio.get_running_loop()
        self.status: asyncio.Future[int] = self._loop.create_future()
        """The exit status, or the number of the signal that ended it, negated."""
        self._group_signalled: dict[int, float] = {}
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)
        for number in PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup, for the worker too.
                self._loop.add_signal_handler(number, self._signalled, number)
        prctl = ctypes.CDLL(None).prctl
        try:
            self._worker = subprocess.Popen(
                command,
                env=environment,
                close_fds=False,
                # SIGTERM would have it remove its stores, with no way left to save them.
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0),
            )
        except OSError as error:
            raise CannotStart(command[0], error) from error
        self._bystander = _bystander()

    def _signalled(self, number: int) -> None:
        self._loop.call_later(GROUP_SECONDS, self._pass_on, number, self._loop.time())

    def _pass_on(self, number: int, received: float) -> None:
        if self.status.done():
            return
        to_group = self._group_signalled.get(number, -math.inf) > received - GROUP_SECONDS
        with contextlib.suppress(ProcessLookupError):
            if not (to_group and os.getpgid(self._worker.pid) == os.getpgrp()):
                os.kill(self._worker.pid, number)

    def _reap(self) -> None:
        """Every child, since the first process of a container inherits all orphans."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended[0], os.waitstatus_to_exitcode(ended[1])
                if pid == self._worker.pid:
                    self._worker.returncode = status
                    self.status.set_result(status)
                elif pid == self._bystander.pid:
                    self._bystander.returncode = status
                    self._bystander.communicate()
                    if status < 0:
                        self._group_signalled[-status] = self._loop.time()
                        self._bystander = _bystander()


def _bystander() -> subprocess.Popen[bytes]:
    """It ends with this process, which holds the other end of its input."""
    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", "read -r nothing"]
    return subprocess.Popen(
        command, env={}, cwd="/", stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
    )
