"""Starts that work, and starts that must not."""

import contextlib
import json
import os
import pty
import select
import socket
import subprocess

import pytest

from harness import processes
from harness.daemon import PROGRAM, Daemon, environment

pytestmark = pytest.mark.xdist_group("lifecycle start")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """Its root, which is missing, comes from a flag, and its limit from the environment."""
    folder = tmp_path_factory.mktemp("running")
    with_flag = ("sh", "-c", 'exec "$@" --memory-root "$0"', str(folder / "later"))
    env = {"SIDEWATCH_JOURNAL_MAX_BYTES": "2097152", "PYTHONPROFILEIMPORTTIME": "1"}
    with Daemon(folder, prefix=with_flag, env=env, journal={"max_bytes": 1 << 30}) as daemon:
        yield daemon


@pytest.fixture
def unstarted(tmp_path, stack):
    daemon = Daemon(tmp_path)
    stack.callback(daemon.close)
    return daemon


def refusal(daemon):
    [line] = daemon.cli("run", status=2).splitlines()
    return line


def test_the_environment_reaches_the_daemon(running):
    running.wait_value("journal_limit_bytes", 2097152)


def test_a_missing_root_is_shown_and_waited_for(running):
    root = running.folder / "later"
    health, readiness = running.get("/healthz"), running.get("/readyz")
    loops = ("memory", "intake", "grpc")
    assert (health.status, health.json()["loops"]) == (200, dict.fromkeys(loops, True))
    assert (readiness.status, readiness.json()["roots"]) == (200, {str(root): "missing"})
    assert running.value("memory_roots", state="missing") == 1

    root.mkdir()

    running.wait(lambda: running.get("/readyz").json()["roots"] == {str(root): "watched"})


def test_each_log_line_is_a_json_object(running):
    lines = [line for line in running.log().splitlines() if not line.startswith("import time:")]
    assert lines
    for line in lines:
        assert json.loads(line).keys() >= {"event", "level", "timestamp"}


def test_the_daemon_imports_nothing_that_only_commands_need(running):
    imported = {line.rpartition("|")[2].strip() for line in running.log().splitlines()}
    assert "grpc" in imported
    assert not imported & {"rich.progress", "jinja2", "urllib3"}


def test_the_daemon_runs_and_logs_on_a_terminal(tmp_path, stack):
    daemon, (screen, terminal) = Daemon(tmp_path), os.openpty()
    for descriptor in (screen, terminal):
        stack.callback(os.close, descriptor)
    command, shown = [*PROGRAM, "run", "--config", str(daemon.config)], bytearray()
    daemon.process = processes.start(command, stderr=terminal, env=environment())
    stack.callback(daemon.close)

    def has_started():
        if select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 65536))
        return b"hook_socket" in shown

    daemon.wait(has_started, "the start")
    assert b"\x1b[" in shown and b"Traceback" not in shown
    assert daemon.stop() == 0


def test_a_second_daemon_on_one_state_dir_is_refused(running):
    assert f"another sidewatch is using {running.state_dir}" in refusal(running)
    assert running.get("/readyz").status == 200


def test_a_hook_socket_in_use_is_named_and_left_alone(running, unstarted):
    unstarted.configure(memory={"hook_socket": running.hook_socket})
    before = os.stat(running.hook_socket).st_ctime_ns
    assert "(memory.hook_socket): it is in use" in refusal(unstarted)
    assert os.stat(running.hook_socket).st_ctime_ns == before


@pytest.mark.parametrize("setting", ["otlp.grpc", "otlp.http", "metrics.listen"])
def test_a_port_in_use_is_named(unstarted, setting):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        table, key = setting.split(".")
        unstarted.configure(**{table: {key: address}})
        assert f"cannot listen on {address} ({setting}): Address already" in refusal(unstarted)


def test_a_bad_setting_is_one_line(unstarted):
    unstarted.configure(memory={"read\nonly": []})
    assert "did you mean `read_only`?" in refusal(unstarted)


def test_on_a_terminal_the_log_is_text_that_cannot_steer_it(unstarted, stack):
    (unstarted.root / "a\x1b[2Jb").mkdir()
    screen, terminal = pty.openpty()
    command = [*PROGRAM, "run", "--config", unstarted.config]
    unstarted.process = subprocess.Popen(command, stderr=terminal, env=environment())
    os.close(terminal)
    stack.callback(os.close, screen)
    os.set_blocking(screen, False)
    shown = bytearray()

    def started():
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(screen, 65536))
        return b"started" in shown

    unstarted.wait(started)

    assert rb"a\x1b[2Jb" in shown
    assert b"\x1b[2J" not in shown and b'"event"' not in shown
