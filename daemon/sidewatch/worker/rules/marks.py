"""Find what the rules for secrets and patterns forbid, and put marks in its place."""

from collections.abc import Iterable, Sequence

from sidewatch.content import SECRET, Match, Scanner, masking, patterns
from sidewatch.content.plain_text import without_terminal_codes
from sidewatch.worker.rules.rule import WriteRule

_scanner = Scanner()


def matches(
    rule: WriteRule, data: bytes, earlier: bytes, rules: Sequence[WriteRule]
) -> list[Match]:
    """What one of the `rules` finds in `data`, but for what the earlier text has too.

    That is on the server already, so masking it now would hide nothing.
    """
    if rule.pattern is None:
        return _scanner.sure_secrets(data, earlier)
    if not (spans := patterns.spans(rule.pattern, data, (each.name for each in rules))):
        return []
    before = patterns.spans(rule.pattern, earlier, [])
    known = {without_terminal_codes(earlier[start:end]) for start, end in before}
    found, line, position = [], 1, 0
    for start, end in spans:
        line, position = line + data.count(b"\n", position, start), start
        if without_terminal_codes(value := data[start:end]) not in known:
            found.append(Match(rule.pattern.rule, rule.name, line, start, end, True, value))
    return found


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
    """A tool's arguments or error, with what any pattern finds masked."""
    return patterns.Patterns(rule.pattern for rule in rules if rule.pattern).mask_text(text)
