"""Runs the rules over a text."""

import functools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, AnyStr

import re2

from sidewatch.content.matches import Match
from sidewatch.content.rules import INSTRUCTION, SECRET, Rule, built_in, options

MAX_REPEATED_VALUES = 100
"""Masking looks for further copies of this many values of one text. Each takes a pass over it."""
MIN_REPEATED_BYTES = 8
"""A shorter value turns up in other words by chance."""


class Scanner:
    """Cheap to make, and safe to share between threads. Time is linear in the size of the text."""

    def __init__(self, rules: Iterable[Rule] = (), off: Collection[str] = ()) -> None:
        """`rules` are added to ours. `off` names kinds, or whole rules, that are not reported."""
        self._added = tuple(rules)
        self._off = frozenset(off)

    def scan(self, data: bytes, before: bytes = b"") -> list[Match]:
        """The matches in order of position, without those that the text `before` had too."""
        rules = [r for r in self._candidates(data) if not {r.kind, r.rule} & self._off]
        matches = _matches(rules, data)
        known = {match.identity for match in _matches(rules, before)} if matches else set()
        return [match for match in matches if match.identity not in known] if known else matches

    def sure_secrets(self, data: bytes, before: bytes = b"") -> list[Match]:
        """The secrets that `data` adds and that are certain enough to hold an upload for."""
        return [match for match in self.scan(data, before) if match.sure]

    def mask(self, text: AnyStr, key: bytes | None = None) -> AnyStr:
        """Put `[redacted:KIND]` in place of each secret and of what users' rules match.

        Lines keep their numbers, and a rule that is off still masks. With a key, the start of the
        fingerprint is added, so that a diff of two masked texts shows that a secret changed.
        """
        if isinstance(text, bytes):
            return self._masked(text, key)
        data = text.encode(errors="surrogatepass")
        masked = self._masked(data, key)
        return text if masked is data else masked.decode(errors="replace")

    def _masked(self, text: bytes, key: bytes | None) -> bytes:
        rules = [rule for rule in self._candidates(text) if rule.mask]
        found = [_match(rule, text, *span) for rule in rules for span in rule.spans(text)]
        if not found:
            return text
        pieces, position = [], 0
        for start, end, match in _merged([*_places(found, text)]):
            label = f"{match.kind}:{match.fingerprint(key)[:6]}" if key else match.kind
            line_ends = b"\n" * text.count(b"\n", start, end)
            pieces += [text[position:start], f"[redacted:{label}]".encode(), line_ends]
            position = end
        return b"".join([*pieces, text[position:]])

    def _candidates(self, data: bytes) -> list[Rule]:
        ours = built_in()
        return [*(ours[index] for index in sorted(_hints().Match(data) or ())), *self._added]


@functools.cache
def _hints() -> Any:
    """Tells in one pass which of our rules can match."""
    hints = re2.Set.SearchSet(options(3 * 1024 * 1024))
    for rule in built_in():
        hints.Add(rule.hint or rule.pattern)
    hints.Compile()
    return hints


def _match(rule: Rule, data: bytes, start: int, end: int, line: int = 0) -> Match:
    return Match(rule.rule, rule.kind, line, start, end, rule.sure, data[start:end])


def _matches(rules: list[Rule], data: bytes) -> list[Match]:
    """One match for each secret, and one for each line with an instruction."""
    found = []
    taken = {SECRET: bytearray(len(data)), INSTRUCTION: bytearray(len(data))}
    for rule in rules:
        used = taken.get(rule.rule)
        for start, end in rule.spans(data):
            if used and used.find(1, start, end) >= 0:
                continue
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
    line_end = data.find(b"\n", end)
    return data.rfind(b"\n", 0, start) + 1, len(data) if line_end < 0 else line_end


def _places(found: list[Match], data: bytes) -> Iterator[tuple[int, int, Match]]:
    """Each match, and each copy of its value that stands without the words that gave it away."""
    yield from ((match.start, match.end, match) for match in found)
    distinct = {m.value: m for m in reversed(found) if len(m.value) >= MIN_REPEATED_BYTES}
    for value, match in list(distinct.items())[:MAX_REPEATED_VALUES]:
        start = data.find(value)
        while start >= 0:
            yield start, start + len(value), match
            start = data.find(value, start + len(value))


def _merged(places: list[tuple[int, int, Match]]) -> list[tuple[int, int, Match]]:
    merged: list[tuple[int, int, Match]] = []
    for start, end, match in sorted(places, key=lambda place: place[0]):
        if merged and start < merged[-1][1]:
            first, last, match = merged.pop()
            start, end = first, max(last, end)
        merged.append((start, end, match))
    return merged
