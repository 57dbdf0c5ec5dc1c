"""OpenTelemetry's GenAI conventions, in their older and newer spellings.

Pydantic AI, Strands, Google ADK, the Vercel AI SDK from version 7 and many others write these.
"""

import re

from sidewatch.traces.convention import Fields
from sidewatch.traces.dialects.dialect import Attributes, Dialect
from sidewatch.traces.spans import MAX_TEXT, Role, Shape

OPERATION = "gen_ai.operation.name"
CONVERSATION = "gen_ai.conversation.id"
"""A run's session, failing any other. On an Anthropic tool call it is a thread, not the session."""
ANSWERS = ("final_result", "output.value", "traceloop.entity.output")
"""Where Pydantic AI, OpenInference and OpenLLMetry put what a run returned."""
PYDANTIC_TOTAL = "gen_ai.aggregated_usage.input_tokens"
"""Marks a run of Pydantic AI, which fails at each limit: one that ends well has its answer."""
CACHE_WRITE_1H = "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"

_DETAILS = "gen_ai.client.inference.operation.details"
_ROLES = {
    "invoke_workflow": Role.RUN,
    "invoke_agent": Role.RUN,
    "agent_step": Role.CYCLE,
    "execute_event_loop_cycle": Role.CYCLE,
    "chat": Role.MODEL,
    "text_completion": Role.MODEL,
    "generate_content": Role.MODEL,
    "execute_tool": Role.TOOL,
    "execute_task": Role.STEP,
    "create_agent": Role.FOREIGN,
    "embeddings": Role.FOREIGN,
    "retrieval": Role.FOREIGN,
}
_KNOWN_BY_NAME = ("invoke_workflow", "invoke_agent", "execute_tool", "execute_event_loop_cycle")
_MERGED_TOOLS = "execute_tool (merged)"
"""Google ADK adds it after parallel calls, to hold their results. It is no call."""


def _usage(*names: str) -> tuple[str, ...]:
    return tuple(f"gen_ai.usage.{name}" for name in names)


FIELDS = Fields(
    task_id=("task.id",),
    task_kind=("gen_ai.agent.name", "gen_ai.workflow.name"),
    agent=("gen_ai.agent.name", "agent.name"),
    agent_version=("gen_ai.agent.version", "agent.version"),
    session_id=("anthropic.session.id", "session.id"),
    stop_reason=("gen_ai.response.finish_reasons",),
    error_type=("error.type",),
    model=("gen_ai.response.model", "gen_ai.request.model"),
    input_tokens=(*_usage("input_tokens", "prompt_tokens"), PYDANTIC_TOTAL),
    output_tokens=(
        *_usage("output_tokens", "completion_tokens"),
        "gen_ai.aggregated_usage.output_tokens",
    ),
    cache_read_tokens=_usage(
        "cache_read.input_tokens",
        "cache_read_input_tokens",
        "cache_read_tokens",
        "input_tokens.cached",
        "details.cache_read_tokens",
    ),
    cache_write_tokens=_usage(
        "cache_write.input_tokens",
        "cache_creation.input_tokens",
        "cache_write_input_tokens",
        "cache_creation_input_tokens",
        "cache_write_tokens",
        "details.cache_write_tokens",
    ),
    cost_usd=("gen_ai.usage.cost", "gen_ai.cost.total_cost"),
    context=("gen_ai.input.messages", "gen_ai.prompt"),
    response=("gen_ai.output.messages", "gen_ai.completion"),
    tool=("tool.name", "gen_ai.tool.name"),
    call_id=("gen_ai.tool.call.id", "tool.call_id"),
    arguments=("gen_ai.tool.call.arguments",),
    result=("gen_ai.tool.call.result",),
)


def role(name: str, attributes: Attributes) -> Role | None:
    operation = attributes.get(OPERATION)
    if name == _MERGED_TOOLS:
        return Role.STEP
    if operation is None and (first_word := name.partition(" ")[0]) in _KNOWN_BY_NAME:
        operation = first_word
    if operation is not None:
        return _ROLES.get(operation) if isinstance(operation, str) else None
    # Instrumentation from before the operation had a name.
    if "gen_ai.tool.name" in attributes and "gen_ai.tool.call.id" in attributes:
        return Role.TOOL
    has_tokens = _has_any(attributes, FIELDS.input_tokens + FIELDS.output_tokens)
    return Role.MODEL if has_tokens and _has_any(attributes, FIELDS.model) else None


def _has_any(attributes: Attributes, keys: tuple[str, ...]) -> bool:
    return not attributes.keys().isdisjoint(keys)


def _adjust(shape: Shape, values: Attributes) -> None:
    operation, _, subject = shape.name.partition(" ")
    if shape.role is Role.RUN and values.get(OPERATION, operation) == "invoke_agent":
        in_name = subject if operation == "invoke_agent" and subject != shape.model else ""
        shape.agent = shape.task_kind or in_name
    elif shape.role is Role.TOOL and values.get("gen_ai.tool.status") == "error":
        shape.failed = True


def _last_finish_reason(messages: str) -> str:
    return "".join(re.findall(r'"finish_reason": ?"[\w-]+"', messages[-MAX_TEXT:])[-1:])


DIALECT = Dialect(
    "genai",
    role,
    # What frameworks add: Strands writes events, and Google ADK and Pydantic AI their own names.
    Fields(
        stop_reason=("gen_ai.choice/finish_reason", f"{_DETAILS}/gen_ai.output.messages"),
        context=("gcp.vertex.agent.llm_request", "gen_ai.user.message/content"),
        response=("gcp.vertex.agent.llm_response", "gen_ai.choice/message"),
        arguments=(
            "tool_arguments",
            "gcp.vertex.agent.tool_call_args",
            "gen_ai.tool.message/content",
        ),
        result=("tool_response", "gcp.vertex.agent.tool_response", "gen_ai.choice/message"),
    ),
    reads=(OPERATION, "gen_ai.tool.status"),
    adjust=_adjust,
    excerpts={f"{_DETAILS}/gen_ai.output.messages": _last_finish_reason},
)
