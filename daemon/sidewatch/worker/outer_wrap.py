"""What a wrap tells the wrap, the script or the hook that runs inside it.

The SDKs keep every ANTHROPIC_* variable from the agent's shell, which must not learn the proxy's
URL.
"""

import os
from typing import Any

from sidewatch.worker.connection import log

PROXY = "ANTHROPIC_SIDEWATCH_PROXY"
UPSTREAM = "ANTHROPIC_SIDEWATCH_UPSTREAM"
GUARDS = "ANTHROPIC_SIDEWATCH_GUARDS"
WRITE_RULES = "ANTHROPIC_SIDEWATCH_WRITE_RULES"


class OuterWrap:
    """The wrap around a worker that has a hook of its own. Two hooks would count all twice."""

    def __init__(self, undo: bool, hold_secrets: bool, write_rules: str | None) -> None:
        """The arguments are the guards of the worker's own hook."""
        self._proxy, guards = os.environ[PROXY], os.environ.get(GUARDS, "").split()
        lacks = {
            "--undo": undo and "undo" not in guards,
            "--hold-secrets": hold_secrets and "hold_secrets" not in guards,
            "--write-rules": write_rules and write_rules != os.environ.get(WRITE_RULES),
        }
        self._lacking = [flag for flag, is_lacking in lacks.items() if is_lacking]
        self.has_stood_in = False

    def stands_in(self, response: Any) -> bool:
        """Whether wrap has done all the hook's work on a request.

        Only the answer shows where a request went, and a client may have a base URL of its own.
        """
        url = getattr(getattr(response, "http_response", None), "url", "")
        if not str(url).startswith(self._proxy):
            return False
        if self._lacking:
            log.warning(
                "this worker has the sidewatch memory hook and runs under `sidewatch wrap`, so"
                " each session counts twice. Give wrap %s, or use only one of the two",
                " ".join(self._lacking),
            )
            return False
        if not self.has_stood_in:
            log.warning("the sidewatch memory hook leaves the work to `sidewatch wrap` around it")
        self.has_stood_in = True
        return True
