"""The Go worker under `wrap` in real gVisor sandboxes."""

import contextlib
import re
import signal

import pytest

from deployment.guarded import GUARDED, stores, try_each_guard
from deployment.gvisor import BUILDS, sandboxed_worker
from deployment.network import HOST, own_network
from harness.backend import free_port
from worker_rig import Store

pytestmark = pytest.mark.system


@pytest.fixture(autouse=True)
def _network(stack):
    stack.enter_context(own_network())


@pytest.mark.parametrize("uid", [1001, 0])
def test_every_guard_holds(tmp_path, uid):
    with sandboxed_worker(tmp_path / "sandbox", *GUARDED, uid=uid) as rig:
        with rig.session(stores()) as session:
            assert "gVisor" in session.tool("bash", command="dmesg").text
            try_each_guard(session, "Read-only file system")
        rig.process.terminate()
        assert rig.process.wait(60) == 0, rig.worker_log()
        # With no daemon, wrap logs its findings. It must log no fault of its own.
        assert not re.search(r"cannot confine|Killing| failed: |Traceback", rig.worker_log())


def test_a_build_with_no_mount_namespaces_says_that_it_cannot_confine_and_still_undoes(tmp_path):
    with sandboxed_worker(tmp_path / "sandbox", *GUARDED, build=BUILDS[0]) as rig:
        with rig.session(stores()) as session:
            memory = session.path("policy", "f.md")
            assert "Put back as it was" in session.tool("bash", command=f"echo >> {memory}").text
        assert "sidewatch cannot confine bash" in rig.worker_log()


def test_a_session_with_the_most_stores_is_kept_out_of_each(tmp_path):
    most = [Store(f"s{number}", "read_only", {"/f.md": "one\n"}) for number in range(8)]
    with sandboxed_worker(tmp_path / "sandbox", *GUARDED) as rig, rig.session(most) as session:
        result = session.tool("bash", command="for f in /mnt/memory/*/f.md; do echo >> $f; done")
        assert result.text.count("Read-only file system") == len(most), rig.worker_log()


def test_three_sandboxes_reach_one_daemon_and_two_outlive_the_third(tmp_path, stack, start):
    daemon = start(fresh=True, otlp={"grpc": f"{HOST}:{free_port()}"})
    endpoint, names = f"http://{daemon.grpc}", ("killed", "second", "third")
    rigs = [
        stack.enter_context(sandboxed_worker(tmp_path / name, *GUARDED, otlp_endpoint=endpoint))
        for name in names
    ]
    with contextlib.ExitStack() as playing:
        sessions = [playing.enter_context(rig.session(stores())) for rig in rigs]
        for name, session in zip(names, sessions, strict=True):
            assert session.tool("bash", command="hostname").text == name

        rigs[0].process.kill()

        assert rigs[0].process.wait(60) == -signal.SIGKILL
        for session in sessions[1:]:
            session.tool("bash", command=f"echo kept > {session.path('notes', 'n.md')}")
            assert session.remote("notes") == {"/n.md": "kept\n"}

    assert [bool(rig.requests("/stop")) for rig in rigs] == [False, True, True]
    ended = {session.id for session in sessions[1:]}
    daemon.wait(lambda: ended <= {run["session_id"] for run in daemon.records("runs")}, "the runs")


def test_a_daemon_inside_the_sandbox_serves_the_hook(tmp_path):
    script = "sidewatch run & until [ -S /tmp/sidewatch-*/hook.sock ]; do sleep 0.1; done"
    script += '; exec "$@"'
    with sandboxed_worker(tmp_path / "sandbox", "bash", "-c", script, "start", *GUARDED) as rig:
        with rig.session(stores()) as session:
            try_each_guard(session, "Read-only file system")
            rig.wait(lambda: '"rule": "secret_in_memory"' in rig.worker_log(), "the last finding")
        rules = set(re.findall(r'"rule": "(\w+)"', rig.worker_log()))
        assert rules == {"bypass_blocked", "bypass_write", "secret_in_memory"}
