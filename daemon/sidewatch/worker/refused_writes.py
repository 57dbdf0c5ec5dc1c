"""Find the writes that the kernel refused in what a confined shell printed.

Programs word their errors as they like, and a command can hide them. So this is a hint.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from sidewatch.worker.folder import StoreFolder
from sidewatch.worker.served import encoded

MAX_LINES, MAX_LINE_LENGTH, MAX_FOLDERS = 100, 2048, 32

_REFUSAL = re.compile(r"[:\]] (?:read-only file system|permission denied)", re.IGNORECASE)
_ERROR = re.compile(r"(/\S*bin/)?[\w.+-]+(: | \[?Errno )")
"""How an error begins: with a program or an exception. A line that `grep` found does not."""
_BY_A_SHELL = re.compile(r"(/\S*bin/)?[a-z]{0,2}sh: ")
_QUOTED = re.compile(r"""['"\u2018`]([^'"\u2019`]+)['"\u2019]""")
_CD = re.compile(r"""(?:^|[;&|(\s])cd\s+(?:"([^"]+)"|'([^']+)'|([^\s;&|)]+))""")


class RefusedWrites:
    """Reads one session's shell output for refused writes, and follows the shell's `cd`."""

    def __init__(self, workdir: str) -> None:
        self._folder = workdir
        """Where the shell probably is. It lasts from one call to the next."""

    def find(self, command: str, output: str) -> Iterator[tuple[str, str]]:
        """Each error, with each absolute path that it may be about."""
        folders = []
        for target in _CD.findall(command)[:MAX_FOLDERS]:
            self._folder = os.path.normpath(os.path.join(self._folder, "".join(target)))
            folders.append(self._folder)
        lines = [line[:MAX_LINE_LENGTH] for line in output.splitlines() if _REFUSAL.search(line)]
        for line in filter(_ERROR.match, lines[:MAX_LINES]):
            for name in reversed(_QUOTED.findall(line) or _unquoted(line)):
                if _BY_A_SHELL.match(line) and _is_run(name, command):
                    continue
                for folder in folders or [self._folder]:
                    yield line, os.path.normpath(os.path.join(folder, name))


def not_from_notes(errors: Iterable[str], folders: Iterable[StoreFolder]) -> set[str]:
    """The errors that no memory holds. One that a memory holds was printed, as by `cat`."""
    left = set(errors)
    for folder in folders:
        for parent, _, names in os.walk(folder.path):
            for name in names:
                if not left:
                    return left
                with contextlib.suppress(OSError):
                    path = os.path.join(parent, name).removeprefix(folder.path)
                    if data := folder.read(path).data:
                        left = {error for error in left if encoded(error) not in data}
    return left


def _is_run(name: str, command: str) -> bool:
    """Whether the command runs this file. Running a memory gives the same error as a write."""
    return bool(re.search(rf"(^|[;&|(\n])\s*['\"]?{re.escape(name)}", command))


def _unquoted(line: str) -> list[str]:
    """Return the path in an error with no quotes, like `sh: cannot create NAME: ...`."""
    _, *middle = _REFUSAL.split(line)[0].split(": ")
    if not middle:
        return []
    _, slash, rest = f" {middle[-1]}".partition(" /")
    return [f"/{rest}" if slash else middle[-1].rpartition(" ")[2]]
