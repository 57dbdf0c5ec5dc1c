"""Map the three dialects onto the same roles: agent.*, the Anthropic worker's, and GenAI."""

from collections.abc import Mapping

from sidewatch.traces import checks
from sidewatch.traces.convention import UNCLASSIFIED, Convention
from sidewatch.traces.spans import Dialect, Role, Shape, Value

WORK_ITEM = "anthropic.environment.work"
TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")

_BY_NAME: dict[str, tuple[Dialect, Role]] = {
    "agent.run": ("agent", Role.RUN),
    "agent.cycle": ("agent", Role.CYCLE),
    "agent.plan": ("agent", Role.MODEL),
    "agent.tool_call": ("agent", Role.TOOL),
    "agent.observe": ("agent", Role.STEP),
    WORK_ITEM: ("anthropic", Role.RUN),
    "anthropic.session.turn": ("anthropic", Role.RUN),
    "anthropic.environments.work.poll": ("anthropic", Role.POLL),
    "anthropic.environments.work.ack": ("anthropic", Role.LEASE),
    "anthropic.environments.work.heartbeat": ("anthropic", Role.LEASE),
    "anthropic.sessions.retrieve": ("anthropic", Role.STEP),
    "anthropic.memory_stores.memories.list": ("anthropic", Role.STORE),
}
_ANTHROPIC_TOOLS = ("anthropic.tool_use", "anthropic.custom_tool_use", "anthropic.mcp_tool_use")
_BY_OPERATION = {
    "invoke_agent": Role.RUN,
    "execute_tool": Role.TOOL,
    "chat": Role.MODEL,
    "text_completion": Role.MODEL,
    "generate_content": Role.MODEL,
}

_SESSION: dict[str, tuple[str, ...]] = {"session_id": ("anthropic.session.id", "session.id")}
_OWN: dict[Role, dict[str, tuple[str, ...]]] = {
    Role.RUN: {
        "task_id": ("task.id",),
        "session_id": (*_SESSION["session_id"], "gen_ai.conversation.id"),
    },
    Role.TOOL: {"call_id": ("gen_ai.tool.call.id", "tool.call_id"), **_SESSION},
    Role.STEP: _SESSION,
    Role.STORE: {"store_id": ("gen_ai.memory.store.id",)},
    Role.MODEL: {
        "input": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        "output": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        "cache_read": ("gen_ai.usage.cache_read.input_tokens",),
        "cache_write": (
            "gen_ai.usage.cache_write.input_tokens",
            "gen_ai.usage.cache_creation.input_tokens",
        ),
    },
}
_READ_BY_VALUE = {
    "gen_ai.operation.name",
    "gen_ai.agent.name",
    "gen_ai.request.model",
    "gen_ai.response.model",
    "gen_ai.tool.name",
    "tool.name",
    "error.type",
    "task.kind",
    "result.status",
    "result.failure_class",
    "run.cycle_count",
    "cycle.index",
    "cycle.action_type",
    "cycle.terminated",
}


def value_keys(convention: Convention) -> frozenset[str]:
    """The attributes whose values `shape_of` looks at. Of the others, only the type matters."""
    keys = set(_READ_BY_VALUE)
    for span in convention.spans.values():
        for key, rule in span.attributes.items():
            if rule.needs_value or key in _READ_BY_VALUE:
                keys.update((key, *rule.aliases))
    return frozenset(keys)


def shape_of(
    name: str, error: bool, attributes: Mapping[str, Value], dropped: bool, convention: Convention
) -> Shape:
    shape = Shape(name=name[:256], failed=error)
    shape.dialect, shape.role = _role(name, attributes)
    if rules := convention.spans.get(name):
        values = checks.check(shape, rules, convention, attributes, dropped)
    else:
        values = dict(attributes)

    def text(*keys: str) -> str:
        return next((v[:256] for key in keys if isinstance(v := values.get(key), str) and v), "")

    def number(key: str) -> int | None:
        return value if type(value := values.get(key)) is int else None

    # A model call or a request alone is no sign of an agent, so neither can be abandoned.
    shape.opens_run = shape.dialect == "agent" or shape.role in (Role.RUN, Role.TOOL, Role.LEASE)
    shape.failure_class = text("error.type")
    match shape.role:
        case Role.RUN if shape.dialect == "agent":
            shape.failed = error or text("result.status") == "failure"
            shape.succeeded = not shape.failed and text("result.status") == "success"
            shape.failure_class = text(checks.FAILURE_CLASS) or UNCLASSIFIED
            shape.task_kind, shape.cycle_count = text("task.kind"), number("run.cycle_count")
        case Role.RUN:
            # A work item ends well even when its session failed, so it never shows a success.
            shape.succeeded = not error and name != WORK_ITEM
            shape.failure_class = shape.failure_class or UNCLASSIFIED
            shape.task_kind = text("gen_ai.agent.name")
        case Role.CYCLE:
            shape.cycle_index, shape.action = number("cycle.index"), text("cycle.action_type")
            shape.terminated = values.get("cycle.terminated") is True
        case Role.TOOL:
            named = name.partition(" ")[2][:256]
            shape.tool = text("tool.name", "gen_ai.tool.name") or named or "unknown"
        case Role.MODEL:
            shape.model = text("gen_ai.response.model", "gen_ai.request.model") or "unknown"
    for field, keys in _OWN.get(shape.role, {}).items():
        if key := next((key for key in keys if key in values), None):
            source = shape.copies.get(key, key)
            if source in attributes:
                shape.own_keys[field] = source
    return shape


def _role(name: str, attributes: Mapping[str, Value]) -> tuple[Dialect | None, Role]:
    if known := _BY_NAME.get(name):
        return known
    first_word = name.partition(" ")[0]
    if first_word in _ANTHROPIC_TOOLS:
        return "anthropic", Role.TOOL
    operation = attributes.get("gen_ai.operation.name")
    if operation is None and first_word in ("invoke_agent", "execute_tool"):
        operation = first_word
    if isinstance(operation, str) and operation in _BY_OPERATION:
        return "genai", _BY_OPERATION[operation]
    return None, Role.FOREIGN
