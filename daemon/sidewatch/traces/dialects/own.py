"""sidewatch's own convention, whose requirements are in convention.toml."""

from sidewatch.findings.failure_classes import UNCLASSIFIED
from sidewatch.text import cut
from sidewatch.traces.checks import FAILURE_CLASS
from sidewatch.traces.convention import Fields
from sidewatch.traces.dialects.dialect import Attributes, Dialect
from sidewatch.traces.spans import MAX_TEXT, OWN, Role, Shape

_ROLES = {
    "agent.run": Role.RUN,
    "agent.cycle": Role.CYCLE,
    "agent.plan": Role.MODEL,
    "agent.tool_call": Role.TOOL,
    "agent.observe": Role.STEP,
}


def _adjust(shape: Shape, values: Attributes) -> None:
    def text(key: str) -> str:
        return cut(value, MAX_TEXT) if isinstance(value := values.get(key), str) else ""

    def number(key: str) -> int | None:
        return value if type(value := values.get(key)) is int else None

    shape.opens_run = True
    if shape.role is Role.RUN:
        shape.failed = shape.failed or text("result.status") == "failure"
        shape.succeeded = not shape.failed and text("result.status") == "success"
        shape.failure_class = text(FAILURE_CLASS) or UNCLASSIFIED
        shape.task_kind, shape.cycle_count = text("task.kind"), number("run.cycle_count")
        shape.policy = text("agent.policy")
    elif shape.role is Role.CYCLE:
        shape.cycle_index, shape.action = number("cycle.index"), text("cycle.action_type")
        shape.terminated = values.get("cycle.terminated") is True


DIALECT = Dialect(
    OWN,
    lambda name, _: _ROLES.get(name),
    Fields(
        stop_reason=("result.stop_reason",),
        context=("plan.context", "gen_ai.input.messages", "gen_ai.prompt", "plan.context_ref"),
        response=(
            "plan.response",
            "gen_ai.output.messages",
            "gen_ai.completion",
            "plan.response_ref",
        ),
    ),
    reads=(
        "task.kind",
        "agent.policy",
        "result.status",
        FAILURE_CLASS,
        "run.cycle_count",
        "cycle.index",
        "cycle.action_type",
        "cycle.terminated",
    ),
    adjust=_adjust,
)
