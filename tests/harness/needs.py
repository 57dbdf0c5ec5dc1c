"""Skip, with the reason, where this machine lacks something. CI allows no skip."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sidewatch.memory.fs.fanotify import Fanotify
from worker_rig.driver import GO_WORKER

REPOSITORY = Path(__file__).parents[2]
NODE_MODULES = REPOSITORY / "tests" / "node" / "node_modules"


def program(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


def node_modules():
    program("node")
    if not NODE_MODULES.exists():
        pytest.skip("needs the Node packages: run `make node-packages`")
    return NODE_MODULES


def go_worker():
    if not GO_WORKER.exists():
        pytest.skip("needs the Go worker: install Go 1.25 or later, and run `make go-worker`")
    return GO_WORKER


def system_part(path):
    """A file or folder that `.ci/install-system` has fetched."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    part = Path(os.environ.get("SYSTEM_TEST_CACHE") or Path(home, "sidewatch-system-tests"), path)
    if not part.exists():
        pytest.skip(f"needs {part}: run `.ci/install-system`")
    return part


def fanotify():
    try:
        Fanotify().close()
    except OSError:
        pytest.skip("needs CAP_SYS_ADMIN, for fanotify")


def root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


def mount_namespaces():
    if not _can_unshare():
        pytest.skip("needs CAP_SYS_ADMIN and unshare, for a mount namespace")


@functools.cache
def _can_unshare():
    return subprocess.run("unshare -m true", shell=True, capture_output=True).returncode == 0
