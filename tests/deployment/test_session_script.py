"""config/run-session.sh, with a shell script in the place of `docker`."""

import base64
import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest

from harness import needs
from harness.waiting import wait_for
from sidewatch.worker.wrap.environment import behind_proxy

DOCKER = r"""#!/usr/bin/env bash
printf '%s\n' "$@" > "$NOTES/arguments"
printf '%s' "$ANTHROPIC_WORK_SECRET" > "$NOTES/secret"
root=$(sed -n 's/^type=bind,source=\(.*\),target=.mnt.memory$/\1/p' "$NOTES/arguments")
eval "$WORKER"
"""


@pytest.fixture
def roots(tmp_path):
    (tmp_path / "memory roots").mkdir()
    return tmp_path / "memory roots"


@pytest.fixture
def session(tmp_path, roots, stack):
    needs.program("jq")
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    (tmp_path / "item").write_text('{"id": "work_1", "secret": "s3cret"}')

    def session(worker, work_id="work_1", **variables):
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "NOTES": tmp_path, "WORKER": worker}
        env |= {"WORKER_IMAGE": "agent", "MEMORY_ROOTS": roots, "ANTHROPIC_WORK_ID": work_id}
        env |= variables
        script = needs.REPOSITORY / "config" / "run-session.sh"
        item = stack.enter_context((tmp_path / "item").open())
        process = stack.enter_context(
            subprocess.Popen([script, "--memory=2g"], env=env, stdin=item)
        )
        stack.callback(process.terminate)
        return process

    return session


def test_a_session_gets_a_private_root_and_its_secret_stays_out_of_ps(session, roots, tmp_path):
    worker = 'echo "$root" > "$NOTES/root"; test "$(stat -c %a "$root")" = 700'
    assert session(worker, work_id="../a,b=c").wait(30) == 0
    assert Path((tmp_path / "root").read_text()).parent == roots
    assert (tmp_path / "secret").read_text() == "s3cret"
    arguments = (tmp_path / "arguments").read_text()
    assert "s3cret" not in arguments
    assert arguments.endswith("--memory=2g\nagent\n")
    assert not list(roots.iterdir())


@pytest.mark.parametrize("secret", ["with a token", "without a token", "absent"])
def test_only_a_session_with_no_token_gets_the_environment_key(session, tmp_path, secret):
    payload = {"note": "???>>>~"}  # For the two letters in which URL-safe base64 differs.
    if secret == "with a token":
        payload["sessions_token"] = secrets.token_hex()
    encoded = base64.urlsafe_b64encode(json.dumps(payload).encode()).decode().rstrip("=")
    (tmp_path / "item").write_text(json.dumps({"secret": None if secret == "absent" else encoded}))

    assert session("true").wait(30) == 0

    arguments = (tmp_path / "arguments").read_text().splitlines()
    assert ("ANTHROPIC_ENVIRONMENT_KEY" in arguments) == (secret != "with a token")


def test_a_named_command_runs_under_the_guards(session, tmp_path):
    assert session("true", WORKER_COMMAND="python worker.py").wait(30) == 0
    arguments = " ".join((tmp_path / "arguments").read_text().splitlines())
    assert arguments.endswith(
        "--entrypoint sidewatch agent wrap --confine --undo --hold-secrets -- python worker.py"
    )


def test_what_a_killed_worker_left_is_kept_and_does_not_block_the_next(session, roots):
    for _ in range(2):
        assert session('mkdir "$root/notes" && exit 137').wait(30) == 137
    assert len(list(roots.glob("*/notes"))) == 2


def test_a_stop_reaches_the_worker_and_waits_for_its_teardown(session, roots):
    process = session("""
        trap 'rmdir "$root/notes"; exit 0' TERM
        mkdir "$root/notes"
        for _ in {1..600}; do sleep 0.05; done
    """)
    wait_for(lambda: list(roots.glob("*/notes")))
    process.terminate()
    assert process.wait(30) == 0
    assert not list(roots.iterdir())


@pytest.mark.parametrize("is_wraps", [True, False], ids=["wraps-proxy", "another"])
def test_the_container_gets_the_base_url_behind_a_wrap_around_the_poller(session, is_wraps):
    proxy, real, other = "http://127.0.0.1:9/prefix", "https://api.invalid", "https://other.invalid"
    variables = behind_proxy({}, proxy, real) | ({} if is_wraps else {"ANTHROPIC_BASE_URL": other})
    worker = f'test "$ANTHROPIC_BASE_URL" = {real if is_wraps else other}'
    assert session(worker, **variables).wait(30) == 0
