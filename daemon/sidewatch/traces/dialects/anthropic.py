"""The Anthropic SDK's worker, and the spans that the service exports about a session."""

from sidewatch.traces.convention import Fields
from sidewatch.traces.dialects import genai
from sidewatch.traces.dialects.dialect import Attributes, Dialect
from sidewatch.traces.spans import Role, Shape

NAME = "anthropic"
WORK_ITEM = "anthropic.environment.work"
ACK = "anthropic.environments.work.ack"

_SIDE_CALLS = ("anthropic.compaction", "anthropic.session.outcome_evaluation")
_ROLES = {
    WORK_ITEM: Role.RUN,
    "anthropic.session.turn": Role.RUN,
    "anthropic.model_request": Role.MODEL,
    **dict.fromkeys(_SIDE_CALLS, Role.MODEL),
    "anthropic.tool_use": Role.TOOL,
    "anthropic.custom_tool_use": Role.TOOL,
    "anthropic.mcp_tool_use": Role.TOOL,
    "anthropic.environments.work.poll": Role.POLL,
    ACK: Role.LEASE,
    "anthropic.environments.work.heartbeat": Role.LEASE,
    "anthropic.sessions.retrieve": Role.STEP,
    "anthropic.memory_stores.memories.list": Role.STORE,
}


def _role(name: str, attributes: Attributes) -> Role | None:
    """Return a span's role. The SDK's other requests are foreign, despite GenAI attributes."""
    if role := _ROLES.get(name.partition(" ")[0]):
        return role
    is_request = name.startswith("anthropic.") and genai.role(name, attributes) is None
    return Role.FOREIGN if is_request else None


def _adjust(shape: Shape, values: Attributes) -> None:
    shape.side_call = shape.name in _SIDE_CALLS
    if shape.name == WORK_ITEM:
        shape.succeeded = False  # Its span ends well even when the session failed.
        _keep(shape, values, "work_id", "anthropic.environment.work.id")
    elif shape.role is Role.LEASE:
        _keep(shape, values, "work_id", "anthropic.environment.work.id")
    elif shape.role is Role.STORE:
        _keep(shape, values, "store_id", "gen_ai.memory.store.id")
    elif shape.role in (Role.STEP, Role.MODEL):
        _keep(shape, values, "session_id", "anthropic.session.id")


def _keep(shape: Shape, values: Attributes, field: str, key: str) -> None:
    if key in values:
        shape.own_keys[field] = key


IDS = ("anthropic.environment.work.id", "gen_ai.memory.store.id")
DIALECT = Dialect(
    NAME,
    _role,
    Fields(
        stop_reason=("anthropic.session.turn.stop_reason",),
        result=("anthropic.tool_result.content",),
    ),
    adjust=_adjust,
)
