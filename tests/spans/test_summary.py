"""The morning's answer leads with what changed."""

import time

import pytest

from cli import commands
from harness.spans import request
from sidewatch.otlp.messages import key_value
from spans.genai import Agent


def day(pipeline, hours_ago, runs, failures, seconds, version="1"):
    spans = []
    for number in range(runs):
        agent, fails = Agent(start=time.time() - hours_ago * 3600 + number), number < failures
        (
            agent.chat("gpt-4o"),
            agent.tool("search", seconds=seconds),
            agent.tool("fetch", error=fails),
        )
        spans += agent.end({"error.type": "TimeoutError" if fails else None}, error=fails)
    made = request(spans)
    made.resource_spans[0].resource.attributes.append(key_value("service.version", version))
    pipeline.judge(made.SerializeToString())


def summary(pipeline, *args, **options):
    return commands.run("summary", *args, "--state-dir", pipeline.folder, **options).output


def test_more_failures_and_a_slower_tool_are_its_first_lines(pipeline):
    day(pipeline, 30, 100, 9, 1)
    day(pipeline, 6, 100, 37, 9, version="2")

    assert summary(pipeline).splitlines()[:2] == [
        "Failures rose from 9 to 37 (9% to 37% of runs): 28 more as timeout, and 28 more in the"
        " tool fetch.",
        "The tool search slowed from 1.0 s to 9.0 s a call.",
    ]
    [found] = commands.records("summary", "--state-dir", pipeline.folder)
    assert found["now"]["failures_by_cause"] == {"TimeoutError": 37}
    assert found["before"]["failures_by_tool"] == {"fetch": 9}
    assert found["now"]["cost_usd"] == pytest.approx(pipeline.value("cost_usd_total") / 2)
    assert summary(pipeline, "--version", "2").startswith("37 of 100 runs failed")
    assert summary(pipeline, "--model", "other").startswith("No run ended")


def test_chance_is_no_news(pipeline):
    day(pipeline, 30, 30, 3, 1)
    day(pipeline, 6, 33, 5, 1.2)

    assert summary(pipeline).startswith("Nothing changed much.")


def test_a_period_that_ends_before_it_begins_is_refused(pipeline):
    assert "must be earlier" in summary(pipeline, "--since", "1h", "--until", "2h", status=2)
