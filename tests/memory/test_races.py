"""Orders of events that a running daemon meets only by chance, played one step at a time."""

import math
import shutil
import subprocess

import pytest

from harness import needs
from memory.by_hand import make_store
from memory.stepped import Stepped
from sidewatch.memory.mounts import roots


@pytest.fixture
def monitor(tmp_path):
    monitor = Stepped(tmp_path, read_only=("policy",))
    yield monitor
    monitor.close()


def test_a_scan_that_overtakes_the_events_of_a_removed_folder_loses_none(monitor):
    needs.fanotify()
    folder = make_store(monitor.root)
    monitor.step_until(lambda: [m for m in monitor.mounts if m.record.scanned])
    [watch] = monitor.registry.watches.values()

    subprocess.run(["rm", "-r", folder / "sub"], check=True)
    watch.scanner.requested = True
    watch.scanner.advance(watch, math.inf)
    monitor.step_until(lambda: monitor.found)

    assert [(f.path, f.rule) for f in monitor.found] == [("/sub/h.md", "bypass_write")]


def test_a_store_that_goes_before_its_first_scan_ends_is_counted_as_missed(monitor):
    folder = make_store(monitor.root)
    monitor.roots.discover()
    monitor.roots.sync()

    shutil.rmtree(folder)
    monitor.step_until(lambda: not monitor.mounts)

    samples = monitor.catalog.recoveries.collect().samples
    assert [s.value for s in samples if s.labels == {"reason": "mount_missed"}] == [1]


def test_too_many_stores_shows_only_while_there_are(monitor, monkeypatch):
    def blind():
        [family] = [f for f in monitor.catalog.collect() if f.name == "sidewatch_memory_blind"]
        return [sample.labels["reason"] for sample in family.samples]

    monkeypatch.setattr(roots, "MAX_MOUNTS", 3)
    folders = [make_store(monitor.root, name) for name in "abcd"]
    monitor.step_until(lambda: blind() == ["too_many_stores"])

    shutil.rmtree(folders[0])

    monitor.step_until(lambda: not blind())
    assert sorted(mount.record.store for mount in monitor.mounts) == ["b", "c", "d"]
