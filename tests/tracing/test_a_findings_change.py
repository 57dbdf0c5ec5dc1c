"""How the commands tie a call's findings to its changes."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from sidewatch.cli.commands import explain
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Change, Finding
from sidewatch.review import tracing

CALL = {"host": "a", "session_id": "s", "tool_call_id": "call", "span_id": "1", "link": "tool_call"}
PLACE = {"time": 5.0, "store": "notes", "path": "/a.md", "operation": "modify", **CALL}
CHANGE = Change(id="c1", verdict="local", window=(4.0, 5.0), sha256="aa", **PLACE)
HELD = Finding(
    id="f1", rule="write_held", severity="warning", message="", after_sha256="aa", **PLACE
)
OTHERS = [
    replace(CHANGE, id="c2", sha256="bb"),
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
