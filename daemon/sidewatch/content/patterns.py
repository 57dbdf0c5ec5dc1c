"""Find and mask what the patterns of write rules match."""

import re
from collections.abc import Iterable

from sidewatch.content import masking
from sidewatch.content.plain_text import PlainText
from sidewatch.content.rules import Rule

_ESCAPE = re.compile(rb"\\+[nrt]")


class Patterns:
    """Masks what some patterns match in a file's copy, a path or a tool's arguments."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self.rules = tuple(rules)

    def __bool__(self) -> bool:
        return bool(self.rules)

    def places(self, data: bytes) -> list[masking.Place]:
        """Return where the patterns match.

        In JSON and in a command a line break is spelt with a letter, which would join the next
        word. So the text is also read with those as line breaks.
        """
        if not self.rules:
            return []
        readings = {data, _ESCAPE.sub(lambda escape: b"\n" * len(escape[0]), data)}
        names = [rule.kind for rule in self.rules]
        return [
            (start, end, rule.kind)
            for reading in readings
            for rule in self.rules
            for start, end in spans(rule, reading, names)
        ]

    def mask(self, data: bytes) -> bytes:
        return masking.replaced(data, self.places(data))

    def mask_text(self, text: str) -> str:
        """Return the text masked, or the text itself if nothing matches."""
        data = text.encode(errors="surrogatepass")
        masked = self.mask(data)
        return text if masked is data else masked.decode(errors="replace")


def spans(pattern: Rule, data: bytes, marks: Iterable[str]) -> list[tuple[int, int]]:
    """Where a pattern matches, in order: through colour codes, and outside the named marks."""
    taken, text = masking.marked(data, marks), PlainText(data)
    if not text.has_codes:
        return list(pattern.spans(data, taken))
    candidates = [text.in_original(*span) for span in pattern.spans(text.data)]
    for reading in text.other_readings():
        candidates += pattern.spans(reading)
    found = []
    for start, end in candidates:
        if taken.find(1, start, end) < 0:
            taken[start:end] = b"\1" * (end - start)
            found.append((start, end))
    return sorted(found)
