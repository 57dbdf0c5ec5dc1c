"""How a Managed Agents session's last turn ended, from the entries of a hook's log."""

from typing import NamedTuple

import msgspec

from sidewatch.findings.failure_classes import CYCLE_BUDGET_EXCEEDED, UNCLASSIFIED
from sidewatch.stores.sessions import Error, Evaluation, Interrupt, Status
from sidewatch.traces import endings

CANCELLED = "cancelled"
_EVALUATIONS = {
    "max_iterations_reached": CYCLE_BUDGET_EXCEEDED,
    "failed": "outcome_failed",
    "interrupted": CANCELLED,
}


class Failure(NamedTuple):
    failure_class: str
    cause: str | None = None


class LastTurn(msgspec.Struct, omit_defaults=True):
    """The latest entry of each kind. They may come out of order, so each goes by its own time."""

    began: float = 0
    """When the turn before it ended."""
    status: Status | None = None
    error: Error | None = None
    evaluation: Evaluation | None = None
    interrupt: Interrupt | None = None

    @property
    def stop_reason(self) -> str | None:
        return self.status.stop_reason if self.status else None

    @property
    def is_over(self) -> bool:
        return self.stop_reason not in (None, "requires_action")

    def add(self, entry: Status | Error | Evaluation | Interrupt) -> None:
        match entry:
            case Status() if not self.status or entry.at >= self.status.at:
                if self.status and self.is_over and not entry.stop_reason:
                    self.began = self.status.at
                self.status = entry
            case Error():
                self.error = entry
            case Evaluation():
                self.evaluation = entry
            # An interrupt of a session that is idle ends nothing.
            case Interrupt() if not (self.status and self.is_over and entry.at > self.status.at):
                self.interrupt = entry

    def failure(self) -> Failure | None:
        """Return why the turn failed, or None if it ended well or has not ended."""
        reason, error = self.stop_reason, self.error
        if error and error.at > self.began:
            is_final = error.retry_status == "terminal" or reason == "retries_exhausted"
            if is_final or (error.retry_status == "exhausted" and reason is None):
                return Failure(error.name or UNCLASSIFIED, error.name or reason)
        if self.status and (failure_class := endings.failure_class(reason or "")):
            return Failure(failure_class, self.status.category or reason)
        if self.interrupt and self.interrupt.at > self.began:
            return Failure(CANCELLED, "user.interrupt")
        if reason == "end_turn" and self.evaluation and self.evaluation.at > self.began:
            result = self.evaluation.result or ""
            return Failure(_EVALUATIONS[result], result) if result in _EVALUATIONS else None
        return None
