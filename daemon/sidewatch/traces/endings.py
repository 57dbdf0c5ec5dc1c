"""What the reason for which a run stopped says of its outcome."""

import re

from sidewatch.findings.failure_classes import (
    BUDGET_REACHED,
    CYCLE_BUDGET_EXCEEDED,
    PAUSED,
    UNCLASSIFIED,
)

DENIED = "denied"
"""The cause of a tool call that was not allowed to run."""

_FAILURES = {
    "limit_turns": CYCLE_BUDGET_EXCEEDED,
    "max_turns": CYCLE_BUDGET_EXCEEDED,
    "max_steps": CYCLE_BUDGET_EXCEEDED,
    "max_iterations": CYCLE_BUDGET_EXCEEDED,
    "limit_output_tokens": BUDGET_REACHED,
    "limit_total_tokens": BUDGET_REACHED,
    "budget_reached": BUDGET_REACHED,
    "retries_exhausted": "retries_exhausted",
    "refusal": "refusal",
    "content_filter": "refusal",
    "content_filtered": "refusal",
    "guardrail_intervened": "refusal",
    "cancelled": "cancelled",
    "error": UNCLASSIFIED,
}
_WANTS_TOOLS = ("tool_call", "tool_calls", "tool_use")
_WAITING = (PAUSED, "requires_action", "interrupt", *_WANTS_TOOLS)
_CLOSING_TOOL = re.compile(
    r"final_?(answer|result)|structured_?output|set_model_response|exit_loop|hand_?off|transfer_to",
    re.IGNORECASE,
)


def closes_run(tool: str) -> bool:
    """True for a tool through which a model gives its answer, or hands over to another agent."""
    return bool(_CLOSING_TOOL.match(tool))


def failure_class(stop_reason: str) -> str | None:
    return _FAILURES.get(_folded(stop_reason))


def is_waiting(stop_reason: str) -> bool:
    """Whether this stop reason means that the run has neither failed nor given its answer."""
    return _folded(stop_reason) in _WAITING


def wants_tools(stop_reason: str) -> bool:
    """Whether this stop reason means that the model wanted to go on with a tool call."""
    return _folded(stop_reason) in _WANTS_TOOLS


def _folded(stop_reason: str) -> str:
    return stop_reason.lower().replace("-", "_")
