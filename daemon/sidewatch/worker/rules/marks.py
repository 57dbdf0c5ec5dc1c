"""Find what the rules for secrets and patterns forbid, and put marks in its place."""

import re
from collections.abc import Iterable, Sequence

from sidewatch.content import SECRET, Match, Rule, Scanner, masking
from sidewatch.content.plain_text import PlainText, without_terminal_codes
from sidewatch.worker.rules.rule import WriteRule

_scanner = Scanner()
_ESCAPE = re.compile(rb"\\+[nrt]")


def matches(
    rule: WriteRule, data: bytes, earlier: bytes, rules: Sequence[WriteRule]
) -> list[Match]:
    """What one of the `rules` finds in `data`, but for what the earlier text has too.

    That is on the server already, so masking it now would hide nothing.
    """
    if rule.pattern is None:
        return _scanner.sure_secrets(data, earlier)
    if not (spans := _spans(rule.pattern, data, [each.name for each in rules])):
        return []
    known = {without_terminal_codes(earlier[s:e]) for s, e in _spans(rule.pattern, earlier, [])}
    found, line, position = [], 1, 0
    for start, end in spans:
        line, position = line + data.count(b"\n", position, start), start
        if without_terminal_codes(value := data[start:end]) not in known:
            found.append(Match(rule.pattern.rule, rule.name, line, start, end, True, value))
    return found


def _spans(pattern: Rule, data: bytes, marks: Sequence[str]) -> list[tuple[int, int]]:
    """Where a pattern matches, in order: through colour codes, and outside the named marks."""
    taken, text = masking.marked(data, marks), PlainText(data)
    if not text.has_codes:
        return list(pattern.spans(data, taken))
    candidates = [text.in_original(*span) for span in pattern.spans(text.data)]
    for reading in text.other_readings():
        candidates += pattern.spans(reading)
    spans = []
    for start, end in candidates:
        if taken.find(1, start, end) < 0:
            taken[start:end] = b"\1" * (end - start)
            spans.append((start, end))
    return sorted(spans)


def masked(data: bytes, found: Iterable[Match]) -> bytes:
    """Put a mark in place of each match, and of a secret's copies that no shape gives away."""
    places, secrets = [], {}
    for match in found:
        places.append((match.start, match.end, match.kind))
        if match.rule == SECRET and masking.is_distinctive(match.value):
            secrets[match.value] = secrets[without_terminal_codes(match.value)] = match.kind
    for value, kind in secrets.items():
        places += masking.copies(data, value, kind)
    return masking.replaced(data, places)


def masked_whole(data: bytes, rules: Sequence[WriteRule]) -> bytes:
    """The text with all that any of the rules finds masked, for what leaves the worker."""
    return masked(data, [m for r in rules if r.masks for m in matches(r, data, b"", rules)])


def masked_excerpt(rules: Sequence[WriteRule], text: str) -> str:
    """A tool's arguments or error, with what any pattern finds masked.

    In JSON and in a command a line break is spelt with a letter, which would join the next word.
    """
    if not (patterns := [rule for rule in rules if rule.pattern]):
        return text
    data = text.encode(errors="replace")
    readings = {data, _ESCAPE.sub(lambda escape: b"\n" * len(escape[0]), data)}
    found = [m for each in readings for rule in patterns for m in matches(rule, each, b"", rules)]
    return masked(data, found).decode(errors="replace")
