"""A fork must not differ from a fresh interpreter in anything that a test relies on."""

import json
import os
import signal
import subprocess
import sys

import pytest

from harness import processes

pytestmark = pytest.mark.xdist_group("harness")

SELF_PORTRAIT = """
import atexit, json, os, signal, sys
atexit.register(print, "at exit", file=sys.stderr)
print(json.dumps({
    "arguments": sys.argv,
    "name": __name__,
    "path": sys.path,
    "input": sys.stdin.read(),
    "folder": os.getcwd(),
    "environment": dict(os.environ),
    "descriptors": sorted(os.listdir("/proc/self/fd")),
    "handlers": [str(signal.getsignal(number)) for number in signal.Signals],
    "parent": os.getppid(),
}))
sys.exit(3)
"""


def test_a_fork_sees_and_does_what_a_fresh_interpreter_would(tmp_path):
    (script := tmp_path / "script.py").write_text(SELF_PORTRAIT)
    options = {"env": {"A": "b"}, "cwd": tmp_path, "input": "é", "text": True}

    fresh, fork = (
        processes.run([sys.executable, script, "one"], kind=kind, capture_output=True, **options)
        for kind in (None, "bare")
    )

    assert json.loads(fork.stdout) == json.loads(fresh.stdout)
    assert (fork.returncode, fork.stderr) == (fresh.returncode, fresh.stderr) == (3, "at exit\n")


def test_a_fork_has_the_modules_already_and_ends_by_a_signal(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import sys; print('wave' in sys.modules, flush=True); input()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with processes.start(
        [sys.executable, script], env={}, kind="bare", modules=["wave"], **pipes
    ) as fork:
        assert fork.stdout.readline() == b"True\n"
        os.kill(fork.pid, signal.SIGTERM)
        assert fork.wait(30) == -signal.SIGTERM


def test_an_import_that_fails_is_named_and_the_next_fork_works():
    command = [sys.executable, "-m", "this"]
    with pytest.raises(AssertionError, match="No module named"):
        processes.run(command, env={}, kind="bare", modules=["no_such_module"])

    assert processes.run(command, env={}, kind="bare", capture_output=True).returncode == 0
