"""What a write rule is, and which stores, paths and tools it is about."""

import fnmatch
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from sidewatch import content

Condition = Literal["secret", "protect", "append_only", "copied_from", "pattern"]


@dataclass(frozen=True)
class WriteRule:
    """One condition that writes must meet. `stores`, `paths` and `tools` are globs."""

    name: str
    condition: Condition
    stores: tuple[str, ...] = ("*",)
    paths: tuple[str, ...] = ("*",)
    tools: tuple[str, ...] = ()
    """The tools whose results must not be saved, if the condition is `copied_from`."""
    pattern: content.Rule | None = None
    report_only: bool = False
    """If true, a write that breaks the rule is reported, and saved all the same."""

    @property
    def keeps_text(self) -> bool:
        """Whether it forbids taking text away, as a delete or a rename does."""
        return self.condition in ("protect", "append_only")

    @property
    def masks(self) -> bool:
        """Whether it puts a mark in place of what it finds, and lets the write go on."""
        return self.condition in ("secret", "pattern")

    def covers_store(self, names: Iterable[str]) -> bool:
        """Whether the rule is for the store with this name, folder or id, in any letter case."""
        return any(map(_any_of(self.stores, re.IGNORECASE).match, names))

    def covers_path(self, path: str) -> bool:
        """Whether the rule is for this path. A glob that matches a folder covers all below it."""
        return self._paths.match(path) is not None

    def covers_tool(self, tool: str) -> bool:
        return _any_of(self.tools, re.IGNORECASE).match(tool) is not None

    @functools.cached_property
    def _paths(self) -> re.Pattern[str]:
        # As in a shell, `/**/` may also stand for no folder at all.
        globs = {each for glob in self.paths for each in (glob, glob.replace("/**/", "/"))}
        return _any_of((*globs, *(f"{glob.rstrip('/')}/*" for glob in globs)))


SECRETS = WriteRule("secrets", "secret")
"""The built-in rule: no new secret that is known by its shape, in a text or in a name."""


@functools.cache
def _any_of(globs: tuple[str, ...], flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", flags)
