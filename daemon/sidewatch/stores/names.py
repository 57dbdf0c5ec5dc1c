"""Which stores `memory.read_only` names."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase


def is_named(patterns: Iterable[str], *names: str | None) -> bool:
    """A display name also matches the folder made from it: "Refund Policy", refund-policy."""
    known = [name.casefold() for name in names if name]
    for pattern in map(str.casefold, patterns):
        slug = re.sub(r"[^\w*?]+", "-", pattern).strip("-")
        if any(name in (pattern, slug) or fnmatchcase(name, pattern) for name in known):
            return True
    return False
