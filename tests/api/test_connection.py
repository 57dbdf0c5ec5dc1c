"""What every request of a `memory` command carries, and how fast they go out."""

from bisect import bisect_left

import pytest

from cli.commands import run
from sidewatch.api import pacing

pytestmark = pytest.mark.xdist_group("sdk")


@pytest.mark.parametrize(("given", "sent"), [(" wrkspc_1\r\n", "wrkspc_1"), ("", None)])
def test_the_workspace_is_named_in_every_request(api, monkeypatch, given, sent):
    seen = []

    class Handler(api.RequestHandlerClass):
        def end_headers(self):
            seen.append(self.headers["anthropic-workspace-id"])
            super().end_headers()

    api.RequestHandlerClass = Handler
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", given)
    run("memory", "archive", "notes", "--yes")
    assert api.writes() and seen == [sent] * len(api.requests)


@pytest.mark.parametrize(("rate", "limit"), [(pacing.READS, 1200), (pacing.WRITES, 300)])
def test_no_minute_has_over_half_of_the_organizations_limit(rate, limit):
    times = [0.0]
    pace = pacing.TokenBucket(rate, lambda: times[-1])
    for number in range(3000):
        if number == 1500:
            times[-1] += 3600  # A long wait at the question saves up no more than the first burst.
        times.append(times[-1] + pace.next_wait())

    busiest = max(bisect_left(times, time + 60) - i for i, time in enumerate(times) if i)
    assert limit / 4 < busiest <= limit / 2
    assert times[rate.at_once] == pytest.approx(0)


def test_reads_and_writes_each_wait_their_turn(api, monkeypatch):
    waits = []
    monkeypatch.setattr(pacing, "READS", pacing.Rate(1, 1 / 60))
    monkeypatch.setattr("sidewatch.api.connection.time.sleep", waits.append)
    run("memory", "archive", "notes", "--yes")

    hours = [round(wait / 3600) for wait in waits]
    assert hours == [*range(len(api.requests) - 1), 0] and len(hours) > 2
