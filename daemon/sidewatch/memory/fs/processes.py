"""What /proc says of a process, for as long as it lives."""

import os
import time
from typing import NamedTuple

from sidewatch.findings.records import Writer
from sidewatch.stores.mounts import Process
from sidewatch.text import shorten

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class _Status(NamedTuple):
    name: str
    is_zombie: bool
    parent: int
    start_ticks: int


def _read(pid: int, file: str) -> str:
    try:
        with open(f"/proc/{pid}/{file}", "rb", buffering=0) as source:
            return source.read(4096).decode(errors="backslashreplace")
    except OSError:
        return ""


def _status(pid: int) -> _Status | None:
    head, _, tail = _read(pid, "stat").rpartition(") ")
    if not head:
        return None
    fields = tail.split()
    return _Status(head.partition("(")[2], fields[0] in "ZX", int(fields[1]), int(fields[19]))


def identify(pid: int) -> Process | None:
    status = _status(pid)
    return Process(pid, status.start_ticks) if status and not status.is_zombie else None


def is_alive(process: Process) -> bool:
    return identify(process.pid) == process


def describe(pid: int, worker_pid: int) -> Writer:
    """Only the program is named. Its arguments can hold the very content that was written."""
    program = _read(pid, "cmdline").partition("\0")[0]
    status = _status(pid)
    if status is None:
        return Writer(pid=pid, command=shorten(program, 128) or None)
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - status.start_ticks / _TICKS_PER_SECOND
    started = None if status.parent == worker_pid else round(time.time() - age, 3)
    return Writer(pid=pid, command=shorten(program or status.name, 128), started=started)


def ancestors(pid: int) -> set[int]:
    found: set[int] = set()
    while (status := _status(pid)) and status.parent not in found and status.parent > 0:
        found.add(pid := status.parent)
    return found
