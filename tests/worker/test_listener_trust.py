"""On a default socket the hook talks to no listener that a worker's shell has started."""

import subprocess
import sys

import pytest

from harness.waiting import wait_for

# It leaves its parent, session and environment behind, so no ancestry shows whose it is.
IMPOSTOR = """
import os, socket, sys
def listen():
    listener.bind(sys.argv[1]); listener.listen()
listener = socket.socket(socket.AF_UNIX)
listener.settimeout(20)
if sys.argv[3] == "in the parent":
    listen()
if os.fork() == 0:
    os.setsid()
    if sys.argv[3] == "in the child":
        listen()
    os.close(1)
    heard = listener.accept()[0].recv(4096)
    with open(sys.argv[2], "w") as file:
        file.write(repr(heard))
"""
WORKER = """
import subprocess, sys
from sidewatch.worker import connection, hook
hook.default_sockets = connection.default_sockets = lambda: (sys.argv[2], sys.argv[2])
memory_hook = hook.memory_hook()
subprocess.run([sys.executable, "-c", *sys.argv[1:]], env={}, stdout=subprocess.PIPE)
memory_hook.begin("GET", "/v1/sessions/sesn_1")
"""


def run_worker(*shell):
    command = [sys.executable, "-c", WORKER, *shell]
    return subprocess.run(command, env={}, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize("listens", ["in the child", "in the parent"])
def test_a_listener_that_the_shell_started_hears_nothing(tmp_path, monkeypatch, listens):
    monkeypatch.chdir(tmp_path)
    log, heard = run_worker(IMPOSTOR, "hook.sock", "heard", listens), tmp_path / "heard"

    assert wait_for(lambda: heard.exists() and heard.read_text()) == "b''"
    assert "was started by a worker" in log


def test_any_other_listener_hears_the_hook(listener):
    assert run_worker("pass", listener.path) == ""
    assert listener.heard("hello")
