"""Where a hook and the daemon meet if neither is told. Both sides import this."""

import os


def default_sockets() -> tuple[str, str]:
    """The system's socket, and the one that a daemon without privilege falls back to."""
    return "/run/sidewatch/hook.sock", f"/tmp/sidewatch-{os.geteuid()}/hook.sock"
