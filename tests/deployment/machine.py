"""A real systemd, booted under systemd-nspawn with no network but its own loopback."""

import contextlib
import os
import secrets
import shlex
import subprocess
from pathlib import Path

from harness import needs
from harness.waiting import wait_for

CGROUPS = Path("/sys/fs/cgroup")


class Machine:
    def __init__(self, tree, init):
        self.tree, self._init = tree, init

    def run(self, script, check=True):
        command = ["nsenter", "--all", f"--target={self._init}", "sh", "-ec", script]
        env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=180)
        assert not (check and done.returncode), done.stdout + done.stderr + self.log()
        return done.stdout.strip()

    def log(self):
        return self.run("journalctl --lines 60 --unit sidewatch --unit 'worker-*'", check=False)

    def show(self, name):
        return self.run(f"systemctl show sidewatch --value --property {name}")


@contextlib.contextmanager
def booted(tree):
    unpacked = needs.system_part("programs")
    [libraries] = unpacked.glob("usr/lib/*/systemd")
    nspawn = ["env", f"LD_LIBRARY_PATH={libraries}", f"{unpacked}/usr/bin/systemd-nspawn"]
    nspawn += ["--quiet", "--boot", f"--directory={tree}"]
    nspawn += ["--register=no", "--keep-unit", "--private-network", "--link-journal=no"]
    nspawn += ["--console=pipe", "--system-call-filter=fanotify_init fanotify_mark"]
    with own_cgroups() as groups:
        # nspawn keeps its state in /run, and takes over the control group that it starts in.
        script = [f"echo $$ > {shlex.quote(str(group))}/cgroup.procs" for group in groups]
        script += ["mount -t tmpfs tmpfs /run", f"exec {shlex.join(nspawn)}"]
        command = ["unshare", "-m", "sh", "-ec", "; ".join(script)]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
            try:
                machine = Machine(tree, wait_for(lambda: _init_of(process), "systemd"))
                state = "systemctl is-system-running"
                wait_for(lambda: machine.run(state, False) in ("running", "degraded"), "boot", 120)
                yield machine
            finally:
                process.terminate()  # An orderly shutdown.


def _init_of(nspawn):
    assert nspawn.poll() is None, "systemd-nspawn ended"
    with contextlib.suppress(OSError):
        for pid in Path(f"/proc/{nspawn.pid}/task/{nspawn.pid}/children").read_text().split():
            if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                return pid
    return None


@contextlib.contextmanager
def own_cgroups():
    """A new group below ours, in each hierarchy that systemd uses. They are removed after."""
    ours = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    hybrid = {"": CGROUPS / "unified", "name=systemd": CGROUPS / "systemd"}
    mounts = hybrid if "name=systemd" in ours else {"": CGROUPS}
    name = f"sidewatch-{secrets.token_hex(4)}"
    groups = [Path(f"{at}{ours[key]}", name) for key, at in mounts.items()]
    try:
        for group in groups:
            group.mkdir()
        yield groups
    finally:
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
