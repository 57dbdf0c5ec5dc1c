"""What a write rule's pattern does to the records of its mount."""

import msgspec
import pytest

from sidewatch.findings.records import Change, Finding
from sidewatch.memory.hook import wire
from sidewatch.memory.verdicts import masks
from sidewatch.memory.verdicts.outcomes import Amendment, Report

PATTERNS = masks.compiled((wire.Pattern("badge", "BADGE-[0-9]{6}", "any"),))
CHANGE = Change(
    id="c1",
    time=1.0,
    store="notes",
    path="/a.md",
    operation="modify",
    verdict="local",
    window=(0.0, 1.0),
    added=((2, 2),),
    kept=((1, 1, 1),),
    new_addresses=((2, 0),),
)


@pytest.mark.parametrize(
    "outcome", [Report(CHANGE, None), Amendment("c1", {"new_addresses": ((2, 0),)}, {})]
)
def test_the_places_of_new_addresses_stay_numbers(outcome):
    """As text they could not be read back, which stopped the intake and `sidewatch changes`."""
    assert masks.masked(outcome, PATTERNS) == outcome


def test_each_path_of_a_finding_is_masked():
    finding = Finding(
        id="f1", time=1.0, rule="memory_wiped", severity="warning", message="",
        paths=("/BADGE-123456.md", "/a.md"),
    )  # fmt: skip
    masked = masks.masked(Report(None, finding), PATTERNS).finding
    assert masked == msgspec.structs.replace(finding, paths=("/[redacted:badge].md", "/a.md"))
