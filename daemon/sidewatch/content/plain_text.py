"""A text as the rules read it: without terminal codes, and with the marks of masking blanked."""

import bisect
import re

_TERMINAL_CODE = re.compile(
    rb"""
    (?: \x1b | \\{1,4} (?: u001[bB] | x1[bB] | 033 | e ) )  # ESC: raw, or as JSON or a shell has it
    (?: \[ [0-?]*+ [ -/]? [A-Za-z@~] \x0f?                  # Colour, cursor or mode
      | [()][B0]                                           # Character set
      | \]8; [\w=:-]{0,64} ;                               # The start of a link, less its address
    )
    | \x1b [78=>\\cM] | \x07                               # Short codes, and the ends of a link
    | \xc2\x9b [0-?]*+ [A-Za-z@~]                          # Colour, with one character for ESC [
    """,
    re.VERBOSE,
)
_MARK = re.compile(rb"\[redacted:([a-z_-]{1,64}(?::[0-9a-f]{6})?)\]")


def without_terminal_codes(data: bytes) -> bytes:
    """Drop the codes for colour and cursor, whether raw or escaped as in JSON or a shell."""
    # A search for one byte is far quicker than the pattern, and most texts have no code.
    if (
        b"\x1b" in data
        or b"\\" in data
        or b"\a" in data
        or (b"\x9b" in data and b"\xc2\x9b" in data)
    ):
        return _TERMINAL_CODE.sub(b"", data)
    return data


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

    def other_readings(self) -> list[bytes]:
        """Two more ways to read a text that has codes, both with the offsets of the original.

        One has spaces for the codes, as a code may be all that parts two words. The other keeps
        them, as one that is left unfinished takes the first letter of the next word for its end.
        """
        if not self.has_codes:
            return []
        return [_TERMINAL_CODE.sub(lambda code: b" " * len(code[0]), self._blanked), self._blanked]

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
