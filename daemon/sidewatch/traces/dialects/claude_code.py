"""Claude Code, and the Claude Agent SDK that runs it."""

from sidewatch.traces.convention import Fields
from sidewatch.traces.dialects.dialect import Attributes, Dialect
from sidewatch.traces.endings import DENIED
from sidewatch.traces.spans import Role, Shape

_ROLES = {
    "claude_code.interaction": Role.RUN,
    "claude_code.llm_request": Role.MODEL,
    "claude_code.tool": Role.TOOL,
    "claude_code.tool.execution": Role.TOOL_OUTCOME,
}


def _role(name: str, attributes: Attributes) -> Role | None:
    if _is_denial(name, attributes):
        return Role.TOOL_OUTCOME
    return _ROLES.get(name, Role.STEP) if name.startswith("claude_code.") else None


def _is_denial(name: str, attributes: Attributes) -> bool:
    """Whether this span says that a call was denied. Such a call has no execution span."""
    return name == "claude_code.tool.blocked_on_user" and attributes.get("decision") == "reject"


def _adjust(shape: Shape, values: Attributes) -> None:
    shape.failed = shape.failed or values.get("success") in (False, "false")
    if _is_denial(shape.name, values):
        shape.failed, shape.failure_class, shape.cause = True, "permission_denied", DENIED
    shape.outcome_below = shape.role in (Role.TOOL, Role.RUN)
    # The bare count is the API's own, which leaves the cached tokens out.
    shape.input_lacks_cached = shape.own_keys.get("input") == "input_tokens"


DIALECT = Dialect(
    "claude_code",
    _role,
    Fields(
        stop_reason=("stop_reason",),
        error_type=("error.type", "status_code"),
        model=("model",),
        input_tokens=("input_tokens",),
        output_tokens=("output_tokens",),
        cache_read_tokens=("cache_read_tokens",),
        cache_write_tokens=("cache_creation_tokens",),
        cost_usd=("cost_usd",),
        tool=("tool_name",),
        call_id=("tool_use_id",),
        arguments=("tool_input", "full_command", "file_path"),
        result=("tool.output/output", "tool.output/content"),
    ),
    reads=("success", "decision"),
    adjust=_adjust,
)
