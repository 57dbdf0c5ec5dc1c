"""A deploy breaks one tool while every run succeeds, as a real Prometheus sees it."""

from harness.spans import request
from spans.genai import Agent


def runs(version, failing_tool, count):
    spans = []
    for _ in range(count):
        agent = Agent()
        for tool in ("search", "grep"):
            fails = tool == failing_tool
            agent.tool(tool, more={"error.type": "KeyError" if fails else None}, error=fails)
        spans += agent.end({"gen_ai.agent.version": version})
    return request(spans)


def test_the_alert_names_the_tool_and_version_and_not_one_failing_grep(daemon, prometheus):
    prometheus.start(daemon.metrics)
    for made in (runs("41", None, 5), runs("41", "grep", 1), runs("42", "search", 6)):
        daemon.export(made)
    prometheus.wait_query('ALERTS{alertname="SidewatchToolFailing", alertstate="firing"}')

    [alert] = prometheus.alerts_ever('alertname="SidewatchToolFailing"')
    wanted = {"agent": "billing", "agent_version": "42", "tool": "search", "error": "KeyError"}
    assert wanted.items() <= alert.items()
