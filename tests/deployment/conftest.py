import os
import subprocess
from pathlib import Path

import pytest

from harness import needs

PACKAGES = "python3,python3-venv,ca-certificates,systemd,dbus"


@pytest.fixture(scope="session")
def debian(tmp_path_factory):
    """A Debian 12 tree, not to be changed. DEBIAN_TREE names one to reuse, or to make and keep."""
    needs.root()
    needs.mount_namespaces()
    tree = Path(os.environ.get("DEBIAN_TREE") or tmp_path_factory.mktemp("debian")).absolute()
    if not (tree / "usr/bin/python3").exists():
        options = ["--variant=minbase", f"--include={PACKAGES}"]
        command = ["unshare", "-m", needs.program("debootstrap"), *options, "bookworm", tree]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return tree
