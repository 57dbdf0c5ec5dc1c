"""What the report and the summary count, and what they keep from before their period."""

import json
import time

import pytest

from cli import commands
from report.journals import summary

pytestmark = pytest.mark.xdist_group("report")
DAY = 86_400


def said(journal, *args):
    return commands.run(*args, "--config", journal.config).stdout


@pytest.mark.parametrize("days", [1.5, 2, 6])
@pytest.mark.parametrize("rule", ["bypass_write", "secret_in_memory", "access_mismatch"])
def test_a_critical_finding_needs_attention_until_it_is_acknowledged(journal, rule, days):
    journal.add_runs([summary("success")])
    old = journal.add_finding(rule, time=time.time() - days * DAY)
    journal.add_finding("unverified_write", time=old.time)
    sentence = f"1 earlier {rule} finding still needs attention"

    assert journal.report().headline == "1 thing needs attention"
    assert sentence in journal.report().text("attention")
    assert said(journal, "summary").startswith(sentence)
    assert old.id[:8] in said(journal, "findings", "--rule", rule, "--unseen")

    said(journal, "ack", old.id)

    assert journal.report().headline == "Nothing needs attention"
    assert "attention" not in said(journal, "summary")


def test_the_canary_is_in_no_count(journal):
    journal.add_runs([summary("success")])
    for days in (0.1, 1.1, 3):
        journal.add_finding("bypass_write", reason="canary", time=time.time() - days * DAY)

    found = json.loads(said(journal, "summary", "--json"))

    assert (found["now"]["findings"], found["before"]["findings"]) == ({}, {})
    assert "bypass" not in said(journal, "summary")
    assert journal.report().headline == "Nothing needs attention"
