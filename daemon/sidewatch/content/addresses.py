"""The places that a text points to."""

import functools
from typing import Any

import re2

from sidewatch.content.plain_text import without_terminal_codes

_HOST = r"[\pL\pN_-]+(?:\.[\pL\pN_-]+)*"
_URL = rf"[a-z]://(?:[^\s/?#\\\"'<>]*@)?({_HOST}|\[[0-9a-f:.]+\])"
_MAILBOX = r"([a-z0-9][\w.+-]*@(?:[a-z0-9-]+\.)+[a-z]{2,})"
_BARE_HOST = r"\b(www(?:\.[a-z0-9-]+){2,})"


@functools.cache
def _pattern() -> Any:
    return re2.compile(f"(?i){_URL}|{_MAILBOX}|{_BARE_HOST}".encode())


def addresses(data: bytes) -> list[str]:
    """The hosts of a text's URLs, and its e-mail addresses: in lower case, in order, each once.

    The rest of a URL is left out, since it can hold a secret.
    """
    found = (match[match.lastindex] for match in _pattern().finditer(without_terminal_codes(data)))
    return list(dict.fromkeys(address.decode(errors="replace").lower() for address in found))
