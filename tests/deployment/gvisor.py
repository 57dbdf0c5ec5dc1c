"""Workers in gVisor sandboxes, locked down as Anthropic's Helm chart locks its pods down.

A sandbox has uid 1001, no capabilities, a read-only root, and empty folders at /tmp, /workspace
and /mnt/memory. It sees this checkout and its Python, and has an address on the test's bridge.

    python -m deployment.gvisor RUNSC FOLDER ADDRESS UID COMMAND...

That is how `sandboxed_worker` starts one. It passes its environment, SIGTERM and the command's
exit status on, and a SIGKILL ends the whole sandbox at once.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from deployment.network import BRIDGE, HOST, ip
from harness import needs
from worker_rig import Rig

BUILDS = ("2022", "2024")
"""Those of Debian 12 and Debian 13. The first has no mount namespaces."""
_SCRATCH = ("/tmp", "/workspace")
_NAME = "sandbox"
_DIES_WITH_PARENT = ("setpriv", "--pdeathsig=KILL")

_addresses = itertools.cycle(f"{HOST.rpartition('.')[0]}.{number}" for number in range(2, 255))


def sandboxed_worker(folder, *prefix, build=BUILDS[-1], uid=1001, **options):
    """A Rig whose Go worker runs in a new sandbox, behind `prefix`. Use it in `own_network()`.

    `folder` is made for the sandbox's own files, and names its host. `options` are the Rig's.
    """
    runsc = needs.system_part(f"gvisor-{build}/usr/bin/runsc")
    launcher = [*_DIES_WITH_PARENT, "unshare", "--mount", sys.executable, "-m", __name__]
    command = [*launcher, runsc, folder, next(_addresses), str(uid), *prefix, needs.go_worker()]
    env = {"PYTHONPATH": str(needs.REPOSITORY / "tests")} | options.pop("env", {})
    return Rig("/mnt/memory", command=command, host=HOST, env=env, timeout=240, **options)


def _connect(address):
    """Make a network namespace on the bridge, and return its path. It ends with this process."""
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    link = f"to-{os.getpid()}"
    ip(
        f"netns add {_NAME}",
        f"link add {link} up master {BRIDGE} type veth peer eth0 netns {_NAME}",
    )
    inside = ["link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"]
    ip(*inside, options=["-netns", _NAME])
    return f"/run/netns/{_NAME}"


def _mounts(folder):
    """Make the sandbox's root and its memory volume in `folder`, and return what is mounted."""
    root, volume = folder / "root", folder / "memory"
    shown = dict.fromkeys(["/usr", "/etc", sys.base_prefix, str(needs.REPOSITORY), sys.prefix])
    for path in (*shown, *_SCRATCH, "/mnt/memory", "/proc", "/dev", "/sys"):
        (root / path[1:]).mkdir(parents=True, exist_ok=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    volume.mkdir()
    volume.chmod(0o777)  # As an emptyDir.

    def bind(source, path, access):
        return {"destination": path, "source": source, "type": "bind", "options": ["rbind", access]}

    return [
        {"destination": "/proc", "type": "proc"},
        *({"destination": path, "type": "tmpfs", "options": ["mode=1777"]} for path in _SCRATCH),
        *(bind(path, path, "ro") for path in shown),
        bind(str(volume), "/mnt/memory", "rw"),
    ]


def _specification(folder, address, uid, command):
    """The sandbox as an OCI runtime's config.json describes it."""
    env = os.environ | {"HOME": "/workspace", "PATH": f"{sys.prefix}/bin:/usr/bin"}
    del env["PYTHONPATH"]
    namespaces = [{"type": kind} for kind in ("pid", "ipc", "uts", "mount")]
    return {
        "ociVersion": "1.0.0",
        "hostname": folder.name,
        "root": {"path": "root", "readonly": True},
        "mounts": _mounts(folder),
        "process": {
            "args": command,
            "env": [f"{name}={value}" for name, value in env.items()],
            "cwd": "/workspace",
            "user": {"uid": uid, "gid": uid},
            "capabilities": {},
            "noNewPrivileges": True,
        },
        "linux": {"namespaces": [*namespaces, {"type": "network", "path": _connect(address)}]},
    }


def main(program, folder, address, uid, *command):
    (folder := Path(folder)).mkdir()
    specification = _specification(folder, address, int(uid), command)
    (folder / "config.json").write_text(json.dumps(specification))
    # The "host" is the sandbox's own namespace. These builds refuse to start gVisor's network
    # stack on a recent Linux, where they take every namespace for the machine's.
    runsc = [program, "--root=/run/runsc", "--ignore-cgroups", "--network=host"]
    signal.signal(signal.SIGTERM, lambda *_: subprocess.run([*runsc, "kill", _NAME, "TERM"]))
    return subprocess.call([*_DIES_WITH_PARENT, *runsc, "run", f"--bundle={folder}", _NAME])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
