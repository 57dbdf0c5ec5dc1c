"""What runs inside the user's worker. It imports neither gRPC nor anything of the daemon."""

from sidewatch.worker.agent_loop import Cycle, Plan, Run, Step, agent_run
from sidewatch.worker.confine import ConfinementError, confined
from sidewatch.worker.failures import CycleBudgetExceeded
from sidewatch.worker.hook import memory_hook

__all__ = [
    "ConfinementError",
    "Cycle",
    "CycleBudgetExceeded",
    "Plan",
    "Run",
    "Step",
    "agent_run",
    "confined",
    "memory_hook",
]
