"""What runs in or around the user's worker: the memory hook, its guards, and `agent_run`.

The hook sees each request that the worker makes to the API, as middleware (`hook`) or through a
proxy (`wrap/`). `exchange` takes one request through its steps. `sessions` finds the session and
the mount that it is about, and `mounts` follows one store. `observer` compares a store's folder
with what the server gave (`served`), and `connection` tells the daemon.

The guards are `confine/`, `undo/` and `hold/`, which applies the write rules of `rules/`.

Nothing here imports gRPC or the daemon's own parts, so that a worker stays light.
"""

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
