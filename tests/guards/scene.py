"""A daemon and a guarded worker, as one of three users, in a folder that this user can reach."""

import contextlib
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import needs
from harness.daemon import Daemon
from worker_rig import Rig

WAYS = ("hook", "wrap-python", "wrap-node", "wrap-go")
MECHANISMS = {"root": "bind", "root-in-a-container": "landlock", "nobody": "user_namespace"}
"""By user, under undo. A container's root has no CAP_SYS_ADMIN. Landlock could not hide what undo
puts aside in an ordinary user's home."""
NO_MOUNTING = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]


class Scene(NamedTuple):
    daemon: Daemon
    rig: Rig
    python: str
    """An interpreter that the worker's user may run."""


@contextlib.contextmanager
def scene(way, user, guards, *, under="/var/tmp", env=None, launcher=(), **memory):
    """Not under /tmp by default, which would rule Landlock out."""
    needs.mount_namespaces()
    account = pwd.getpwnam(user) if user == "nobody" else None
    python, env = sys.executable, dict(env or {})
    if account:
        packages = [path for path in sys.path if not path.startswith(f"{sys.base_prefix}/")]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, packages))
        python = _python_for(account, env)
    with tempfile.TemporaryDirectory(dir=under, prefix="sidewatch-") as name:
        (folder := Path(name)).chmod(0o755)
        env["SIDEWATCH_HOOK_SOCKET"] = str(folder / "hook.sock")
        prefix = [*NO_MOUNTING] if user == "root-in-a-container" else []
        if way == "hook":
            for name, _, value in (guard.partition("=") for guard in guards):
                env[f"RIG_{name.upper().replace('-', '_')}"] = value or "1"
        elif way.startswith("bare-"):
            prefix += ["env", "-u", "SIDEWATCH_HOOK_SOCKET"]
        else:
            prefix += [python, "-m", "sidewatch", "wrap", *(f"--{g}" for g in guards), "--"]
            prefix += ["env", "-u", "SIDEWATCH_HOOK_SOCKET", *launcher]  # So it has no hook.
        if way.endswith("-node"):
            env["NODE_PATH"] = str(needs.node_modules())
        if way.endswith("-go"):
            needs.go_worker()
        if "RIG_MCP_PYTHON" in env:
            env["RIG_MCP_PYTHON"] = python
        memory["hook_socket"] = env["SIDEWATCH_HOOK_SOCKET"]
        with (
            Daemon(folder, memory=memory) as daemon,
            Rig(
                daemon.root,
                otlp_endpoint=f"http://{daemon.grpc}",
                worker=way.partition("-")[2] or "python",
                env=env,
                prefix=prefix,
                user=account,
                python=python,
                timeout=240,
            ) as rig,
        ):
            yield Scene(daemon, rig, python)
            assert "Traceback" not in daemon.log(), daemon.log()


def _python_for(account, env):
    """Root's own may lie in its home folder."""
    system = shutil.which("python{}.{}".format(*sys.version_info), path=os.defpath)
    as_user = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": [], "cwd": "/"}
    for python in filter(None, (sys.executable, system)):
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            command = [python, "-c", "import sidewatch.worker"]
            subprocess.run(command, env=env, check=True, capture_output=True, **as_user)
            return python
    pytest.skip(f"needs a Python, and this checkout, where {account.pw_name} can read them")


def on_disk(folder):
    """As the server would list it. What is not a plain file of mode 0600 stands out."""
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            mode = path.lstat().st_mode
            content = path.read_text(errors="replace") if mode == 0o100600 else oct(mode)
            found[f"/{path.relative_to(folder)}"] = content
    return found


def on_the_server(session, store):
    marker = f"version 1\n{session.stores[store].id}"
    return session.remote(store) | {"/.anthropic-memory-store": marker}
