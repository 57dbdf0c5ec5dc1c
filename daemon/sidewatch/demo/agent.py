"""A small agent loop. A script stands in for the model."""

import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from opentelemetry.trace import TracerProvider

from sidewatch.worker import agent_run

Action = tuple[str, str]
"""A tool and its argument."""


def bash(command: str, folder: Path) -> str:
    return subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True).stdout


def search(query: str, _: Path) -> str:
    time.sleep(0.02)
    return f"3 results for {query}"


def fetch_invoice(number: str, _: Path) -> str:
    time.sleep(0.1)
    if number == "4711":
        raise TimeoutError(f"the billing service did not answer for invoice {number}")
    return f"invoice {number}: paid"


TOOLS: dict[str, Callable[[str, Path], str]] = {
    t.__name__: t for t in (bash, search, fetch_invoice)
}


def work(
    provider: TracerProvider, task: str, session: str, folder: Path, script: Sequence[Action]
) -> None:
    history = [f"Task {task}"]
    with agent_run(
        task,
        kind="billing",
        policy="v3",
        tools=[*TOOLS],
        session_id=session,
        tracer_provider=provider,
    ) as run:
        for action in (*script, None):
            with run.cycle() as cycle:
                with cycle.plan(model="demo-model") as plan:
                    time.sleep(0.03)
                    response = f"{action[0]}({action[1]!r})" if action else "Done."
                    plan.record(context="\n".join(history), response=response)
                    plan.usage(input=900 + 140 * cycle.index, output=len(response))
                if action is None:
                    cycle.terminate()
                    break
                name, argument = action
                with cycle.tool_call(name, call_id=f"call_{cycle.index}") as call:
                    call.span.set_attribute("gen_ai.tool.call.arguments", argument)
                    result = TOOLS[name](argument, folder)
                with cycle.observe():
                    history.append(f"{name}: {result}")


def work_carelessly(provider: TracerProvider, task: str) -> None:
    """Spans set by hand, with two common slips: cycles from 1, and a failure with no class."""
    tracer = provider.get_tracer("demo")
    facts = {"task.id": task, "task.kind": "triage", "agent.policy": "v1"}
    with tracer.start_as_current_span("agent.run", attributes=facts) as run:
        for index in (1, 2):
            with tracer.start_as_current_span("agent.cycle") as cycle:
                cycle.set_attributes({"cycle.index": index, "cycle.action_type": "reason"})
        run.set_attributes({"result.status": "failure", "run.cycle_count": 2})
