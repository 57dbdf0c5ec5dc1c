"""Which store a folder holds, and which names in the settings or a command mean it."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple


class StoreIdentity(NamedTuple):
    folder: str
    id: str | None = None
    """The server's. Known from the marker or the hook."""
    display_name: str | None = None

    @property
    def key(self) -> str:
        """The id outlives mounts and changes of name. A folder stands in until it is known."""
        return self.id or self.folder

    def is_named(self, patterns: Iterable[str]) -> bool:
        """A name matches the folder that is made from it: "Refund Policy", refund_policy."""
        names = [name.casefold() for name in self if name]
        for pattern in map(str.casefold, patterns):
            if pattern.startswith("/"):
                pattern = pattern.rstrip("/").rpartition("/")[2]
            if any(name == pattern or fnmatchcase(name, pattern) for name in names):
                return True
            if (slug := _slug(pattern)) and any(fnmatchcase(_slug(n), slug) for n in names):
                return True
        return False


def _slug(name: str) -> str:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return re.sub(r"(?:[^\w*?]|_)+", "-", unaccented).strip("-")
