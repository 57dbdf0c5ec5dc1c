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

from sidewatch.disk.layout import MARKER
from sidewatch.worker.confine import enter, journals
from sidewatch.worker.connection import log
from sidewatch.worker.hook import report_confinement

FAILED = "failed"
UNRESTRICTED = "none"
PROBE_SECONDS = 10

_STARTUP = str(Path(__file__).with_name("startup.bash"))
_START = {"BASH_ENV": _STARTUP, "PROMPT_COMMAND": f". {shlex.quote(_STARTUP)}"}
_AFTER_GO_SETUP = str(Path(__file__).with_name("after_go_setup.bash"))
_GO_FUNCTION = f"""() {{
    if [[ $* == 'printf \\0' && ! $BASH_ENV && -p /dev/fd/30 && -p /dev/fd/31 ]]; then
        export {enter.SAVED}BASH_ENV={shlex.quote(_AFTER_GO_SETUP)}
        . {shlex.quote(_STARTUP)} >&30 2>&31
    fi
    builtin command "$@"
}}"""
# Opening to append changes nothing. Builtins only, since PATH may be anything.
_PROBE = f"""
    while [[ $1 != {enter.HIDE} ]]; do if : 2>&- >>"$1"; then exit; fi; shift; done
    shift; printf '\\nrefused'
    for file; do if : 2>&- <"$file"; then printf ' open'; else printf ' hidden'; fi; done
"""


class Confinement(NamedTuple):
    """How a shell is confined, as a probe found it: by which mechanism, and in which folders."""

    mechanism: str
    reason: str = ""
    """Why none holds, if the mechanism is FAILED."""
    read_only: Sequence[str] = ()
    hidden: Sequence[str] = ()
    """The journals that the shell could not read."""

    @property
    def restricts(self) -> bool:
        return self.mechanism not in (FAILED, UNRESTRICTED)

    @property
    def arguments(self) -> list[str]:
        """The arguments with which enter.py confines a shell as it did the probe's."""
        return [self.mechanism, *self.read_only, enter.HIDE, *self.hidden]


def environment(
    base: Mapping[str, str], arguments: Sequence[str], *, every_shell: bool
) -> dict[str, str]:
    """Return `base`, with the variables that make bash run enter.py before its first command.

    Without `every_shell` it is for a whole worker, in any language, and applies only to the
    agent's shell.
    """
    command = shlex.join([sys.executable, "-I", "-S", enter.__file__, *arguments])
    saved = {enter.SAVED + n: base[n] for n, ours in _START.items() if base.get(n, ours) != ours}
    scope = {f"{enter.PREFIX}_EVERY_SHELL": "1" if every_shell else ""}
    seams = _START if every_shell else {**_START, enter.GO_SEAM: _GO_FUNCTION}
    return {**base, **saved, **seams, **scope, enter.PREFIX: command}


def without_credentials(base: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in base.items() if not k.upper().startswith("ANTHROPIC_")}


def probe(
    folders: Sequence[str], base: Mapping[str, str], workdir: str, to_hide: Sequence[str] = ()
) -> Confinement:
    """Find a mechanism under which a real shell can write in none of the folders.

    It is the first that also hides the journals in `to_hide`, or else the first that holds.
    """
    markers = [folder + MARKER for folder in folders]
    absent = [marker for marker in markers if not os.path.lexists(marker)]
    held: list[Confinement] = []
    reasons = []
    mechanisms = enter.MECHANISMS if folders else _free_mechanisms(to_hide)
    for mechanism in mechanisms:
        if held and os.geteuid() == 0:
            break  # In a user namespace root can install no package: too much for hiding alone.
        try:
            outcome = _try(Confinement(mechanism, "", folders, to_hide), base, workdir)
        except (OSError, subprocess.TimeoutExpired) as error:
            why = getattr(error, "strerror", f"no answer in {PROBE_SECONDS} s")
            reasons.append(f"the probe shell did not run: {why}")
            break
        if outcome.mechanism == FAILED:
            reasons.append(outcome.reason)
        elif len(outcome.hidden) == len(to_hide):
            return outcome
        elif folders or outcome.hidden:
            held.append(outcome)
    for marker in absent:
        with contextlib.suppress(OSError):
            os.unlink(marker)
    if held:
        return held[0]
    return Confinement(FAILED, "; ".join(reasons)) if folders else Confinement(UNRESTRICTED)


def _free_mechanisms(to_hide: Sequence[str]) -> list[str]:
    """The mechanisms for a shell with no read_only store: those that take nothing from it."""
    if not to_hide:
        return []
    return ["bind", "landlock"] if enter.has_no_new_privileges() else ["bind"]


def _try(wanted: Confinement, base: Mapping[str, str], workdir: str) -> Confinement:
    """Start a shell that is restricted as wanted, and return how much of that held."""
    markers = [folder + MARKER for folder in wanted.read_only]
    files = [os.path.join(folder, journals.LOCK) for folder in wanted.hidden]
    shell = subprocess.run(
        ["/bin/bash", "--noprofile", "--norc", "-c", _PROBE, "probe", *markers, enter.HIDE, *files],
        env=environment(without_credentials(base), wanted.arguments, every_shell=True),
        cwd=workdir,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=PROBE_SECONDS,
    )
    match shell.stdout.rpartition("\n")[2].split():
        case ["refused", *answers]:
            pairs = zip(wanted.hidden, answers, strict=False)
            return wanted._replace(hidden=[path for path, answer in pairs if answer == "hidden"])
    said = shell.stderr.strip().rpartition("\n")[2].removeprefix(enter.FAILURE)
    if shell.returncode < 0:  # As by a seccomp filter.
        said = f"{wanted.mechanism}: {signal.strsignal(-shell.returncode)}"
    return Confinement(FAILED, said or f"{wanted.mechanism}: the probe shell could still write")


def report(session_id: str, outcome: Confinement) -> None:
    """Tell the hook, and so the daemon, what keeps a session out of its read_only stores."""
    report_confinement(session_id, outcome.mechanism)
    if outcome.mechanism == FAILED:
        log.warning("sidewatch cannot confine bash in %s: %s", session_id, outcome.reason)
    if outcome.mechanism == "landlock" and os.getcwd() == "/" and os.access("/", os.W_OK):
        log.warning(
            "bash in %s is confined, and can make no new file directly in /, where the worker runs."
            " Give the worker a workdir, as with WORKDIR or `docker run --workdir`",
            session_id,
        )
