"""A small agent loop. A script stands in for the model."""

import functools
import subprocess
import time
from collections.abc import Callable, Sequence

from opentelemetry.trace import TracerProvider

from sidewatch.demo.session import DemoSession
from sidewatch.worker import agent_run

Action = tuple[str, str]
"""A tool and its argument."""


def bash(command: str, session: DemoSession) -> str:
    shell = ["/bin/bash", "-c", command]
    done = subprocess.run(shell, cwd=session.workdir, env=session.env, capture_output=True)
    return (done.stdout + done.stderr).decode(errors="replace")


def save_note(argument: str, session: DemoSession) -> str:
    """A custom tool. It runs in the worker's own process, which is not confined."""
    path, _, line = argument.partition(": ")
    with (session.root / path).open("a") as file:
        print(line, file=file)
    return "saved"


def search(query: str, _: DemoSession) -> str:
    time.sleep(0.02)
    return f"3 results for {query}"


def fetch_invoice(number: str, _: DemoSession) -> str:
    time.sleep(0.1)
    if number == "4711":
        raise TimeoutError(f"the billing service did not answer for invoice {number}")
    return f"invoice {number}: paid"


TOOLS: dict[str, Callable[[str, DemoSession], str]] = {
    t.__name__: t for t in (bash, save_note, search, fetch_invoice)
}


def work(
    provider: TracerProvider, task: str, session: DemoSession, script: Sequence[Action]
) -> None:
    history = [f"Task {task}"]
    with agent_run(
        task,
        kind="billing",
        policy="v3",
        tools=[*TOOLS],
        session_id=session.id,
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
                call_id = f"call_{task}_{cycle.index}"
                with cycle.tool_call(name, call_id=call_id) as call:
                    call.span.set_attribute("gen_ai.tool.call.arguments", argument)
                    tool = functools.partial(TOOLS[name], argument, session)
                    result = session.use(name, call_id, argument, tool)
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
