"""Decide what may be saved of a write that adds a secret."""

from typing import NamedTuple

from sidewatch.content import Match, Scanner, masking

_scanner = Scanner()


class Allowed(NamedTuple):
    """What may be saved in place of a write, and the secrets that were taken out of it."""

    path: str
    text: bytes
    in_name: list[Match]
    in_text: list[Match]


def without_secrets(path: str, earlier: bytes | None, text: bytes) -> Allowed | None:
    """The write with its new, sure secrets masked, or None if it may be saved as it is.

    `earlier` is the server's text at this path, and None for a new memory. A secret that the server
    has there already, in the text or the name, stays: masking it now would hide nothing.
    """
    name = path.encode(errors="surrogateescape")
    in_name = _scanner.sure_secrets(name) if earlier is None else []
    in_text = _scanner.sure_secrets(text, earlier or b"")
    if not (in_name or in_text):
        return None
    masked_name = _masked(name, in_name).decode(errors="surrogateescape")
    return Allowed(masked_name, _masked(text, in_text), in_name, in_text)


def _masked(data: bytes, secrets: list[Match]) -> bytes:
    """Put a mark in place of each secret, and of its copies that no rule would know by shape."""
    places = [(match.start, match.end, match.kind) for match in secrets]
    for value, kind in {match.value: match.kind for match in secrets}.items():
        if masking.is_distinctive(value):
            places += masking.copies(data, value, kind)
    return masking.replaced(data, places)
