"""The hook socket, and the hooks on it."""

import os
import shlex
import socket
import stat
from collections.abc import Iterator
from pathlib import Path

from sidewatch.config.settings import Settings
from sidewatch.doctor.results import Result, fail, ok, user, warn
from sidewatch.doctor.running import ANSWER_SECONDS, DaemonState, Report
from sidewatch.doctor.state import can_make_files_in
from sidewatch.hook_socket import default_sockets
from sidewatch.memory.hook.listener import socket_path
from sidewatch.text import plural

MAX_PATH_BYTES = 107


def socket_and_hooks(settings: Settings, daemon: DaemonState) -> Iterator[Result]:
    setting = settings.memory.hook_socket
    if (path := socket_path(setting)) is None:
        fix = "Remove the empty memory.hook_socket, unless no worker can take the hook."
        yield warn(
            "hook",
            "The hook's socket is turned off, so sidewatch cannot learn what the server sent to"
            " a store.",
            fix,
        )
    elif len(os.fsencode(path)) > MAX_PATH_BYTES:
        message = f"{path} is longer than the {MAX_PATH_BYTES} bytes that a socket's path may have."
        yield fail("hook", message, "Set memory.hook_socket to a shorter path.")
    elif daemon.running:
        yield _served([path] if setting else _defaults(Path(settings.state_dir)))
    else:
        yield _can_be_bound(path)
    if path and daemon.report:
        yield _connected(daemon.report)


def _connected(report: Report) -> Result:
    """Check that a hook is connected. That is needed only while a store is mounted."""
    if hooks := int(report.total("hook_connections")):
        return ok("hook", f"{plural(hooks, 'hook')} connected. A `wrap` counts as one.")
    if not report.labels("memory_store_info"):
        return ok(
            "hook", "No hook is connected, and no store is mounted. Check again in a session."
        )
    fix = (
        "Run the worker under `sidewatch wrap`, or give it the hook (docs/hook.md)."
        " If it has either, check that it can reach the socket."
    )
    return warn("hook", "A store is mounted, and no hook is connected.", fix)


def _defaults(state_dir: Path) -> list[Path]:
    """The fallback is named after the daemon's uid, which need not be ours."""
    try:
        uid = state_dir.stat().st_uid
    except OSError:
        uid = os.geteuid()
    return [Path(path.replace(f"-{os.geteuid()}/", f"-{uid}/")) for path in default_sockets()]


def _served(candidates: list[Path]) -> Result:
    path = next(filter(_is_listening, candidates), None)
    if path is None:
        fix = "Restart the daemon if memory.hook_socket has changed; a reload does not move it."
        return fail("hook", f"{user()} cannot connect to {candidates[0]}.", fix)
    closed = [folder for folder in path.parents if not folder.stat().st_mode & stat.S_IXOTH]
    if closed:
        owner = user(closed[0].stat().st_uid)
        fix = f"If the worker is not {owner}, run `chmod o+x {shlex.quote(str(closed[0]))}`."
        return warn("hook", f"{path} is served, but other users cannot reach it.", fix)
    return ok("hook", f"{path} is served, and any user can reach it.")


def _can_be_bound(path: Path) -> Result:
    if os.path.lexists(path) and (not path.is_socket() or _is_listening(path)):
        fix = "Stop the other sidewatch or move the file, or change memory.hook_socket."
        return fail("hook", f"{path} is in use.", fix)
    possible, nearest = can_make_files_in(path.parent)
    if not possible:
        fix = f"Run `install -d -o {os.geteuid()} {shlex.quote(str(path.parent))}` as root."
        return fail("hook", f"{user()} cannot make {path} in {nearest}.", fix)
    return ok("hook", f"{path} can be made.")


def _is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(ANSWER_SECONDS)
        return probe.connect_ex(str(path)) == 0
