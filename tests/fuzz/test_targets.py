"""The fuzz targets on their seeds: whole, cut, damaged, and changed within their format."""

import contextlib
import random

import pytest

from fuzz import seeds
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_on_its_seeds(name):
    target, dice = TARGETS[name], random.Random(0)
    given = target.seeds(seeds.requests())
    for seed in given:
        target.check(seed)
        for at in dice.sample(range(len(seed)), 10):
            target.check(seed[:at])
            target.check(seed[:at] + b"\xe3" + seed[at + 1 :])
            with contextlib.suppress(IndexError, ValueError):  # It lacks what was to be changed.
                seed = target.mutate(seed, dice.choice(given), dice)
            target.check(seed)
