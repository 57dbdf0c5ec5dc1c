"""The fuzz targets on their seeds, whole and damaged, and on each input that once failed."""

from pathlib import Path

import pytest

from fuzz.targets import TARGETS

CRASHES = Path(__file__).with_name("crashes")


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_on_damaged_seeds_and_past_crashes(name):
    target, seeds = TARGETS[name]
    for seed in seeds():
        target(seed)
        for at in range(0, len(seed), 7):
            target(seed[:at])
            target(seed[:at] + b"\xe3" + seed[at + 1 :])
    for crash in CRASHES.glob(f"{name}-*"):
        target(crash.read_bytes())
