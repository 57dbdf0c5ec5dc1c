"""A process that has imported the slow modules once, and forks a copy of itself for each program.

`harness.processes` starts it, with a socket as standard input. It imports only what it is asked to,
so that a copy holds little that the program would not have imported itself.
"""

import gc
import importlib
import json
import os
import runpy
import socket
import sys
import traceback

MAX_REQUEST_BYTES = 1 << 20
TESTS = os.path.dirname(os.path.dirname(__file__))


def serve():
    """Returns only in a copy, with the request that the copy is to run."""
    with socket.socket(fileno=os.dup(0)) as tests:
        while True:
            message, streams, _, _ = socket.recv_fds(tests, MAX_REQUEST_BYTES, 3)
            if not message:
                os._exit(0)
            request = json.loads(message)
            try:
                _import(request["modules"])
            except Exception:
                tests.send(traceback.format_exc().encode())
                os._exit(1)
            gc.freeze()
            if (pid := _fork_orphan()) == 0:
                return request, streams
            for stream in streams:
                os.close(stream)
            tests.send(b"%d" % pid)


def _import(modules):
    sys.path.append(TESTS)
    for module in modules:
        importlib.import_module(module)
    sys.path.remove(TESTS)
    # gRPC starts its threads with the first channel or server, and no fork survives that.
    assert len(os.listdir("/proc/self/task")) == 1, "an import has started a thread"


def _fork_orphan():
    """As os.fork, but the parent of the copy has ended, so that the test's process adopts it."""
    answer, tell = os.pipe()
    with open(answer, "rb", 0) as answer, open(tell, "wb", 0) as tell:
        if between := os.fork():
            os.waitpid(between, 0)
            return int(answer.read(32))
        if pid := os.fork():
            tell.write(b"%d" % pid)
            os._exit(0)
    return 0


def run(request, streams):
    """Do what `python ARGUMENTS` would."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # Python has noted whether the old streams could seek, and whether they were terminals.
    buffered = not sys.stdout.write_through
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", -1 if buffered else 1, closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(request["cwd"])
    os.umask(request["umask"])
    os.environ.update(request["env"])  # Over what Python and the imports have set.
    gc.enable()
    match request["arguments"]:
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            sys.path.insert(0, os.getcwd())
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *rest]:
            sys.argv = [script, *rest]
            sys.path.insert(0, os.path.dirname(script))
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    run(*serve())
