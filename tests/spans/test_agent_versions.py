"""A run says which agent it was, in which version, and how its tools failed."""

import pytest

from harness.spans import request, span
from sidewatch.otlp.messages import key_value
from spans.genai import Agent

OWN = {"task.id": "t", "task.kind": "billing", "agent.policy": "v3", "result.status": "success"}
NAMED = {"gen_ai.agent.name": "helper", "gen_ai.agent.version": 42}


@pytest.mark.parametrize(
    ("name", "attributes", "service_version", "expected"),
    [
        ("invoke_agent helper", NAMED, "9", ("helper", "42")),
        ("invoke_agent helper", {}, "9", ("helper", "9")),
        ("invoke_agent helper", {}, None, ("helper", None)),
        ("agent.run", OWN | NAMED, "9", ("helper", "42")),
        ("agent.run", OWN, "9", ("billing", "9")),
        ("agent.run", OWN, None, ("billing", "v3")),
    ],
)
def test_the_best_source_names_the_agent(pipeline, name, attributes, service_version, expected):
    made = request([span(name, None, attributes)])
    if service_version:
        resource = made.resource_spans[0].resource
        resource.attributes.append(key_value("service.version", service_version))
    pipeline.judge(made.SerializeToString())

    assert [(run.agent, run.agent_version) for run in pipeline.runs()] == [expected]


def test_each_run_keeps_its_own_version_and_errors(pipeline):
    for version, errors in (("41", []), ("42", ["KeyError", "KeyError", "OSError"])):
        agent = Agent()
        for error in errors:
            agent.tool(more={"error.type": error}, error=True)
        pipeline.judge(agent.end({"gen_ai.agent.version": version}))

    assert [(run.agent_version, run.tool_errors) for run in pipeline.runs()] == [
        ("41", {}),
        ("42", {"lookup": {"KeyError": 2, "OSError": 1}}),
    ]
