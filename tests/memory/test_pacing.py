"""How often stores are rescanned."""

from types import SimpleNamespace

import pytest

from sidewatch.config.memory import Memory
from sidewatch.memory.mounts import pacing


def mounts(count, files, is_read_only, has_comparing_hook=False):
    facts = {"is_read_only": is_read_only, "has_comparing_hook": has_comparing_hook}
    return [SimpleNamespace(record=SimpleNamespace(files=files), **facts)] * count


@pytest.mark.parametrize(("count", "files"), [(1, 10_000), (8, 1250), (1000, 10)])
def test_ten_thousand_files_that_no_hook_compares_are_covered_in_a_minute(count, files):
    others = mounts(8, 10_000, is_read_only=False) + mounts(8, 10_000, True, True)

    rescans = pacing.rescans(Memory(), mounts(count, files, is_read_only=True) + others)

    assert rescans.seconds_ahead < 60 and rescans.seconds > 30 * 60
