"""The unit's daemon reads the stores by a capability, which a command run as its user lacks."""

import pytest

from harness import needs
from harness.daemon import PROGRAM, sidewatch
from memory.by_hand import mount

NO_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


def command(daemon, *args):
    program = [*NO_CAPABILITIES, *PROGRAM]
    done = sidewatch(*args, "--config", daemon.config, program=program, fresh=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("closed", ["store", "root", "the root's parent"])
def test_what_only_the_command_cannot_read_is_no_gap(start, tmp_path, closed):
    needs.root()
    root = tmp_path / "volume" / "memory"
    root.mkdir(parents=True)
    daemon = start(memory={"root": str(root), "read_only": ["policy"]})
    folder = mount(daemon, root=root)
    daemon.wait(lambda: "manifest" in (said := daemon.cli("stores")) or "shape" in said)
    {"store": folder, "root": root, "the root's parent": root.parent}[closed].chmod(0)

    page, table = command(daemon, "report", "-o", "-"), command(daemon, "stores")

    assert "policy" in page and 'class="tag critical"' not in page
    assert "not fully covered" not in page and "A memory root" not in page
    assert "This user cannot read" in page and "This user cannot read" in table
    assert "mounted" in table and "unreadable" not in table


def test_what_the_daemon_cannot_read_either_is_a_gap(start):
    needs.root()
    daemon = start(memory={"read_only": ["policy"]}, prefix=NO_CAPABILITIES)
    (daemon.folder / "policy").mkdir(0o200)
    (daemon.folder / "policy").rename(daemon.root / "policy")
    daemon.wait_value("memory_blind", 1, store="policy", reason="unreadable")

    page = command(daemon, "report", "-o", "-")

    assert "1 store not fully covered" in page and "policy (unreadable" in page
