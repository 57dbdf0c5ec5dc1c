"""OpenInference, as for the OpenAI Agents SDK, LangGraph, LlamaIndex, CrewAI and smolagents."""

import re

from sidewatch.traces.convention import Fields
from sidewatch.traces.dialects import genai
from sidewatch.traces.dialects.dialect import Attributes, Dialect
from sidewatch.traces.spans import Role, Shape

_KIND = "openinference.span.kind"
_MAX_STEPS = "smolagents.max_steps"
_NODE = "graph.node.id"
"""An instrumentor that knows its framework's agents sets this, or `agent.name`, on each."""
_CREW_TASK = re.compile(r"([^.]+)\..+(\.execute)", re.DOTALL)
"""CrewAI's event listener puts the start of the task's description between the two."""
_ROLES = {"AGENT": Role.RUN, "CHAIN": Role.CHAIN, "LLM": Role.MODEL, "TOOL": Role.TOOL}
_STEP_NAME = re.compile(r"turn|Step( \d+)?")
"""The steps of the OpenAI Agents SDK and of smolagents."""
_GRAPH_FACTS = re.compile(
    r'"langgraph_node"|"ls_integration": ?"lang(?:graph|chain_create_agent)"'
    r'|"lc_agent_name": ?"[^"]{1,256}"'
)


def _graph_facts(metadata: str) -> str:
    return ",".join(_GRAPH_FACTS.findall(metadata)[:3])


def _role(name: str, attributes: Attributes) -> Role | None:
    if not isinstance(kind := attributes.get(_KIND), str):
        return None
    role = _ROLES.get(kind.upper())
    if role is Role.TOOL and genai.role(name, attributes) is Role.STEP:
        return Role.STEP
    if role is Role.MODEL and "._prepare_" in name:  # LlamaIndex only puts a request together.
        return Role.STEP
    if role not in (Role.RUN, Role.CHAIN):
        return role or genai.role(name, attributes) or Role.FOREIGN
    # LangChain's instrumentation says AGENT of whatever has "agent" in its name, and of no other.
    facts = str(attributes.get("metadata") or "")
    if '"langgraph_node"' in facts:
        is_sub_agent = name == "LangGraph" or f'"lc_agent_name": "{name}"' in facts
        return Role.RUN if is_sub_agent else Role.STEP
    if '"ls_integration"' in facts or name == "LangGraph":
        return Role.RUN
    return Role.CYCLE if role is Role.CHAIN and _STEP_NAME.fullmatch(name) else role


def _adjust(shape: Shape, values: Attributes) -> None:
    shape.holds_steps = shape.role in (Role.CHAIN, Role.STEP)
    if shape.role in (Role.RUN, Role.CHAIN):
        shape.sums_up_at_limit = _MAX_STEPS in values
        shape.agent = shape.task_kind if "agent.name" in values else ""
        shape.agent_by_name = (
            shape.role is Role.RUN
            and "agent" in shape.name.lower()
            and values.keys().isdisjoint(("agent.name", _NODE, _MAX_STEPS))
        )
        task = _CREW_TASK.fullmatch(shape.name) if shape.role is Role.RUN else None
        shape.task_kind = shape.task_kind or ("".join(task.groups()) if task else shape.name)
    elif shape.role is Role.TOOL and values.keys().isdisjoint(genai.FIELDS.tool):
        shape.tool = shape.name


DIALECT = Dialect(
    "openinference",
    _role,
    Fields(
        task_kind=("agent.name",),
        stop_reason=("llm.finish_reason",),
        model=("llm.model_name",),
        input_tokens=("llm.token_count.prompt",),
        output_tokens=("llm.token_count.completion",),
        cache_read_tokens=("llm.token_count.prompt_details.cache_read",),
        cache_write_tokens=("llm.token_count.prompt_details.cache_write",),
        cost_usd=("llm.cost.total",),
        context=("input.value",),
        response=("output.value",),
        call_id=("tool.id", "tool_call.id"),
        arguments=("input.value",),
        result=("output.value",),
    ),
    reads=(_KIND, _MAX_STEPS),
    adjust=_adjust,
    excerpts={"metadata": _graph_facts, _NODE: lambda _: "set"},
)
