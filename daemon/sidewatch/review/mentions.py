"""Find and take out the places where a text names a customer, or quotes their notes."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import re2

from sidewatch.content.rules import options

ERASED = "[erased]"
_TEXTS_PER_PATTERN = 2000
_PATTERN_BYTES = 64 * 1024 * 1024
_WORD_START = r"(?:(?<![^\W_])|(?<=\\[nrt]))"
"""Also after a line's end that is spelt as in JSON."""
_WORD_END = r"(?![^\W_])"
_SEGMENT_END = r"(?![\w-]|\.\w)"
_ENDS_PATH = r"""[\s"'\\:]"""
_LINE_AFTER_PATH = r"""(?::[^\s"\\][^\n"\\]*)?"""
"""What `grep -r` prints."""
_REST_OF_PATH = f"(?:/[^{_ENDS_PATH[1:]}*{_LINE_AFTER_PATH})?"


def spellings(texts: Iterable[str]) -> set[str]:
    """Return texts as they are, in JSON, and in JSON inside JSON, as arguments are in a prompt."""
    found = set(texts)
    for _ in range(2):
        found |= {
            json.dumps(text, ensure_ascii=escaped)[1:-1]
            for text in found
            for escaped in (True, False)
        }
    return found


class Literals:
    """Any number of texts, to be sought at once."""

    def __init__(self, texts: Iterable[str]) -> None:
        longest_first = sorted(filter(None, texts), key=len, reverse=True)
        escaped = [re2.escape(text.encode(errors="replace")) for text in longest_first]
        self._patterns = [
            re2.compile(b"|".join(escaped[at : at + _TEXTS_PER_PATTERN]), options(_PATTERN_BYTES))
            for at in range(0, len(escaped), _TEXTS_PER_PATTERN)
        ]

    def matches(self, data: bytes) -> Iterator[Any]:
        return (match for pattern in self._patterns for match in pattern.finditer(data))

    def are_in(self, data: bytes) -> bool:
        return any(pattern.search(data) for pattern in self._patterns)


class Mentions:
    """The folders, names and quotations that stand for one customer in a text."""

    def __init__(
        self,
        folders: Collection[str] = (),
        names: Collection[str] = (),
        quotations: Literals | None = None,
        spared: Collection[str] = (),
        paths: Collection[str] = (),
    ) -> None:
        """A folder goes with the path below it, and a name wherever it is a word, in any case.

        `spared` are others' names and paths that have one of these in them, as `acme-2` has `acme`.
        `paths` are those known below the folder, since a space need not be the end of one.
        """
        choices, rest = [], _REST_OF_PATH
        if odd := [path for path in paths if re.search(_ENDS_PATH, path)]:
            rest = f"(?:{_any_of(odd)}{_LINE_AFTER_PATH}|{rest})"
        if spared:
            choices.append(f"(?P<spared>{_any_of(spared)}){_WORD_END}")
        if folders:
            choices.append(f"{_any_of(folders)}{_SEGMENT_END}{rest}")
        if names:
            choices.append(f"{_WORD_START}(?i:{_any_of(names)}){_WORD_END}{rest}")
        self._pattern = re.compile("|".join(choices) or "(?!)")
        self._needed = {text.casefold() for text in spellings([*folders, *names])}
        """No match lacks all of these, and they are far quicker to seek than the pattern."""
        self._quotations = quotations

    def are_in(self, text: str) -> bool:
        """Whether the text has one of the folders or names."""
        return self._may_match(text) and any(
            match.lastgroup is None for match in self._pattern.finditer(text)
        )

    def without(self, text: str) -> str:
        """Return the text with a mark in the place of each mention."""
        text = self._without_quotations(text)  # First, while those that have a name are whole.
        if not self._may_match(text):
            return text
        return self._pattern.sub(lambda match: match[0] if match.lastgroup else ERASED, text)

    def _without_quotations(self, text: str) -> str:
        if not self._quotations:
            return text
        data, kept, position = text.encode(errors="replace"), [], 0
        for start, end in sorted(match.span() for match in self._quotations.matches(data)):
            if start >= position:
                kept.append(data[position:start])
            position = max(position, end)
        return ERASED.encode().join([*kept, data[position:]]).decode() if kept else text

    def _may_match(self, text: str) -> bool:
        folded = text.casefold()
        return any(each in folded for each in self._needed)


def _any_of(texts: Iterable[str]) -> str:
    longest_first = sorted(spellings(texts), key=len, reverse=True)
    starts = ("" if text.startswith("/") else _WORD_START for text in longest_first)
    return f"(?:{'|'.join(map(str.__add__, starts, map(re.escape, longest_first)))})"
