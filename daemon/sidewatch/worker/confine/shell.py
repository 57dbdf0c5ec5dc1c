"""The environment that sends a shell through enter.py, and the probe that shows what holds."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sidewatch.worker.confine import enter
from sidewatch.worker.connection import log
from sidewatch.worker.hook import report_confinement
from sidewatch.worker.served import MARKER

FAILED = "failed"
PROBE_SECONDS = 10

_STARTUP = str(Path(__file__).with_name("startup.bash"))
_START = {"BASH_ENV": _STARTUP, "PROMPT_COMMAND": f". {shlex.quote(_STARTUP)}"}
# Opening to append changes nothing. Builtins only, since PATH may be anything.
_PROBE = 'for file; do if : 2>&- >>"$file"; then exit; fi; done; echo refused'


class Outcome(NamedTuple):
    mechanism: str
    reason: str = ""
    """Why none holds, if the mechanism is FAILED."""


def environment(
    base: Mapping[str, str], arguments: Sequence[str], *, every_shell: bool
) -> dict[str, str]:
    """`base`, with what makes bash run enter.py with these arguments before its first command."""
    command = shlex.join([sys.executable, "-I", "-S", enter.__file__, *arguments])
    saved = {enter.SAVED + n: base[n] for n, ours in _START.items() if base.get(n, ours) != ours}
    scope = {f"{enter.PREFIX}_EVERY_SHELL": "1" if every_shell else ""}
    return {**base, **saved, **_START, **scope, enter.PREFIX: command}


def without_credentials(base: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in base.items() if not k.upper().startswith("ANTHROPIC_")}


def probe(folders: Sequence[str], base: Mapping[str, str], workdir: str) -> Outcome:
    """The first mechanism under which a real shell can write in none of the folders."""
    markers = [folder + MARKER for folder in folders]
    absent = [marker for marker in markers if not os.path.lexists(marker)]
    reasons = []
    for mechanism in enter.MECHANISMS:
        try:
            shell = subprocess.run(
                ["/bin/bash", "--noprofile", "--norc", "-c", _PROBE, "probe", *markers],
                env=environment(without_credentials(base), [mechanism, *folders], every_shell=True),
                cwd=workdir,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=PROBE_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            why = getattr(error, "strerror", f"no answer in {PROBE_SECONDS} s")
            return Outcome(FAILED, f"the probe shell did not run: {why}")
        if shell.stdout.endswith("refused\n"):
            return Outcome(mechanism)
        said = shell.stderr.strip().rpartition("\n")[2].removeprefix(enter.FAILURE)
        if shell.returncode < 0:  # As by a seccomp filter.
            said = f"{mechanism}: {signal.strsignal(-shell.returncode)}"
        reasons.append(said or f"{mechanism}: the probe shell could still write")
    for marker in absent:
        with contextlib.suppress(OSError):
            os.unlink(marker)
    return Outcome(FAILED, "; ".join(reasons))


def report(session_id: str, outcome: Outcome) -> None:
    report_confinement(session_id, outcome.mechanism)
    if outcome.mechanism == FAILED:
        log.warning("sidewatch cannot confine bash in %s: %s", session_id, outcome.reason)
