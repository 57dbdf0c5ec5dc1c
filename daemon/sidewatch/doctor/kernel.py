"""The kernel's means of watching the stores: inotify, and fanotify for writer identity."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from sidewatch.config.memory import Memory
from sidewatch.disk.inotify import Inotify
from sidewatch.doctor.results import Result, fail, ok, user, warn
from sidewatch.doctor.running import DaemonState, Report
from sidewatch.memory.fs.fanotify import Fanotify

DEFAULT_QUEUE = 16_384
_GRANT_ADMIN = (
    "Give the daemon CAP_SYS_ADMIN: under systemd with the drop-in writer-identity.conf, in a"
    " container as root with the worker's pid namespace."
)


def watching(memory: Memory, daemon: DaemonState, folders: int) -> Iterator[Result]:
    if not daemon.running:
        yield from _instances()
    yield inotify_limits(folders, _sysctl("max_user_watches"), _sysctl("max_queued_events"))
    yield _writer_identity(memory, daemon.report)


def inotify_limits(folders: int, watches: int | None, queue: int | None) -> Result:
    if watches is None or queue is None:
        fix = "Run doctor where /proc/sys/fs/inotify is visible."
        return warn("inotify", "The kernel's inotify limits cannot be read.", fix)
    message = f"{folders:,} of {watches:,} watches are needed, and {queue:,} events can wait."
    more = f"Run `sysctl fs.inotify.max_user_watches={max(65_536, folders * 4)}`."
    if folders > watches:
        return fail("inotify", message, more)
    if folders * 2 > watches:
        return warn("inotify", message, more)
    if queue < DEFAULT_QUEUE:
        fix = f"Run `sysctl fs.inotify.max_queued_events={DEFAULT_QUEUE}`."
        return warn("inotify", message, fix)
    return ok("inotify", message)


def _instances() -> Iterator[Result]:
    try:
        with contextlib.ExitStack() as stack:
            for _ in range(2):
                stack.callback(Inotify().close)
    except OSError:
        fix = "Raise fs.inotify.max_user_instances with sysctl."
        yield fail("inotify", f"{user()} cannot open the two instances that the daemon needs.", fix)


def _sysctl(name: str) -> int | None:
    try:
        return int(Path("/proc/sys/fs/inotify", name).read_text())
    except OSError:
        return None


def _writer_identity(memory: Memory, report: Report | None) -> Result:
    if report:
        available = bool(report.total("memory_writer_identity"))
    else:
        available = memory.writer_identity != "off" and _can_use_fanotify()
    if available:
        return ok("capabilities", "Findings can name the process that wrote, with CAP_SYS_ADMIN.")
    if memory.writer_identity == "required":
        message = 'memory.writer_identity is "required", but fanotify is not available.'
        return fail("capabilities", message, _GRANT_ADMIN)
    if memory.require == "proof" and memory.hook_socket == "":
        message = 'memory.require is "proof", with neither a hook socket nor writer identity.'
        return fail("capabilities", message, f"Set memory.hook_socket. Or: {_GRANT_ADMIN}")
    why = "by the settings" if memory.writer_identity == "off" else "without CAP_SYS_ADMIN"
    return ok("capabilities", f"Writer identity is off {why}. The hook does not need it.")


def _can_use_fanotify() -> bool:
    try:
        Fanotify().close()
    except OSError:
        return False
    return True
