"""Runs the rules over a text."""

import codecs
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, AnyStr

import re2

from sidewatch.content import masking
from sidewatch.content.matches import Match
from sidewatch.content.plain_text import PlainText, without_terminal_codes
from sidewatch.content.rules import INSTRUCTION, PUBLIC, SECRET, Rule, by_file, options

MAX_REPEATED_VALUES = 100
"""Masking looks for further copies of this many values of one text. Each takes a pass over it."""
MAX_MASKING_PASSES = 4
"""The most times that masking runs: with one value masked, its keyword may point at the next."""

Found = tuple[int, int, Rule]
"""Where a match starts and ends, and the rule that found it."""


class Scanner:
    """Finds and masks secrets and planted instructions in a text.

    It is cheap to make, and safe to share between threads. Its time is linear in the text's size.
    """

    def __init__(self, rules: Iterable[Rule] = (), off: Collection[str] = ()) -> None:
        """`rules` are added to ours. `off` names kinds, or whole rules, that are not reported."""
        self._added = tuple(rules)
        self._off = frozenset(off)

    def scan(self, data: bytes, before: bytes = b"") -> list[Match]:
        """The matches in order of position, without those that the text `before` had too."""
        matches = self._matches(data)
        known = {match.identity for match in self._matches(before)} if matches and before else set()
        return [match for match in matches if match.identity not in known] if known else matches

    def sure_secrets(self, data: bytes, before: bytes = b"") -> list[Match]:
        """The secrets that `data` adds and that are certain enough to hold an upload for."""
        return [match for match in self.scan(data, before) if match.sure]

    def to_mask(self, data: bytes) -> list[Match]:
        """What `mask` hides, with no line numbers. The matches may overlap."""
        found = self._find(data, (SECRET,), lambda rule: rule.mask, overlapping=True)
        return [_match(rule, data, start, end) for start, end, rule in found]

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
        for _ in range(MAX_MASKING_PASSES):
            masked = self._masked_once(data, key, known)
            if masked is data:
                break
            data, known = masked, ()
        return data

    def _masked_once(self, data: bytes, key: bytes | None, known: Iterable[Match]) -> bytes:
        def label(match: Match) -> str:
            return f"{match.kind}:{match.fingerprint(key)[:6]}" if key else match.kind

        found = self.to_mask(data)
        places = [(match.start, match.end, label(match)) for match in found]
        # A value may stand elsewhere without the words that gave it away.
        distinct = {m.value: m for m in (*found, *known) if masking.is_distinctive(m.value)}
        for match in sorted(distinct.values(), key=lambda m: m.sure)[:MAX_REPEATED_VALUES]:
            for value in {match.value, without_terminal_codes(match.value)}:
                places += masking.copies(data, value, label(match))
        return masking.replaced(data, places)

    def _matches(self, data: bytes) -> list[Match]:
        """One match for each secret, and one for each line with an instruction."""
        # A secret whose kind is off still takes its place, or a looser rule would report it.
        found = self._find(
            data,
            (SECRET, INSTRUCTION),
            lambda rule: rule.sure or rule.alone or not self._is_off(rule),
        )
        matches, line, position = [], 1, 0
        for start, end, rule in sorted(found, key=lambda each: each[0]):
            line, position = line + data.count(b"\n", position, start), start
            if not self._is_off(rule):
                matches.append(_match(rule, data, start, end, line))
        return matches

    def _find(
        self,
        data: bytes,
        families: tuple[str, ...],
        is_wanted: Callable[[Rule], bool],
        overlapping: bool = False,
    ) -> list[Found]:
        """List what the wanted rules find in `data`: ours of these families, and the user's."""
        text = PlainText(data)
        rules = [rule for rule in self._candidates(text.data, families) if is_wanted(rule)]
        if not (rules or text.has_codes):
            return []
        found = [
            (*text.in_original(start, end), rule)
            for start, end, rule in _spans(rules, text.data, overlapping)
        ]
        for reading in text.other_readings():
            # Secrets that go by context are left out: a code would cut their values short.
            rules = [
                rule
                for rule in self._candidates(reading, families)
                if is_wanted(rule) and (rule.alone or rule.rule != SECRET)
            ]
            found = _merged(found, list(_spans(rules, reading, overlapping=False)), len(data))
        return [each for each in found if not text.is_in_a_mark(*each[:2])]

    def _is_off(self, rule: Rule) -> bool:
        return rule.kind in self._off or rule.rule in self._off

    def _candidates(self, data: bytes, families: tuple[str, ...]) -> list[Rule]:
        """List the rules that may match: ours of these families, and then all of the user's."""
        return [*_hinted(data, families), *self._added]


def _hinted(data: bytes, families: tuple[str, ...]) -> list[Rule]:
    """List our rules of these families whose hint is in `data`. Each file of rules takes a pass."""
    hinted: list[Rule] = []
    for rules, hints in _groups():
        if rules[0].rule in families and (positions := hints.Match(data)):
            hinted += [rules[position] for position in sorted(positions)]
    return hinted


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


def _spans(rules: list[Rule], data: bytes, overlapping: bool) -> Iterator[Found]:
    """What each rule finds. Unless `overlapping`, a rule keeps off what an earlier one found."""
    if any(rule.rule == SECRET for rule in rules):  # Only those keep off what is public.
        rules = [*_hinted(data, (PUBLIC,)), *rules]
    secrets = bytearray(len(data))
    taken = {PUBLIC: secrets, SECRET: secrets}
    if any(rule.rule == INSTRUCTION for rule in rules):
        taken[INSTRUCTION] = bytearray(len(data))
    for rule in rules:
        used = taken.get(rule.rule)
        for start, end in rule.spans(data, used):
            if rule.rule == INSTRUCTION:  # The phrase is stock; the rest of the line is the order.
                start, end = _whole_lines(data, start, end)
            if used and (rule.rule == PUBLIC or not overlapping):
                used[start:end] = b"\1" * (end - start)
            if rule.rule != PUBLIC:
                yield start, end, rule


def _merged(first: list[Found], second: list[Found], size: int) -> list[Found]:
    """Join what two readings of a text found. In an overlap the surer wins, or else the first."""

    def apart(these: list[Found], those: list[Found]) -> list[Found]:
        covered = {family: bytearray(size) for family in {rule.rule for *_, rule in those}}
        for start, end, rule in those:
            covered[rule.rule][start:end] = b"\1" * (end - start)
        return [(s, e, r) for s, e, r in these if covered.get(r.rule, b"").find(1, s, e) < 0]

    sure = [each for each in first if each[2].sure]
    added = apart([each for each in second if each[2].sure], sure)
    kept = sure + added + apart([each for each in first if not each[2].sure], added)
    return kept + apart(second, kept)


def _whole_lines(data: bytes, start: int, end: int) -> tuple[int, int]:
    """Widen a match to whole lines, less a byte order mark or list mark, which edits change."""
    line_start, line_end = data.rfind(b"\n", 0, start) + 1, data.find(b"\n", end)
    lead = data[line_start:start].removeprefix(codecs.BOM_UTF8).lstrip(b"-*+># \t")
    return start - len(lead), len(data) if line_end < 0 else line_end
