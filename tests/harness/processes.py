"""Start Python programs without paying for their imports each time.

Importing the Anthropic SDK takes seconds, and the daemon most of one. A fork of a process that has
done so takes a hundredth of that. It is a real child of the test, with its own pid, signals and
exit status. Only its start-up and its resident memory differ from those of a fresh interpreter.
"""

import contextlib
import ctypes
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
# Python or a library reads these as it starts, which is too early for a fork.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "GRPC_", "PROTOCOL_", "ANTHROPIC_LOG")
_FORK_OPTIONS = {"stdin", "stdout", "stderr", "cwd", "text"}

_servers = None
_one_at_a_time = threading.Lock()


def start_forking():
    """Without this, as in the benchmark, each program gets a fresh interpreter."""
    global _servers
    _servers = {}


def stop_forking():
    global _servers
    servers, _servers = _servers, None
    for server in servers.values():
        server.close()


def will_fork(command, kind):
    plain = command[0] == sys.executable and (command[1] == "-m" or command[1].endswith(".py"))
    return _servers is not None and kind is not None and plain


def start(command, *, env, kind=None, modules=(), **options):
    """As subprocess.Popen. Programs of one `kind` are forks of a process that imported `modules`.

    With no kind, or with a command or option that a fork cannot honour, it is Popen itself.
    """
    command = list(map(os.fspath, command))
    if not will_fork(command, kind) or options.keys() - _FORK_OPTIONS:
        return subprocess.Popen(command, env=env, **options)
    early = {k: v for k, v in env.items() if k.startswith(_READ_AT_START)}
    key = (kind, *sorted(early.items()))
    with _one_at_a_time:
        server = _servers.pop(key, None) or _Server(early)
        try:
            fork = _Fork(server, modules, command, env=env, **options)
        except BaseException:
            server.close()  # Or its late answer would be taken for that of the next request.
            raise
        _servers[key] = server
    return fork


def run(command, *, input=None, timeout=None, capture_output=False, check=False, **options):
    """As subprocess.run, by way of `start`."""
    if capture_output:
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if input is not None:
        options["stdin"] = subprocess.PIPE
    with start(command, **options) as process:
        try:
            output = process.communicate(input, timeout)
        finally:
            process.kill()
    done = subprocess.CompletedProcess(command, process.returncode, *output)
    if check:
        done.check_returncode()
    return done


class _Server:
    def __init__(self, env):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
        with theirs:
            self._process = subprocess.Popen(command, stdin=theirs, env=env)

    def fork(self, request, streams):
        with _adopting_orphans():
            socket.send_fds(self._socket, [json.dumps(request).encode()], streams)
            answer = self._socket.recv(1 << 16).decode(errors="replace")
        assert answer.isdigit(), f"no fork with {request['modules']}\n{answer}"
        return int(answer)

    def close(self):
        self._socket.close()
        self._process.kill()
        self._process.wait()


class _Fork(subprocess.Popen):
    """Popen makes the pipes and does the waiting. Only the step that makes the child differs."""

    def __init__(self, server, modules, command, *, env, cwd=None, **options):
        self._server = server
        self._request = {
            "modules": modules,
            "arguments": command[1:],
            "env": {name: os.fspath(value) for name, value in env.items()},
            "cwd": os.path.abspath(cwd or "."),
            "umask": _umask(),
        }
        super().__init__(command, **options)

    def _execute_child(self, *arguments):
        pipes = stdin, _, _, stdout, _, stderr = arguments[10:16]
        streams = [own if fd == -1 else fd for own, fd in enumerate((stdin, stdout, stderr))]
        self.pid = self._server.fork(self._request, streams)
        self._child_created = True
        self._close_pipe_fds(*pipes)


@contextlib.contextmanager
def _adopting_orphans():
    """Only for a moment, so that what a test's shells leave behind goes to init as usual."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _umask():
    """os.umask reads it only by changing it, which other threads would feel."""
    return int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)
