"""The worker under `wrap`: its environment, its signals and its end."""

import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from guards.upstream import Upstream
from guards.wrapping import started, variables, wrap
from harness.waiting import wait_for
from sidewatch.worker.wrap import keeper

COUNTS_SIGNALS = """
    for name in TERM INT HUP USR1; do trap "echo $name" $name; done
    trap 'exit 7' USR2
    echo ready
    for _ in {1..600}; do read -rt 0.1; done
"""
STRAY_JOB = "env -u ANTHROPIC_BASE_URL setsid sleep 600 & echo $!"
SAVES_LATE = """
import os, signal, urllib.request
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready", flush=True)
signal.sigwait([signal.SIGTERM])
if not signal.sigtimedwait([signal.SIGTERM], 0.6):  # A second stop cuts the last sync short.
    urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/stop")
"""


def environment_of_the_worker(*flags, **given):
    return dict(line.split("=", 1) for line in wrap(*flags, "env", **given).stdout.splitlines())


@pytest.mark.parametrize(
    ("script", "status"), [("exit 0", 0), ("exit 3", 3), ("kill $$", -15), ("kill -9 $$", -9)]
)
def test_it_ends_as_the_worker_did(script, status):
    done = wrap("--", "sh", "-c", f"echo out; echo error >&2; {script}")
    assert (done.returncode, done.stdout, done.stderr) == (status, "out\n", "error\n")


def test_a_command_that_cannot_start_has_the_status_that_a_shell_gives(tmp_path):
    assert wrap("no-such-worker").returncode == 127
    (tmp_path / "worker").touch()
    done = wrap(tmp_path / "worker")
    assert done.returncode == 126 and "worker: Permission denied" in done.stderr


def test_each_signal_reaches_the_worker_once_whether_sent_to_wrap_or_to_the_group():
    with started(COUNTS_SIGNALS, prefix=["setsid", "env", "--default-signal"]) as process:
        assert process.stdout.readline() == "ready\n"
        for send in (os.kill, os.killpg):
            for name in ("TERM", "INT", "HUP"):
                send(process.pid, getattr(signal, f"SIG{name}"))
                assert process.stdout.readline() == f"{name}\n"
                process.send_signal(signal.SIGUSR1)  # It would come after a second one.
                assert process.stdout.readline() == "USR1\n"
        process.send_signal(signal.SIGUSR2)
        assert process.wait(30) == 7


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_no_process_outlives_a_killed_wrap(send):
    script = f"echo $$; ({STRAY_JOB}); bash -c 'sleep 60 & echo $!; wait'; :"
    with started(script, prefix=["setsid"]) as process:
        pids = [int(process.stdout.readline()) for _ in range(3)]
        send(process.pid, signal.SIGKILL)
        wait_for(lambda: all(map(has_ended, pids)), "the end of every process")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_worker_whose_start_script_has_no_exec_is_served_until_it_has_stopped(send):
    script, prefix = f'{sys.executable} -Sc "$WORKER"; :', ["setsid", "env", "--default-signal"]
    with (
        Upstream() as upstream,
        started(
            script, prefix=prefix, WORKER=SAVES_LATE, ANTHROPIC_BASE_URL=upstream.url
        ) as process,
    ):
        assert process.stdout.readline() == "ready\n"
        send(process.pid, signal.SIGTERM)

        assert process.wait(30) == -signal.SIGTERM
        assert [path for _, path, *_ in upstream.requests] == ["/v1/stop"]


def test_a_job_that_the_agents_shell_left_is_ended_and_not_waited_for():
    done = wrap("bash", "-c", f"{STRAY_JOB}; until [[ $(< /proc/$!/comm) == sleep ]]; do :; done")
    assert done.returncode == 0 and has_ended(int(done.stdout))


def test_where_no_orphan_can_be_adopted_the_workers_processes_are_found_by_their_mark(stack):
    marks = [secrets.token_hex(8) for _ in range(2)]
    ours, other = (
        stack.enter_context(subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env=env))
        for env in ({keeper.MARK: mark} for mark in marks)
    )
    wait_for(lambda: keeper.with_variable(keeper.MARK, marks[0]), "the process to start")

    keeper.kill_marked(marks[0])

    assert (ours.wait(30), other.poll()) == (-signal.SIGKILL, None)


