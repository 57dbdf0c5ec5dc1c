"""Text from spans and file names, made safe to store and to show."""

import os


def from_path(name: str) -> str:
    """Spell a file name as valid Unicode: bytes that are not UTF-8 become `\\xff`."""
    return os.fsencode(name).decode(errors="backslashreplace")


def printable(text: str, keep: str = "") -> str:
    """Escape whatever a terminal would act on or hide, except the characters in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
