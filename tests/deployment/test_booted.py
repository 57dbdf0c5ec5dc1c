"""The shipped unit under a real systemd, installed by the manual's own commands."""

import json
import re
import shutil
import ssl
import subprocess
import sys

import pytest

from deployment.machine import booted
from deployment.sources import copy_sources
from harness import needs
from harness.waiting import wait_for

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("booted")]

WORKER_UNIT = """[Service]
Type=oneshot
User=worker
Environment=PYTHONPATH=/source/tests
ExecStart=/opt/sidewatch/bin/python /source/tests/deployment/session.py %i %j
"""
AS_DAEMON = "runuser -u sidewatch --"


def from_the_manual(first_words):
    """The block of commands that begins so. The tests are root already."""
    manual = (needs.REPOSITORY / "docs" / "host.md").read_text()
    [block] = re.findall(rf"```sh\n(sudo {re.escape(first_words)}.*?)```", manual, re.DOTALL)
    return "cd /source\n" + block.replace("sudo ", "")


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    needs.root()
    needs.mount_namespaces()
    tree = tmp_path_factory.mktemp("machine") / "tree"
    subprocess.run(["cp", "-a", needs.system_part("debian"), tree], check=True)
    tree.chmod(0o755)
    source = copy_sources(tree / "source")
    for name in ("config", "systemd", "tests/harness", "tests/worker_rig", "tests/deployment"):
        shutil.copytree(needs.REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("go"))
    for name in ("sidewatch", "worker-"):
        (tree / f"etc/systemd/system/{name}.service.d").mkdir()
    for evidence in ("manifest", "writer"):
        (tree / f"etc/systemd/system/worker-{evidence}@.service").write_text(WORKER_UNIT)
    shutil.copy(source / "systemd/worker.conf", tree / "etc/systemd/system/worker-.service.d")

    # The booted machine has no network, so what needs one is done first, with this host's trust.
    shutil.copy(ssl.get_default_verify_paths().cafile, tree / "host.crt")
    for name in ("hosts", "resolv.conf"):
        shutil.copy(f"/etc/{name}", tree / "etc")
    script = from_the_manual("python3 -m venv")
    script += "/opt/sidewatch/bin/pip install anthropic"
    env = {"PATH": "/usr/sbin:/usr/bin", "PIP_CERT": "/host.crt"}
    subprocess.run(["chroot", tree, "sh", "-ec", script], env=env, stdout=sys.stderr, check=True)

    with booted(tree) as machine:
        machine.run("useradd worker; install -d -o worker -m 700 /mnt/memory")
        machine.run(from_the_manual("install -D -m 644 systemd/sysusers.conf"))
        yield machine
    shutil.rmtree(tree)


def records(machine, command):
    output = machine.run(f"{AS_DAEMON} sidewatch {command} --json")
    return [json.loads(line) for line in output.splitlines()]


def linked_finding(machine, store):
    def findings():
        return [finding for finding in records(machine, "findings") if finding["store"] == store]

    wait_for(lambda: any(f.get("tool") for f in findings()), "the tool call", 60, machine.log)
    [finding] = findings()
    assert (finding["rule"], finding["path"], finding["tool"]) == (
        ("bypass_write", "/new.md", "bash")
    )
    return finding


def test_a_bypass_in_another_users_store_is_caught_with_the_hook(machine):
    machine.run("systemctl start worker-manifest@hooked")
    finding = linked_finding(machine, "hooked")
    assert finding["evidence"] == "manifest"

    explain = f"sidewatch explain {finding['session_id']}"
    wait_for(lambda: "bash" in machine.run(f"{AS_DAEMON} {explain}", check=False), "the run")
    assert "bash" not in machine.run(f"runuser -u worker -- {explain}", check=False)


def test_the_canary_works_for_root_and_for_the_daemons_user(machine):
    for prefix in ("", AS_DAEMON):
        assert "0 failures" in machine.run(f"{prefix} sidewatch doctor --canary")
    assert sum(f["store"] == "sidewatch-canary" for f in records(machine, "findings")) == 2


def test_root_may_read_a_stopped_journal_and_the_socket_folder_stays(machine):
    folder = machine.run("stat -c %i /run/sidewatch")
    machine.run("systemctl stop sidewatch; sidewatch doctor; sidewatch findings; sidewatch runs")
    assert machine.show("Result") == "success"
    assert machine.run("find /var/lib/sidewatch ! -user sidewatch") == ""
    machine.run("systemctl start sidewatch")
    assert machine.run("stat -c %i /run/sidewatch") == folder


def test_a_reload_with_a_bad_file_keeps_the_daemon_and_its_settings(machine):
    pid, file = machine.show("MainPID"), "/etc/sidewatch/sidewatch.toml"
    machine.run(f"cp {file} /root/good; echo broken >> {file}; systemctl reload sidewatch")
    wait_for(lambda: "reload_failed" in machine.log())
    machine.run(f"cp /root/good {file}; systemctl reload sidewatch")
    wait_for(lambda: '"reloaded"' in machine.log())
    assert machine.show("MainPID") == pid


def test_the_watchdog_replaces_a_daemon_that_hangs(machine):
    pid = machine.show("MainPID")
    machine.run(f"kill -STOP {pid}")
    wait_for(lambda: machine.show("MainPID") not in (pid, "0"), "a new daemon", 120)
    wait_for(lambda: machine.show("ActiveState") == "active")
    log = machine.run("journalctl --unit sidewatch")
    assert "Watchdog timeout" in log
    assert "most recent call first" in log, "each thread's stack"


def test_the_writer_drop_in_names_the_shell_without_a_hook(machine):
    machine.run(
        "printf '[Service]\\nEnvironment=SIDEWATCH_MEMORY_READ_ONLY=plain\\n'"
        " > /etc/systemd/system/sidewatch.service.d/stores.conf"
    )
    machine.run(from_the_manual("install -D -m 644 systemd/writer-identity.conf"))
    machine.run("systemctl start worker-writer@plain")
    finding = linked_finding(machine, "plain")
    assert (finding["evidence"], finding["writer"]["command"]) == ("writer", "/bin/bash")
