import pytest

from bench import contenders, ingest
from bench.__main__ import ROWS, steps
from bench.results import Effort, Results
from bench.traffic import Mix, Traffic


def test_sidewatch_and_the_plain_receiver_both_get_through_a_checked_round():
    results = Results()
    ingest.measure("small", Effort(rounds=1, scale=0.05), results, rivals=())

    assert [row[1] for row in results.receivers[1:]] == ["sidewatch", "plain receiver"]
    assert "| Small spans, batches of 512 | 1x the plain receiver |" in str(results)


def test_a_receiver_that_skips_the_checks_gets_no_figure():
    traffic = Traffic(Mix(runs=300, cycles=range(1, 2)))
    with contenders.running(contenders.Floor) as [floor], pytest.raises(AssertionError):
        floor.checks = True
        floor.round(traffic)


def test_each_row_can_be_run_by_itself():
    assert [[name for name, _ in steps([row], ())] for row in ROWS] == [[row] for row in ROWS]
