"""Have the kernel refuse bash's writes to a session's read_only stores, and hide the journal."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from sidewatch.errors import SidewatchError
from sidewatch.worker.confine import journals, shell

Tools = TypeVar("Tools")


class ConfinementError(SidewatchError):
    """Confinement is required, and no mechanism holds on this host."""


def confined(tools: Callable[[Any], Tools], *, required: bool = False) -> Callable[[Any], Tools]:
    """Wrap a factory of tools, so that its bash cannot write in `read_only` stores.

    Use it as `EnvironmentWorker(..., tools=confined(beta_agent_toolset_20260401))`.

    Each work item gets a probe, whose outcome the memory hook tells the daemon. If no mechanism
    holds, bash runs unconfined; with `required`, the work item fails before any tool has run.
    """
    if not callable(tools):
        raise TypeError(
            "confined() takes a function from the session's context to its tools,"
            " such as beta_agent_toolset_20260401, and not the tools themselves"
        )

    def factory(context: Any) -> Tools:
        outcome = _confine(context)  # First, for a factory that copies the context.
        prepared = dict(context.env), list(context.read_only_roots)
        made = tools(context)
        if (context.env, context.read_only_roots) != prepared:
            outcome = _confine(context)
        if context.read_only_roots:
            shell.report(getattr(context.session, "id", ""), outcome)
        if required and outcome.mechanism == shell.FAILED:
            raise ConfinementError(f"bash cannot be confined: {outcome.reason}")
        return made

    return factory


def _confine(context: Any) -> shell.Confinement:
    """Probe, and put what holds into the environment of the session's shell."""
    # The SDK removes its credentials only from an environment that it chose itself.
    context.env = shell.without_credentials(os.environ if context.env is None else context.env)
    folders = [os.path.abspath(root) for root in context.read_only_roots]
    workdir = os.fspath(context.workdir)
    needed = [workdir, *folders, *map(os.fspath, getattr(context, "allowed_roots", None) or ())]
    outcome = shell.probe(folders, context.env, workdir, journals.to_hide(needed))
    if outcome.restricts:
        context.env = shell.environment(context.env, outcome.arguments, every_shell=True)
    return outcome
