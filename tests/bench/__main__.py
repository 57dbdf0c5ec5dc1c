"""Measure sidewatch against its targets, and print the tables of docs/performance.md."""

import argparse
import functools
import os
import platform
import signal
import sys
import time
from pathlib import Path

from bench import (
    contenders,
    content,
    fleet,
    footprint,
    growth,
    guards,
    hook,
    hub,
    ingest,
    mounts,
    sessions,
    tracing,
    undo,
)
from bench.results import Effort, Results

GROWTH = {
    "open-runs": growth.open_runs,
    "stored-runs": growth.stored_runs,
    "files": growth.files,
    "cycles": growth.cycles,
    "mounts": mounts.write_cost,
    "idle-mounts": mounts.idle,
    "no-event": mounts.write_without_event,
}
WORKER = {
    "sessions": sessions.measure,
    "hook": hook.measure,
    "guards": guards.measure,
    "undo": undo.measure,
}
ROWS = (*ingest.CASES, *footprint.ROWS, *WORKER, "content", *GROWTH)
IF_NAMED = {
    "hub": hub.measure,
    "hub-gone": hub.come_and_go,
    "tracing": tracing.measure,
    "fleet": fleet.measure,
}


def steps(rows, rivals):
    for case in ingest.CASES:
        if case in rows:
            yield case, functools.partial(ingest.measure, case, rivals=rivals)
    if shared := set(footprint.ROWS) & set(rows):
        yield ", ".join(sorted(shared)), functools.partial(footprint.measure, shared)
    others = {**WORKER, "content": content.measure, **GROWTH, **IF_NAMED}
    yield from ((row, step) for row, step in others.items() if row in rows)


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    known = (*ROWS, *IF_NAMED)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="tiny sizes: figures mean nothing")
    parser.add_argument("--no-rivals", action="store_true", help="only the plain receiver")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="an earlier sidewatch")
    given = parser.parse_args()
    if unknown := set(given.rows) - set(known):
        parser.error(f"there is no row {min(unknown)}; choose from {', '.join(known)}")
    if given.rounds < 1:
        parser.error("--rounds must be 1 or more")
    rivals = () if given.no_rivals else ingest.RIVALS
    if given.against:
        if not (given.against / "daemon" / "sidewatch").is_dir():
            parser.error(f"{given.against} is not a checkout of sidewatch")
        contenders.Earlier.checkout = given.against.absolute()
        rivals = (contenders.Earlier, *rivals)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the receivers end too.
    effort = Effort(1, 0.02) if given.quick else Effort(given.rounds, 1)
    results, began, busy = Results(), time.monotonic(), os.getloadavg()[0]
    try:
        for name, step in steps(given.rows or ROWS, rivals):
            print(f"{time.monotonic() - began:4.0f} s  {name}", file=sys.stderr)
            step(effort, results)
    finally:
        print(
            f"{results}\n\nPython {platform.python_version()}, {os.cpu_count()} cores,"
            f" load average {busy:.1f} at the start, {time.monotonic() - began:.0f} s in all."
        )


if __name__ == "__main__":
    main()