def test_a_helper_that_sends_no_request_is_not_waited_for_for_ever():
    code = "import sidewatch.worker.wrap as wrap; wrap.TEARDOWN_SECONDS = 0.2"
    code += "; from sidewatch.cli import main; main()"
    command = [sys.executable, "-c", code, "wrap", "sh", "-c", "sleep 600 & echo $!; exit 3"]
    done = subprocess.run(command, env=variables(), capture_output=True, text=True, timeout=60)
    assert done.returncode == 3 and has_ended(int(done.stdout))
    assert f"Killing these processes: {done.stdout}" in done.stderr


def test_spans_go_to_the_daemon_unless_the_worker_has_a_place_for_them():
    given = environment_of_the_worker(SIDEWATCH_OTLP_GRPC="0.0.0.0:14317")
    assert given["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] == "http://127.0.0.1:14317"
    assert (given["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"], given["OTEL_SERVICE_NAME"]) == (
        ("grpc", "env")
    )
    assert "BASH_ENV" not in given and "NO_PROXY" not in given

    given = environment_of_the_worker(OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf")
    assert given["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] == "http://127.0.0.1:4318/v1/traces"

    own = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9", "OTEL_SERVICE_NAME": "mine"}
    own["OTEL_BSP_SCHEDULE_DELAY"] = "5"
    given = environment_of_the_worker(**own)
    assert {name: value for name, value in given.items() if name.startswith("OTEL_")} == own


def test_the_worker_does_not_send_its_credentials_to_the_sites_proxy():
    given = environment_of_the_worker(HTTPS_PROXY="http://127.0.0.1:9", NO_PROXY=".corp")
    assert given["no_proxy"] == given["NO_PROXY"] == ".corp,127.0.0.1"


def test_a_fault_in_the_daemons_settings_stops_no_worker(tmp_path):
    (settings := tmp_path / "sidewatch.toml").write_text("[otlp")
    done = wrap("echo", "started", SIDEWATCH_CONFIG=str(settings))
    assert (done.returncode, done.stdout) == (0, "started\n") and str(settings) in done.stderr
    assert wrap("--config", settings, "true").returncode == 2


def test_a_launch_script_is_left_alone_and_keeps_its_own_bash_env(tmp_path):
    (tmp_path / "mine").write_text("GREETING=hello")
    script = 'echo "$GREETING $ANTHROPIC_ENVIRONMENT_KEY ${BASH_ENV##*/}"'
    given = {"BASH_ENV": str(tmp_path / "mine"), "ANTHROPIC_ENVIRONMENT_KEY": "made-up"}
    done = wrap("--confine", "bash", "-c", script, **given)
    assert done.stdout == "hello made-up startup.bash\n"


def test_a_launch_scripts_own_use_of_command_works():
    script = "command -v cat; command printf '%s\\n' 'a b'; command false; echo $?"
    assert wrap("--confine", "bash", "-c", script).stdout == wrap("bash", "-c", script).stdout
    assert wrap("bash", "-c", script).stdout.endswith("/cat\na b\n1\n")


@pytest.mark.parametrize(("last_step", "said"), [("ack", "saved\n"), ("stop", "")])
def test_a_child_that_a_poller_handed_an_item_to_may_be_silent_for_longer(last_step, said):
    code = "import sidewatch.worker.wrap as wrap; wrap.DONE_SECONDS = 0"
    code += "; from sidewatch.cli import main; main()"
    poller = f"""import os, subprocess, urllib.request
urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/work/work_1/{last_step}?beta=true")
subprocess.Popen("sleep {1 if said else 600}; echo saved", shell=True)"""
    command = [sys.executable, "-c", code, "wrap", sys.executable, "-c", poller]
    with Upstream() as upstream:
        env = variables(ANTHROPIC_BASE_URL=upstream.url)
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.stdout == said, done.stderr
