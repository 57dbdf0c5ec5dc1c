"""Spans built by hand, for what no SDK would send."""

import base64
import json
import os
import time

from google.protobuf import json_format
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from sidewatch.otlp.messages import Request, key_value, to_value

RUN = {
    "task.kind": "invoice",
    "agent.policy": "v1",
    "agent.tools_available": ("search", "fetch_invoice"),
}


def span(name, parent=None, attributes=None, *, error=False, start=None, seconds=0.01, **fields):
    """An attribute whose value is None is left out."""
    start_ns = time.time_ns() if start is None else int(start * 1e9)
    ids = {"trace_id": parent.trace_id if parent else os.urandom(16), "span_id": os.urandom(8)}
    return Span(
        name=name,
        parent_span_id=parent.span_id if parent else b"",
        start_time_unix_nano=start_ns,
        end_time_unix_nano=start_ns + int(seconds * 1e9),
        attributes=[key_value(k, v) for k, v in (attributes or {}).items() if v is not None],
        status=Status(code=Status.STATUS_CODE_ERROR) if error else None,
        **ids | fields,
    )


def run(task_id="task-1", cycles=3, failure=None, tool="search", root=None, start=None):
    """A run that meets the convention, in the order its spans end. It fails in its last cycle."""
    start = time.time() - cycles if start is None else start
    outcome = {
        "result.status": "failure" if failure else "success",
        "result.failure_class": failure,
    }
    attributes = RUN | outcome | {"task.id": task_id, "run.cycle_count": cycles} | (root or {})
    top = span("agent.run", None, attributes, error=bool(failure), start=start, seconds=cycles)
    spans = []
    for index in range(cycles):
        at, fails = start + index, bool(failure) and index == cycles - 1
        facts = {"cycle.index": index, "cycle.action_type": "tool_call"}
        cycle = span("agent.cycle", top, facts, error=fails, start=at, seconds=0.9)
        plan = {
            "gen_ai.request.model": "model-a",
            "gen_ai.usage.input_tokens": 100,
            "gen_ai.usage.output_tokens": 10,
            "plan.context": f"context {index}",
            "plan.response": f"response {index}",
        }
        name = {"tool.name": tool if index == cycles - 1 else "search"}
        spans += [
            span("agent.plan", cycle, plan, start=at, seconds=0.3),
            span("agent.tool_call", cycle, name, error=fails, start=at + 0.3, seconds=0.5),
            cycle,
        ]
    return [*spans, top]


def request(spans):
    made = Request()
    resource = made.resource_spans.add()
    resource.resource.attributes.append(key_value("service.name", "test-agent"))
    resource.scope_spans.add().spans.extend(spans)
    return made


def attributes_of(span):
    return {attribute.key: to_value(attribute.value) for attribute in span.attributes}


def to_json(message):
    """As OTLP/JSON has it: protobuf's own mapping, with hex ids and numbers for enums."""

    def with_hex_ids(fields):
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: base64.b64decode(fields[key]).hex() for key in ids}

    text = json_format.MessageToJson(message, use_integers_for_enums=True, indent=None)
    return json.dumps(json.loads(text, object_hook=with_hex_ids)).encode()


def ids_of(spans):
    return {span.span_id for span in spans}
