"""A text as the rules read it: without terminal codes, and with the marks of masking blanked."""

import bisect
import re

_TERMINAL_CODE = re.compile(
    rb"(?:\x1b|\\{1,4}(?:u001[bB]|x1[bB]|033|e))(?:\[[0-9;:?]{0,64}[A-Za-z]|\(B)"
)
_MARK = re.compile(rb"\[redacted:([a-z_-]{1,64}(?::[0-9a-f]{6})?)\]")


def without_terminal_codes(data: bytes) -> bytes:
    """Drop the codes for colour and cursor, whether raw or escaped as in JSON or a shell."""
    return _TERMINAL_CODE.sub(b"", data) if b"\x1b" in data or b"\\" in data else data


def _blank(mark: re.Match[bytes]) -> bytes:
    return b"[redacted:%s]" % (b"x" * len(mark[1]))


class PlainText:
    """What a reader sees of a text, with the way back to offsets in the original.

    Colour codes can stand inside a secret or a phrase, as `grep --color` puts them. The label of a
    mark is blanked, since the "token" in `[redacted:npm_token]` would pass for a keyword.
    """

    def __init__(self, original: bytes) -> None:
        marks = _MARK.finditer(original) if b"[" in original else ()  # `in` is far quicker.
        self._marks = [mark.span() for mark in marks]
        blanked = _MARK.sub(_blank, original) if self._marks else original
        self.data = without_terminal_codes(blanked)
        self.has_codes = len(self.data) < len(original)
        self._blanked = blanked
        self._cuts: list[int] = []
        """The offset in `data` at which each code stood."""
        self._dropped = [0]
        """How many bytes the first N codes take."""
        if self.has_codes:
            for code in _TERMINAL_CODE.finditer(original):
                self._cuts.append(code.start() - self._dropped[-1])
                self._dropped.append(self._dropped[-1] + len(code[0]))

    def spaced(self) -> bytes:
        """The text with spaces for its codes, for where a code is all that parts two words."""
        return _TERMINAL_CODE.sub(lambda code: b" " * len(code[0]), self._blanked)

    def in_original(self, start: int, end: int) -> tuple[int, int]:
        """Where a span of `data` is in the original. Codes at its two ends stay outside it."""
        return (
            start + self._dropped[bisect.bisect_right(self._cuts, start)],
            end + self._dropped[bisect.bisect_left(self._cuts, end)],
        )

    def is_in_a_mark(self, start: int, end: int) -> bool:
        """Whether this span of the original lies wholly within one mark."""
        count = bisect.bisect_right(self._marks, start, key=lambda mark: mark[0])
        return count > 0 and end <= self._marks[count - 1][1]
