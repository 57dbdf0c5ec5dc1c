"""The patterns of the write rules that hooks have told of, with which spans are masked."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from sidewatch.content import Rule, values
from sidewatch.content.patterns import Patterns
from sidewatch.content.rules import fault_of
from sidewatch.journal import state_files

FILE = "patterns.json"
MAX_PATTERNS = 400
KEEP_DAYS = 7
_DAY_SECONDS = 86_400


class _Pattern(NamedTuple):
    name: str
    pattern: str
    check: str


class KnownPatterns:
    """The patterns that any mount on this host has had in the last `KEEP_DAYS`.

    A span does not say which store its text was meant for, so every pattern applies to every span.
    They are saved in state_dir, since after a restart spans can come before their hook is back.
    One thread calls `add`, and any may read `current`.
    """

    def __init__(self, state_dir: Path) -> None:
        self._file = state_dir / FILE
        self.current = Patterns()
        self._days: dict[_Pattern, int] = {}
        """The day on which each pattern was last told of."""
        with contextlib.suppress(OSError, msgspec.DecodeError):  # Hooks tell of them again.
            saved = msgspec.json.decode(self._file.read_bytes(), type=list[tuple[_Pattern, int]])
            self._use({each: day for each, day in saved if _is_usable(each)})

    def add(self, patterns: Patterns) -> None:
        """Take in the patterns of one mount, and forget those that are too old."""
        told = (_Pattern(rule.kind, rule.pattern, rule.check) for rule in patterns.rules)
        before = self._days
        self._use(before | dict.fromkeys(told, _today()))
        if self._days != before:
            with contextlib.suppress(OSError):  # A full disk has an alert of its own.
                state_files.replace(self._file, msgspec.json.encode(list(self._days.items())))

    def _use(self, days: dict[_Pattern, int]) -> None:
        recent = [each for each, day in days.items() if day >= _today() - KEEP_DAYS]
        kept = {each: days[each] for each in sorted(recent, key=days.__getitem__)[-MAX_PATTERNS:]}
        if kept.keys() != self._days.keys():
            self.current = Patterns(Rule(name, text, check=check) for name, text, check in kept)
        self._days = kept


def _is_usable(saved: _Pattern) -> bool:
    return saved.check in values.CHECKS and not fault_of(saved.pattern)


def _today() -> int:
    return int(time.time() // _DAY_SECONDS)
