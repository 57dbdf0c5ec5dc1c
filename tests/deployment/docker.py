"""A real Docker engine in namespaces of its own, with the project's image built in it.

Its "host" has the test's network, and an empty /run, /mnt and /var/lib. It cannot write the
kernel's machine-wide settings, makes no firewall rule, and stays in one control group.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from deployment.machine import own_cgroups
from deployment.sources import copy_sources
from harness import needs
from harness.waiting import wait_for

_HOST = """
    for path in /run /mnt /opt /var/lib /dev/shm; do mount -t tmpfs -o mode=755 tmpfs $path; done
    mkdir /run/etc /run/etc-work
    mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
    for part in kernel vm fs; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done
    umount -R /sys/fs/cgroup; mount -t sysfs sysfs /sys; mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount --make-rshared /
    exec dockerd --data-root "$PWD/data" --iptables=false --ip-masq=false --oom-score-adjust 0 \\
        --group root --default-ulimit nofile=20000:20000 --exec-opt native.cgroupdriver=cgroupfs
"""
_BASE_SETTINGS = "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels"
_WORKER_IMAGE = """
FROM sidewatch
COPY worker /usr/local/bin/
ENTRYPOINT ["worker"]
CMD ["run"]
"""


class Docker:
    """`folder` holds a copy of the project's files, and is where commands run."""

    def __init__(self, folder, pid, path):
        self.folder = folder
        self.enter = ["nsenter", "--all", f"--target={pid}", "env", f"-C{folder}", f"PATH={path}"]
        """Put before a command, this runs it on the engine's host."""

    def run(self, script, check=True):
        """What a shell script prints on the engine's host."""
        command = [*self.enter, "sh", "-ec", script]
        options = {"env": {"PATH": os.defpath, "HOME": self.folder}, "timeout": 900}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert not (check and done.returncode), done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout.strip()

    def build_images(self):
        """`sidewatch` from the Dockerfile, and `agent-worker`: that image with the Go worker."""
        debian, wheels = needs.system_part("debian"), needs.system_part("wheels")
        files = shlex.join(
            ["tar", "-c", "-C", str(debian), ".", "-C", str(wheels.parent), "wheels"]
        )
        self.run(f"{files} | docker import --change '{_BASE_SETTINGS}' - base")
        self.run("docker build --build-arg BASE_IMAGE=base --tag sidewatch .")
        (context := self.folder / "agent-worker").mkdir()
        shutil.copy(needs.go_worker(), context)
        (context / "Dockerfile").write_text(_WORKER_IMAGE)
        self.run("docker build --tag agent-worker agent-worker")


@contextlib.contextmanager
def engine(folder):
    """Use it in `own_network()`."""
    programs, conda = needs.system_part("programs"), needs.system_part("conda")
    path = f"/opt/bin:{programs}/usr/bin:{programs}/usr/sbin:/usr/sbin:/usr/bin:{conda}/bin"
    source = copy_sources(folder / "source")
    shutil.copytree(needs.REPOSITORY / "config", source / "config")
    for name in ("Dockerfile", ".dockerignore"):
        shutil.copy(needs.REPOSITORY / name, source)
    with own_cgroups() as groups, (folder / "log").open("w") as log:
        join = [f"echo $$ > {shlex.quote(str(group))}/cgroup.procs" for group in groups]
        unshare = "exec unshare --mount --cgroup --uts --ipc --pid --kill-child --mount-proc"
        script = "; ".join([*join, f"{unshare} sh -ec {shlex.quote(_HOST)}"])
        command = ["setpriv", "--pdeathsig=KILL", "sh", "-ec", script]
        process = subprocess.Popen(command, cwd=folder, env={"PATH": path}, stdout=log, stderr=log)
        try:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            read_log = (folder / "log").read_text
            wait_for(lambda: "API listen on" in read_log(), "Docker to start", 120, read_log)
            yield Docker(source, children.read_text().strip(), path)
        finally:
            process.kill()  # And so the first process of its pid namespace, and all the others.
            process.wait()
            events = groups[0] / "cgroup.events"
            wait_for(lambda: "populated 0" in events.read_text(), "Docker's processes to end")
    shutil.rmtree(folder / "data")
