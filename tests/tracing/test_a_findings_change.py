"""How the commands tie a call's findings to its changes."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from sidewatch.cli.commands import explain, exposure
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Change, Finding
from sidewatch.review import tracing
from sidewatch.review.exposure import Exposure

CALL = {"host": "a", "session_id": "s", "tool_call_id": "call", "span_id": "1", "link": "tool_call"}
PLACE = {"time": 5.0, "store": "notes", "path": "/a.md", "operation": "modify", **CALL}
CHANGE = Change(id="c1", verdict="local", window=(4.0, 5.0), sha256="aa", **PLACE)
HELD = Finding(
    id="f1", rule="write_held", severity="warning", message="", after_sha256="aa", **PLACE
)
OTHERS = [
    replace(CHANGE, id="c2", sha256="bb", before_sha256="aa"),
    replace(CHANGE, id="c3", path="/b.md"),
    replace(CHANGE, id="c4", session_id="other"),
    replace(CHANGE, id="c5", tool_call_id="other"),
]


def journal(changes):
    return SimpleNamespace(
        place="the journal",
        changes=lambda _: iter(changes),
        changes_named=lambda start: [each for each in changes if each.id.startswith(start)],
        findings_named=lambda _: [HELD],
    )


def test_the_finding_of_a_write_rule_stands_for_the_change_that_broke_it():
    assert tracing.change(journal([*OTHERS, CHANGE]), "f1") == CHANGE


def test_a_finding_with_no_change_says_where_to_look():
    with pytest.raises(SidewatchError, match="`sidewatch findings f1`"):
        tracing.change(journal(OTHERS), "f1")


def test_explain_puts_a_calls_findings_before_its_changes_as_it_shows_only_five():
    notes = explain._notes(SimpleNamespace(findings=[HELD], changes=[CHANGE, *OTHERS]))
    assert notes["1"][0] == "write_held f1: /a.md in notes"


def test_the_change_is_found_though_the_finding_names_a_masked_copy():
    unmasked = replace(CHANGE, sha256="cc")
    assert tracing.change(journal([*OTHERS, unmasked]), "f1") == unmasked


def test_exposure_names_the_writer_of_a_held_text(capsys):
    exposure._introduce(replace(HELD, held=True, tool="write"), Exposure(None, {}, {}))
    said = capsys.readouterr().out
    assert "write call" in said and "never reached the server" in said
    assert "did not see" not in said
