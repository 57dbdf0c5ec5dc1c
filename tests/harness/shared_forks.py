"""One fork server for the workers of a whole parallel run, so that the SDK is imported once.

A manager process is their parent, and each test process reaches them through a proxy.
"""

import contextlib
import multiprocessing
import secrets
import subprocess
from multiprocessing.managers import BaseManager, BaseProxy

from harness import processes

_manager = None


class _Process(BaseProxy):
    """What the rig and its tests use of a Popen."""

    _exposed_ = ("__getattribute__", "poll", "wait", "send_signal", "terminate", "kill")

    def __getattr__(self, name):
        if name in ("pid", "returncode"):
            return self._callmethod("__getattribute__", (name,))
        if name in self._exposed_:
            return lambda *args, **options: self._callmethod(name, args, options)
        raise AttributeError(name)


def _start(command, log, **options):
    with open(log, "ab") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        return processes.start(command, **streams, **options)


class _Manager(BaseManager):
    pass


_Manager.register("start_process", _start, _Process)
_Manager.register("stop_forking", processes.stop_forking)


@contextlib.contextmanager
def serving():
    """For the process that leads a parallel run. Yields the arguments of `connect`."""
    key = secrets.token_bytes()
    manager = _Manager(authkey=key, ctx=multiprocessing.get_context("fork"))
    manager.start(processes.start_forking)
    with manager:
        yield manager.address, key
        manager.stop_forking()


def connect(address, key):
    global _manager
    _manager = _Manager(address, key)
    _manager.connect()


def start(command, log, **options):
    """As `processes.start`, with no input, and with all output appended to the file `log`."""
    shared = _manager and processes.will_fork(command, options.get("kind"))
    return (_manager.start_process if shared else _start)(command, log, **options)
