"""Writer identity with no hook beside it."""

import subprocess

from memory.by_hand import mount, summary
from memory.rows import MEMORIES
from memory.scene import daemon_with


def test_it_outlasts_any_number_of_short_lived_folders(tmp_path):
    with daemon_with("writer", tmp_path, read_only=["policy"]) as daemon:
        for number in range(1100):
            (daemon.root / str(number)).mkdir()
            (daemon.root / str(number)).rmdir()
        folder = mount(daemon)
        daemon.wait_value("memory_store_info", 1, store="policy", evidence="writer")

        subprocess.run(["rm", folder / "f.md"], check=True)

        daemon.wait_value("memory_files", len(MEMORIES) - 1)
        assert summary(daemon) == [("bypass_write", "policy", "/f.md")]
