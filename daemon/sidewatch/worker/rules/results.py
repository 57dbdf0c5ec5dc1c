"""Remember what a session's tools returned, as far as a `copied_from` rule asks about them."""

import itertools
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sidewatch.content import passages
from sidewatch.worker.rules.rule import WriteRule

MAX_PASSAGES = 400_000
"""The most passages kept for one rule in one session: some 5 MB of text. The latest stay."""
_OVERLAP_CHARACTERS = 1000


class Source(NamedTuple):
    """The call whose result a line repeats."""

    tool: str
    tool_call_id: str


class Results:
    """The hashes of the passages in one session's tool results. No text is kept."""

    def __init__(self, rules: Iterable[WriteRule]) -> None:
        self._passages: dict[WriteRule, dict[bytes, Source]] = {r: {} for r in rules if r.tools}
        self._added: set[str] = set()

    def add(self, source: Source, text: str) -> bool:
        """Take in a result. Returns False if older ones had to be forgotten for it."""
        wanted = [known for rule, known in self._passages.items() if rule.covers_tool(source.tool)]
        if not wanted or source.tool_call_id in self._added:
            return True
        self._added.add(source.tool_call_id)
        size, had_room = passages.MAX_CHARACTERS, True
        for start in range(0, len(text), size - _OVERLAP_CHARACTERS):
            hashes = passages.unpack(passages.hashes_of(text[start : start + size]))
            for known in wanted:
                known |= dict.fromkeys(hashes.difference(known), source)
                for oldest in list(itertools.islice(known, max(0, len(known) - MAX_PASSAGES))):
                    del known[oldest]
                    had_room = False
        return had_room

    def sources(
        self, rules: Iterable[WriteRule], lines: Collection[bytes], running: Collection[str]
    ) -> dict[WriteRule, dict[bytes, Source]]:
        """For each of the rules, the lines that repeat a result of its tools.

        The `running` calls do not count: a command may print the line that it has just written.
        """
        found: dict[WriteRule, dict[bytes, Source]] = {}
        if not (asking := [rule for rule in rules if self._passages.get(rule)]):
            return found
        texts = {line: line.decode(errors="replace") for line in lines}
        hashes = {line: set(passages.hashes_in(text)) for line, text in texts.items()}
        of_any_line = set[bytes]().union(*hashes.values())
        for rule in asking:
            known = self._passages[rule]
            shared = {h for h in known.keys() & of_any_line if known[h].tool_call_id not in running}
            if not shared:
                continue
            for line, own in hashes.items():
                if (common := own & shared) and passages.repeats(texts[line], common):
                    found.setdefault(rule, {})[line] = known[min(common)]
        return found
