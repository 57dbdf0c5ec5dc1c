"""An agent loop as people write it in Python: `python loop.py EXPORTER URL`.

On a classified failure it claims every cycle of its budget, and on any other it records nothing.
"""

import contextlib
import sys

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

MAX_CYCLES = 10


def call_tool(task, index):
    if index == 2 and task == "timeout":
        raise TimeoutError("the invoice service did not answer")
    if index == 2 and task == "crash":
        raise KeyError("amount")


def run_agent(tracer, task, task_id):
    with tracer.start_as_current_span("agent.run") as run:
        run.set_attributes({"task.id": task_id, "task.kind": "invoice", "agent.policy": "v1"})
        run.set_attribute("agent.tools_available", ["fetch_invoice"])
        try:
            for index in range(MAX_CYCLES):
                with tracer.start_as_current_span("agent.cycle") as cycle:
                    cycle.set_attribute("cycle.index", index)
                    with tracer.start_as_current_span("agent.plan"):
                        done = index == 3
                    if done:
                        cycle.set_attribute("cycle.terminated", True)
                        run.set_attributes(
                            {"result.status": "success", "run.cycle_count": index + 1}
                        )
                        return
                    cycle.set_attribute("cycle.action_type", "tool_call")
                    with tracer.start_as_current_span("agent.tool_call") as call:
                        call.set_attribute("tool.name", "fetch_invoice")
                        call_tool(task, index)
                    with tracer.start_as_current_span("agent.observe"):
                        pass
        except TimeoutError:
            run.set_attributes({"result.status": "failure", "result.failure_class": "timeout"})
            run.set_attribute("run.cycle_count", MAX_CYCLES)


def main(exporter, url):
    if exporter == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    else:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint=url)))
    for task in ("success", "timeout", "crash"):
        with contextlib.suppress(KeyError):
            run_agent(provider.get_tracer("loop"), task, f"python-{exporter}-{task}")
    provider.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
