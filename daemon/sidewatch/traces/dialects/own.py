"""sidewatch's own convention, whose requirements are in convention.toml."""

from collections.abc import Callable

from sidewatch.findings.failure_classes import UNCLASSIFIED
from sidewatch.findings.rules.spans import ATTRIBUTE_MISSING
from sidewatch.text import cut
from sidewatch.traces import hook_spans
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
    hook_spans.START: Role.LEASE,
    hook_spans.UNSEEN_REQUESTS: Role.MODEL,
    hook_spans.UNANSWERED_CALL: Role.STEP,
}
_OWN_KEYS_FROM_HOOK = {
    "session_id": "anthropic.session.id",
    "work_id": hook_spans.WORK_ID,
    "call_id": "gen_ai.tool.call.id",
    "thread_id": hook_spans.THREAD,
    "cycle": hook_spans.CALL_CYCLE,
    "arguments": hook_spans.ARGUMENTS_HASH,
    "result": hook_spans.RESULT_HASH,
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
    if values.get(hook_spans.FROM_HOOK) is True:
        _adjust_from_hook(shape, text)
        shape.own_keys |= {own: key for own, key in _OWN_KEYS_FROM_HOOK.items() if key in values}


def _adjust_from_hook(shape: Shape, text: Callable[[str], str]) -> None:
    """Read what is particular to a span that sidewatch made from a hook's log."""
    shape.from_hook, shape.side_call = True, shape.name == hook_spans.UNSEEN_REQUESTS
    shape.tool_kind, shape.not_seen = text(hook_spans.TOOL_KIND), text(hook_spans.NOT_SEEN)
    if shape.name == hook_spans.START:
        shape.task_kind, shape.agent_version = text("task.kind"), text("gen_ai.agent.version")
    elif shape.name == hook_spans.UNANSWERED_CALL:
        shape.tool = text("tool.name")
    # What it lacks was not to be seen from the worker, so nobody can mend that.
    shape.violations = tuple(p for p in shape.violations if p.rule is not ATTRIBUTE_MISSING)
    shape.advice = tuple(p for p in shape.advice if p.rule is not ATTRIBUTE_MISSING)
    shape.unmet = ()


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
        hook_spans.FROM_HOOK,
        hook_spans.TOOL_KIND,
        hook_spans.NOT_SEEN,
    ),
    adjust=_adjust,
)
