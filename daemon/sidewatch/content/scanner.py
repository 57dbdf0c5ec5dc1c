"""Runs the rules over a text."""

import codecs
import functools
from collections.abc import Collection, Iterable
from typing import Any, AnyStr

import re2

from sidewatch.content import masking
from sidewatch.content.matches import Match
from sidewatch.content.rules import INSTRUCTION, SECRET, Rule, by_file, options

MAX_REPEATED_VALUES = 100
"""Masking looks for further copies of this many values of one text. Each takes a pass over it."""


class Scanner:
    """Cheap to make, and safe to share between threads. Time is linear in the size of the text."""

    def __init__(self, rules: Iterable[Rule] = (), off: Collection[str] = ()) -> None:
        """`rules` are added to ours. `off` names kinds, or whole rules, that are not reported."""
        self._added = tuple(rules)
        self._off = frozenset(off)

    def scan(self, data: bytes, before: bytes = b"") -> list[Match]:
        """The matches in order of position, without those that the text `before` had too."""
        # A secret whose kind is off still takes its place, or a looser rule would report it.
        rules = [r for r in self._candidates(data) if r.sure or not self._is_off(r)]
        matches = [match for match in _matches(rules, data) if not self._is_off(match)]
        known = {match.identity for match in _matches(rules, before)} if matches else set()
        return [match for match in matches if match.identity not in known] if known else matches

    def sure_secrets(self, data: bytes, before: bytes = b"") -> list[Match]:
        """The secrets that `data` adds and that are certain enough to hold an upload for."""
        return [match for match in self.scan(data, before) if match.sure]

    def to_mask(self, data: bytes) -> list[Match]:
        """What `mask` hides, with no line numbers. The matches may overlap."""
        rules = [rule for rule in self._candidates(data) if rule.mask]
        return [_match(rule, data, *span) for rule in rules for span in rule.spans(data)]

    def mask(self, text: AnyStr, key: bytes | None = None, known: Iterable[Match] = ()) -> AnyStr:
        """Put `[redacted:KIND]` in place of each secret and of what users' rules match.

        Lines keep their numbers, and a rule that is off still masks. With a key, the start of the
        fingerprint is added, so that a diff of two masked texts shows that a secret changed.
        `known` has matches from other texts, whose values are masked in this one too.
        """
        if isinstance(text, bytes):
            return self._masked(text, key, known)
        data = text.encode(errors="surrogatepass")
        masked = self._masked(data, key, known)
        return text if masked is data else masked.decode(errors="replace")

    def _masked(self, data: bytes, key: bytes | None, known: Iterable[Match]) -> bytes:
        def label(match: Match) -> str:
            return f"{match.kind}:{match.fingerprint(key)[:6]}" if key else match.kind

        found = self.to_mask(data)
        places = [(match.start, match.end, label(match)) for match in found]
        # A value may stand elsewhere without the words that gave it away.
        distinct = {m.value: m for m in (*found, *known) if masking.is_distinctive(m.value)}
        for match in sorted(distinct.values(), key=lambda m: m.sure)[:MAX_REPEATED_VALUES]:
            places += masking.copies(data, match.value, label(match))
        return masking.replaced(data, places)

    def _is_off(self, what: Rule | Match) -> bool:
        return what.kind in self._off or what.rule in self._off

    def _candidates(self, data: bytes) -> list[Rule]:
        ours = [rules[i] for rules, hints in _groups() for i in sorted(hints.Match(data) or ())]
        return [*ours, *self._added]


@functools.cache
def _groups() -> list[tuple[list[Rule], Any]]:
    """The rules of each file, with a set that tells in one pass which of them can match.

    One set for all would need a state for each way in which their beginnings overlap.
    """
    groups = []
    for rules in by_file():
        hints = re2.Set.SearchSet(options(2 * 1024 * 1024))
        for rule in rules:
            hints.Add(rule.hint or rule.pattern)
        hints.Compile()
        groups.append((rules, hints))
    return groups


def _match(rule: Rule, data: bytes, start: int, end: int, line: int = 0) -> Match:
    return Match(rule.rule, rule.kind, line, start, end, rule.sure, data[start:end])


def _matches(rules: list[Rule], data: bytes) -> list[Match]:
    """One match for each secret, and one for each line with an instruction."""
    found = []
    taken = {SECRET: bytearray(len(data)), INSTRUCTION: bytearray(len(data))}
    for rule in rules:
        used = taken.get(rule.rule)
        for start, end in rule.spans(data, used):
            if rule.rule == INSTRUCTION:  # The phrase is stock; the rest of the line is the order.
                start, end = _whole_lines(data, start, end)
            if used:
                used[start:end] = b"\1" * (end - start)
            found.append((start, end, rule))
    matches, line, position = [], 1, 0
    for start, end, rule in sorted(found, key=lambda each: each[0]):
        line, position = line + data.count(b"\n", position, start), start
        matches.append(_match(rule, data, start, end, line))
    return matches


def _whole_lines(data: bytes, start: int, end: int) -> tuple[int, int]:
    """Without a byte order mark or a list's mark, which an edit may add or drop."""
    line_start, line_end = data.rfind(b"\n", 0, start) + 1, data.find(b"\n", end)
    lead = data[line_start:start].removeprefix(codecs.BOM_UTF8).lstrip(b"-*+># \t")
    return start - len(lead), len(data) if line_end < 0 else line_end
