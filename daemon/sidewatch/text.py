"""Text from spans and file names, made safe to store and to show."""

import os
from collections.abc import Sequence

from sidewatch.content import Scanner

masked = Scanner().mask
"""Put a mark in place of each secret that sidewatch's own rules find in a text."""


def from_path(name: str) -> str:
    """Spell a file name as valid Unicode: bytes that are not UTF-8 become `\\xff`."""
    return os.fsencode(name).decode(errors="backslashreplace")


def printable(text: str, keep: str = "") -> str:
    """Escape whatever a terminal would act on or hide, except the characters in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def cut(text: str, limit: int) -> str:
    """Mask the secrets in a text, and keep its first `limit` characters.

    Masking comes first, since nothing can recognise a secret once its end is cut off.
    """
    return masked(text)[:limit]


def shorten(text: str, limit: int) -> str:
    """Mask and cut a text as `cut` does, and end it with an ellipsis if it was too long."""
    start = cut(text, limit + 1)
    return start if len(start) <= limit else start[: limit - 1] + "…"


def first_few(names: Sequence[str], most: int = 5, total: int | None = None) -> str:
    """List the first `most` names and count the rest, as in "a, b and 3 more".

    `total` is how many there are, where `names` holds only some of them.
    """
    more = (total or len(names)) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
